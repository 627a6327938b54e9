"""Which files make up a model, which models a folder holds, and opening a model from all of its files."""
