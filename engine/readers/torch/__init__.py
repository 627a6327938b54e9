"""The readers of PyTorch's formats."""
