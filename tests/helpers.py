"""Making inputs with the reference libraries, and comparing with what they read."""

import hashlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tensorloupe.engine import TensorloupeError, export_checkpoint, open_checkpoint, remap_checkpoint, scan_paths
from tensorloupe.engine.cli.output import explain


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
    # The library maps a file, and Windows deletes none that is mapped.
    return {name: tensor.clone() for file in files for name, tensor in load_file(file).items()}


def convert(source, *steps, target="out.safetensors", **options):
    export_checkpoint(remap_checkpoint(open_checkpoint(source), *steps, **options), target, force=True)
    return load(target)


def refusal(function, *arguments, **options):
    """Return the message of the error that a call must raise, with its options as the command line words them."""
    with pytest.raises(TensorloupeError) as caught:
        function(*arguments, **options)
    return explain(caught.value)


def run_in_shell(line):
    """Run a line that was copied from the window in this system's shell, where it must succeed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(line, shell=True, env=os.environ | {"PATH": path}, check=True)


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


def write_files(folder, files):
    """Write bytes, text, tensors (in the format that the name implies), or anything else as JSON."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes | str):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        elif path.suffix == ".safetensors":
            save_file(content, path)
        elif path.suffix == ".json":
            path.write_text(json.dumps(content))
        else:
            torch.save(content, path)


def write_model(folder, others={}, seed=0):  # noqa: B006
    write_files(folder, {"model.safetensors": weights(seed), "config.json": {"model_type": "custom"}} | others)


def names_below(folder):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()}


@cache
def makes_links():
    """Windows makes symbolic links only in its developer mode, and Wine pretends to."""
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        Path(folder, "link").symlink_to("target")
        return Path(folder, "link").is_symlink()
    return False


def need_links():
    if not makes_links():
        pytest.skip("This system makes no symbolic links.")


def symlink(target, name):
    """Make a symbolic link, or skip the test where there are none."""
    need_links()
    os.symlink(target, name)


def put_in_cache(repository, folder, commit="a" * 40, shared=False, branch="main"):
    """Lay a folder out as huggingface_hub does. With `shared`, large blobs are links into the cache's own store.

    Where there are no links, the snapshot holds the files themselves.
    """
    home = Path("hub", "models--" + repository.replace("/", "--"))
    write_files(home, {f"refs/{branch}": commit})
    for name in names_below(folder):
        data = Path(folder, name).read_bytes()
        digest = hashlib.sha256(data).hexdigest()
        chain = [home / "snapshots" / commit / name, home / "blobs" / digest]
        if shared and not name.endswith(".json"):
            chain.append(Path("hub/blobs", digest[:2], digest))
            write_files("hub/blobs", {".huggingface-shared-blobs": "1\n"})
        if not makes_links():
            chain[1].parent.mkdir(exist_ok=True)
            del chain[1:]
        write_files(chain[-1].parent, {chain[-1].name: data})
        for link, target in itertools.pairwise(chain):
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(os.path.relpath(target, link.parent))
    return home
