"""Install torch's CPU build where one is offered. On Linux, plain `torch` brings gigabytes of CUDA that go unused."""

import subprocess
import sys
from importlib.util import find_spec

VERSION = "2.13.0"
PIP = [sys.executable, "-m", "pip", "install", "--quiet"]
CHOICES = [
    [f"torch=={VERSION}+cpu"],  # from wherever pip is set up to look
    ["--retries", "1", "--index-url", "https://download.pytorch.org/whl/cpu", "torch"],
]

if sys.platform == "linux" and not find_spec("torch"):
    print("Installing torch's CPU build...", flush=True)
    if all(subprocess.run([*PIP, *choice], capture_output=True).returncode for choice in CHOICES):
        print("No CPU build is on offer here, so the usual one will be installed.")
