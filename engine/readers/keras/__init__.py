"""Keras's models and weights, and the HDF5 files that hold them."""
