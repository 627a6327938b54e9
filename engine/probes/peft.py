"""Alpha as PEFT and diffusers state it: in a config beside the weights, or in the metadata."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.common.json_files import json_object

if TYPE_CHECKING:
    from tensorloupe.engine.support.timed_regex import Expression

PREFIX = "base_model.model."
_parsed = lru_cache(maxsize=1)(json_object)


def stated_alpha(checkpoint: Checkpoint, module: str) -> tuple[Any, bool] | None:
    """Return a module's alpha and whether it is rank-stabilised, or None if the checkpoint has no settings."""
    settings, path = _settings(checkpoint, module)
    if not settings:
        return None
    special = settings["alpha_pattern"] if isinstance(settings.get("alpha_pattern"), dict) else {}
    matching = (value for key, value in special.items() if _expression(key).finds(path))
    return next(matching, settings.get("lora_alpha")), bool(settings.get("use_rslora"))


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
    settings = config if "lora_alpha" in config else {}
    return settings, module.removeprefix(PREFIX)
