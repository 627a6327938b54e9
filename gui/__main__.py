"""`python -m tensorloupe.gui` starts the window."""

import sys

from tensorloupe.gui.app import main

sys.exit(main())
