"""What diffusers and transformers call the modules of a model in its original, single-file layout.

Names are those of modules, without `.weight` or `.bias` and without their component's prefix. An underscore may stand
for any dot, as in kohya's adapters. Whatever a rule does not mention keeps its spelling.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from msgspec import Struct

# Each table maps original names to new ones. Several new names, with spaces between them, are stacked in the original.
_RESNET = {
    "in_layers.0": "norm1",
    "in_layers.2": "conv1",
    "out_layers.0": "norm2",
    "out_layers.3": "conv2",
    "emb_layers.1": "time_emb_proj",
    "skip_connection": "conv_shortcut",
}
_UNET = {
    "input_blocks.0.0": "conv_in",
    "middle_block.1": "mid_block.attentions.0",
    "time_embed.0": "time_embedding.linear_1",
    "time_embed.2": "time_embedding.linear_2",
    "label_emb.0.0": "add_embedding.linear_1",
    "label_emb.0.2": "add_embedding.linear_2",
    "out.0": "conv_norm_out",
    "out.2": "conv_out",
    **{f"middle_block.0.{old}": f"mid_block.resnets.0.{new}" for old, new in _RESNET.items()},
    **{f"middle_block.2.{old}": f"mid_block.resnets.1.{new}" for old, new in _RESNET.items()},
}
_QKV, _ADDED_QKV = "attn.to_q attn.to_k attn.to_v", "attn.add_q_proj attn.add_k_proj attn.add_v_proj"
_FLUX_DOUBLE = {
    "img_attn.qkv": _QKV,
    "img_attn.proj": "attn.to_out.0",
    "img_attn.norm.query_norm": "attn.norm_q",
    "img_attn.norm.key_norm": "attn.norm_k",
    "img_mlp.0": "ff.net.0.proj",
    "img_mlp.2": "ff.net.2",
    "img_mod.lin": "norm1.linear",
    "txt_attn.qkv": _ADDED_QKV,
    "txt_attn.proj": "attn.to_add_out",
    "txt_attn.norm.query_norm": "attn.norm_added_q",
    "txt_attn.norm.key_norm": "attn.norm_added_k",
    "txt_mlp.0": "ff_context.net.0.proj",
    "txt_mlp.2": "ff_context.net.2",
    "txt_mod.lin": "norm1_context.linear",
}
_FLUX_SINGLE = {
    "linear1": f"{_QKV} proj_mlp",
    "qkv": _QKV,  # XLabs adapts only these rows of `linear1`.
    "linear2": "proj_out",
    "modulation.lin": "norm.linear",
    "norm.query_norm": "attn.norm_q",
    "norm.key_norm": "attn.norm_k",
}
_FLUX = {
    "img_in": "x_embedder",
    "txt_in": "context_embedder",
    "time_in.in_layer": "time_text_embed.timestep_embedder.linear_1",
    "time_in.out_layer": "time_text_embed.timestep_embedder.linear_2",
    "vector_in.in_layer": "time_text_embed.text_embedder.linear_1",
    "vector_in.out_layer": "time_text_embed.text_embedder.linear_2",
    "guidance_in.in_layer": "time_text_embed.guidance_embedder.linear_1",
    "guidance_in.out_layer": "time_text_embed.guidance_embedder.linear_2",
    "final_layer.adaLN_modulation.1": "norm_out.linear",
    "final_layer.linear": "proj_out",
}
_SD3_BLOCK = {
    "x_block.attn.qkv": _QKV,
    "x_block.attn.proj": "attn.to_out.0",
    "x_block.attn2.qkv": "attn2.to_q attn2.to_k attn2.to_v",
    "x_block.attn2.proj": "attn2.to_out.0",
    "x_block.mlp.fc1": "ff.net.0.proj",
    "x_block.mlp.fc2": "ff.net.2",
    "x_block.adaLN_modulation.1": "norm1.linear",
    "context_block.attn.qkv": _ADDED_QKV,
    "context_block.attn.proj": "attn.to_add_out",
    "context_block.mlp.fc1": "ff_context.net.0.proj",
    "context_block.mlp.fc2": "ff_context.net.2",
    "context_block.adaLN_modulation.1": "norm1_context.linear",
}
_SD3 = {
    "context_embedder": "context_embedder",
    "x_embedder.proj": "pos_embed.proj",
    "t_embedder.mlp.0": "time_text_embed.timestep_embedder.linear_1",
    "t_embedder.mlp.2": "time_text_embed.timestep_embedder.linear_2",
    "y_embedder.mlp.0": "time_text_embed.text_embedder.linear_1",
    "y_embedder.mlp.2": "time_text_embed.text_embedder.linear_2",
}
_WAN_ATTENTION = {"q": "to_q", "k": "to_k", "v": "to_v", "o": "to_out.0", "norm_q": "norm_q", "norm_k": "norm_k"}
_WAN_BLOCK = {
    "cross_attn.k_img": "attn2.add_k_proj",
    "cross_attn.v_img": "attn2.add_v_proj",
    **{f"self_attn.{old}": f"attn1.{new}" for old, new in _WAN_ATTENTION.items()},
    **{f"cross_attn.{old}": f"attn2.{new}" for old, new in _WAN_ATTENTION.items()},
    "ffn.0": "ffn.net.0.proj",
    "ffn.2": "ffn.net.2",
}
_OPEN_CLIP_BLOCK = {
    "attn.in_proj": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
    "attn.out_proj": "self_attn.out_proj",
    "mlp.c_fc": "mlp.fc1",
    "mlp.c_proj": "mlp.fc2",
    "ln_1": "layer_norm1",
    "ln_2": "layer_norm2",
}
_OPEN_CLIP = {
    "token_embedding": "text_model.embeddings.token_embedding",
    "positional_embedding": "text_model.embeddings.position_embedding",
    "ln_final": "text_model.final_layer_norm",
}
# These are the original and the new name of each list of blocks, and the table for what is inside a block.
_BLOCKS = (
    ("double_blocks", "transformer_blocks", _FLUX_DOUBLE),
    ("single_blocks", "single_transformer_blocks", _FLUX_SINGLE),
    ("joint_blocks", "transformer_blocks", _SD3_BLOCK),
    ("blocks", "blocks", _WAN_BLOCK),
    ("transformer.resblocks", "text_model.encoder.layers", _OPEN_CLIP_BLOCK),
)
_LOOKALIKE = re.compile(r"img_mlp\.(fc1|net)|double_stream_modulation|token_refiner")
_NUMBERED = re.compile(r"([a-z_.]+?)[._]([0-9]{1,9})[._](.+)")


class Counterpart(Struct, frozen=True):
    """The modules that hold an original module's weight and bias in the other layout.

    Attributes:
        modules: Their names. Several are stacked along the first axis, in this order.
        is_swapped: Whether the two halves of the first axis change places.
    """

    modules: tuple[str, ...]
    is_swapped: bool = False

    def row_counts(self, shape: tuple[int, ...]) -> list[int]:
        """Return how many rows each module takes of an original weight with this shape."""
        if len(self.modules) == 4:  # FLUX.1 stacks three square weights on a wider one.
            return [shape[1]] * 3 + [shape[0] - 3 * shape[1]]
        return [shape[0] // len(self.modules)] * len(self.modules)


def counterpart(module: str, shape: tuple[int, ...], blocks_per_level: int = 3) -> Counterpart | None:
    """Return the counterpart of a module of a UNet, FLUX.1, SD 3, Wan or OpenCLIP, or None if no rule knows it.

    Args:
        module: The original name.
        shape: The shape of its weight.
        blocks_per_level: For a UNet, what `unet_blocks_per_level` gives.
    """
    numbered = _NUMBERED.fullmatch(module)
    stack, number, inner = (_flat(numbered[1]), int(numbered[2]), numbered[3]) if numbered else ("", 0, "")
    # A modulation that gives only a shift and a scale has them in the other order.
    is_swapped = "adaLN_modulation" in module and len(shape) > 1 and shape[0] == 2 * shape[1]
    if name := _renamed(module, _UNET) or _outside_blocks().get(_flat(module)):
        return Counterpart((name,), is_swapped)
    if stack in ("input_blocks", "output_blocks"):
        name = _in_unet_level(stack, number, inner, blocks_per_level)
        return Counterpart((name,)) if name else None
    for old, new, table in _BLOCKS:
        if stack == _flat(old) and (names := _exactly(inner, table)):
            return Counterpart(tuple(f"{new}.{number}.{name}" for name in names.split()), is_swapped)
    return None


def is_lookalike(names: Iterable[str]) -> bool:
    """Return whether a model has some of FLUX.1's names but is HunyuanVideo, FLUX.2 or Qwen-Image, in either layout."""
    return any(map(_LOOKALIKE.search, names))


