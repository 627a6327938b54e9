"""The names and shapes that a model expects, and how a checkpoint falls short of them."""

import os
import re
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

from msgspec import Struct

from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.places.disk import as_location
from tensorloupe.engine.readers import registry
from tensorloupe.engine.support import jobs, toml_files
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, shape_text, some

Shape = tuple[int, ...]

_SECTIONS = re.compile(r"(missing|unexpected)[ _]key(?:\(s\)|s)|size\s+mismatch\s+for", re.IGNORECASE)
_LIST = re.compile(r"""[^"'\]]{0,40}((?:\\?(["'])[^"'\\]*\\?\2[,\s]*)+)""")
_MISMATCH = re.compile(
    r"size\s+mismatch\s+for\s+(\S+):.{0,400}?current\s+model\s+is\s+torch\.Size\(\[([0-9,\s]*)\]", re.DOTALL
)
_COUNTER = "num_batches_tracked"  # torch never reports it as missing from an old checkpoint


class Target(Struct, frozen=True):
    shapes: dict[str, Shape | None]  # None where only the name is known
    from_error: bool = False


class Fit(Struct, frozen=True):
    missing: list[str]
    unexpected: list[str]
    mismatched: dict[str, tuple[Shape, Shape]]  # what it has, and what is expected

    @property
    def is_exact(self) -> bool:
        return not (self.missing or self.unexpected or self.mismatched)

    @property
    def fault_count(self) -> int:
        return len(self.missing) + len(self.unexpected) + len(self.mismatched)

    def __str__(self) -> str:
        shapes = [
            f"{name} is {shape_text(has)}, not {shape_text(wants)}" for name, (has, wants) in self.mismatched.items()
        ]
        parts = {"missing": self.missing, "unexpected": self.unexpected, "of the wrong shape": shapes}
        return (
            "; ".join(f"{plural(len(n), 'tensor')} {what} ({some(n, 2)})" for what, n in parts.items() if n)
            or "It fits."
        )


def _weights(checkpoint: Checkpoint, named: Set[str] = frozenset()) -> dict[str, Shape | None]:
    """Of several sets, the first with the most of these names."""
    sets: Iterator[dict[str, Shape | None]] = (
        {tensor.name: tensor.shape for tensor in root.renamed()}
        for root in roots.find_roots(checkpoint.tensors.values())
    )
    return max(sets, key=lambda shapes: len(shapes.keys() & named))


def load_target(path: str | os.PathLike[str] | Checkpoint, source: AnyModel) -> Target:
    """From another checkpoint's header, or from a text file with PyTorch's error on loading `source`."""
    if not isinstance(path, Checkpoint) and as_location(path).is_file():
        head = as_location(path).open_blob().head(1 << 16)
        if not registry.by_start(head) and _SECTIONS.search(head.decode(errors="replace")):
            return target_from_error(toml_files.read_text(Path(path)), as_checkpoint(source))
    target = as_checkpoint(path)
    if lost := next(
        (
            problem
            for problem in target.problems
            if problem.kind == "lost" and not set(problem.tensors) <= target.tensors.keys()
        ),
        None,
    ):
        raise TensorloupeError(lost.message)
    return Target(_weights(target))


def target_from_error(text: str, source: Checkpoint) -> Target:
    """The model has the keys that it missed, and those of `source` that it did not complain of."""
    listed: dict[str, list[str]] = {"missing": [], "unexpected": []}
    for section in _SECTIONS.finditer(text):
        if section[1] and (quoted := _LIST.match(text, section.end())):
            names = re.findall(r"""["']([^"'\\]*)\\?["'][,\s]*""", quoted[1])
            listed[section[1].lower()] += (re.sub(r"\s*\n\s*", "", name) for name in names)  # as a terminal wraps them
    wanted = {name: tuple(map(int, re.findall("[0-9]{1,18}", sizes))) for name, sizes in _MISMATCH.findall(text)}
    if not (listed["missing"] or listed["unexpected"] or wanted):
        raise TensorloupeError(
            'This names no keys. Paste the whole error, with its "Missing key(s)" or "size mismatch" lines.'
        )
    unexpected = set(listed["unexpected"])
    shapes = _weights(source, unexpected | wanted.keys())
    if unexpected and unexpected.isdisjoint(shapes):  # the whole checkpoint was loaded, wrapper and all
        shapes = {}
    accepted = {name: shape for name, shape in shapes.items() if name not in unexpected}
    return Target(accepted | dict.fromkeys(listed["missing"]) | wanted, from_error=True)


def check_fit(shapes: Mapping[str, Shape], target: Target) -> Fit:
    def is_excused(name: str) -> bool:
        return (
            target.from_error
            and name.endswith(_COUNTER)
            and name.removesuffix(_COUNTER) + "running_mean" in target.shapes
        )

    return Fit(
        [name for name in jobs.paced(target.shapes) if name not in shapes],
        [name for name in jobs.paced(shapes) if name not in target.shapes and not is_excused(name)],
        {
            name: (shape, wanted)
            for name, shape in jobs.paced(shapes.items())
            if (wanted := target.shapes.get(name)) is not None and wanted != shape
        },
    )


def shapes_of(checkpoint: Checkpoint) -> dict[str, Shape]:
    return {name: tensor.shape for name, tensor in checkpoint.tensors.items()}
