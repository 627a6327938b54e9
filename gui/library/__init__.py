"""The table of every model in a folder."""
