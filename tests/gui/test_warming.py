import os
import subprocess
import sys

# This starts the real application, and leaves as soon as a kernel has been kept.
SCRIPT = """
import glob, os, sys, threading, time
from tensorloupe.gui import app

def watch():
    while not glob.glob("kernels/*.bin"):
        time.sleep(0.05)
    os._exit("numba" in sys.modules)

threading.Thread(target=watch, daemon=True).start()
app.main()
"""


def test_the_window_has_kernels_compiled_in_another_process():
    environment = os.environ | {"TENSORLOUPE_KERNEL_CACHE": "kernels"}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True, timeout=180)
