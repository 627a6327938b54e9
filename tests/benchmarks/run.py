"""Time whole processes beside the scripts that they replace: python run.py [WORD...] runs the jobs with those words.

The word `headline` stands for the first table of docs/performance.md. The sides take turns, and the best run of each
counts. Needs Linux.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median, quantiles

import frameworks
import graphs
import remote
from inputs import FOLDER
from jobs import EVERY_INTERFACE, FEATURES, HEADLINE, every_job

HERE = Path(__file__).resolve().parent
SCRIPT = [sys.executable, HERE / "scripts.py"]
WINDOW = [sys.executable, HERE / "window.py"]
KERNELS = FOLDER / "kernels"
ON_PROCESSOR_TIME = os.environ.get("CLOCK") == "processor"  # On a busy machine, this is the steadier clock.
RUNS = int(os.environ.get("RUNS", 3))
STALLS = ("many.safetensors", "many.pt", "library")


def commands(job):
    feature, cli = FEATURES[job.feature], Path(sys.executable).with_name("tensorloupe-cli")
    ours = {
        "command line": [cli, *feature.command.format(*job.inputs).split(" ")],
        "Python": [sys.executable, "-c", f"import tensorloupe.engine as e; {feature.python.format(*job.inputs)}"],
        "window": [*WINDOW, job.feature, *job.inputs],
    }
    floor = {"floor": [*SCRIPT, feature.floor, *job.inputs]} if feature.floor else {}
    script = [frameworks.PYTHON, frameworks.__file__] if job.input in frameworks.INPUTS else SCRIPT
    return {"script": [*script, job.feature, *job.inputs]} | floor | {name: ours[name] for name in job.interfaces}


def make(inputs):
    if missing := [name for name in inputs if not (FOLDER / name).exists()]:
        subprocess.run([sys.executable, HERE / "inputs.py", *missing], check=True)


def prepare(job, side):
    if job.state != "again":  # No answer about a model may be remembered.
        shutil.rmtree(FOLDER / "home/tensorloupe/entries", ignore_errors=True)
    for name in job.inputs if job.state == "cold" else ():
        with open(FOLDER / name, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if job.state == "first run" and side in EVERY_INTERFACE:  # an editable install has no bytecode yet
        shutil.rmtree(KERNELS, ignore_errors=True)
        shutil.rmtree(FOLDER / "home", ignore_errors=True)
        for package in ("engine", "gui", "resources"):
            for folder in list((HERE.parents[1] / package).rglob("__pycache__")):
                shutil.rmtree(folder)


def measure(command):
    """Seconds and peak megabytes."""
    home = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(FOLDER / "home"))
    environment = (
        os.environ
        | home
        | {
            "TENSORLOUPE_KERNEL_CACHE": str(KERNELS),
            "QT_QPA_PLATFORM": "offscreen",
            "QT_LOGGING_RULES": "default=false",
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONWARNINGS": "ignore",
        }
    )
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=FOLDER, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime if ON_PROCESSOR_TIME else time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) not in ((0, 1) if command[1] == "diff" else (0,)):
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    for path in FOLDER.glob("out*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return seconds, usage.ru_maxrss / 1e3


def compile_kernels():
    measure([sys.executable, "-m", "tensorloupe.engine.kernels.compiler"])


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def time_job(job):
    make(job.inputs)
    compile_kernels()
    sides = commands(job)
    runs = {side: [] for side in sides}
    for _ in range(RUNS):
        for side, command in sides.items():
            prepare(job, side)
            if job.state == "again" and side in EVERY_INTERFACE:
                measure(command)
            runs[side].append(measure(command))
    seconds = {side: min(own)[0] for side, own in runs.items()}
    memory = {side: f"{min(own)[1]:.0f}" for side, own in runs.items()}
    print_row(
        job.name,
        *(f"{seconds[side]:.2f}" if side in seconds else "" for side in ("script", "floor")),
        *(f"{seconds[s]:.2f} ({seconds['script'] / seconds[s]:.1f}x)" if s in seconds else "" for s in EVERY_INTERFACE),
        memory["script"],
        ", ".join(memory[side] for side in job.interfaces),
    )


def time_stalls(name):
    """The middle one of the runs, since a stall is a worst case already."""
    make([name, "small.pt"])
    compile_kernels()
    runs = []
    for _ in range(RUNS):
        shutil.rmtree(FOLDER / "home", ignore_errors=True)
        measure([*WINDOW, "browse", name, "small.pt"])
        runs.append(json.loads((FOLDER / "stalls.json").read_text()))
    print_row(name, ", ".join(f"{step} {median(run[step] for run in runs) * 1000:.0f}" for step in runs[0]))


def time_graph(name):
    """Netron's clock starts once its browser and server have, and ours includes starting Python."""
    path = graphs.model(name)
    cli = Path(sys.executable).with_name("tensorloupe-cli")
    seconds, memory = min(measure([cli, "graph", path, "--output", "out.svg"]) for _ in range(RUNS))
    window_seconds, window_memory = min(measure([*WINDOW, "picture", path]) for _ in range(RUNS))
    netron = graphs.netron_seconds(path, RUNS) if name in graphs.PUBLISHED else None
    print_row(
        name,
        f"{netron:.2f}" if netron else "",
        f"{seconds:.2f}",
        f"{netron / seconds:.1f}x" if netron else "",
        f"{memory:.0f}",
        f"{window_seconds:.2f}",
        f"{window_memory:.0f}",
    )


