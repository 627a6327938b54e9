"""Extracting a LoRA from the difference between a fine-tune and its base."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorloupe.engine.analysis.difference import differences
from tensorloupe.engine.combine import dialects, low_rank
from tensorloupe.engine.combine.adaptable import Adaptable, Module
from tensorloupe.engine.combine.adapter import is_adapter
from tensorloupe.engine.combine.decomposition import Decomposition, check_rank, factor_tensors
from tensorloupe.engine.combine.dialects import MAIN
from tensorloupe.engine.combine.inputs import float_weights
from tensorloupe.engine.combine.loaded_names import is_causal, loaded_model
from tensorloupe.engine.combine.low_rank import LowRank
from tensorloupe.engine.combine.ties import Ties
from tensorloupe.engine.combine.updates import as_matrix
from tensorloupe.engine.core.checkpoint import by_name
from tensorloupe.engine.core.integrity import checking_checksums
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels import numbers, sums
from tensorloupe.engine.kernels.numbers import Array
from tensorloupe.engine.locate.arguments import AnyModel
from tensorloupe.engine.probes import peft
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

_FACTORS = "lora_A.weight", "lora_B.weight"


@dataclass(frozen=True, eq=False)
class Extraction(Decomposition):
    """A fine-tune's difference from its base."""

    base: Remapped
    targets: Mapping[str, Module]
    adaptable: Adaptable

    def notes(self, rank: int) -> list[str]:
        return [*super().notes(rank), *self.adaptable.doubts()]

    def adapter(self, rank: int, *, for_folder: bool = False) -> Remapped:
        check_rank(rank, self.most_rank)
        is_pipeline = self.base.components or any(
            dialects.module_name(name).component != MAIN for name in self.base.tensors
        )
        is_peft = not self.adaptable.prefix or (for_folder and not is_pipeline)
        tensors = []
        for name, module in jobs.paced(self.targets.items()):
            stem = name if module.component != MAIN else (peft.PREFIX if is_peft else self.adaptable.prefix) + name
            down, up = ("lora_embedding_A", "lora_embedding_B") if module.is_embedding else _FACTORS
            inputs = module.before.shape[:1] if module.is_transposed else module.before.shape[1:]
            tensors += factor_tensors(f"{stem}.{down}", f"{stem}.{up}", self.modules[name], rank, inputs)
        return Remapped(
            path=self.base.path,
            format="extracted",
            tensors=by_name(tensors),
            config=self._config(rank) if is_peft else None,
            notes=tuple(self.notes(rank)),
            file_name="" if is_peft else "pytorch_lora_weights",
        )

    def _config(self, rank: int) -> dict[str, Any]:
        stated = self.base.config or {}
        is_conv1d = any(module.is_transposed and not module.is_embedding for module in self.targets.values())
        return {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM" if is_causal(stated) else None,
            "base_model_name_or_path": stated.get("_name_or_path") or None,
            "r": rank,
            "lora_alpha": rank,
            "lora_dropout": 0.0,
            "bias": "none",
            "fan_in_fan_out": is_conv1d,
            "inference_mode": True,
            "target_modules": self._target_modules(),
        }

    def _target_modules(self) -> list[str] | str:
        """Return the modules as a list, or as one expression if PEFT would take a name for the end of another's."""
        weights = (name for name, tensor in jobs.paced(self.adaptable.tensors.items()) if name.endswith(".weight"))
        others = (self.adaptable.loaded_name(name).name.removesuffix(".weight") for name in weights)
        endings = (other[dot.end() :] for other in others for dot in re.finditer(r"\.", other))
        is_ambiguous = self.adaptable.prefix or any(ending in self.targets for ending in endings)
        return "|".join(map(re.escape, self.targets)) if is_ambiguous else list(self.targets)


