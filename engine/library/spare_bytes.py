"""The bytes of a model that using it does not need: training state, and the second half of float32."""

import re

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.probes.model_size import ModelSize
from tensorloupe.engine.weights.counting import tally

_TRAINING = re.compile(r"(?<![a-z])(ema|swa|optim[a-z]*|exp_avg|momentum_buffer|scheduler|scaler|rng)(?![a-z])")


class SpareBytes(Struct, frozen=True):
    """What pruning a model would save, and what halving the rest would save on top of that."""

    training: int = 0
    float32: int = 0


def spare_bytes(checkpoint: Checkpoint, counts: ModelSize) -> SpareBytes:
    """Return what a slimmer copy would save. That is nothing if the copy would lack a graph or a second network."""
    if checkpoint.read_graph or checkpoint.problems or counts.quantisation or not counts.parameters:
        return SpareBytes()
    if checkpoint.storage_metadata:  # Its runtime reads only this format, and the copy would be safetensors.
        return SpareBytes()
    others = tally(checkpoint.tensors.values()).others if counts.other else []
    if any(len(tensor.shape) > 1 and not _is_training_state(tensor) for tensor in others):
        return SpareBytes()
    files = [
        entry.path.version() for entry in checkpoint.model_files.with_role("training state") if not entry.is_folder
    ]
    training = sum(tensor.nbytes for tensor in others) + sum(version.size for version in files if version)
    float32 = counts.dtypes["float32"] // 2 if counts.main_dtype == "float32" else 0
    return SpareBytes(training if training * 100 > counts.bytes else 0, float32)


def _is_training_state(tensor: Tensor) -> bool:
    return tensor.role == "optimiser" or _TRAINING.search(tensor.name.lower()) is not None
