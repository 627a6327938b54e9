"""A checkpoint on its way to being exported, with an account of how it came about."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.roots import EVERYTHING
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.recipes.scope import Field
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, some

if TYPE_CHECKING:
    import torch


class Origin(Struct, frozen=True, gc=False):
    sources: tuple[str, ...]  # by their names in the checkpoint that was opened
    rule: str = ""


# A tensor under its new name, the names that it was made from, and the rule that made it.
Made = tuple[Tensor, Iterable[str], str]


class Collision(TensorloupeError):
    def __init__(self, claims: dict[str, list[str]]) -> None:
        """For each name, the tensors that would get it."""
        name, claimants = next(iter(claims.items()))
        others = f" ({plural(len(claims) - 1, 'other name')} too)" if len(claims) > 1 else ""
        super().__init__(
            f"names collide: {some(claimants)} would all be called {name}{others}. Drop some or rename them apart."
        )
        self.claims = claims


class Remapped(Checkpoint, frozen=True, eq=False, kw_only=True):
    origins: Mapping[str, Origin] = {}
    fields: tuple[Field, ...] = ()
    notes: tuple[str, ...] = ()
    file_name: str = ""  # of the weights in a folder, where a recipe chooses it

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Remapped":
        return checkpoint if isinstance(checkpoint, Remapped) else cls(**structs.asdict(checkpoint))

    def state_dict(self, root: str | None = None) -> dict[str, "torch.Tensor"]:
        """Read the tensors into memory. All are taken by default, since remapping has already chosen a root."""
        return super().state_dict(root or EVERYTHING)

    def origin(self, name: str) -> Origin:
        return self.origins.get(name) or Origin((name,))

    def noting(self, *notes: str) -> "Remapped":
        return structs.replace(self, notes=(*self.notes, *notes))

    def replaced(self, made: Iterable[Made]) -> "Remapped":
        """With other tensors. Two that claim one name are refused."""
        tensors: dict[str, Tensor] = {}
        origins: dict[str, Origin] = {}
        collisions: dict[str, list[str]] = {}
        for tensor, sources, rule in jobs.paced(made):
            origin = self._joined(sources, rule) if self.origins else Origin(tuple(sources), rule)
            if tensor.name in tensors:
                collisions.setdefault(tensor.name, list(origins[tensor.name].sources)).extend(origin.sources)
            tensors[tensor.name], origins[tensor.name] = tensor, origin
        if collisions:
            raise Collision(collisions)
        return structs.replace(self, tensors=tensors, origins=origins)

    def _joined(self, sources: Iterable[str], rule: str) -> Origin:
        earlier = [self.origin(source) for source in sources]
        rules = dict.fromkeys(filter(None, (*(origin.rule for origin in earlier), rule)))
        return Origin(tuple(name for origin in earlier for name in origin.sources), ", ".join(rules))
