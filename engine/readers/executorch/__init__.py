"""ExecuTorch, the successor of PyTorch mobile."""
