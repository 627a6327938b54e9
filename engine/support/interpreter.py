"""A second Python interpreter, for work that would hold this one."""

import subprocess
import sys
from contextlib import suppress


def start(*arguments: str) -> "subprocess.Popen[bytes]":
    # -P: a .py file that came with a model, in the working folder, must never be what is imported.
    return subprocess.Popen(
        [sys.executable, "-P", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(OSError), process:  # which closes its pipes and waits for it
        pass
