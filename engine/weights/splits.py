"""The heads of an attention weight and the experts of a stacked one. No value is read to find them."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct, structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import NUMBERS
from tensorloupe.engine.core.tensor import Tensor

MOST_PARTS = 4096

_STACKED = r"(?<!shared_)(\bexperts\b(?!\.[0-9])|_exps\b)|\bswitch_mlp\b|moe\.(input|output)_linear"
_ATTENTION = r"(?i)att(n|ention)"
# Each of these matches the end of a module's name.
_PROJECTIONS = {
    "query": r"\b(q_proj|q_lin|query|wq|attn_q|q)$",
    "key": r"\b(k_proj|k_lin|key|wk|attn_k|k)$",
    "value": r"\b(v_proj|v_lin|value|wv|attn_v|v)$",
    "output": r"\b(o_proj|out_proj|out_lin|wo|attn_output|o|c_proj|proj|dense)$",
    "in turn": r"\b(qkv_proj|attn_qkv|c_attn|qkv|Wqkv|in_proj|W_pack)$",
    "by head": r"\bquery_key_value$",
}
_TRANSPOSED_MODELS = ("gpt2", "openai-gpt", "imagegpt")  # Their Conv1D keeps its inputs on the first axis.
_FUSED_BY_HEAD_MODELS = ("gpt_neox", "bloom", "persimmon")
_FUSED_OTHERWISE_MODELS = ("codegen", "gpt_bigcode", "deberta")
_HEADS_KEYS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "attention.head_count")
_KEY_HEADS_KEYS = ("num_key_value_heads", "n_kv_heads", "attention.head_count_kv")
_HEAD_SIZE_KEYS = ("head_dim", "d_kv", "attention.key_length")
_WIDTH_KEYS = ("hidden_size", "n_embd", "d_model", "dim", "embedding_length")


class Split(Struct, frozen=True):
    """A tensor seen as equal parts along one axis, each with a label such as `head 3`."""

    tensor: Tensor
    kind: Literal["head", "expert"]
    axis: int
    labels: tuple[str, ...]

    @property
    def length(self) -> int:
        """The length of each part on `axis`."""
        return self.tensor.shape[self.axis] // len(self.labels)

    def part(self, number: int) -> Tensor:
        """Return one part as a lazy tensor. An expert has one axis less than its stack."""
        whole = self.tensor.values
        if whole.packing:  # A part has values, but no stored form of its own.
            whole = structs.replace(whole, source=whole.packing.values)
        ranges = [range(length) for length in whole.shape]
        ranges[self.axis] = range(number * self.length, (number + 1) * self.length)
        part = ops.box(whole, ranges)
        if self.kind == "expert":
            part = ops.reshape(part, part.shape[1:])
        return part.named(f"{self.tensor.name}, {self.labels[number]}")

    def parts(self) -> list[Tensor]:
        """Return all the parts, in the order of `labels`."""
        return [self.part(number) for number in range(len(self.labels))]

    def position_in_whole(self, number: int, position: tuple[int, ...]) -> tuple[int, ...]:
        """Return the index in the whole tensor of a value of one part."""
        if self.kind == "expert":
            return (number, *position)
        return tuple(index + number * self.length * (axis == self.axis) for axis, index in enumerate(position))


def split_of(checkpoint: Checkpoint, tensor: Tensor) -> Split | None:
    """Return a stack of experts by expert, or an attention weight by head.

    Args:
        checkpoint: The model, whose config or metadata gives the number of heads.
        tensor: One of its weights.

    Returns:
        The `labels` and the lazy `parts()`, or None if it has neither, or if the config does not settle its heads.
    """
    if not tensor.count or (tensor.decoded or tensor).dtype not in NUMBERS:
        return None
    return by_expert(tensor) or _by_head(checkpoint, tensor)


def by_expert(tensor: Tensor) -> Split | None:
    """Return a stack of experts' matrices, or of their biases, by expert."""
    is_stack = len(tensor.shape) == 3 or (len(tensor.shape) == 2 and tensor.name.endswith("bias"))
    if not (is_stack and 1 < tensor.shape[0] <= MOST_PARTS and re.search(_STACKED, tensor.name)):
        return None
    return Split(tensor, "expert", 0, _numbered("expert", tensor.shape[0]))


def _numbered(noun: str, count: int) -> tuple[str, ...]:
    return tuple(f"{noun} {number}" for number in range(count))


def _by_head(checkpoint: Checkpoint, tensor: Tensor) -> Split | None:
    module = re.sub(r"[._](weight|bias)$", "", tensor.name)
    projection = next((kind for kind, pattern in _PROJECTIONS.items() if re.search(pattern, module)), None)
    if not (projection and re.search(_ATTENTION, module) and len(tensor.shape) in (1, 2)):
        return None
    settings = _settings(checkpoint, tensor.name)
    stack = "decoder" if "decoder" in module else "encoder"
    heads = _size(settings, f"{stack}_attention_heads", *_HEADS_KEYS)
    key_heads = _size(settings, *_KEY_HEADS_KEYS) or heads
    if not 0 < key_heads <= heads <= MOST_PARTS:
        return None
    head_size = _size(settings, *_HEAD_SIZE_KEYS) or _size(settings, *_WIDTH_KEYS) // heads
    model_type = settings.get("model_type")
    labels = _numbered("head", key_heads if projection in ("key", "value") else heads)
    if projection == "by head":
        if model_type not in _FUSED_BY_HEAD_MODELS:
            return None
        head_size *= 3
    elif projection == "in turn":
        if model_type in _FUSED_OTHERWISE_MODELS:
            return None
        labels = _numbered("query head", heads) + _numbered("key head", key_heads) + _numbered("value head", key_heads)
    if len(tensor.shape) == 1 and projection == "output":  # Its bias is added after the heads are mixed.
        return None
    is_transposed = len(tensor.shape) == 2 and model_type in _TRANSPOSED_MODELS
    axis = int((projection == "output") != is_transposed)
    if len(labels) < 2 or tensor.shape[axis] != len(labels) * head_size:
        return None
    return Split(tensor, "head", axis, labels)


def _settings(checkpoint: Checkpoint, name: str) -> Mapping[str, Any]:
    """Return the settings of the part of a model that a tensor is in, from its config or else from its metadata."""
    config = checkpoint.components.get(name.partition(".")[0], checkpoint).config
    if config is None:
        prefix = f"{checkpoint.metadata.get('general.architecture')}."
        return {key.removeprefix(prefix): value for key, value in checkpoint.metadata.items() if key.startswith(prefix)}
    tower = next((tower for tower in ("vision", "visual", "audio") if tower in name), "text")
    own = config.get(f"{tower.replace('visual', 'vision')}_config")
    return own if isinstance(own, dict) else config


def _size(settings: Mapping[str, Any], *keys: str) -> int:
    """Return the first of some settings that is a whole number, or 0."""
    return next((settings[key] for key in keys if type(settings.get(key)) is int), 0)
