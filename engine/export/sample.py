"""A small ViT with made-up weights, so that there is something to look at without a download."""

from pathlib import Path

import numpy as np

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.export.exporting import export_checkpoint
from tensorloupe.engine.places.disk import DiskPath

WIDTH, LAYERS, PATCH, IMAGE, CLASSES = 192, 4, 16, 96, 10

_CONFIG = {
    "model_type": "vit",
    "hidden_size": WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 6,
    "intermediate_size": 4 * WIDTH,
    "patch_size": PATCH,
    "image_size": IMAGE,
    "num_labels": CLASSES,
}
_SHAPES_IN_A_LAYER = {
    "attention.attention.query": (WIDTH, WIDTH),
    "attention.attention.key": (WIDTH, WIDTH),
    "attention.attention.value": (WIDTH, WIDTH),
    "attention.output.dense": (WIDTH, WIDTH),
    "intermediate.dense": (4 * WIDTH, WIDTH),
    "output.dense": (WIDTH, 4 * WIDTH),
    "layernorm_before": (WIDTH,),
    "layernorm_after": (WIDTH,),
}


def write_sample(folder: Path) -> Path:
    """Write the sample into a folder, in place of any earlier one, and return that folder."""
    tensors = {
        name: Tensor(name, "float32", array.shape, Memory(array.astype("<f4").tobytes()))
        for name, array in _made_up_weights().items()
    }
    metadata = {"description": "Made up by Tensorloupe as a sample. It was never trained."}
    sample = Checkpoint(path=DiskPath(folder), format="safetensors", tensors=tensors, config=_CONFIG, metadata=metadata)
    export_checkpoint(sample, folder, force=True)
    return folder


def _made_up_weights() -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    arrays = {
        "vit.embeddings.cls_token": random.normal(0, 0.02, (1, 1, WIDTH)),
        "vit.embeddings.position_embeddings": _waves((IMAGE // PATCH) ** 2 + 1)[None],
        "vit.embeddings.patch_embeddings.projection.weight": _filters(random),
        "vit.embeddings.patch_embeddings.projection.bias": random.normal(0, 0.02, WIDTH),
    }
    shapes = {
        f"vit.encoder.layer.{layer}.{name}": shape
        for layer in range(LAYERS)
        for name, shape in _SHAPES_IN_A_LAYER.items()
    }
    shapes |= {"vit.layernorm": (WIDTH,), "classifier": (CLASSES, WIDTH)}
    for name, shape in shapes.items():
        rows = shape[0]
        if len(shape) == 1:
            arrays[f"{name}.weight"] = random.normal(1, 0.1, rows)
        else:  # Each row has a scale of its own, as in a trained matrix.
            arrays[f"{name}.weight"] = random.normal(0, 0.04, shape) * random.lognormal(0, 0.3, (rows, 1))
        arrays[f"{name}.bias"] = random.normal(0, 0.02, rows)
    return arrays


def _waves(positions: int) -> np.ndarray:
    """Return sinusoidal position embeddings."""
    angles = np.outer(np.arange(positions), 100.0 ** -np.linspace(0, 1, WIDTH // 2))
    return np.hstack([np.sin(angles) / 10, np.cos(angles) / 10])


def _filters(random: np.random.Generator) -> np.ndarray:
    """Return Gabor patches, which are what a first convolution tends to learn."""
    y, x = np.mgrid[-1 : 1 : PATCH * 1j, -1 : 1 : PATCH * 1j]
    angle, phase, frequency = random.uniform(0, 2 * np.pi, (3, WIDTH, 1, 1, 1))
    stripes = np.sin((2 + frequency) * (x * np.cos(angle) + y * np.sin(angle)) + phase) * np.exp(-2 * (x * x + y * y))
    return np.asarray(stripes * random.normal(0.05, 0.03, (WIDTH, 3, 1, 1)))
