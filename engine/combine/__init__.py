"""Several checkpoints made into one: averages, baked adapters and extracted ones. Each result is a lazy checkpoint."""
