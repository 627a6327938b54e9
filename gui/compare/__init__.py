"""The workspace that compares two checkpoints."""
