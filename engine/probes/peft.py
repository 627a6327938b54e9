"""Alpha as PEFT and diffusers state it: in a config beside the weights, or in the metadata."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.common.json_files import json_object

PREFIX = "base_model.model."
_parsed = lru_cache(maxsize=1)(json_object)


def stated_alpha(checkpoint: Checkpoint, module: str) -> tuple[Any, bool] | None:
    """A module's alpha and whether it is rank-stabilised; None if there are no settings."""
    settings, path = _settings(checkpoint, module)
    if not settings:
        return None
    special = settings["alpha_pattern"] if isinstance(settings.get("alpha_pattern"), dict) else {}
    matching = (value for key, value in special.items() if _expression(key).finds(path))
    return next(matching, settings.get("lora_alpha")), bool(settings.get("use_rslora"))


@lru_cache(maxsize=4096)
def _expression(key: str) -> Any:
    from tensorloupe.engine.support.timed_regex import Expression  # slow to import, and few adapters have patterns

    return Expression(rf"^(.*\.)?({key})$")


def _settings(checkpoint: Checkpoint, module: str) -> tuple[Mapping[str, Any], str]:
    """PEFT's settings, and the path by which they know the module. diffusers keeps a set for each component."""
    text = checkpoint.metadata.get("lora_adapter_metadata")
    if isinstance(text, str) and (every := _parsed(text)):
        if "lora_alpha" in every:  # saved from one model, not from a pipeline
            return every, module
        component, _, path = module.partition(".")
        prefix = f"{component}."
        return {key.removeprefix(prefix): value for key, value in every.items() if key.startswith(prefix)}, path
    config = checkpoint.config or {}
    return config if "lora_alpha" in config else {}, module.removeprefix(PREFIX)
