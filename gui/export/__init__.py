"""The export workspace."""
