"""Numbers about the values in tensors."""
