"""Models of which each rank of a training run saved a piece: which files go together, and how their pieces join."""
