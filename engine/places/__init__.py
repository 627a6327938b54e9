"""Where bytes are kept. Only this package opens, lists or examines a model's files."""
