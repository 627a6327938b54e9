"""Samples of every module of torchvision's models: each of its named models, with and without auxiliary heads."""

import inspect
from typing import Any

import samples
import torch
from samples import Settings
from torchvision import models

_CHANGES = [{"num_classes": 7}, {"aux_logits": False}, {"aux_loss": True}]


def _module_of(name: str) -> str:
    return models.get_model_builder(name).__module__.removeprefix("torchvision.models.")


def names() -> list[str]:
    return sorted({_module_of(name) for name in models.list_models() if not name.startswith("quantized")})


def describe(module: str) -> dict[str, Any]:
    """Return the samples of a module's models."""
    classes = []
    for name in (name for name in models.list_models() if _module_of(name) == module):
        builder = models.get_model_builder(name)
        offline = {"weights_backbone": None} if "weights_backbone" in inspect.signature(builder).parameters else {}

        def build(changes: Settings, builder: Any = builder, offline: Settings = offline) -> torch.nn.Module:
            return samples.on_meta(lambda: builder(**offline | changes))

        model = build({})
        found = [samples.sample_of(model) | {"change": {}}]
        for change in _CHANGES:
            if varied := samples.attempt(build, change):
                found.append(samples.sample_of(varied) | {"change": change})
        head = [part for part in ("fc", "head", "heads", "classifier") if hasattr(model, part)]
        is_classifier = "." not in module or module.startswith("video.")
        classes.append({"name": name, "class": type(model).__name__, "head": head * is_classifier, "samples": found})
    return {"title": classes[0]["class"], "classes": classes, "named_sizes": True}
