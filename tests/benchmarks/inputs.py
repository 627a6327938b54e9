"""The benchmarks' files, made once in the temporary folder: python inputs.py NAME..."""

import io
import json
import math
import os
import subprocess
import sys
import tempfile
import zipfile
from itertools import product
from pathlib import Path

import frameworks
import stored_forms
from formats import WRITERS

FOLDER = Path(tempfile.gettempdir(), "tensorloupe-bench")


def language_model(dtype="bfloat16", width=2048, layers=22, vocabulary=32_000, seed=0):
    """By default, 1.1 billion parameters in Llama's layout."""
    import torch

    torch.manual_seed(seed)
    wide = width * 11 // 4
    block = {f"self_attn.{name}_proj": (width if name in "qo" else width // 8, width) for name in "qkvo"}
    block |= {"mlp.gate_proj": (wide, width), "mlp.up_proj": (wide, width), "mlp.down_proj": (width, wide)}
    block |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    shapes = {f"model.layers.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}
    shapes |= {"model.embed_tokens": (vocabulary, width), "lm_head": (vocabulary, width)}
    return {f"{name}.weight": (torch.randn(shape) / 50).to(getattr(torch, dtype)) for name, shape in shapes.items()}


def experts(count, seed=0):
    import torch

    torch.manual_seed(seed)
    return {f"model.layers.{n // 600}.experts.{n % 600 // 3}.w{n % 3}.weight": torch.randn(4, 8) for n in range(count)}


def transposed():
    import torch

    return {"model.weight": torch.randint(0, 1 << 14, (32_000, 34_000), dtype=torch.int16).view(torch.bfloat16).t()}


def adapted(tensors):
    """A fine-tune: each matrix gains an update whose singular values fall off slowly."""
    import torch

    for tensor in (tensor for tensor in tensors.values() if tensor.dim() == 2):
        left, right = torch.randn(len(tensor), 128) / torch.arange(1, 129) ** 0.5, torch.randn(128, tensor.shape[1])
        tensor += left @ right / 1000
    return tensors


def renamed(tensors):
    return {name.replace("model.layers", "blocks").replace(".weight", ".w"): tensor for name, tensor in tensors.items()}


TENSORS = {
    "small": lambda seed: language_model(width=128, layers=10, vocabulary=2000, seed=seed),
    "medium": lambda seed: language_model(layers=4, seed=seed),
    "large": lambda seed: language_model(seed=seed),
    "float32": lambda seed: language_model("float32"),
    "many": lambda seed: experts(90_000, seed),
    "transposed": lambda seed: transposed(),
}


def write_onnx(path):
    """1 GB of weights inside the file, and 5,000 nodes."""
    import numpy as np
    from onnx import helper, numpy_helper, save

    weights = [numpy_helper.from_array(np.full((1000, 1000), n, "f4"), f"w{n}") for n in range(250)]
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n % 250}"], [f"x{n + 1}"]) for n in range(5000)]
    save(helper.make_model(helper.make_graph(nodes, "g", [], [], weights)), str(path))


def write_gguf(path):
    """A vocabulary of 150,000 tokens, and 140 million values in Q8_0."""
    import gguf
    import numpy as np

    writer, kind = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType.Q8_0
    writer.add_token_list([f"token{n}" for n in range(150_000)])
    writer.add_token_types([1] * 150_000)
    writer.add_token_merges([f"to ken{n}" for n in range(150_000)])
    blocks = gguf.quantize(np.random.default_rng(0).normal(size=(700, 1024)).astype("f4"), kind)
    for number in range(200):
        writer.add_tensor(f"blk.{number}.ffn_up.weight", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_library(path):
    """1,000 files: language models of 92 tensors and adapters of 288, as safetensors and as pickles."""
    import torch

    stems = [f"lora_unet_up_blocks_{n // 24}_attentions_0_transformer_blocks_{n % 24}_attn2_to_k" for n in range(96)]
    parts = {"lora_down.weight": (1, 2048), "lora_up.weight": (64, 1), "alpha": ()}
    adapter = {f"{stem}.{part}": torch.ones(shape).half() for stem in stems for part, shape in parts.items()}
    kinds = [adapter, language_model(width=32, layers=10, vocabulary=100)]
    path.mkdir()
    for number in range(1000):
        suffix = ("safetensors", "pt")[number % 2]
        write_tensors(kinds[number // 2 % 2], suffix, path / f"{number}.{suffix}")


def write_shards(path):
    """500 shards of 40 tensors."""
    path.mkdir()
    tensors = list(experts(20_000).items())
    for number in range(500):
        write_tensors(dict(tensors[number::500]), "safetensors", path / f"model-{number + 1:05}-of-00500.safetensors")


def write_holes(path, tensors):
    """A safetensors file that is a hole after its header. Each tensor has a dtype, its size in bytes and a shape."""
    entries, end = {}, 0
    for name, (dtype, item_size, shape) in tensors.items():
        begin, end = end, end + item_size * math.prod(shape)
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
    header = json.dumps(entries).encode()
    with open(path, "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + end)


def write_sparse(path):
    """200 GB in 40 shards."""
    path.mkdir()
    for shard in range(40):
        tensors = {f"model.layers.{shard}.w{n}.weight": ("BF16", 2, [5000, 20_000]) for n in range(25)}
        write_holes(path / f"model-{shard + 1:05}-of-00040.safetensors", tensors)


def write_mixture(path):
    """The 44,544 experts' weights of DeepSeek-V3: 654 GB of FP8 scaled by blocks, in 58 shards with an index."""
    path.mkdir()
    shards = {}
    for layer in range(58):
        tensors, shard = {}, f"model-{layer + 1:05}-of-00058.safetensors"
        for expert, role in product(range(256), ("gate", "up", "down")):
            name = f"model.layers.{layer}.mlp.experts.{expert}.{role}_proj.weight"
            shape = [7168, 2048] if role == "down" else [2048, 7168]
            tensors |= {name: ("F8_E4M3", 1, shape), f"{name}_scale_inv": ("F32", 4, [n // 128 for n in shape])}
        write_holes(path / shard, tensors)
        shards |= dict.fromkeys(tensors, shard)
    (path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}, indent=2))


def write_zero3(path):
    """2 GB of master weights on four ranks."""
    sys.path.append(str(Path(__file__).parents[1]))
    from rank_files import write_zero

    write_zero(path, language_model("float32", layers=9), stage=3, ranks=4)


def write_run(path):
    """Ten steps of 220 MB each."""
    path.mkdir()
    for step in range(10):
        write_tensors(language_model(width=1024, layers=4, seed=step), "safetensors", path / f"step-{step}.safetensors")


def write_deflated(path):
    """220 MB, saved by torch and zipped again with compression."""
    write_tensors(language_model(width=1024, layers=4), "pt", saved := io.BytesIO())
    with zipfile.ZipFile(saved) as plain, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))


def write_tensors(tensors, suffix, path):
    import numpy as np
    import torch
    from safetensors.torch import save_file

    if suffix == "npy":
        with open(path, "wb") as file:
            return np.save(file, torch.cat([t.flatten() for t in tensors.values()])[:550_000_000].float().numpy())
    {"pt": torch.save, "safetensors": save_file}[suffix](tensors, path)


def write(name, path):
    """`large-tuned` has other values than `large`, `large-renamed` other names, and `large-gptq4` another form."""
    if name in frameworks.INPUTS:
        return subprocess.run([frameworks.PYTHON, frameworks.__file__, "write", path, name], check=True)
    stem, _, suffix = name.partition(".")
    writers = {"inline": write_onnx, "vocabulary": write_gguf, "library": write_library}
    writers |= {"shards": write_shards, "sparse": write_sparse, "deflated": write_deflated, "zero3": write_zero3}
    writers |= {"run": write_run, "mixture": write_mixture}
    if special := WRITERS.get(name) or writers.get(stem):
        return special(path)
    size, _, change = stem.partition("-")
    tensors = TENSORS[size](seed={"tuned": 1, "third": 2}.get(change, 0))
    if change == "adapted":
        tensors = adapted(tensors)
    if change in stored_forms.SUFFIXES:
        return stored_forms.write(tensors, change, path)
    write_tensors(renamed(tensors) if change == "renamed" else tensors, suffix, path)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:]:
        write(name, FOLDER / "partial")
        os.replace(FOLDER / "partial", FOLDER / name)
    if hasattr(os, "sync"):
        os.sync()
