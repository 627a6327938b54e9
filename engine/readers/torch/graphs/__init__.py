"""The graphs of torch's programs, which are worked out by reading them. Nothing in them is run."""
