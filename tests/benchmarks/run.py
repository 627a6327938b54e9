"""Time whole processes beside the scripts that they replace: python run.py [WORD...] runs the jobs with those words.

The two sides take turns with a warm file cache, and the best run of each counts. Needs Linux or macOS.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from inputs import FOLDER

HERE = Path(__file__).resolve().parent
CLI = [str(Path(sys.executable).with_name("tensorloupe-cli"))]
SCRIPT = [sys.executable, str(HERE / "scripts.py")]
OUT = "out.safetensors"
RUNS = int(os.environ.get("RUNS", 3))
FROM_PYTHON = "import sys; from tensorloupe.engine import open_checkpoint; open_checkpoint(sys.argv[1])"


def jobs():
    """Name, input files, our command, and the script's."""
    for file in (f"{size}.{suffix}" for size in ("small", "large", "some", "many") for suffix in ("safetensors", "pt")):
        yield f"info {file}", [file], [*CLI, "info", file, "--json"], ["info", file]
    for file in ("inline.onnx", "vocabulary.gguf"):
        yield f"info {file}", [file], [*CLI, "info", file, "--json"], ["info", file]
    for look in ("first", "again"):
        yield f"scan library, {look}", ["library"], [*CLI, "scan", "library", "--json"], ["scan", "library"]
    for file in (f"{stem}.safetensors" for stem in ("small", "large", "float16", "float32", "many")):
        yield f"stats {file}", [file], [*CLI, "stats", file, "--json"], ["stats", file]
    for files in (["large.safetensors", "tuned.safetensors"], ["small.safetensors", "small.pt"]):
        yield f"diff {files[0]}", files, [*CLI, "diff", *files, "--json"], ["diff", *files]
    yield "python large.pt", ["large.pt"], [sys.executable, "-c", FROM_PYTHON, "large.pt"], ["info", "large.pt"]
    yield "launch large.pt", ["large.pt"], [sys.executable, str(HERE / "launch.py"), "large.pt"], ["empty_window"]
    for file in ("small.pt", "large.safetensors", "large.pt", "many.safetensors", "transposed.pt"):
        yield (
            f"rename {file}",
            [file],
            [*CLI, "convert", file, OUT, "--rename", r"^model\.", ""],
            ["convert", file, OUT],
        )
    for dtype in ("float16", "bfloat16"):
        file = "float32.safetensors"
        yield f"cast to {dtype}", [file], [*CLI, "convert", file, OUT, "--dtype", dtype], ["convert", file, OUT, dtype]


def measure(command, remembers=False):
    """Seconds and peak megabytes."""
    if not remembers:
        shutil.rmtree(FOLDER / "cache", ignore_errors=True)
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen", "XDG_CONFIG_HOME": str(FOLDER / "cache")}
    environment |= {"XDG_CACHE_HOME": str(FOLDER / "cache"), "PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=FOLDER, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) not in ((0, 1) if command[1] in ("diff", "scan") else (0,)):
        sys.exit(f"This failed: {' '.join(command)}")
    (FOLDER / OUT).unlink(missing_ok=True)
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main():
    print("| Job | Tensorloupe | Script | Ratio | Memory | Script's memory |\n|---|---:|---:|---:|---:|---:|")
    for name, files, ours, theirs in jobs():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        if missing := [file for file in files if not (FOLDER / file).exists()]:
            subprocess.run([sys.executable, HERE / "inputs.py", *missing], check=True)
        if again := name.endswith("again"):
            measure(ours)
        runs = [(measure(ours, again), measure([*SCRIPT, *theirs], again)) for _ in range(RUNS)]
        (seconds, memory), (other, other_memory) = map(min, zip(*runs, strict=True))
        cells = (
            name,
            f"{seconds:.3f} s",
            f"{other:.3f} s",
            f"{other / seconds:.2f}x",
            f"{memory:.0f} MB",
            f"{other_memory:.0f} MB",
        )
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
