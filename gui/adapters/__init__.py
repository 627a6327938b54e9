"""The workspaces that bake an adapter into a model, and that make one of a chosen rank."""
