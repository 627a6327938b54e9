"""Making inputs with the reference libraries, and comparing with what they read."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tensorloupe.engine import TensorloupeError, export_checkpoint, open_checkpoint, remap_checkpoint, scan_paths


class Calls:
    """Pickles as a call of `function`, which the tests never run."""

    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def weights(seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = {"embed.weight": (12, 8), **{f"layers.{n}.fc.weight": (8, 8) for n in range(3)}, "head.bias": (5,)}
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def fingerprint(tensor):
    plain = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return tensor.dtype, tuple(tensor.shape), plain.reshape(-1).view(torch.uint8).numpy().tobytes()


def assert_same(found, expected):
    assert {name: fingerprint(t) for name, t in found.items()} == {name: fingerprint(t) for name, t in expected.items()}


def values(checkpoint):
    return {name: tensor.torch() for name, tensor in checkpoint.tensors.items()}


def read(path):
    return values(open_checkpoint(path))


def load(path):
    files = sorted(Path(path).glob("*.safetensors")) if Path(path).is_dir() else [path]
    return {name: tensor for file in files for name, tensor in load_file(file).items()}


def convert(source, *steps, target="out.safetensors", **options):
    export_checkpoint(remap_checkpoint(open_checkpoint(source), *steps, **options), target, force=True)
    return load(target)


def refusal(function, *arguments, **options):
    with pytest.raises(TensorloupeError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def problems(path):
    return " ".join(problem.message for problem in open_checkpoint(path).problems)


def verdict(path):
    (result,) = scan_paths(path)
    return result


def write_header(path, entries, data=b""):
    text = entries if isinstance(entries, bytes) else json.dumps(entries).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_shards(folder, tensors, save=save_file, stem="model", suffix="safetensors"):
    Path(folder).mkdir(exist_ok=True)
    names, places = list(tensors), {}
    for number, part in enumerate((names[:2], names[2:]), 1):
        file = f"{stem}-0000{number}-of-00002.{suffix}"
        save({name: tensors[name] for name in part}, f"{folder}/{file}")
        places |= dict.fromkeys(part, file)
    Path(folder, f"{stem}.{suffix}.index.json").write_text(json.dumps({"weight_map": places}))


def randomised(model):
    """Biases and norms start as zeros and ones, which would hide a swap."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return model.eval()


def small_vit(**changes):
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
    return randomised(
        ViTForImageClassification(ViTConfig(**sizes, image_size=16, patch_size=4, num_labels=7, **changes))
    )
