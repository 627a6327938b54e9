"""Archives and compressed files that hold a model, which open in place as a folder would."""
