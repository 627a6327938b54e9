"""A diffusers pipeline, which is a folder of other models."""
