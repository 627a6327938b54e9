"""A model's outline: its names as patterns, which have `#` for each layer number, with the shapes of each.

The catalogue is packed from outlines and searched with one, so both spell a name in the same way.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from tensorloupe.engine.core.tensor import Shape
from tensorloupe.engine.support import jobs

_BATCH = 4096
_MOST_PATTERNS = 5000  # No architecture has nearly as many, so the outline of such a model is left empty.
_NAMELESS = (".onnx::", "./")
_NUMBER = re.compile(r"\.[0-9]+(?=\.)")
_INNER_WRAPPER = re.compile(r"\.(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|base_layer)(?=\.)")

# Older releases of torch, transformers and diffusers ended some names differently.
_RESPELT = {
    "parametrizations.weight.original1": "weight",
    "parametrizations.weight.original": "weight",
    "weight_v": "weight",
    "weight_orig": "weight",
    "LayerNorm.gamma": "LayerNorm.weight",
    "LayerNorm.beta": "LayerNorm.bias",
} | {
    f"attentions.#.{old}.{part}": f"attentions.#.{new}.{part}"
    for old, new in (("query", "to_q"), ("key", "to_k"), ("value", "to_v"), ("proj_attn", "to_out.#"))
    for part in ("weight", "bias")
}
_OLD_ENDINGS = tuple(f".{ending}" for ending in _RESPELT)

# Buffers, scales and a trainer's leftovers say nothing about an architecture, and come and go between releases.
_SILENT_ENDINGS = tuple(
    f".{ending}"
    for ending in (
        "running_mean", "running_var", "num_batches_tracked", "position_ids", "token_type_ids", "inv_freq",
        "masked_bias", "relative_position_index", "relative_coords_table", "attn_mask", "causal_mask", "cos_cached",
        "sin_cached", "_float_tensor", "_extra_state", "rope.freqs", "rope_freqs.weight", "rope_factors_long.weight",
        "rope_factors_short.weight", "weight_g", "parametrizations.weight.original0", "weight_u", "weight_mask",
        "weight_scale", "weight_scale_inv", "input_scale", "scale_weight", "scale_input", "scaled_fp8", "comfy_quant",
        "k_scale", "v_scale", "kv_scale", "total_ops", "total_params", "spiece_model", "n_averaged",
        "encoder.version", "decoder.version",
    )
)  # fmt: skip


class Outline:
    """The patterns of a model's names.

    Attributes:
        shapes: The distinct shapes of each pattern's tensors. A length that is not known is 0.
        answers: What searches of the catalogue have made of it.
        has_nameless_weights: Whether an exporter has replaced some names with numbers, as ONNX's does.
        loose: The patterns that a model may have beyond its architecture's, such as single values.
    """

    def __init__(self, tensors: Mapping[str, Shape], loose: Iterable[str] = ()) -> None:
        """Make the outline of some shapes by name. `loose` names the tensors that may be strays."""
        self._tensors = tensors
        self._numbered = _without_numbers(list(tensors))
        distinct = set(self._numbered)
        if len(distinct) > _MOST_PATTERNS:
            self._tensors, self._numbered, distinct = {}, [], set()
        self._patterns = {numbered: _respelt(numbered) for numbered in distinct}
        self.shapes: dict[str, set[Shape]] = {}
        for numbered, shape in jobs.paced(set(zip(self._numbered, self._tensors.values(), strict=True))):
            if pattern := self._patterns[numbered]:
                self.shapes.setdefault(pattern, set()).add(shape)
        self.has_nameless_weights = any(numbered.startswith(_NAMELESS) for numbered in self._patterns)
        self.answers: dict[object, object] = {}
        self._lengths: dict[tuple[str, int], set[int]] = {}
        self.loose = patterns_of(loose) | {name for name, shapes in self.shapes.items() if _is_stray(name, shapes)}

    def lengths(self, pattern: str, axis: int) -> set[int]:
        """Return the known lengths that a pattern's tensors have along an axis."""
        if (known := self._lengths.get((pattern, axis))) is None:
            known = {shape[axis] for shape in self.shapes.get(pattern, ()) if axis < len(shape) and shape[axis]}
            self._lengths[pattern, axis] = known
        return known

    def odd_ones_out(self, axes: Iterable[tuple[str, int]]) -> list[str]:
        """Return the patterns that lack the commonest length of some axes, each a pattern and an axis of it."""
        known = [(pattern, lengths) for pattern, axis in axes if (lengths := self.lengths(pattern, axis))]
        if not known or set.intersection(*(lengths for _, lengths in known)):
            return []
        commonest = Counter(length for _, lengths in known for length in sorted(lengths)).most_common(1)[0][0]
        return [pattern for pattern, lengths in known if commonest not in lengths]

    def example(self, pattern: str) -> str:
        """Return the name of one of a pattern's tensors, and the same one whatever the order of the keys."""
        return min(self._names[pattern])

    def shape_of(self, name: str) -> Shape:
        return self._tensors[name]

    def values(self, patterns: Collection[str]) -> int:
        """Return the number of values in all the tensors of some patterns."""
        names = (name for pattern in patterns for name in self._names.get(pattern, ()))
        return sum(math.prod(self._tensors[name]) for name in jobs.paced(names))

    def count(self, pattern: str) -> int:
        """Return the number of a pattern's tensors."""
        return len(self._names[pattern])

    def depth(self, stack: str) -> int:
        """Return the number of layers in a stack, which is the start of some patterns, up to their first `#`."""
        place = stack.count(".")
        names = (name for pattern in self.shapes if pattern.startswith(f"{stack}#") for name in self._names[pattern])
        return len({_INNER_WRAPPER.sub("", f".{name}").split(".")[place + 1] for name in jobs.paced(names)})

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name, numbered in jobs.paced(zip(self._tensors, self._numbered, strict=True)):
            names.setdefault(self._patterns[numbered], []).append(name)
        return names


def patterns_of(names: Iterable[str]) -> set[str]:
    """Return the patterns of some names."""
    return set(map(_respelt, set(_without_numbers(list(names))))) - {""}


def _without_numbers(names: list[str]) -> list[str]:
    """Return each name with a dot at both ends and `#` for its numbers. Editing the joined names is much faster."""
    edited: list[str] = []
    for start in range(0, len(names), _BATCH):
        batch = names[start : start + _BATCH]
        lines = _NUMBER.sub(".#", "." + ".\0.".join(batch) + ".").split("\0")
        edited += lines if len(lines) == len(batch) else [_NUMBER.sub(".#", f".{name}.") for name in batch]
        jobs.breathe()
    return edited


def _respelt(numbered: str) -> str:
    """Return the pattern of a name that `_without_numbers` gave, or nothing if its tensor does not count."""
    name = _INNER_WRAPPER.sub("", numbered)[:-1]
    if name.endswith(_SILENT_ENDINGS) or name.startswith(_NAMELESS):
        return ""
    if name.endswith(_OLD_ENDINGS):
        old = next(ending for ending in _RESPELT if name.endswith(f".{ending}"))
        name = name.removesuffix(old) + _RESPELT[old]
    return name[1:]


def _is_stray(pattern: str, shapes: set[Shape]) -> bool:
    """Return whether a pattern's tensors are single values, a token for pre-training, or GPT-2's causal masks."""
    is_mask = pattern.endswith(".bias") and all(len(shape) == 4 for shape in shapes)
    return is_mask or shapes == {()} or pattern.endswith("mask_token")
