"""What a model is, told from its names and shapes by the signatures in `resources/signatures/`."""
