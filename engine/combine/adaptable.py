"""Which of a model's tensors a LoRA can hold, and what the library that loads the LoRA calls their modules."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tensorloupe.engine.combine import dialects
from tensorloupe.engine.combine.dialects import MAIN
from tensorloupe.engine.combine.loaded_names import LoadedName, class_name, loaded_model
from tensorloupe.engine.combine.ties import Ties
from tensorloupe.engine.combine.transformers_classes import Kind, pattern_of
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.remap.remapped import Remapped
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
# Other modules read the weight of `shared`, and `embed_positions` has a forward pass of its own.
_NEVER_CALLED_PLAINLY = re.compile(r"(^|\.)(shared|embed_positions)\.weight$")


class Module(NamedTuple):
    """A module that a LoRA can adapt, with its weight in both models."""

    name: str  # This is the name in the adapter, without the dialect's prefix for the main component.
    component: str
    before: Tensor
    after: Tensor
    is_embedding: bool = False
    is_transposed: bool = False  # The weight has its inputs along the first axis.


class Adaptable:
    """A base model's modules.

    Attributes:
        tensors: Its tensors, with the tied ones that its file leaves out.
        prefix: diffusers' prefix for the denoiser of a diffusion model, and otherwise nothing.
    """

    def __init__(self, model: Remapped) -> None:
        self.config = model.config or {}
        self.loaded = loaded_model(self.config)
        self.ties = Ties(model.tensors, self.config, self.loaded)
        self.tensors = tensors = self.ties.tensors
        self.inputs_first = dialects.stored_inputs_first(tensors)
        self.blocks_per_level = layouts.unet_blocks_per_level(tensors)
        self.prefix, self.is_translated = "", False
        if self.loaded:
            return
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
        is_norm = "norm" in tensor.name.rpartition(".")[0].rpartition(".")[2].lower()
        is_weight = tensor.name.endswith((".weight", "in_proj_weight") if self.prefix else ".weight")
        is_copy = tensor.name.startswith("model_ema.") or "/" in tensor.name
        has_values = len(tensor.shape) > 1 and tensor.count > 0 and casting.is_castable(tensor)
        return is_weight and has_values and not (_is_depthwise(tensor) or is_norm or is_copy)

    def loaded_name(self, name: str) -> LoadedName:
        """Return what becomes of a tensor on loading."""
        return self.loaded.name_of(name) if self.loaded else LoadedName(name)

    def is_converted(self, name: str) -> bool:
        """Return whether loading does more than rename a matrix, so that no module's name would be right for it."""
        return self._is_matrix(self.tensors[name]) and self.loaded_name(name).action in ("convert", "custom")

    def _kind(self, name: str) -> Kind:
        """Return the kind of a matrix's module, from the record of its class or else from its name."""
        loaded = self.loaded_name(name)
        if loaded.action == "stack":
            return "unreachable"
        module = loaded.name.removesuffix(".weight")
        kind = self.loaded.modules.get(pattern_of(module)) if self.loaded else None
        kind = kind or self._kind_by_name(name)
        # A shared embedding is never run, but a LoRA that has it keeps the tie whole when it is baked.
        return "embedding" if kind == "unreachable" and module.endswith("shared") and self.ties.group_of(name) else kind

    def _kind_by_name(self, name: str) -> Kind:
        fused = name.replace("out_proj.", "in_proj_")
        is_in_torchs_attention = name.endswith("out_proj.weight") and fused in self.tensors
        if is_in_torchs_attention or _NEVER_CALLED_PLAINLY.search(name):
            return "unreachable"
        if _is_embedding(self.tensors[name]):
            return "embedding"
        return "transposed" if name in self.inputs_first else "layer"

    def doubts(self) -> list[str]:
        """Return a sentence if it is not known that the modules have these names once the model is loaded."""
        if self.prefix or "_class_name" in self.config:  # diffusers keeps the names of its files.
            return []
        if self.loaded and not self.loaded.unknown_types:
            return []
        unknown = some(self.loaded.unknown_types) if self.loaded else class_name(self.config)
        cause = f"How {unknown} is loaded is not known" if unknown else "No config names the base's class"
        return [
            f"{cause}, so modules have the file's names, and their kinds are guessed from those. PEFT finds them only "
            "if loading does not rename them."
        ]

    def reason(self, name: str) -> str:
        """Return why a LoRA cannot hold the change to a tensor."""
        component = self._place(name).component
        if component != MAIN and component not in _PIPELINE_PREFIXES:
            return f"part of the {component}"
        if not self.prefix and self._is_matrix(self.tensors[name]) and self._kind(name) == "unreachable":
            return "in a module that PEFT cannot adapt"
        if _is_depthwise(self.tensors[name]):
            return "a depthwise or one-channel convolution"
        if name.endswith("bias"):
            return "a bias"
        return "a norm" if re.search(r"norm|\bln_", name.lower()) else "not a linear layer or a convolution"

    def modules(self, before: Tensor, after: Tensor) -> Iterator[Module]:
        """Yield the modules that a weight is made of, or none if a LoRA cannot hold it."""
        if not (self._is_matrix(before) and casting.is_castable(after)):
            return
        if self.prefix:
            yield from self._diffusers_modules(before, after)
        elif not self.is_converted(before.name) and (kind := self._kind(before.name)) != "unreachable":
            name = self.loaded_name(before.name).name.removesuffix(".weight")
            yield Module(name, MAIN, before, after, is_embedding=kind == "embedding", is_transposed=kind != "layer")

    def _diffusers_modules(self, before: Tensor, after: Tensor) -> Iterator[Module]:
        component, path = self._place(before.name)
        is_embedding = _is_embedding(before)
        other = self._counterpart(path, before.shape) if self.is_translated or component != MAIN else None
        other = other or layouts.Counterpart((path,))
        if other.is_swapped:
            before, after = (ops.concat(ops.split(each, 0, [len(each) // 2] * 2)[::-1], 0) for each in (before, after))
        pieces = (ops.split(each, 0, other.row_counts(each.shape)) for each in (before, after))
        for name, old, new in zip(other.modules, *pieces, strict=True):
            if component == MAIN and not is_embedding:
                yield Module(name, MAIN, old, new)
            elif component in _PIPELINE_PREFIXES and _IN_TEXT_ENCODER.search(name):
                inner = name.removeprefix("text_model.")
                yield Module(f"{_PIPELINE_PREFIXES[component]}text_model.{inner}", component, old, new)


def _is_depthwise(weight: Tensor) -> bool:
    return len(weight.shape) > 2 and weight.shape[1] == 1 and weight.name.endswith(".weight")


def _is_embedding(weight: Tensor) -> bool:
    return len(weight.shape) == 2 and bool(_EMBEDDING.search(weight.name.removesuffix(".weight")))
