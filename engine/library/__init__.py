"""Many models at once: a short entry for each, a cache of those entries, and the search for duplicates."""
