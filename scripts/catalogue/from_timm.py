"""Samples of every module of timm: each of its named models, and the options that `create_model` takes."""

from typing import Any

import samples
import timm
import torch
from samples import Settings

_CHANGES = [
    {"num_classes": 0},
    {"num_classes": 7, "in_chans": 5},
    {"global_pool": "avg"},
]


def names() -> list[str]:
    return sorted(timm.list_modules())


def describe(module: str) -> dict[str, Any]:
    """Return the samples of a module. The options are tried once for each set of names."""
    classes, seen = [], []
    for name in timm.list_models(module=module):

        def build(changes: Settings, name: str = name) -> torch.nn.Module:
            return samples.on_meta(lambda: timm.create_model(name, **changes))

        if (model := samples.attempt(build, {})) is None:
            continue
        found = [samples.sample_of(model) | {"change": {}}]
        if (outline := samples.outline(model)) not in seen:
            seen.append(outline)
            for change in _CHANGES[: 3 if hasattr(model, "fc_norm") else 2]:
                if varied := samples.attempt(build, change):
                    found.append(samples.sample_of(varied) | {"change": change})
        head = model.pretrained_cfg.get("classifier") or ()
        head = [head] if isinstance(head, str) else list(head)
        classes.append({"name": name, "class": type(model).__name__, "head": head, "samples": found})
    return {"title": classes[0]["class"], "classes": classes, "named_sizes": True}
