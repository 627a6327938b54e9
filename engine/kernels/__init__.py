"""The compiled inner loops for casts, statistics and comparison."""
