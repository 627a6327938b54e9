"""The files that have been opened."""
