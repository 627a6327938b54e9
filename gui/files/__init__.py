"""The file tree: the models that have been opened, their verdicts, and their changes on disk."""
