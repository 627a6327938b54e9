"""The main window, its commands, and the services that it gives to the workspaces."""
