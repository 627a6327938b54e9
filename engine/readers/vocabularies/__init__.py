"""The tokens of a model's tokenizer, by id. Nothing here splits text into tokens."""
