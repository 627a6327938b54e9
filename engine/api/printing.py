"""Answering in the terminal, where there is no window."""

from tensorloupe.engine.cli import output as output
