"""The memory that a model needs: its weights in each dtype, and a language model's key-value cache."""

import re

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.probes.model_size import ModelSize
from tensorloupe.engine.weights.counting import tally

_BITS = {"float32": 32, "float16 or bfloat16": 16, "8 bits": 8, "4 bits": 4}
CACHE_ITEM_BYTES = 2  # A cache is usually float16 or bfloat16, whatever the weights are.

# Only a decoder's self-attention keeps a cache that grows with the context.
_NOT_CACHED = re.compile(r"(^|\.)(encoder|enc|v|a)\.|vision|visual|audio|cross|encoder_attn|EncDec|(^|\.)mtp\.")
_SEPARATE = re.compile(r"\.(k_proj|v_proj|wk|wv|attn_k|attn_v|SelfAttention\.[kv])\.weight$")
_LATENT = re.compile(r"\.(kv_a_proj_with_mqa|attn_kv_a_mqa)\.weight$")  # Only the compressed form is kept.
_FUSED = re.compile(r"\.(qkv_proj|query_key_value|attn_qkv|c_attn|wqkv|W_pack)\.weight$")
_OUTPUTS = ("o_proj", "out_proj", "dense", "attn_output", "c_proj", "wo")


class MemoryNeeds(Struct, frozen=True):
    """Bytes that a model needs, apart from its activations.

    Attributes:
        weights: The weights' bytes as they are stored, and in each other width.
        cache_per_token: The key-value cache's bytes for each token of context, if it is a decoder that we can read.
        context: The longest context that its config or header states.
    """

    weights: dict[str, int]
    cache_per_token: int | None
    context: int | None


def memory_needs(checkpoint: Checkpoint, size: ModelSize, is_language_model: bool) -> MemoryNeeds:
    """Return the memory that a model of a known size needs."""
    weights = {"As stored": sum(size.dtypes.values())}
    weights |= {label: size.parameters * bits // 8 for label, bits in _BITS.items()}
    cached = _cached_values(checkpoint) if is_language_model else 0
    return MemoryNeeds(weights, cached * CACHE_ITEM_BYTES or None, _stated_context(checkpoint))


def _cached_values(checkpoint: Checkpoint) -> int:
    """Return the number of values that a decoder keeps for each token, or 0 if its attention is not recognised."""
    weights = {tensor.name: tensor for tensor in tally(checkpoint.weights.values()).weights if len(tensor.shape) == 2}
    if any("token_type" in name for name in weights):  # It is an encoder.
        return 0
    total = 0
    for name, tensor in weights.items():
        if _NOT_CACHED.search(name):
            continue
        if _SEPARATE.search(name) or _LATENT.search(name):
            total += tensor.shape[0]
        elif fused := _FUSED.search(name):
            outputs = (weights.get(f"{name[: fused.start()]}.{word}.weight") for word in _OUTPUTS)
            if output := next(filter(None, outputs), None):
                total += _keys_and_values(tensor, output)
    return total


def _keys_and_values(fused: Tensor, output: Tensor) -> int:
    """Return the width of a fused projection less its queries, which are as wide as the output projection's input."""
    return max(fused.shape) - output.shape[1]  # GPT-2 stores the fused one transposed.


def _stated_context(checkpoint: Checkpoint) -> int | None:
    config = checkpoint.config or {}
    text_config = config.get("text_config")
    stated = [
        each.get(key)
        for each in (config, text_config if isinstance(text_config, dict) else {})
        for key in ("max_position_embeddings", "n_positions")
    ]
    stated += [value for key, value in checkpoint.metadata.items() if key.endswith(".context_length")]
    return next((value for value in stated if type(value) is int and 0 < value < 1 << 31), None)
