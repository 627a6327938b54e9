"""Examples to learn recipes from."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

from tensorloupe.engine import learn_recipe, open_checkpoint


def saved(tensors, folder, config=None):
    Path(folder).mkdir(exist_ok=True)
    save_file({name: t.contiguous().clone() for name, t in tensors.items()}, f"{folder}/model.safetensors")
    Path(folder, "config.json").unlink(missing_ok=True)
    if config:
        Path(folder, "config.json").write_text(json.dumps(config))
    return folder


def learn(a, b, config=None, target_config=None):
    learnt = learn_recipe(open_checkpoint(saved(a, "a", config)), open_checkpoint(saved(b, "b", target_config)))
    Path("learnt.toml").write_text(learnt.text, encoding="utf-8")
    return learnt


def grouped(parts, groups):
    return torch.cat([part.unflatten(0, (groups, -1)) for part in parts], 1).flatten(0, 1)


def paired(weight, heads):
    return weight.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)
