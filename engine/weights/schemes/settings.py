"""Where a model keeps its quantisation config."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.common import json_files
from tensorloupe.engine.support.errors import TensorloupeError

CONFIG_KEYS = ("quantization", "quantization_config", "compression_config")
# Older GPTQ and AWQ models have one of the first two files in place of those keys. The last is ModelOpt's.
FILE_NAMES = ("quantize_config.json", "quant_config.json", "hf_quant_config.json")
COMFYUI_METADATA = "_quantization_metadata"
# These are the fields that can settle an assumption.
FIELDS = ("checkpoint_format", "bits", "num_bits", "group_size", "weight_block_size")


def settings_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return a model's quantisation config, which is empty if it has none."""
    settings = _inside(checkpoint.config or {})
    with suppress(TensorloupeError):  # Whatever that file would have settled is labelled as assumed.
        settings = read_own_file(checkpoint) | settings
    if COMFYUI_METADATA in checkpoint.metadata:
        settings["comfy_quant"] = True
    return settings


def _inside(config: Mapping[str, Any]) -> dict[str, Any]:
    for model in (config, config.get("text_config")):
        for key in CONFIG_KEYS:
            if isinstance(model, Mapping) and isinstance(model.get(key), dict):
                return dict(model[key])
    return {}


def read_own_file(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the config in a file of its own, if that is among the model's files."""
    for name in FILE_NAMES[:2]:
        if entry := checkpoint.model_files.named(name):
            return json_files.read_json(entry.path.open_blob())
    return {}
