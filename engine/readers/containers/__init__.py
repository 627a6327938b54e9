"""The readers of archives, which know nothing of what the members hold."""
