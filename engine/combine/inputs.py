"""Getting a model ready to be combined with others, and describing the result."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor, has_codes
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.remap.plan import remap_checkpoint
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural


def float_weights(model: AnyModel, root: str | None = None, overrides: Mapping[str, Any] = {}) -> Remapped:
    """Return a model's weights under the names that an export would give them, with the quantised ones as floats.

    Args:
        model: An opened model, or its path.
        root: The set of weights to take, if there are several.
        overrides: Values for the fields of a missing quantisation config.
    """
    checkpoint = as_checkpoint(model)
    is_quantised = has_codes(checkpoint.tensors) or any(
        tensor.is_quantised for tensor in jobs.paced(checkpoint.tensors.values())
    )
    if isinstance(checkpoint, Remapped) and not is_quantised and root is None:
        return checkpoint
    return remap_checkpoint(checkpoint, root=root, dequantise=is_quantised, overrides=overrides)


def needs_transformers_names(model: Checkpoint, adapter: Checkpoint) -> bool:
    """Return whether a model has llama.cpp's names and order of rows, and an adapter has those of transformers."""
    return "token_embd.weight" in model.tensors and any(".layers." in name for name in adapter.tensors)


def with_transformers_names(model: Checkpoint) -> Checkpoint:
    """Return a model of llama.cpp as transformers has it, or as it is if the recipe does not know its family."""
    try:
        result = remap_checkpoint(model, "gguf-to-hf", dequantise=True)
    except TensorloupeError:
        return model
    return result.noting("Converted the base to the names of transformers, which the adapter has.")


def with_tensors(model: Remapped, tensors: Mapping[str, Tensor], *notes: str) -> Remapped:
    """Return a model with other values. It stands by itself, so a conversion can start from it as from a file."""
    return structs.replace(model, tensors=tensors, origins={}, before_cast={}).noting(*notes)


def check_weights(weights: Sequence[float], count: int) -> list[float]:
    """Return the weights as floats, or raise unless there are `count` of them and all are finite."""
    if len(weights) != count:
        raise TensorloupeError(
            f"Got {plural(len(weights), 'weight')} for {plural(count, 'model')} after the first.",
            "Give one weight for each of them, or none at all.",
        )
    if not all(map(math.isfinite, weights)):
        raise TensorloupeError("A weight is not a finite number.", "Give a number such as 0.5.")
    return [float(weight) for weight in weights]
