"""What every part of the window relies on: the background worker, imports on that worker, and the settings."""
