"""A checkpoint: a cheap, immutable description of a model's files that holds none of them open."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.model_files import ModelFiles
from tensorloupe.engine.core.sections import Section
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support.errors import Problem


class LongArray(Sequence[Any]):
    """A metadata value that stays in the file until it is indexed."""

    item_type: str

    def __repr__(self) -> str:
        return f"[{len(self):,} × {self.item_type}]"


class Node(Struct, frozen=True, gc=False):
    """An operation in a model's graph."""

    name: str
    operator: str
    inputs: tuple[str, ...]  # a weight goes by its tensor's name
    outputs: tuple[str, ...]


class Checkpoint(Struct, frozen=True, eq=False, kw_only=True):
    path: Location  # what was opened: a file, an index or a folder
    format: str
    tensors: Mapping[str, Tensor]
    files: tuple[Location, ...] = ()
    metadata: Mapping[str, Any] = {}
    values: Mapping[str, Any] = {}  # what a pickle holds beside its tensors, such as the epoch
    config: Mapping[str, Any] | None = None
    config_file: Location | None = None
    model_files: ModelFiles = ModelFiles()  # every file of the model, with its role
    details: Mapping[str, Any] = {}  # whatever is particular to the format, for programs
    sections: tuple[Section, ...] = ()  # the same, for people
    metadata_types: Mapping[str, str] = {}  # the type of each entry, in a format whose metadata is typed
    storage_metadata: tuple[str, ...] = ()  # the prefixes of the entries that are true only of this format
    nodes: Sequence[Node] = ()
    components: Mapping[str, "Checkpoint"] = {}  # the models of a pipeline, by the prefix of their tensors
    further_sets: Mapping[str, "Checkpoint"] = {}  # weights beside the main ones, whose tensors are `prefix/name`
    unopened: Mapping[str, str] = {}  # weights in the model's folder that are not among `tensors`, and why
    problems: tuple[Problem, ...] = ()

    def __repr__(self) -> str:
        return f"Checkpoint({str(self.path)!r}, {self.format}, {len(self.tensors)} tensors)"

    @property
    def parts(self) -> Mapping[str, "Checkpoint"]:
        """The components and further sets of weights, each of which can also be exported alone."""
        return {**self.components, **self.further_sets}

    def split_further_sets(self) -> tuple[list[str], dict[str, list[str]]]:
        """Return the names of the main tensors, and those of each further set by its prefix.

        If only tensors of further sets are left, they count as the main ones.
        """
        further = {}
        for prefix, part in self.further_sets.items():
            names = (f"{prefix}/{name}" for name in part.tensors)
            if present := [name for name in names if name in self.tensors]:
                further[prefix] = present
        taken = {name for names in further.values() for name in names}
        if len(taken) in (0, len(self.tensors)):
            return list(self.tensors), {}
        return [name for name in self.tensors if name not in taken], further


def by_name(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    """Two tensors that claim one name stay two: the later is `name#2`."""
    listed = list(tensors)
    named = {tensor.name: tensor for tensor in listed}
    if len(named) == len(listed):
        return named
    unique: dict[str, Tensor] = {}
    claims: dict[str, int] = {}
    for tensor in listed:
        name = tensor.name
        while name in unique or (name != tensor.name and name in named):
            claims[tensor.name] = claims.get(tensor.name, 1) + 1
            name = f"{tensor.name}#{claims[tensor.name]}"
        unique[name] = tensor.named(name)
    return unique
