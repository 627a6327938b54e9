"""The names that a transformers language model has in a GGUF file, by the tables of the gguf package."""

import re
from functools import cache
from typing import Any

import gguf

# Elsewhere the two names differ only in punctuation.
_HEADER_NAMES = {
    "mistral": "llama", "mixtral": "llama", "ministral": "llama", "cohere": "command-r", "gpt_bigcode": "starcoder",
    "phi": "phi2", "deepseek_v2": "deepseek2", "deepseek_v3": "deepseek2", "glm4_moe": "glm4moe",
}  # fmt: skip
_MOST_LAYERS = 128


def _plain(name: str) -> str:
    return re.sub("[-_]", "", name.removesuffix("_text"))


_ARCHITECTURES = {_plain(name): architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}


def header_name(name: str) -> str:
    """Return what `general.architecture` says for an architecture of the catalogue, or nothing."""
    library, model_type = name.split("/")
    architecture = _ARCHITECTURES.get(_plain(_HEADER_NAMES.get(model_type, model_type)))
    return gguf.MODEL_ARCH_NAMES[architecture] if library == "transformers" and architecture else ""


@cache
def _name_map(header: str) -> gguf.TensorNameMap:
    return gguf.get_tensor_name_map(_ARCHITECTURES[_plain(header)], _MOST_LAYERS)


def respell(name: str, one: dict[str, Any], sample: dict[str, Any]) -> dict[str, Any] | None:
    """Return a sample of a class under GGUF's names, or None unless every weight has one."""
    header = header_name(name)
    if not header or not one["name"].endswith(
        ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "EncoderModel")
    ):
        return None
    sample = sample.get("saved", sample)
    shapes, optional = {}, []
    for tensor, shape in sample["shapes"].items():
        stacked = re.sub(r"experts\.\d+\.", "experts.", tensor)  # A layer's experts become one tensor.
        respelt = _name_map(header).get_name(stacked, try_suffixes=(".weight", ".bias"))
        if respelt is None and tensor not in sample["optional"]:
            return None
        if respelt is not None:
            shapes[respelt] = shape if stacked == tensor else [1, *shape]
            optional += [respelt] if tensor in sample["optional"] else []
    return {"shapes": shapes, "optional": optional}
