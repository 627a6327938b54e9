"""How each format is recognised. Every listing imports all of these, so they import their readers only to read."""
