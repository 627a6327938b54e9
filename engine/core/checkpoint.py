"""A checkpoint: a cheap, immutable description of a model's files that holds none of them open."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from tensorloupe.engine.core.graph import Graph
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.model_files import ModelFiles
from tensorloupe.engine.core.sections import Section
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support.errors import Problem
from tensorloupe.engine.support.text import plural, shape_text, size_text

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


class LongArray(Sequence[Any]):
    """A metadata value that stays in the file until it is indexed."""

    item_type: str

    def __repr__(self) -> str:
        return f"[{len(self):,} × {self.item_type}]"


class Recovered(Struct, frozen=True, gc=False):
    """What a graph shows of a weight that has no name of its own.

    Attributes:
        name: The name that it had in its module, or "" if it is only a small constant.
        is_transposed: Whether torch keeps its transpose.
        is_parameter: Whether its part in its module is known. If not, only the start of `name` is recovered.
        is_stated: Whether the file itself gives that name, so that it is the model's own and not torch's.
    """

    name: str = ""
    is_transposed: bool = False
    is_parameter: bool = True
    is_stated: bool = False


SMALL_CONSTANT = Recovered()


class Checkpoint(Struct, frozen=True, eq=False, kw_only=True, dict=True):
    """A model as its headers describe it. Values are read only through its `tensors` and `state_dict`.

    Attributes:
        path: What was opened: a file, an index or a folder.
        files: The files of its weights.
        archives: The archives and compressed files that those lie in, the outermost first.
        values: What a pickle holds beside its tensors, such as the epoch.
        plain_values: Those of the values that are plain numbers, texts or lists of them, exactly as they were saved.
        model_files: Every file of the model, with its role.
        details: Whatever is particular to the format, for programs.
        sections: Whatever is particular to the format, for people.
        metadata_types: The type of each entry of the metadata, in a format whose metadata is typed.
        storage_metadata: The prefixes of the entries of the metadata that are true only of this format.
        read_graph: Builds its graph, if it has one, and remembers the result. Use `graph`.
        own_names: What the model calls the tensors whose stored names say little, such as `layers/dense/vars/0`.
        components: The models of a pipeline, by the prefix of their tensors.
        further_sets: Weights beside the main ones, by prefix. Their tensors are called `prefix/name`.
        joined_from: Each shard or rank's file as it was read alone, if there are several.
        unopened: The files of weights in the model's folder that are not among `tensors`, each with the reason.
        attachments: What the weights' own file holds that no export takes, such as a vocabulary.
        problems: The damage that was found in opening it.
    """

    path: Location
    format: str
    tensors: Mapping[str, Tensor]
    files: tuple[Location, ...] = ()
    archives: tuple[Location, ...] = ()
    metadata: Mapping[str, Any] = {}
    values: Mapping[str, Any] = {}
    plain_values: Mapping[str, Any] = {}
    config: Mapping[str, Any] | None = None
    config_file: Location | None = None
    model_files: ModelFiles = ModelFiles()
    details: Mapping[str, Any] = {}
    sections: tuple[Section, ...] = ()
    metadata_types: Mapping[str, str] = {}
    storage_metadata: tuple[str, ...] = ()
    read_graph: Callable[[], Graph] | None = None
    own_names: Mapping[str, str] = {}
    components: Mapping[str, "Checkpoint"] = {}
    further_sets: Mapping[str, "Checkpoint"] = {}
    joined_from: tuple["Checkpoint", ...] = ()
    unopened: Mapping[str, str] = {}
    attachments: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()

    def __repr__(self) -> str:
        return f"Checkpoint({str(self.path)!r}, {self.format}, {len(self.tensors)} tensors)"

    def _repr_html_(self) -> str:
        """Return the problems and the first tensors as tables, for a notebook."""
        from tensorloupe.engine.support import notebook

        problems = ([problem.message] for problem in self.problems)
        rows = (
            (name, shape_text(tensor.shape), tensor.dtype, size_text(tensor.nbytes))
            for name, tensor in self.tensors.items()
        )
        return (
            notebook.paragraph(f"{self.path} · {self.format} · {plural(len(self.tensors), 'tensor')}")
            + notebook.table(["Problem"], problems, len(self.problems))
            + notebook.table(["Tensor", "Shape", "Dtype", "Size"], rows, len(self.tensors))
        )

    @cached_property
    def weights(self) -> Mapping[str, Tensor]:
        """The tensors as they are meant. The stored parts of a quantised weight are one lazy float32 tensor here.

        That has the name and shape of its float form, and its `packing` says how it is stored. If its layout cannot be
        decoded, its `missing` says so. A model without such weights gives `tensors` itself.
        """
        from tensorloupe.engine.weights.unpacking import weights_of

        return weights_of(self)

    @cached_property
    def recovered(self) -> Mapping[str, Recovered]:
        """What the graph shows of those `weights` that an exporter left anonymous, by their stored names."""
        from tensorloupe.engine.weights.recovery import recover

        return recover(self)

    def state_dict(self, root: str | None = None) -> dict[str, "torch.Tensor"]:
        """Read the weights into memory, under the names that an export would give them.

        Wrapper keys and training state are left out. Tied tensors share their memory.

        Args:
            root: The container, component or further set of weights to take, if there are several. `.` is everything.

        Returns:
            The torch tensors by name, for `load_state_dict`.

        Raises:
            TensorloupeError: A root has to be chosen, or one of its tensors is damaged or holds no numbers.
        """
        from tensorloupe.engine.core.state_dicts import read_state_dict

        return read_state_dict(self, root)

    def graph(self) -> Graph | None:
        """Return the model's computation, or None if its format stores only weights. The first call builds it."""
        return self.read_graph() if self.read_graph else None

    @property
    def outer_files(self) -> tuple[Location, ...]:
        """The files that hold its weights where it was opened: its archive if it is in one, and otherwise `files`."""
        return self.archives[:1] or self.files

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


def once_per_checkpoint(work: Callable[[Checkpoint], T]) -> Callable[[Checkpoint], T]:
    """Decorate a function whose answer depends on a checkpoint alone, so that the checkpoint keeps it.

    The answer is shared, so nobody may change it. It must not refer to the checkpoint, which would make a cycle.
    """
    key = f"{work.__module__}.{work.__name__}"

    @wraps(work)
    def answer(checkpoint: Checkpoint) -> T:
        known: dict[str, T] = vars(checkpoint)
        if key not in known:
            known[key] = work(checkpoint)
        return known[key]

    return answer


def by_name(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    """Return tensors by their names. Where two have the same name, the later one becomes `name#2`."""
    listed = list(tensors)
    named = {tensor.name: tensor for tensor in listed}
    if len(named) == len(listed):
        return named
    unique: dict[str, Tensor] = {}
    last_number: dict[str, int] = {}
    for tensor in listed:
        name = tensor.name
        while name in unique or (name != tensor.name and name in named):
            last_number[tensor.name] = last_number.get(tensor.name, 1) + 1
            name = f"{tensor.name}#{last_number[tensor.name]}"
        unique[name] = tensor.named(name)
    return unique
