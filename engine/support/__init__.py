"""Plumbing that knows nothing of models: errors, jobs, text, TOML, CSV, timed patterns and helper processes."""
