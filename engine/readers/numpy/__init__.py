"""The readers of NumPy's `.npy` and `.npz` files."""
