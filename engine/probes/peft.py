"""Alpha as PEFT and diffusers state it: in a config beside the weights, or in the metadata."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.common.json_files import json_object

if TYPE_CHECKING:
    from tensorloupe.engine.support.timed_regex import Expression

PREFIX = "base_model.model."
_parsed = lru_cache(maxsize=1)(json_object)


class AlphaUnknown(ValueError):
    """An adapter has lost the config that held its alpha."""


def stated_alpha(checkpoint: Checkpoint, module: str) -> tuple[Any, bool] | None:
    """Return a module's alpha and whether it is rank-stabilised, or None if the checkpoint has no settings."""
    settings, path = _settings(checkpoint, module)
    if not settings:
        return None
    usual = settings.get("lora_alpha", settings.get("alpha"))  # LoHa and LoKr have the shorter key.
    return _by_pattern(settings.get("alpha_pattern"), path, usual), bool(settings.get("use_rslora"))


def stated_rank(checkpoint: Checkpoint, module: str) -> int | None:
    """Return the rank that the checkpoint's settings give a module, if it has any."""
    settings, path = _settings(checkpoint, module)
    rank = _by_pattern(settings.get("rank_pattern"), path, settings.get("r"))
    return rank if isinstance(rank, int) and rank > 0 else None


def is_feedforward(config: Mapping[str, Any], module: str) -> bool:
    """Return whether IA3 scales a module's inputs, and not its outputs."""
    listed, path = config.get("feedforward_modules") or [], module.removeprefix(PREFIX)
    if isinstance(listed, str):
        return _expression(listed).finds(path)
    return any(path.endswith(str(name)) for name in listed)


def lora_scale(
    checkpoint: Checkpoint, module: str, rank: int, unstated_alpha: float | None = None, *, is_required: bool = False
) -> float:
    """Return a module's `alpha / rank`, or `alpha / sqrt(rank)` for rsLoRA, wherever its dialect keeps alpha.

    Args:
        checkpoint: The adapter.
        module: The module, as the adapter spells it.
        rank: The module's rank.
        unstated_alpha: The alpha to use if none is stated. Without this, it is the rank.
        is_required: Alpha has to be stated or given, as it always has to be under PEFT's names.

    Raises:
        AlphaUnknown: Alpha is required, and is neither stated nor given.
        ValueError: Alpha is not one finite number.
    """
    stabilised = False
    if stored := checkpoint.tensors.get(f"{module}.alpha"):  # kohya's files keep it in a tensor.
        if stored.count != 1:
            raise ValueError(f"{stored.name} is not one number")
        alpha: Any = stored.item()
    elif stated := stated_alpha(checkpoint, module):
        alpha, stabilised = stated
    else:
        alpha = checkpoint.metadata.get("adapter.lora.alpha") or unstated_alpha
        if alpha is None and (is_required or module.startswith(PREFIX)):
            raise AlphaUnknown("PEFT keeps alpha in adapter_config.json. Put that file beside the weights")
    alpha = rank if alpha is None else alpha
    if not isinstance(alpha, int | float) or not math.isfinite(alpha):
        raise ValueError(f"the alpha of {module} is {alpha}")
    return alpha / (math.sqrt(rank) if stabilised else rank)


def _by_pattern(patterns: Any, path: str, usual: Any) -> Any:
    """Return the value of the first pattern that matches a module's path, or else the usual one."""
    special = patterns if isinstance(patterns, dict) else {}
    return next((value for key, value in special.items() if _expression(key).finds(path)), usual)


@lru_cache(maxsize=4096)
def _expression(key: str) -> "Expression":
    """Compile a key of `alpha_pattern` as PEFT does. The import is slow, and few adapters have such keys."""
    from tensorloupe.engine.support.timed_regex import Expression

    return Expression(rf"^(.*\.)?({key})$")


def _settings(checkpoint: Checkpoint, module: str) -> tuple[Mapping[str, Any], str]:
    """Return PEFT's settings, and the path by which they know a module. diffusers has a set for each component."""
    text = checkpoint.metadata.get("lora_adapter_metadata")
    if isinstance(text, str) and (all_settings := _parsed(text)):
        if "lora_alpha" in all_settings:  # They were saved from one model, not from a pipeline.
            return all_settings, module
        component, _, path = module.partition(".")
        prefix = f"{component}."
        return {key.removeprefix(prefix): value for key, value in all_settings.items() if key.startswith(prefix)}, path
    config = checkpoint.config or {}
    settings = config if "lora_alpha" in config or config.keys() >= {"peft_type", "alpha"} else {}
    return settings, module.removeprefix(PREFIX)
