"""The table of tensors."""
