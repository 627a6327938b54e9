"""What a checkpoint's tensors mean together: quantised groups, counts, layers, the tree, the filter and casts."""