def unet_blocks_per_level(names: Iterable[str]) -> int:
    """Return one more than the resnets in each level on the way down, from a UNet's names in either layout."""
    pattern = re.compile(r"input_blocks\.([0-9]{1,9})\.0\.op\b|down_blocks\.0\.resnets\.([0-9]{1,9})\.")
    found = [match for name in names if (match := pattern.search(name))]
    samplers = [int(match[1]) for match in found if match[1]]
    resnets = [int(match[2]) + 2 for match in found if match[2]]
    return min(samplers, default=0) or max(resnets, default=3)


def _in_unet_level(stack: str, number: int, inner: str, per_level: int) -> str | None:
    side = "down" if stack == "input_blocks" else "up"
    level, position = divmod(number - 1 if side == "down" else number, per_level)
    if _flat(inner) in ("0_op", "1_conv", "2_conv"):
        return f"{side}_blocks.{level}.{side}samplers.0.conv"
    resnet = {f"0.{old}": f"resnets.{position}.{new}" for old, new in _RESNET.items()}
    name = _renamed(inner, resnet | {"1": f"attentions.{position}"})
    return name and f"{side}_blocks.{level}.{name}"


@cache
def _outside_blocks() -> dict[str, str]:
    return {_flat(old): new for old, new in (_FLUX | _SD3 | _OPEN_CLIP).items()}


