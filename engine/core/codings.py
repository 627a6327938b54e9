"""The weights that codes stand for, where their own file says how they are scaled."""

from collections.abc import Mapping

from msgspec import structs

from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs


def with_coded_weights(tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """Return tensors with each one that has a `coding` as its float32 weight, and without the scales of those.

    If none has, the result is `tensors` itself.
    """
    weights, others = {}, set[str]()
    for name, tensor in jobs.paced(tensors.items()):
        if tensor.decoded and (coding := tensor.coding):
            prefix = name.removesuffix(coding.parts[0].name)  # A model may have become a part of another.
            parts = tuple(part.named(prefix + part.name) for part in coding.parts)
            shape = coding.shape or tensor.shape
            weights[name] = structs.replace(tensor.values, source=structs.replace(coding, parts=parts), shape=shape)
            others.update(part.name for part in parts if part.name != name)
    if not weights:
        return tensors
    return {name: weights.get(name, tensor) for name, tensor in jobs.paced(tensors.items()) if name not in others}
