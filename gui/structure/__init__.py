"""The tree that a model's names make."""
