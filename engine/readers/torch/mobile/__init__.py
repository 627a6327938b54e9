"""PyTorch mobile models, whose bytecode is listed and never run."""
