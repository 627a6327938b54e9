"""The reader of a diffusers pipeline, which is a folder of other models."""
