"""Lowering the rank of a LoRA. It keeps its dialect, and whatever it holds beside its factors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from tensorloupe.engine.combine import low_rank, updates
from tensorloupe.engine.combine.adapter import (
    Adapter,
    Change,
    is_adapter,
    read_adapter,
    refuse_unused_alpha,
    require_understood,
    scale_of,
    without_wrapper,
)
from tensorloupe.engine.combine.decomposition import Decomposition, check_rank, factor_tensors, in_memory
from tensorloupe.engine.combine.inputs import float_weights, with_tensors
from tensorloupe.engine.combine.low_rank import LowRank
from tensorloupe.engine.core.integrity import checking_checksums
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.arguments import AnyModel
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some
from tensorloupe.engine.weights import casting

_RANK_METADATA = ("lora_adapter_metadata", "ss_network_dim", "ss_network_alpha", "ss_network_args")


@dataclass(frozen=True, eq=False)
class Lowering(Decomposition):
    """A LoRA's updates. `scales` has the factor of each change that alpha applies to."""

    source: Remapped
    scales: Mapping[Change, float]

    def adapter(self, rank: int, *, for_folder: bool = False) -> Remapped:
        """Return the adapter at this rank. Its alpha is the rank, since the factors now hold the whole scale."""
        check_rank(rank, self.most_rank)
        tensors = dict(self.source.tensors)
        for change, scale in jobs.paced(self.scales.items()):
            for tensor in self._replacements(change, scale, rank):
                tensors[tensor.name] = casting.rounded(tensor, self._dtype(tensor.name))
            if mid := change.parts.get("mid"):
                del tensors[mid.name]
        config = self.source.config
        if config and "peft_type" in config:
            config = {**config, "r": rank, "lora_alpha": rank, "rank_pattern": {}, "alpha_pattern": {}}
            config |= {"use_rslora": False}
        result = structs.replace(with_tensors(self.source, tensors, *self.notes(rank)), config=config)
        return result.without_metadata([key for key in _RANK_METADATA if key in result.metadata])

    def _dtype(self, name: str) -> str:
        """Return the dtype for a new tensor. An alpha is float32, since a narrower float cannot hold every rank."""
        return "float32" if name.endswith(".alpha") else self.source.tensors[name].dtype

    def _replacements(self, change: Change, scale: float, rank: int) -> list[Tensor]:
        if bias := change.parts.get("diff"):
            return [in_memory(bias.name, updates.read_factor(bias).reshape(bias.shape) * scale)]
        down, up, mid = change.parts["down"], change.parts["up"], change.parts.get("mid")
        inputs = (down.shape[1], *(mid or down).shape[2:])
        tensors = factor_tensors(down.name, up.name, self.modules[change.name], rank, inputs)
        if (alpha := f"{change.name}.alpha") in self.source.tensors:
            tensors.append(in_memory(alpha, np.array(rank)))
        return tensors


def decompose_adapter(adapter: AnyModel, alpha: float | None = None) -> Lowering:
    """Take the updates of a LoRA, LoCon or DoRA apart. `alpha` is for one that does not state its own.

    Raises:
        TensorloupeError: It is another kind of adapter, or none.
    """
    source = without_wrapper(float_weights(adapter))
    if not is_adapter(source):
        remedy = "To extract a LoRA from a fine-tune, give its base too."
        raise TensorloupeError("it is not an adapter.", remedy, where=source.path)
    read = read_adapter(source)
    scaled = [change for change in read.changes if change.is_scaled]
    require_understood(read)
    _require_lora(read, scaled)
    refuse_unused_alpha([source], alpha)
    scales = {change: scale_of(read, change, alpha) for change in jobs.paced(scaled)}
    factorised = [change for change in scaled if "down" in change.parts]
    jobs.begin_phase("Finding the singular values", len(factorised))

    def decomposed(change: Change) -> tuple[str, LowRank]:
        product = updates.load_update(change.parts, scales[change])
        assert isinstance(product, updates.Product)
        jobs.advance(1)
        return change.name, low_rank.of_product(product.left, product.right)

    with checking_checksums(source):
        modules = dict(jobs.parallel(decomposed, factorised))
    return Lowering(modules, {}, max(change.rank or 1 for change in factorised), source, scales)


def _require_lora(adapter: Adapter, scaled: list[Change]) -> None:
    where = adapter.checkpoint.path
    faults = [f"{name} {reason}" for name, reason in adapter.faults.items()]
    faults += [
        f"{each.name} is not a known factor" for each in adapter.changes if each.replaces_all and ".lora_" in each.name
    ]
    if adapter.config.get("target_parameters"):
        faults.append("it adapts bare parameters, whose factors may each hold several experts")
    if faults:
        raise TensorloupeError(f"its rank cannot be lowered: {some(faults)}.", "Choose a plain LoRA.", where=where)
    others = [
        change.name
        for change in scaled
        if "diff" not in change.parts and ("down" not in change.parts or change.parts["down"].name.endswith("lora_a"))
    ]
    if others or not scaled:
        cause = "only the rank of a LoRA, LoCon or DoRA in a dialect of PEFT, diffusers or kohya can be lowered."
        raise TensorloupeError(cause, "Bake it into its base, and extract a LoRA from the result.", where=where)
