"""The benchmarks' files, made once in the temporary folder: python inputs.py NAME..."""

import os
import sys
import tempfile
from pathlib import Path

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


def experts(count):
    import torch

    return {f"model.layers.{n // 600}.experts.{n % 600 // 3}.w{n % 3}.weight": torch.randn(4, 8) for n in range(count)}


def transposed():
    import torch

    return {"model.weight": torch.randint(0, 1 << 14, (32_000, 34_000), dtype=torch.int16).view(torch.bfloat16).t()}


TENSORS = {
    "small": lambda: language_model(width=128, layers=10, vocabulary=2000),
    "large": language_model,
    "tuned": lambda: language_model(seed=1),
    "float16": lambda: language_model("float16"),
    "float32": lambda: language_model("float32"),
    "some": lambda: experts(9_000),
    "many": lambda: experts(90_000),
    "transposed": transposed,
}


def write(name, path):
    import torch
    from safetensors.torch import save_file

    stem, suffix = name.split(".")
    {"pt": torch.save, "safetensors": save_file}[suffix](TENSORS[stem](), path)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:]:
        write(name, FOLDER / "partial")
        os.replace(FOLDER / "partial", FOLDER / name)
    if hasattr(os, "sync"):
        os.sync()
