"""Time whole processes beside the scripts that they replace: python run.py [WORD...] runs the jobs with those words.

The two sides take turns with a warm file cache, and the best run of each counts. Needs Linux.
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
FROM_PYTHON = {
    "info": ["identify(model)"],
    "stats": ["check_health(model)"],
    "convert": [f"export_checkpoint(model, {OUT!r})", OUT],
}


def jobs():
    """Name, input files, our command, and the script's."""
    for file in (f"{size}.{suffix}" for size in ("small", "large", "some", "many") for suffix in ("safetensors", "pt")):
        yield f"info {file}", [file], [*CLI, "info", file, "--json"], ["info", file]
    for file in ("inline.onnx", "vocabulary.gguf"):
        yield f"info {file}", [file], [*CLI, "info", file, "--json"], ["info", file]
    yield "info shards", ["shards"], [*CLI, "info", "shards", "--json"], ["scan", "shards"]
    for look in ("first", "again"):
        yield f"scan library, {look}", ["library"], [*CLI, "scan", "library", "--json"], ["scan", "library"]
    for file in (f"{stem}.safetensors" for stem in ("small", "large", "float16", "float32", "many")):
        yield f"stats {file}", [file], [*CLI, "stats", file, "--json"], ["stats", file]
    for name, file in (("", "vocabulary.gguf"), (", cold", "large.safetensors")):
        yield f"stats {file}{name}", [file], [*CLI, "stats", file, "--json"], ["stats", file]
    for files in (["large.safetensors", "tuned.safetensors"], ["small.safetensors", "small.pt"]):
        yield f"diff {files[0]}", files, [*CLI, "diff", *files, "--json"], ["diff", *files]
    for job, (call, *more) in FROM_PYTHON.items():
        program = f"from tensorloupe import engine; model = engine.open_checkpoint('large.pt'); engine.{call}"
        yield f"python {job} large.pt", ["large.pt"], [sys.executable, "-c", program], [job, "large.pt", *more]
    yield "launch large.pt", ["large.pt"], [sys.executable, str(HERE / "launch.py"), "large.pt"], ["empty_window"]
    for file in ("small.pt", "large.safetensors", "large.pt", "many.safetensors", "transposed.pt", "deflated.pt"):
        yield (
            f"rename {file}",
            [file],
            [*CLI, "convert", file, OUT, "--rename", r"^model\.", ""],
            ["convert", file, OUT],
        )
    for dtype in ("float16", "bfloat16"):
        file = "float32.safetensors"
        yield f"cast to {dtype}", [file], [*CLI, "convert", file, OUT, "--dtype", dtype], ["convert", file, OUT, dtype]


def measure(command, remembers=False, cold=()):
    """Seconds and peak megabytes."""
    if not remembers:
        shutil.rmtree(FOLDER / "cache", ignore_errors=True)
    for name in cold:
        with open(FOLDER / name, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen", "XDG_CONFIG_HOME": str(FOLDER / "cache")}
    environment |= {"XDG_CACHE_HOME": str(FOLDER / "cache"), "PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=FOLDER, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) not in ((0, 1) if command[1] in ("diff", "scan") else (0,)):
        sys.exit(f"This failed: {' '.join(command)}")
    (FOLDER / OUT).unlink(missing_ok=True)
    return seconds, usage.ru_maxrss / 1e3


def main():
    print(
        "| Job | Tensorloupe | Script | Ratio | Floor | Memory | Script's memory |\n|---|---:|---:|---:|---:|---:|---:|"
    )
    for name, files, ours, theirs in jobs():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        if missing := [file for file in files if not (FOLDER / file).exists()]:
            subprocess.run([sys.executable, HERE / "inputs.py", *missing], check=True)
        if again := name.endswith("again"):
            measure(ours)
        cold = files if name.endswith("cold") else ()
        runs = [(measure(ours, again, cold), measure([*SCRIPT, *theirs], again, cold)) for _ in range(RUNS)]
        bare = {"stats": ["read", *files], "diff": ["read", *files], "convert": ["copy", *files, OUT]}.get(theirs[0])
        floor = f"{min(measure([*SCRIPT, *bare], cold=cold) for _ in range(RUNS))[0]:.3f} s" if bare else ""
        (seconds, memory), (other, other_memory) = map(min, zip(*runs, strict=True))
        cells = (
            name,
            f"{seconds:.3f} s",
            f"{other:.3f} s",
            f"{other / seconds:.2f}x",
            floor,
            f"{memory:.0f} MB",
            f"{other_memory:.0f} MB",
        )
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
