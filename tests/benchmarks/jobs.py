"""What is timed: each feature on each size, each format, each stored form, and inputs that are otherwise awkward."""

from dataclasses import dataclass

import frameworks
from formats import WRITERS
from stored_forms import SUFFIXES

OUT = "out.safetensors"
A, B = "e.open_checkpoint({0!r})", "e.open_checkpoint({1!r})"
COMBINING = {"extract": ("adapted",), "average": ("tuned", "third")}  # what tells the further inputs from the first
EVERY_INTERFACE = ("command line", "Python", "window")


@dataclass(frozen=True)
class Feature:
    command: str = ""  # {0} and {1} are the inputs
    python: str = ""  # e is the engine
    floor: str | None = None  # a job of scripts.py
    other: str | None = None  # what tells the second input from the first


FEATURES = {
    "list": Feature("info {0} --json", f"e.identify({A})"),
    "scan": Feature("scan {0} --json", "list(e.scan_paths({0!r}))"),
    "health": Feature("stats {0} --json", f"e.check_health({A})", "read"),
    "histogram": Feature(),
    "compare": Feature("diff {0} {1} --json", f"e.compare({A}, {B})", "read", "tuned"),
    "learn": Feature("diff {0} {1} --write-recipe out.toml", f"e.learn_recipe({A}, {B})", "read", "renamed"),
    "rename": Feature(
        rf"convert {{0}} {OUT} --rename ^model\. ",
        rf"e.export_checkpoint(e.remap_checkpoint({A}, e.Rename(r'^model\.', '')), {OUT!r})",
        "copy",
    ),
    "cast": Feature(
        f"convert {{0}} {OUT} --dtype float16",
        f"e.export_checkpoint(e.remap_checkpoint({A}, dtype='float16'), {OUT!r})",
        "copy",
    ),
    "recipe": Feature(
        f"convert {{0}} {OUT} --recipe fuse.toml",
        f"e.export_checkpoint(e.remap_checkpoint({A}, 'fuse.toml'), {OUT!r})",
        "copy",
    ),
    "join": Feature(f"convert {{0}} {OUT}", f"e.export_checkpoint({A}, {OUT!r})", "copy"),
    "track": Feature("track {0} --json", "e.track_run({0!r})", "read"),
    "extract": Feature(
        f"extract {{0}} {{1}} {OUT} --rank 16",
        f"e.export_checkpoint(e.extract({A}, {B}, rank=16), {OUT!r})",
        "read",
    ),
    "average": Feature(
        f"merge {{0}} {{1}} {{2}} {OUT}",
        f"e.export_checkpoint(e.average([{A}, {B}, {{2!r}}]), {OUT!r})",
        "read",
    ),
    "copy": Feature("copy {0} out", f"e.copy_checkpoint({A}, 'out')", "copy"),
    "hash": Feature("info {0} --hashes --json", "e.file_hashes({0!r})", "sha256"),
    "float8": Feature(f"convert {{0}} {OUT} --dtype float8_e4m3fn", floor="copy"),
    "duplicates": Feature("", "import pathlib; e.find_duplicates(pathlib.Path({0!r}).iterdir())", "read"),
}


@dataclass(frozen=True)
class Job:
    feature: str
    input: str
    interfaces: tuple[str, ...] = ("command line",)
    state: str = ""  # "cold", "again" or "first run"
    second: str = ""  # the other input, if it is not the feature's usual one

    @property
    def name(self):
        return f"{self.feature} {self.input} {self.second}".strip() + f", {self.state}" * bool(self.state)

    @property
    def inputs(self):
        if self.second:
            return [self.input, self.second]
        others = COMBINING.get(self.feature) or filter(None, [FEATURES[self.feature].other])
        return [self.input, *(f"{self.input.partition('.')[0]}-{other}.safetensors" for other in others)]


# These lead docs/performance.md.
HEADLINE = (
    "list large.safetensors",
    "scan large.pt",
    "scan library",
    "health large.safetensors",
    "health medium-Q4_K.gguf",
    "compare large.safetensors",
    "rename large.pt",
    "cast large.safetensors",
    "recipe large.safetensors",
    "learn large.safetensors",
    "average medium.safetensors",
    "extract medium.safetensors",
)


def every_job():
    for feature in (name for name in FEATURES if name not in ("float8", "join", "track", "duplicates", *COMBINING)):
        interfaces = ("window",) if feature == "histogram" else EVERY_INTERFACE
        for size in ("small", "large", "many"):
            yield Job(feature, f"{size}.{'pt' if feature == 'scan' else 'safetensors'}", interfaces)
    for feature in COMBINING:
        yield from (Job(feature, f"{size}.safetensors", ("command line", "Python")) for size in ("medium", "large"))
    yield Job("track", "run", ("command line", "Python"))
    yield from (Job("health", name) for name in WRITERS)
    if frameworks.PYTHON:
        yield from (Job(feature, name) for name in frameworks.INPUTS for feature in ("list", "health"))
    yield from (Job("health", f"large-{form}.{SUFFIXES[form]}") for form in ("Q4_K", "gptq4", "float8_e4m3fn"))
    for form in ("float16", "float8_e4m3fn"):
        yield Job("compare", "large.safetensors", second=f"large-{form}.safetensors")
    yield Job("float8", "large.safetensors")
    yield from (Job("health", f"medium-{form}.{suffix}") for form, suffix in SUFFIXES.items())
    yield from (Job("list", name) for name in ("inline.onnx", "vocabulary.gguf", "shards", "sparse", "mixture"))
    yield Job("duplicates", "library", ("Python", "window"))
    yield from (Job("scan", "library", EVERY_INTERFACE, state) for state in ("", "again"))
    yield from (
        Job("health", name) for name in ("large.pt", "large.npy", "float32.safetensors", "vocabulary.gguf", "shards")
    )
    yield Job("rename", "large.pt", EVERY_INTERFACE)
    yield from (Job("rename", name) for name in ("transposed.pt", "deflated.pt"))
    yield Job("join", "zero3", ("command line", "Python"))
    yield Job("cast", "float32.safetensors")
    yield Job("health", "large.safetensors", state="cold")
    yield Job("health", "small.safetensors", EVERY_INTERFACE, "first run")
