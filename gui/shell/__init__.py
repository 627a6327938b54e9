"""The main window, with its menus, its status bar and its stack of workspaces."""
