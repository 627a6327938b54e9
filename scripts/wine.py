"""Run a Windows Python under Wine, with this checkout installed in it: `wine.py -m pytest tests/gui`.

The first run sets everything up in `build/wine`, which takes 3 GB. It needs Wine, binutils, fontconfig and micromamba.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from io import BufferedReader
from pathlib import Path
from select import select

CHECKOUT = Path(__file__).resolve().parents[1]
HOME = CHECKOUT / "build/wine"
BASE_PYTHON, VENV, SYSTEM = HOME / "python", HOME / "venv", HOME / "prefix/drive_c/windows/system32"
PYTHON = VENV / "Scripts/python.exe"

RETURNS_ZERO = "kernel32.IsDebuggerPresent"
COLOUR_FUNCTIONS = ("OpenColorProfileW", "CloseColorProfile", "GetColorProfileFromHandle", "WcsCreateIccProfile")
# Wine 8 lacks these parts of Windows 10. A stand-in passes each of its functions on to one that Wine has.
STAND_INS = {
    "bcryptprimitives": {"ProcessPrng": "advapi32.SystemFunction036"},  # Rust's random numbers, in safetensors.
    "mscms": dict.fromkeys(COLOUR_FUNCTIONS, RETURNS_ZERO),  # Qt asks for the screen's colour profile.
    "icuuc": {"ucnv_open": RETURNS_ZERO},  # Qt links to ICU for old text encodings, which Tensorloupe never asks for.
}


def on_windows(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


SETTINGS = {
    "WINEPREFIX": str(HOME / "prefix"),
    "WINEDEBUG": "-all",
    "WINEPATH": ";".join(map(on_windows, (VENV / "Scripts", BASE_PYTHON, BASE_PYTHON / "Library/bin"))),
    # NumPy needs Microsoft's own C library. The others would wait for a click, or add to the Linux desktop's menu.
    "WINEDLLOVERRIDES": "ucrtbase,mscms=native,builtin;mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",
    "LANG": "C.UTF-8",
    "KMP_AFFINITY": "disabled",  # Otherwise torch's OpenMP calls a function for NUMA that Wine lacks.
    "OMP_NUM_THREADS": "1",
    "PYTHONPYCACHEPREFIX": on_windows(HOME / "bytecode"),  # Bytecode holds paths, so Linux's cannot be shared.
    "PYTHONUNBUFFERED": "1",
}


def pass_on(pipe: BufferedReader) -> None:
    """Print what comes through a pipe, until it falls silent."""
    while select([pipe], [], [], 0.1)[0] and (piece := pipe.read1(1 << 16)):
        sys.stdout.buffer.write(piece)
        sys.stdout.flush()


def wine(*command: str | Path) -> int:
    """Run a Windows program, and return its status. Its output is piped, since Python cannot use a file of Linux."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    program = shutil.which("wine64") or "wine"
    with subprocess.Popen([program, *command], env=os.environ | SETTINGS, **streams) as process:
        # Wine's services inherit the pipe and may outlive the program, so its end is not waited for.
        while process.poll() is None:
            pass_on(process.stdout)
        pass_on(process.stdout)
    return process.returncode


def require(status: int) -> None:
    if status:
        sys.exit(f"Setting up failed. To start afresh, delete {HOME}.")


def add_stand_in(name: str, functions: dict[str, str]) -> None:
    """Link a DLL that has no code of its own."""
    exports = "".join(f"{function} = {target}\n" for function, target in functions.items())
    with tempfile.NamedTemporaryFile("w", suffix=".def") as definition:
        print(f"LIBRARY {name}.dll\nEXPORTS\n{exports}", file=definition, flush=True)
        library = SYSTEM / f"{name}.dll"
        require(subprocess.call(["ld", "-m", "i386pep", "--dll", "--entry", "0", definition.name, "-o", library]))


def set_up_python() -> None:
    """Make a Windows 10 with a virtual environment in it."""
    if missing := [tool for tool in ("wine", "ld", "fc-match", "micromamba") if not shutil.which(tool)]:
        sys.exit(f"This needs {' and '.join(missing)}. CONTRIBUTING.md says how to get them.")
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir(parents=True)
    create = ["micromamba", "create", "--yes", "--quiet", "--prefix", BASE_PYTHON, "--platform", "win-64"]
    require(subprocess.call([*create, "--channel", "conda-forge", "python=3.11"]))
    require(wine("winecfg", "-v", "win10"))
    for name, functions in STAND_INS.items():
        add_stand_in(name, functions)
    shutil.copy(BASE_PYTHON / "ucrtbase.dll", SYSTEM)
    font = subprocess.check_output(["fc-match", "--format", "%{file}", "sans-serif"], text=True)
    shutil.copy(font, SYSTEM.with_name("Fonts"))
    require(wine(BASE_PYTHON / "python.exe", "-m", "venv", on_windows(VENV)))


def install_project() -> None:
    """Have Windows' own pip install the project, unless it has since pyproject.toml last changed."""
    installed, wanted = HOME / "pyproject.toml", (CHECKOUT / "pyproject.toml").read_bytes()
    if not installed.exists() or installed.read_bytes() != wanted:
        project = f"{on_windows(CHECKOUT)}[dev]"
        require(wine(PYTHON, "-m", "pip", "install", "--quiet", "--no-compile", "--editable", project))
        installed.write_bytes(wanted)


if __name__ == "__main__":
    os.environ.pop("PYTHONPATH", None)  # Its folders hold packages for Linux.
    if not (VENV / "Scripts/pip.exe").exists():
        print("Setting up a Windows Python under Wine...", flush=True)
        set_up_python()
    install_project()
    sys.exit(wine(PYTHON, *sys.argv[1:]))
