"""A training run: its checkpoints in order, how each tensor moves through them, and where that goes wrong."""
