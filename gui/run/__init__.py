"""The Run workspace, which follows a training run."""
