"""The main workspace, in which one model or one folder is looked at."""
