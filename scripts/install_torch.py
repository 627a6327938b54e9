"""Install torch's CPU build, where pip is offered one."""

import subprocess
import sys
from importlib.util import find_spec

CPU_BUILD = "torch==2.13.0+cpu"

if sys.platform == "linux" and not find_spec("torch"):
    print("Installing torch's CPU build...", flush=True)
    if subprocess.run([sys.executable, "-m", "pip", "install", CPU_BUILD], capture_output=True).returncode:
        print("pip knows of none, so the usual build follows, with 5 GB of CUDA that goes unused. To spare that, stop")
        print("now and set PIP_EXTRA_INDEX_URL to the address that PyTorch's install guide gives for CPU builds.")
