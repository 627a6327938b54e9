"""Working out a recipe from the same weights in two layouts."""
