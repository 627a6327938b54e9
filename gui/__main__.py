import sys

from tensorloupe.gui.app import main

sys.exit(main())
