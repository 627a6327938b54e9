"""What a checkpoint's tensors mean together: roots, quantised groups, counts, the tree, the filter and casts."""
