"""What the application's three programs run. Each knows by its name which it is."""

import os
import runpy
import sys
from pathlib import Path

PROGRAM = Path(sys.executable)


def helper() -> None:
    """Do what `python -P -m MODULE` does, which is how the engine starts another process."""
    if sys.argv[1:3] != ["-P", "-m"]:
        sys.exit("This program works for the other two. Start tensorloupe or tensorloupe-cli.")
    del sys.argv[:3]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def command_line() -> None:
    from tensorloupe.engine.cli import main

    main()


def window() -> None:
    from tensorloupe.gui.app import main

    if sys.platform == "linux":  # The file manager and the browser must not load the application's libraries.
        os.environ.pop("LD_LIBRARY_PATH", None)
        if original := os.environ.get("LD_LIBRARY_PATH_ORIG"):
            os.environ["LD_LIBRARY_PATH"] = original
    sys.exit(main())


sys.executable = str(PROGRAM.with_name(f"tensorloupe-helper{'.exe' if sys.platform == 'win32' else ''}"))
{"tensorloupe-helper": helper, "tensorloupe-cli": command_line}.get(PROGRAM.stem.lower(), window)()
