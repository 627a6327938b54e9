"""A link: some source tensors, the target tensors that they make, and the operations in between."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.learn.operations import Operations
from tensorloupe.engine.learn.stacks import Numbering
from tensorloupe.engine.support import jobs


class Link(Struct, frozen=True):
    """One fact about the example, which has been checked on every value.

    Attributes:
        sources: The names of the source tensors.
        targets: The names of the target tensors. There are several on one side at most.
        operations: What turns the sources into the targets. A rename has none.
        by_name: Whether names decided it, because other sources have the same values.
        absent: Those of `sources` that the example does not have, and that stand for zeros.
        stacking: How the sources or the targets are numbered, if the operations stack or unstack them.
    """

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    operations: Operations
    by_name: bool = False
    absent: tuple[str, ...] = ()
    stacking: Numbering | None = None

    def slice_names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return its sources and its targets, with the names of a single slice for those of a stack."""
        if not self.stacking:
            return self.sources, self.targets
        if len(self.targets) == 1:
            return self.stacking.parts, self.targets
        return self.sources, self.stacking.parts

    @property
    def is_constant(self) -> bool:
        """Whether it makes a new constant. Its source then gives no values, and only says which layers get one."""
        return bool(self.operations) and self.operations[0].name == "constant"


def used_sources(links: Iterable[Link]) -> set[str]:
    """Return the names of the sources whose values the links use."""
    return {name for link in jobs.paced(links) if not link.is_constant for name in link.sources}


def made_targets(links: Iterable[Link]) -> set[str]:
    """Return the names of the targets that the links make."""
    return {name for link in jobs.paced(links) for name in link.targets}


def tensors_or_zeros(names: Sequence[str], tensors: Mapping[str, Tensor]) -> list[Tensor]:
    """Return the named tensors, with zeros for any that is absent, as `missing = "constant(shape, 0)"` gives."""
    first = next(tensors[name].values for name in names if name in tensors)
    return [tensors.get(name) or ops.filled(first.shape, 0, first.dtype) for name in names]
