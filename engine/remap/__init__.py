"""Making one checkpoint from another, lazily. `plan` applies a root, a selection, recipes, renames and a cast."""
