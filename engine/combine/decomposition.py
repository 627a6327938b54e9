"""A change to a model, taken apart by rank: what each rank would keep is known before one is chosen."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tensorloupe.engine.combine.low_rank import LowRank
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.numbers import Array
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, some

LARGEST_RANK = 1024


@dataclass(frozen=True, eq=False)
class Decomposition(ABC):
    """The updates of a fine-tune or of an adapter, by their singular values.

    Attributes:
        modules: Each module's update, with its outputs along the first axis.
        left_out: The tensors that have changed but that a LoRA cannot hold, each with the reason.
        most_rank: The highest rank that can be chosen.
    """

    modules: Mapping[str, LowRank]
    left_out: Mapping[str, str]
    most_rank: int

    def shares(self) -> list[float]:
        """Return the share of all the updates' squared norm that each rank keeps, from rank 1 to `most_rank`."""
        squares = np.zeros(self.most_rank)
        for module in self.modules.values():
            values = module.values[: self.most_rank]
            squares[: len(values)] += np.square(values)
        energy = sum(module.energy for module in self.modules.values())
        shares: list[float] = np.minimum(1, np.cumsum(squares) / energy).tolist() if energy else [1.0] * self.most_rank
        return shares

    @abstractmethod
    def adapter(self, rank: int, *, for_folder: bool = False) -> Remapped:
        """Return the LoRA of this rank. One `for_folder` has PEFT's names and config wherever PEFT can load it."""

    def notes(self, rank: int) -> list[str]:
        """Return sentences on what a rank keeps, and on what no rank does."""
        worst = min(self.modules, key=lambda name: self.modules[name].kept(rank))
        notes = [
            f"Rank {rank} keeps {self.shares()[rank - 1]:.1%} of the update to {plural(len(self.modules), 'module')}, "
            f"by squared norm. The least is {self.modules[worst].kept(rank):.1%}, in {worst}."
        ]
        for reason in dict.fromkeys(self.left_out.values()):
            names = [name for name, own in self.left_out.items() if own == reason]
            notes.append(f"Left out the change to {plural(len(names), 'tensor')} ({reason}): {some(names)}.")
        return notes


def check_rank(rank: int, most: int = LARGEST_RANK) -> None:
    """Refuse a rank that is not from 1 to `most`."""
    if not 1 <= rank <= most:
        raise TensorloupeError(f"The rank cannot be {rank}.", f"Choose one from 1 to {most:,}.")


def factor_tensors(down_name: str, up_name: str, update: LowRank, rank: int, inputs: tuple[int, ...]) -> list[Tensor]:
    """Return a module's A and B. `inputs` is the shape of its weight without the outputs."""
    up, down = update.factors(rank)
    up_shape = (len(up), rank, *[1] * (len(inputs) - 1))
    return [in_memory(down_name, down.reshape(rank, *inputs)), in_memory(up_name, up.reshape(up_shape))]


def in_memory(name: str, values: Array) -> Tensor:
    """Return a float32 tensor of an array's values."""
    return Tensor(name, "float32", values.shape, Memory(values.astype("<f4", copy=False).tobytes()))