def decompose_difference(base: AnyModel, tuned: AnyModel, most_rank: int, root: str | None = None) -> Extraction:
    """Take a fine-tune's difference from its base apart, up to a rank.

    Raises:
        TensorloupeError: No weight that a LoRA can hold has changed, one holds NaN or Inf, or one has no
            module of its own once it is loaded.
    """
    check_rank(most_rank)
    first, second = float_weights(base, root), float_weights(tuned, root)
    if adapter := next(filter(is_adapter, (first, second)), None):
        remedy = "Give two whole models to extract a LoRA, or the adapter alone to lower its rank."
        raise TensorloupeError("it is an adapter.", remedy, where=adapter.path)
    adaptable = Adaptable(first)
    before = adaptable.tensors
    after = _named_like(adaptable, Ties(second.tensors, second.config, loaded_model(second.config)).tensors)
    left_out = dict.fromkeys(sorted(before.keys() ^ after.keys()), "only one of the models has it")
    pairs = {name: (tensor, after[name]) for name, tensor in before.items() if name in after}
    if not any(a.shape == b.shape for a, b in pairs.values()):
        cause = f"none of its tensors has the name and the shape of one of {first.path}."
        raise TensorloupeError(
            cause, "Choose a fine-tune of it, or convert one to the other's layout.", where=second.path
        )
    left_out |= {name: "its shape differs" for name, (a, b) in pairs.items() if a.shape != b.shape}
    pairs = {name: pair for name, pair in pairs.items() if name not in left_out}
    modules = {name: list(adaptable.modules(*pair)) for name, pair in jobs.paced(pairs.items())}
    targets = [module for own in modules.values() for module in own]
    others = [name for name, own in modules.items() if not own]
    with checking_checksums(first):
        changes = zip(others, differences([pairs[name] for name in others]), strict=True)
        unheld = [name for name, change in changes if not change.is_none]
        _refuse_converted(list(filter(adaptable.is_converted, unheld)), first)
        left_out |= {name: adaptable.reason(name) for name in unheld}
        jobs.begin_phase("Extracting", low_rank.PASSES * sum(module.before.count for module in targets))
        targets.sort(key=lambda module: -module.before.count)  # No thread is then left with a large one at the end.
        found = jobs.parallel(lambda module: (module.name, _update(module, most_rank)), targets)
    updates = {name: update for name, update in found if update.energy}
    if not updates:
        cause = f"no weight that a LoRA can hold differs from that of {first.path}."
        remedy = f"Only these differ: {some(left_out)}." if left_out else "Choose a fine-tune of it."
        raise TensorloupeError(cause, remedy, where=second.path)
    changed = {module.name: module for own in modules.values() for module in own if module.name in updates}
    return Extraction({name: updates[name] for name in changed}, left_out, most_rank, first, changed, adaptable)


def _refuse_converted(names: list[str], base: Remapped) -> None:
    if names:
        raise TensorloupeError(
            f"transformers does more than rename {some(names)} on loading, so a LoRA has no module for that.",
            "Load both models, save them with save_original_format=False, and extract from those.",
            where=base.path,
        )


def _named_like(base: Adaptable, after: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a fine-tune's tensors under the base's names, where only a prefix or a renaming on loading differs."""

    def key(name: str) -> str:
        loaded = base.loaded_name(name)
        return dialects.unwrapped(loaded.name if loaded.action == "rename" else name)

    unpaired = {key(name): name for name in jobs.paced(base.tensors) if name not in after}
    return {
        name if name in base.tensors else unpaired.pop(key(name), name): tensor
        for name, tensor in jobs.paced(after.items())
    }


def _update(module: Module, rank: int) -> LowRank:
    before, after = as_matrix(module.before), as_matrix(module.after)
    rows, columns = before.shape

    def fill(out: Array, first: int) -> None:
        start, stop = first * columns, first * columns + out.size
        old, new = (numbers.for_kernels(matrix.flat(start, stop), matrix.dtype) for matrix in (before, after))
        sums.subtract(out.reshape(-1), *new, *old, numbers.tiles.narrow[0])

    with np.errstate(all="ignore"):
        update = low_rank.of_rows(fill, (rows, columns), rank)
    if not np.isfinite(update.energy):
        raise TensorloupeError(f"{module.before.name} holds NaN or Inf.", "Check the health of both models.")
    return update.transposed() if module.is_transposed else update
