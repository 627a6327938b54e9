"""What the values in tensors show: statistics, health, comparison, and the data behind each plot."""
