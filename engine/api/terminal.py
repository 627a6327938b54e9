"""Answering in the terminal, for the options that open no window."""

from tensorloupe.engine import cli as cli
from tensorloupe.engine.cli import output as output
from tensorloupe.engine.support import wildcards as wildcards
