"""The names of modules, whether an adapter or a model spells them: which component, and which module inside it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tensorloupe.engine.core.tensor import Tensor

MAIN = "denoiser"  # This is also the only component of any other model.
_T5 = "T5 text encoder"

# Each component has the prefixes that adapters, single files and pipelines give it.
_COMPONENTS = {
    "text encoder": r"lora_te1?_|text_encoder\.|cond_stage_model\.(transformer|model)\.|"
    r"conditioner\.embedders\.0\.transformer\.|text_encoders\.clip_l\.transformer\.",
    "second text encoder": r"lora_te2_|text_encoder_2\.|conditioner\.embedders\.[01]\.model\.|"
    r"text_encoders\.clip_g\.transformer\.",
    "third text encoder": r"lora_te3_|text_encoder_3\.|text_encoders\.u?m?t5xxl\.transformer\.",
    "VAE": r"lora_vae_|vae\.|first_stage_model\.",
    "bundled embeddings": r"bundle_emb\.",
    MAIN: r"lora_unet_|lora_transformer_|oft_unet_|lycoris_|unet\.|(model\.)?diffusion_model\.|"
    r"transformer\.(?!resblocks)|",
}
_PREFIX = re.compile("|".join(f"(?P<c{number}>{prefixes})" for number, prefixes in enumerate(_COMPONENTS.values())))
_TRAINING_WRAPPERS = re.compile(
    r"^(module\.)*base_model\.model\.|(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\."
)
# One library's class puts these around the very modules that another has at the top.
_WRAPPERS = "model|module|transformer(?!_blocks|_resblocks)|language_model|text_model|bert|roberta|distilbert|vit"
_LEAVES = re.compile(r"(.+)(?:\.(weight|bias|scale|running_mean|running_var|num_batches_tracked)|(?<=in_proj)_(\w+))")
_CONV1D = re.compile(r"(c_attn|q_attn|c_proj|c_fc)\.weight$")

# These dialects name the attention processor, and not the layer.
_PROCESSORS = (
    (r"\.processor\.to_out$", ".to_out.0"),
    (r"\.processor\.(to_[qkv]|add_[kv]_proj)$", r".\1"),
    (r"(double_blocks\.\d+)\.processor\.(qkv|proj)\.1$", r"\1.img_attn.\2"),
    (r"(double_blocks\.\d+)\.processor\.(qkv|proj)\.2$", r"\1.txt_attn.\2"),
    (r"(single_blocks\.\d+)\.processor\.qkv$", r"\1.qkv"),
    (r"(single_blocks\.\d+)\.processor\.proj$", r"\1.linear2"),
    (r"(?<=attn[12])\.to_out$", ".to_out.0"),
)


# These are the commonest of transformers' renamings on loading, for a base that has no config to name its class.
_LOADED_NAMES = {
    "encoder.layer.": "layers.",
    "attention.attention.query": "attention.q_proj",
    "attention.attention.key": "attention.k_proj",
    "attention.attention.value": "attention.v_proj",
    "attention.output.dense": "attention.o_proj",
    "attention.self.query": "attention.q_proj",
    "attention.self.key": "attention.k_proj",
    "attention.self.value": "attention.v_proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "vision_tower.vision_model.": "vision_tower.",
    "embed_out": "lm_head",  # This is GPT-NeoX's.
}
_FLAT_LOADED_NAMES = {old.replace(".", "_"): new.replace(".", "_") for old, new in _LOADED_NAMES.items()}
_LOADED_NAME = re.compile("|".join(_LOADED_NAMES))  # Its dots match underscores too.


class ModuleName(NamedTuple):
    """A module's component, and its path inside that. An underscore in the path may stand for a dot."""

    component: str
    path: str


def module_name(module: str) -> ModuleName:
    """Return the component and the path of a module of an adapter or of a model."""
    module = _TRAINING_WRAPPERS.sub("", module)
    prefix = _PREFIX.match(module)
    assert prefix and prefix.lastgroup
    component, path = list(_COMPONENTS)[int(prefix.lastgroup[1:])], module[prefix.end() :]
    if "text encoder" in component and flat(path).startswith(("encoder_block_", "shared")):
        component = _T5  # It is the second for diffusers' FLUX.1, and the third for kohya's.
    if ".processor." in path or path.endswith(".to_out"):
        for pattern, replacement in _PROCESSORS:
            path = re.sub(pattern, replacement, path)
    return ModuleName(component, path)


def split_leaf(tensor: str) -> tuple[str, str]:
    """Return a tensor's module, and what it is to that, such as `weight`. A bare parameter is its own module."""
    if tensor.endswith(("LayerNorm.gamma", "LayerNorm.beta")):  # BERT's first files have TensorFlow's names.
        return tensor.rpartition(".")[0], "weight" if tensor.endswith("gamma") else "bias"
    match = _LEAVES.fullmatch(tensor)
    if not match:
        return tensor, "weight"
    leaf = match[2] or match[3]
    return match[1], "weight" if leaf == "scale" else leaf


def stored_inputs_first(tensors: Mapping[str, Tensor]) -> set[str]:
    """Return the linear weights that are stored transposed, as GPT-2's are. Others only share its names."""
    fused = (tensor.shape for name, tensor in tensors.items() if name.endswith("c_attn.weight"))
    return set(filter(_CONV1D.search, tensors)) if any(shape[1:] > shape[:1] for shape in fused) else set()


def flat(path: str) -> str:
    """Return a path with underscores for its dots, which is how every dialect can be spelt."""
    return path.replace(".", "_")


def unwrapped(path: str, model_type: str = "") -> str:
    """Return a flat path without what differs among a library's classes, such as `model_type` before it."""
    wrappers = f"{_WRAPPERS}|{re.escape(model_type.replace('-', '_'))}" if model_type else _WRAPPERS
    inner = re.sub(f"^(({wrappers})_)+", "", flat(path))
    return _LOADED_NAME.sub(lambda old: _FLAT_LOADED_NAMES.get(old[0], old[0]), inner)
