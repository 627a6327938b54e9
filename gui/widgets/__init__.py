"""The widgets that the panes and workspaces share."""