def time_panning():
    """A frame is one pan and the repaint of the view, in the run whose slow frames were quickest."""
    runs = []
    for _ in range(RUNS):
        measure([*WINDOW, "pan", graphs.model(graphs.PANNED)])
        runs.append(json.loads((FOLDER / "frames.json").read_text()))
    print_row(f"Zoom on {graphs.PANNED_NODES:,} flat nodes", "Median frame, ms", "95th percentile")
    print_row("---", "---:", "---:")
    for zoom in runs[0]["frames"]:
        slow, middle = min((quantiles(run["frames"][zoom], n=20)[-1], median(run["frames"][zoom])) for run in runs)
        print_row(zoom, f"{middle * 1000:.1f}", f"{slow * 1000:.1f}")
    first, flat = (median(run["stalls"][step] for run in runs) * 1000 for step in ("open", "flat"))
    print(f"\nThe longest stall is {first:.0f} ms for the first picture, and {flat:.0f} ms for the flat one.")


def time_empty_window():
    return min(measure([*SCRIPT, "empty_window"]) for _ in range(RUNS))[0]


def main(words):
    FOLDER.mkdir(exist_ok=True)
    shutil.copy(HERE / "fuse.toml", FOLDER)

    def wanted(name):
        return not words or any(word in name for word in words)

    print_row("Job", "Script", "Floor", "Command line", "Python", "Window", "Script's MB", "Our MB")
    print_row("---", *["---:"] * 7)
    for job in every_job():
        if wanted(job.name) or ("headline" in words and job.name in HEADLINE):
            time_job(job)
    if names := [name for name in (*graphs.PUBLISHED, *graphs.EXPORTED) if wanted(f"picture {name}")]:
        print()
        print_row("First picture", "Netron", "Command line", "Ratio", "Our MB", "Window", "Window's MB")
        print_row("---", *["---:"] * 6)
        for name in names:
            time_graph(name)
        print(f"\nAn empty Qt window launches in {time_empty_window() * 1000:.0f} ms.")
    if wanted("remote"):
        print()
        print_row("At an address", "Script", "Command line", "Requests", "MB fetched")
        print_row("---", *["---:"] * 4)
        for cells in remote.rows(RUNS):
            print_row(*cells)
    if wanted("panning"):
        print()
        time_panning()
    if names := [name for name in STALLS if wanted(f"stalls {name}")]:
        print(f"\nAn empty Qt window launches in {time_empty_window() * 1000:.0f} ms.\n")
        print_row("Input", "The window's longest stall in each step, in ms")
        print_row("---", "---")
        for name in names:
            time_stalls(name)


if __name__ == "__main__":
    main(sys.argv[1:])
