"""Build the standalone application for this system in `dist/`, and check it. It needs no Python, and has no torch."""

import compileall
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path
from py_compile import PycInvalidationMode

SCRIPTS = Path(__file__).resolve().parents[1]
CHECKOUT = SCRIPTS.parent
NAME = f"tensorloupe-{sysconfig.get_platform()}"
WORK, RESULT = CHECKOUT / "build" / NAME, CHECKOUT / "dist" / NAME
PYTHON = WORK / "venv" / ("Scripts" if sys.platform == "win32" else "bin") / "python"


def run(*arguments: str | Path) -> None:
    """Run the Python of the build, and end this script if it fails."""
    if status := subprocess.call([PYTHON, "-P", *arguments]):
        sys.exit(status)


def install() -> None:
    """Make an environment with what the application holds and no more, since PyInstaller takes whatever it finds."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
    wanted = [requirement for requirement in project["dependencies"] if not requirement.startswith("torch")]
    venv.create(WORK / "venv", with_pip=True)
    run("-m", "pip", "install", "--quiet", "--no-compile", *wanted, "pyinstaller>=6.10")
    shutil.rmtree(CHECKOUT / "build/lib", ignore_errors=True)  # setuptools would put deleted modules in the wheel.
    run("-m", "pip", "install", "--quiet", "--no-deps", "--force-reinstall", CHECKOUT)


def freeze() -> None:
    options = "--noconfirm", "--clean", "--log-level", "WARN", "--workpath", WORK, "--distpath", WORK / "dist"
    run("-m", "PyInstaller", *options, SCRIPTS / "app/tensorloupe.spec")
    shutil.rmtree(RESULT, ignore_errors=True)
    RESULT.parent.mkdir(exist_ok=True)
    (WORK / "dist/tensorloupe").rename(RESULT)
    # The application never writes bytecode, and this kind stays valid when an archive changes the files' times.
    compileall.compile_dir(RESULT, quiet=1, stripdir=str(RESULT), invalidation_mode=PycInvalidationMode.UNCHECKED_HASH)


if __name__ == "__main__":
    print("Building the application, which takes a few minutes...", flush=True)
    install()
    freeze()
    run(SCRIPTS / "check_programs.py", RESULT)
    print(f"The application is the folder {RESULT}.")
