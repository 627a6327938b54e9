"""The types that every other package shares: `Checkpoint`, `Tensor`, dtypes, sources of bytes and lazy operations."""
