"""A small ViT with made-up weights, so that there is something to look at without a download."""

from pathlib import Path

import numpy as np

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.export.exporting import export_checkpoint
from tensorloupe.engine.places.disk import DiskPath

WIDTH, LAYERS, PATCH, IMAGE, CLASSES = 192, 4, 16, 96, 10


def write_sample(folder: Path) -> Path:
    random = np.random.default_rng(0)
    arrays = {
        "vit.embeddings.cls_token": random.normal(0, 0.02, (1, 1, WIDTH)),
        "vit.embeddings.position_embeddings": _waves((IMAGE // PATCH) ** 2 + 1)[None],
        "vit.embeddings.patch_embeddings.projection.weight": _filters(random),
        "vit.embeddings.patch_embeddings.projection.bias": random.normal(0, 0.02, WIDTH),
    }
    linear = {f"attention.{part}": (WIDTH, WIDTH) for part in ("attention.query", "attention.key", "attention.value")}
    linear |= {"attention.output.dense": (WIDTH, WIDTH), "intermediate.dense": (4 * WIDTH, WIDTH)}
    linear |= {"output.dense": (WIDTH, 4 * WIDTH), "layernorm_before": (WIDTH, 0), "layernorm_after": (WIDTH, 0)}
    layers = {f"vit.encoder.layer.{n}.{name}": shape for n in range(LAYERS) for name, shape in linear.items()}
    for name, (rows, columns) in (layers | {"vit.layernorm": (WIDTH, 0), "classifier": (CLASSES, WIDTH)}).items():
        weight = random.normal(0, 0.04, (rows, columns)) * random.lognormal(0, 0.3, (rows, 1))
        arrays[f"{name}.weight"] = weight if columns else random.normal(1, 0.1, rows)
        arrays[f"{name}.bias"] = random.normal(0, 0.02, rows)
    tensors = {name: Tensor(name, "float32", a.shape, Memory(a.astype("<f4").tobytes())) for name, a in arrays.items()}
    config = {"model_type": "vit", "hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": 6}
    config |= {"intermediate_size": 4 * WIDTH, "patch_size": PATCH, "image_size": IMAGE, "num_labels": CLASSES}
    metadata = {"description": "Made up by Tensorloupe as a sample. It was never trained."}
    sample = Checkpoint(path=DiskPath(folder), format="safetensors", tensors=tensors, config=config, metadata=metadata)
    export_checkpoint(sample, folder, force=True)
    return folder


def _waves(positions: int) -> np.ndarray:
    angles = np.outer(np.arange(positions), 100.0 ** -np.linspace(0, 1, WIDTH // 2))
    return np.hstack([np.sin(angles) / 10, np.cos(angles) / 10])


def _filters(random: np.random.Generator) -> np.ndarray:
    """Gabor patches, which is what a first convolution tends to learn."""
    y, x = np.mgrid[-1 : 1 : PATCH * 1j, -1 : 1 : PATCH * 1j]
    angle, phase, frequency = random.uniform(0, 2 * np.pi, (3, WIDTH, 1, 1, 1))
    stripes = np.sin((2 + frequency) * (x * np.cos(angle) + y * np.sin(angle)) + phase) * np.exp(-2 * (x * x + y * y))
    return np.asarray(stripes * random.normal(0.05, 0.03, (WIDTH, 3, 1, 1)))
