"""The names and shapes that a model expects, and how a checkpoint falls short of them."""

import re
from collections.abc import Iterator, Mapping, Set

from msgspec import Struct

from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Shape
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.places.disk import as_location
from tensorloupe.engine.readers import registry
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, shape_text, some, wide_encoding

# These read PyTorch's error from `load_state_dict`, however a terminal, a log or a notebook has quoted it.
_SECTIONS = re.compile(r"(missing|unexpected)[ _]key(?:\(s\)|s)|size\s+mismatch\s+for", re.IGNORECASE)
_QUOTED_LIST = re.compile(r"""[^"'\]]{0,40}((?:\\?(["'])[^"'\\]*\\?\2[,\s]*)+)""")
_MISMATCH = re.compile(
    r"size\s+mismatch\s+for\s+(\S+):.{0,400}?current\s+model\s+is\s+torch\.Size\(\[([0-9,\s]*)\]", re.DOTALL
)
_HEAD = 1 << 16  # The error has to start within this many bytes of its file.
_LONGEST_ERROR = 16 << 20
_COUNTER = "num_batches_tracked"  # Torch never reports it as missing from an old checkpoint.


class Target(Struct, frozen=True):
    """The tensors that a model expects to load.

    Attributes:
        shapes: Each shape, or None where only the name is known.
        from_error: Whether it was inferred from PyTorch's error.
    """

    shapes: dict[str, Shape | None]
    from_error: bool = False


class Fit(Struct, frozen=True):
    """The ways in which a checkpoint differs from a target."""

    missing: list[str]
    unexpected: list[str]
    mismatched: dict[str, tuple[Shape, Shape]]  # Each has its actual shape, and then the expected one.

    @property
    def is_exact(self) -> bool:
        return not (self.missing or self.unexpected or self.mismatched)

    @property
    def fault_count(self) -> int:
        return len(self.missing) + len(self.unexpected) + len(self.mismatched)

    def __str__(self) -> str:
        wrong_shapes = [
            f"{name} is {shape_text(actual)}, not {shape_text(expected)}"
            for name, (actual, expected) in self.mismatched.items()
        ]
        faults = {"missing": self.missing, "unexpected": self.unexpected, "of the wrong shape": wrong_shapes}
        phrases = [
            f"{plural(len(names), 'tensor')} {fault} ({some(names, 2)})" for fault, names in faults.items() if names
        ]
        return "; ".join(phrases) or "It fits."


def _weights(checkpoint: Checkpoint, named: Set[str] = frozenset()) -> dict[str, Shape | None]:
    """Return the shapes in a checkpoint's set of weights. Of several sets, the first with most of `named` is taken."""
    sets: Iterator[dict[str, Shape | None]] = (
        {tensor.name: tensor.shape for tensor in root.renamed()}
        for root in roots.find_roots(checkpoint.tensors.values())
    )
    return max(sets, key=lambda shapes: len(shapes.keys() & named))


def load_target(path: AnyModel, source: AnyModel) -> Target:
    """Read the names and shapes that a model expects.

    Args:
        path: Another checkpoint of that model, or a text file with PyTorch's error on loading `source` into it.
        source: The checkpoint that is meant to fit, or its path.

    Returns:
        The target, for `require_fit`.
    """
    if not isinstance(path, Checkpoint) and as_location(path).is_file():
        file = as_location(path).open_blob()
        head = file.head(_HEAD)
        encoding = wide_encoding(head) or "UTF-8"  # PowerShell redirects an error to a file as UTF-16.
        if not registry.by_start(head) and _SECTIONS.search(head.decode(encoding, "replace")):
            if file.size > _LONGEST_ERROR:
                raise TensorloupeError("this log is too long.", "Save just the error to a file.", where=file.path)
            return target_from_error(file.head(file.size).decode(encoding, "replace"), as_checkpoint(source))
    target = as_checkpoint(path)
    for problem in target.problems:
        # Lost values do not matter here, so long as the names and shapes are all listed.
        if problem.kind == "lost" and not set(problem.tensors) <= target.tensors.keys():
            raise problem.as_error()
    return Target(_weights(target))


def target_from_error(text: str, source: Checkpoint) -> Target:
    """Return the target that PyTorch's error on loading `source` implies.

    The model has the keys that the error calls missing, and those of `source` that it does not complain of.
    """
    listed = _listed_keys(text)
    wanted = {name: tuple(map(int, re.findall("[0-9]{1,18}", sizes))) for name, sizes in _MISMATCH.findall(text)}
    if not (listed["missing"] or listed["unexpected"] or wanted):
        raise TensorloupeError(
            "This names no keys.", 'Paste the whole error, with its "Missing key(s)" or "size mismatch" lines.'
        )
    unexpected = set(listed["unexpected"])
    shapes = _weights(source, unexpected | wanted.keys())
    if unexpected and unexpected.isdisjoint(shapes):  # The whole checkpoint was loaded, wrapper and all.
        shapes = {}
    accepted = {name: shape for name, shape in shapes.items() if name not in unexpected}
    return Target(accepted | dict.fromkeys(listed["missing"]) | wanted, from_error=True)


def _listed_keys(text: str) -> dict[str, list[str]]:
    """Return the keys that an error lists as "missing" and as "unexpected"."""
    listed: dict[str, list[str]] = {"missing": [], "unexpected": []}
    for section in _SECTIONS.finditer(text):
        heading = section[1]
        if heading and (quoted := _QUOTED_LIST.match(text, section.end())):
            for name in re.findall(r"""["']([^"'\\]*)\\?["'][,\s]*""", quoted[1]):
                listed[heading.lower()].append(re.sub(r"\s*\n\s*", "", name))  # A terminal may have wrapped it.
    return listed


def check_fit(shapes: Mapping[str, Shape], target: Target) -> Fit:
    """Compare a checkpoint's names and shapes with a target's."""
    missing = [name for name in jobs.paced(target.shapes) if name not in shapes]
    unexpected, mismatched = [], {}
    for name, shape in jobs.paced(shapes.items()):
        if name not in target.shapes:
            if not _is_unreported_counter(name, target):
                unexpected.append(name)
        elif (expected := target.shapes[name]) is not None and expected != shape:
            mismatched[name] = shape, expected
    return Fit(missing, unexpected, mismatched)


def _is_unreported_counter(name: str, target: Target) -> bool:
    """Return whether a name is the counter of one of the target's batch norms, which an error would not list."""
    is_counter = target.from_error and name.endswith(_COUNTER)
    return is_counter and name.removesuffix(_COUNTER) + "running_mean" in target.shapes


def shapes_of(checkpoint: Checkpoint) -> dict[str, Shape]:
    return {name: tensor.shape for name, tensor in checkpoint.tensors.items()}
