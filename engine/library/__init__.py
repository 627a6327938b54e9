"""Many models at once: a short entry for each."""