def _exactly(name: str, table: dict[str, str]) -> str | None:
    flat = _flat(name)
    return next((new for old, new in table.items() if _flat(old) == flat), None)


def _renamed(name: str, table: dict[str, str]) -> str | None:
    """Return a name with its start replaced by the table's, or None if it starts with none of the table's."""
    flat = f"{_flat(name)}_"
    return next((new + name[len(old) :] for old, new in table.items() if flat.startswith(f"{_flat(old)}_")), None)


def _flat(name: str) -> str:
    return name.replace(".", "_")


def unet_modules(per_level: int, attending: Sequence[bool]) -> Iterator[str]:
    """Yield the original name of each module of a UNet that `counterpart` renames.

    Args:
        per_level: What `unet_blocks_per_level` gives.
        attending: Whether each level has attention, on the way up.
    """
    yield from _UNET
    inside = [*(f"0.{name}" for name in _RESNET), "1"]
    for level, has_attention in enumerate(attending):
        first, last = level * per_level, (level + 1) * per_level - 1
        yield from (f"input_blocks.{number + 1}.{name}" for number in range(first, last) for name in inside)
        yield f"input_blocks.{last + 1}.0.op"
        yield from (f"output_blocks.{number}.{name}" for number in range(first, last + 1) for name in inside)
        yield f"output_blocks.{last}.{2 if has_attention else 1}.conv"


def stacked_modules(kind: str, depth: int) -> Iterator[str]:
    """Yield the original name of each module of FLUX.1 or, for any other `kind`, of OpenCLIP, down to a depth."""
    if kind == "flux":
        whole_layers = [name for name in _FLUX_SINGLE if name != "qkv"]
        outside, stacks = _FLUX, {"double_blocks": list(_FLUX_DOUBLE), "single_blocks": whole_layers}
    else:
        outside, stacks = _OPEN_CLIP, {"transformer.resblocks": list(_OPEN_CLIP_BLOCK)}
    yield from outside
    for stack, names in stacks.items():
        yield from (f"{stack}.{number}.{name}" for number in range(depth) for name in names)
