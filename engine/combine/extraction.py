"""Extracting a LoRA from the difference between a fine-tune and its base."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorloupe.engine.analysis.difference import differences
from tensorloupe.engine.combine import dialects, heads, low_rank
from tensorloupe.engine.combine.adapter import is_adapter
from tensorloupe.engine.combine.decomposition import Decomposition, check_rank, factor_tensors
from tensorloupe.engine.combine.dialects import MAIN
from tensorloupe.engine.combine.inputs import float_weights
from tensorloupe.engine.combine.loaded_names import in_transformers
from tensorloupe.engine.combine.low_rank import LowRank
from tensorloupe.engine.combine.updates import as_matrix
from tensorloupe.engine.core import ops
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
from tensorloupe.engine.weights import casting, layouts

_EMBEDDING = re.compile(
    r"(^|\.)(embed_(tokens|in|positions)|wte|wpe|shared|(\w+_)?embeddings?|relative_attention_bias)$"
)
_UNET = re.compile(r"^(unet\.|model\.diffusion_model\.)?(input_blocks|down_blocks)\.")
_DIFFUSION_TRANSFORMER = re.compile(r"^(transformer\.|model\.)?((double|joint|transformer)_blocks|diffusion_model)\.")
_ORIGINAL_LAYOUT = re.compile(r"(^|\.)(input_blocks|double_blocks|joint_blocks|diffusion_model)\.")
_PIPELINE_PREFIXES = {"text encoder": "text_encoder.", "second text encoder": "text_encoder_2."}
_IN_TEXT_ENCODER = re.compile(r"encoder\.layers\.\d+\.(self_attn|mlp)\.")
_FACTORS = "lora_A.weight", "lora_B.weight"
# Other modules read the weight of `shared`, and `embed_positions` has a forward pass of its own.
_NEVER_CALLED_PLAINLY = re.compile(r"(^|\.)(shared|embed_positions)\.weight$")
_NOT_A_MATRIX = "not a linear layer or a convolution"


class _Module(NamedTuple):
    """A module that a LoRA can adapt, with its weight in both models."""

    name: str  # This is the name in the adapter, without the dialect's prefix for the main component.
    component: str
    before: Tensor
    after: Tensor
    is_embedding: bool = False
    is_transposed: bool = False  # The weight has its inputs along the first axis.


@dataclass(frozen=True, eq=False)
class Extraction(Decomposition):
    """A fine-tune's difference from its base. `denoiser_prefix` is diffusers' for a diffusion model, and else empty."""

    base: Remapped
    targets: Mapping[str, _Module]
    denoiser_prefix: str

    def adapter(self, rank: int, *, for_folder: bool = False) -> Remapped:
        check_rank(rank, self.most_rank)
        is_pipeline = self.base.components or any(
            dialects.module_name(name).component != MAIN for name in self.base.tensors
        )
        is_peft = not self.denoiser_prefix or (for_folder and not is_pipeline)
        tensors = []
        for name, module in jobs.paced(self.targets.items()):
            stem = name if module.component != MAIN else (peft.PREFIX if is_peft else self.denoiser_prefix) + name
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
            "task_type": "CAUSAL_LM" if heads.is_causal(stated) else None,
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
        """PEFT takes a list for the ends of names, so a `proj_out` there would also adapt every block's."""
        endings = tuple(f".{name}" for name in self.targets if not re.search("[0-9]", name))
        others = (dialects.split_leaf(name)[0] for name in self.base.tensors)
        is_ambiguous = self.denoiser_prefix or any(name.endswith(endings) for name in others)
        return "|".join(map(re.escape, self.targets)) if is_ambiguous else list(self.targets)


def decompose_difference(base: AnyModel, tuned: AnyModel, most_rank: int, root: str | None = None) -> Extraction:
    """Take a fine-tune's difference from its base apart, up to a rank.

    Raises:
        TensorloupeError: No weight that a LoRA can hold has changed, or one holds NaN or Inf.
    """
    check_rank(most_rank)
    first, second = float_weights(base, root), float_weights(tuned, root)
    if adapter := next(filter(is_adapter, (first, second)), None):
        remedy = "Give two whole models to extract a LoRA, or the adapter alone to lower its rank."
        raise TensorloupeError("it is an adapter.", remedy, where=adapter.path)
    before, after = (heads.with_tied_head(model.tensors, model.config) for model in (first, second))
    after = _named_like(before, after)
    left_out = dict.fromkeys(sorted(before.keys() ^ after.keys()), "only one of the models has it")
    pairs = {name: (tensor, after[name]) for name, tensor in before.items() if name in after}
    left_out |= {name: "its shape differs" for name, (a, b) in pairs.items() if a.shape != b.shape}
    pairs = {name: pair for name, pair in pairs.items() if name not in left_out}
    naming = _Naming(first, before)
    modules = {name: list(naming.modules(*pair)) for name, pair in jobs.paced(pairs.items())}
    targets = [module for own in modules.values() for module in own]
    others = [name for name, own in modules.items() if not own]
    with checking_checksums(first):
        changes = zip(others, differences([pairs[name] for name in others]), strict=True)
        left_out |= {name: naming.reason(name) for name, change in changes if not change.is_none}
        jobs.begin_phase("Extracting", low_rank.PASSES * sum(module.before.count for module in targets))
        targets.sort(key=lambda module: -module.before.count)  # No thread is then left with a large one at the end.
        found = jobs.parallel(lambda module: (module.name, _update(module, most_rank)), targets)
    updates = {name: update for name, update in found if update.energy}
    if not updates:
        cause = f"no weight that a LoRA can hold differs from that of {first.path}."
        remedy = f"Only these differ: {some(left_out)}." if left_out else "Choose a fine-tune of it."
        raise TensorloupeError(cause, remedy, where=second.path)
    changed = {module.name: module for own in modules.values() for module in own if module.name in updates}
    embedding = heads.embedding_of(before) or ""
    if heads.has_hidden_tie(before, naming.config) and any(each.name in updates for each in modules.get(embedding, ())):
        left_out[f"the head that shares {embedding}"] = "tied, and not in the file"
    return Extraction({name: updates[name] for name in changed}, left_out, most_rank, first, changed, naming.prefix)


