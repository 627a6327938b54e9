"""Drawing a model: its graph is folded first, and only what is then visible is laid out."""
