"""Whether loading a model with the usual tools could run code. It shares the readers' machine, not their success."""