def _named_like(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a fine-tune's tensors under the base's names, where the two differ only by a prefix such as `model.`."""
    unpaired = {dialects.unwrapped(name): name for name in jobs.paced(before) if name not in after}
    return {
        name if name in before else unpaired.pop(dialects.unwrapped(name), name): tensor
        for name, tensor in jobs.paced(after.items())
    }


def _update(module: _Module, rank: int) -> LowRank:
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


def _is_out_of_pefts_reach(name: str, tensors: Mapping[str, Tensor]) -> bool:
    """Return whether PEFT's wrapper around a weight's module would fail, or would never be run."""
    is_in_torchs_attention = name.endswith("out_proj.weight") and name.replace("out_proj.", "in_proj_") in tensors
    return is_in_torchs_attention or bool(_NEVER_CALLED_PLAINLY.search(name))


class _Naming:
    """Tells which of a model's tensors a LoRA can hold, and what the library that loads the LoRA calls them."""

    def __init__(self, model: Remapped, tensors: Mapping[str, Tensor]) -> None:
        self.config = model.config or {}
        self.inputs_first = heads.stored_inputs_first(tensors)
        self.blocks_per_level = layouts.unet_blocks_per_level(tensors)
        self.out_of_reach = {name for name in tensors if _is_out_of_pefts_reach(name, tensors)}
        self.prefix = ""
        if any(map(_UNET.search, tensors)):
            self.prefix = "unet."
        elif any(map(_DIFFUSION_TRANSFORMER.search, tensors)) or self._names_a_transformer(model):
            self.prefix = "transformer."
        matrices = (self._place(name) for name, tensor in tensors.items() if self._is_matrix(tensor))
        known = [bool(self._counterpart(path, ())) for component, path in matrices if component == MAIN]
        self.is_translated = bool(self.prefix) and all(known)
        if self.prefix and not self.is_translated and any(map(_ORIGINAL_LAYOUT.search, tensors)):
            self.prefix = "diffusion_model."  # Its layout in diffusers is not known, but diffusers reads this one.

    def _names_a_transformer(self, model: Remapped) -> bool:
        return "transformer" in model.components or "Transformer" in str(self.config.get("_class_name"))

    def _place(self, name: str) -> dialects.ModuleName:
        module = dialects.split_leaf(name)[0]
        return dialects.module_name(module) if self.prefix else dialects.ModuleName(MAIN, module)

    def _counterpart(self, path: str, shape: tuple[int, ...]) -> layouts.Counterpart | None:
        return layouts.counterpart(path, shape, self.blocks_per_level)

    def _is_matrix(self, tensor: Tensor) -> bool:
        is_depthwise = len(tensor.shape) > 2 and tensor.shape[1] == 1
        is_norm = "norm" in tensor.name.rpartition(".")[0].rpartition(".")[2].lower()
        is_weight = tensor.name.endswith((".weight", "in_proj_weight") if self.prefix else ".weight")
        is_copy = tensor.name.startswith("model_ema.") or "/" in tensor.name
        has_values = len(tensor.shape) > 1 and tensor.count > 0 and casting.is_castable(tensor)
        return is_weight and has_values and not (is_depthwise or is_norm or is_copy)

    def reason(self, name: str) -> str:
        """Return why a LoRA cannot hold the change to a tensor."""
        component = self._place(name).component
        if component != MAIN and component not in _PIPELINE_PREFIXES:
            return f"part of the {component}"
        if name in self.out_of_reach:
            return "in a module that PEFT cannot adapt"
        if name.endswith("bias"):
            return "a bias"
        return "a norm" if re.search(r"norm|\bln_", name.lower()) else _NOT_A_MATRIX

    def modules(self, before: Tensor, after: Tensor) -> Iterator[_Module]:
        """Yield the modules that a weight is made of, or none if a LoRA cannot hold it."""
        if not (self._is_matrix(before) and casting.is_castable(after)):
            return
        component, path = self._place(before.name)
        is_embedding = len(before.shape) == 2 and bool(_EMBEDDING.search(path))
        if not self.prefix:
            if before.name in self.out_of_reach:
                return
            is_transposed = is_embedding or before.name in self.inputs_first
            yield _Module(in_transformers(path, self.config), MAIN, before, after, is_embedding, is_transposed)
            return
        other = self._counterpart(path, before.shape) if self.is_translated or component != MAIN else None
        other = other or layouts.Counterpart((path,))
        if other.is_swapped:
            before, after = (ops.concat(ops.split(each, 0, [len(each) // 2] * 2)[::-1], 0) for each in (before, after))
        pieces = (ops.split(each, 0, other.row_counts(each.shape)) for each in (before, after))
        for name, old, new in zip(other.modules, *pieces, strict=True):
            if component == MAIN and not is_embedding:
                yield _Module(name, MAIN, old, new)
            elif component in _PIPELINE_PREFIXES and _IN_TEXT_ENCODER.search(name):
                inner = name.removeprefix("text_model.")
                yield _Module(f"{_PIPELINE_PREFIXES[component]}text_model.{inner}", component, old, new)
