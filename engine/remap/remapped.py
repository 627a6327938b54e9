"""A checkpoint on its way to being exported, with an account of how it came about."""

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from tensorloupe.engine.configs.settings import Setting
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.roots import EVERYTHING
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.recipes.scope import Field
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, some

if TYPE_CHECKING:
    import torch


class Origin(Struct, frozen=True, gc=False):
    """Where a tensor of a remapped checkpoint came from."""

    sources: tuple[str, ...]  # by their names in the checkpoint that was opened
    rule: str = ""  # the labels of the rules that made it


# A tensor under its new name, the names that it was made from, and the label of the rule that made it.
Made = tuple[Tensor, Iterable[str], str]


class Collision(TensorloupeError):
    """Several tensors would get one name. `sources` has their old names, for each such name."""

    def __init__(self, sources: dict[str, list[str]]) -> None:
        name, old_names = next(iter(sources.items()))
        others = f" ({plural(len(sources) - 1, 'other name')} too)" if len(sources) > 1 else ""
        super().__init__(
            f"names collide: {some(old_names)} would all be called {name}{others}.", "Drop some or rename them apart."
        )
        self.sources = sources


class Remapped(Checkpoint, frozen=True, eq=False, kw_only=True):
    """A checkpoint whose tensors are made lazily from another's.

    Attributes:
        origins: The origin of each tensor, by name. It is empty until a name changes; use `origin`.
        fields: The fields of the recipes that ran, each with its value and where that came from.
        settings: The fields of a config that was recovered from the shapes.
        notes: Sentences on what was left out or changed.
        made_files: The other files of a folder export, by their paths in it, where a recipe makes a pipeline.
        folder_refusal: Why it cannot be exported as a folder, if a config for that lacks a value.
        file_name: The name of the weights in a folder export, where a recipe chooses it.
        untrue_files: The names of the side files that are no longer true of these weights.
        before_cast: The tensors that the options of precision changed, as they were before.
    """

    origins: Mapping[str, Origin] = {}
    fields: tuple[Field, ...] = ()
    settings: tuple[Setting, ...] = ()
    notes: tuple[str, ...] = ()
    file_name: str = ""
    made_files: Mapping[str, bytes | Blob] = {}
    folder_refusal: TensorloupeError | None = None
    untrue_files: tuple[str, ...] = ()
    before_cast: Mapping[str, Tensor] = {}

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Remapped":
        """Return a checkpoint as a `Remapped`, with nothing changed."""
        return checkpoint if isinstance(checkpoint, Remapped) else cls(**structs.asdict(checkpoint))

    def state_dict(self, root: str | None = None) -> dict[str, "torch.Tensor"]:
        """Read the tensors into memory. All are taken by default, since remapping has already chosen a root."""
        return super().state_dict(root or EVERYTHING)

    def origin(self, name: str) -> Origin:
        """Return the opened tensors and the rules that made the tensor of this name."""
        return self.origins.get(name) or Origin((name,))

    def noting(self, *notes: str) -> "Remapped":
        """Return a copy with more notes."""
        return structs.replace(self, notes=(*self.notes, *notes))

    def without_metadata(self, stale: Collection[str]) -> "Remapped":
        """Return a copy without the keys of the metadata that are no longer true, and with a note of that."""
        if not stale:
            return self
        kept = {key: value for key, value in self.metadata.items() if key not in stale}
        return structs.replace(self, metadata=kept).noting(
            f"Dropped the metadata {some(stale)}, which no longer holds."
        )

    def replaced(self, made: Iterable[Made]) -> "Remapped":
        """Return a copy with these tensors in place of its own. Raises `Collision` if two have one name."""
        tensors: dict[str, Tensor] = {}
        origins: dict[str, Origin] = {}
        collisions: dict[str, list[str]] = {}
        for tensor, sources, rule in jobs.paced(made):
            origin = self._traced_back(sources, rule) if self.origins else Origin(tuple(sources), rule)
            if tensor.name in tensors:
                collisions.setdefault(tensor.name, list(origins[tensor.name].sources)).extend(origin.sources)
            tensors[tensor.name], origins[tensor.name] = tensor, origin
        if collisions:
            raise Collision(collisions)
        return structs.replace(self, tensors=tensors, origins=origins)

    def _traced_back(self, sources: Iterable[str], rule: str) -> Origin:
        """Return the origin of a tensor that a rule makes from some of these, which have origins of their own."""
        earlier = [self.origin(source) for source in sources]
        labels = [origin.rule for origin in earlier] + [rule]
        distinct_labels = dict.fromkeys(filter(None, labels))
        return Origin(tuple(name for origin in earlier for name in origin.sources), ", ".join(distinct_labels))
