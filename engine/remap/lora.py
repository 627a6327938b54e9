"""The factor that a LoRA module's `B @ A` is multiplied by, wherever its dialect keeps it."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.expression import Expression
from tensorloupe.engine.readers.side_files import json_object

_PEFT_PREFIX = "base_model.model."
_expression = lru_cache(maxsize=4096)(Expression)
_parsed = lru_cache(maxsize=1)(json_object)


def lora_scale(checkpoint: Checkpoint, module: str, rank: int) -> float:
    if stored := checkpoint.tensors.get(f"{module}.alpha"):  # kohya
        if stored.count != 1:
            raise ValueError(f"{stored.name} is not one number")
        alpha, stabilised = stored.item(), False
    else:
        settings, path = _settings(checkpoint, module)
        if not settings and module.startswith(_PEFT_PREFIX):
            raise ValueError("PEFT keeps alpha in adapter_config.json. Put that file beside the weights")
        special = settings.get("alpha_pattern") or {}
        matching = (value for key, value in special.items() if _expression(rf"^(.*\.)?({key})$").finds(path))
        alpha, stabilised = next(matching, settings.get("lora_alpha", rank)), bool(settings.get("use_rslora"))
    if not math.isfinite(alpha):
        raise ValueError(f"the alpha of {module} is {alpha}")
    return alpha / (math.sqrt(rank) if stabilised else rank)


def _settings(checkpoint: Checkpoint, module: str) -> tuple[Mapping[str, Any], str]:
    """PEFT's settings, and the path by which they know the module. diffusers keeps a set for each component."""
    if every := _parsed(checkpoint.metadata.get("lora_adapter_metadata")):
        if "lora_alpha" in every:  # saved from one model, not from a pipeline
            return every, module
        component, _, path = module.partition(".")
        prefix = f"{component}."
        return {key.removeprefix(prefix): value for key, value in every.items() if key.startswith(prefix)}, path
    config = checkpoint.config or {}
    return config if "lora_alpha" in config else {}, module.removeprefix(_PEFT_PREFIX)
