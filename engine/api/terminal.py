"""Starting and ending the process. This imports no library, so the window can first set the interpreter up."""

from tensorloupe.engine import cli as cli
from tensorloupe.engine.support import startup as startup
