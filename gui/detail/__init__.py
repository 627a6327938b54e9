"""The detail pane, and one module for each of its views."""
