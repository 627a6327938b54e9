"""From one checkpoint to another, lazily: a root, a selection, recipes, renames and a cast."""
