"""Install torch's CPU build, from pip's own index or else from PyTorch's."""

import subprocess
import sys
from importlib.util import find_spec

CPU_BUILD = "torch==2.13.0+cpu"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def install(*options: str) -> bool:
    """Have pip install the CPU build, and return whether it could."""
    command = [sys.executable, "-m", "pip", "install", CPU_BUILD, *options]
    return subprocess.run(command, capture_output=True).returncode == 0


if sys.platform == "linux" and not find_spec("torch"):
    print("Installing torch's CPU build...", flush=True)
    if not (install() or install("--index-url", CPU_INDEX)):
        print(f"{CPU_INDEX} did not give it, so the usual build follows, with 5 GB of CUDA that goes unused.")
