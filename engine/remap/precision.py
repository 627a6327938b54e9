"""Casting a whole model to another dtype, and saying so in its configs."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.conversion import Conversion
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.graph import Node
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import plural
from tensorloupe.engine.support.timed_regex import Expression
from tensorloupe.engine.weights import casting, quantisation


def with_precision(source: Remapped, conversion: Conversion) -> Remapped:
    """Return the checkpoint under a conversion's `keep_dtype`, `scaled_fp8` and `dtype`."""
    result = before = _undo_casts(source, conversion.keep_dtype)
    if conversion.scaled_fp8:
        from tensorloupe.engine.remap.scaled_fp8 import to_scaled_fp8

        result = to_scaled_fp8(result, conversion.scaled_fp8, _matching(result, conversion.keep_dtype))
    if conversion.dtype:
        result = cast_all(result, casting.dtype_named(conversion.dtype), conversion.keep_dtype)
    if result is before:
        return result
    changed = {name: old for name, old in jobs.paced(before.tensors.items()) if result.tensors[name] is not old}
    return structs.replace(result, before_cast=changed)


def _undo_casts(source: Remapped, keep: Sequence[str]) -> Remapped:
    """Return the checkpoint with the tensors that match `keep` as they were before a recipe narrowed them."""
    if not keep:
        return source
    kept = {name: casting.uncast(source.tensors[name]) for name in _matching(source, keep)}
    return structs.replace(source, tensors={**source.tensors, **kept})


def _matching(source: Remapped, patterns: Sequence[str]) -> set[str]:
    expressions = [Expression(text) for text in patterns]
    return {name for name in jobs.paced(source.tensors) if any(expression.finds(name) for expression in expressions)}


def cast_all(source: Remapped, dtype: str, keep: Sequence[str]) -> Remapped:
    """Return the checkpoint with its floats cast to `dtype`, except quantised weights and those that match `keep`."""
    quantised = quantisation.find_quantised(source.tensors, _renamed_nodes(source))
    spared = quantised.names | _matching(source, keep)
    tensors = {
        name: tensor if name in spared else casting.cast(tensor, dtype, is_optional=True)
        for name, tensor in jobs.paced(source.tensors.items())
    }

    result = structs.replace(
        source,
        tensors=tensors,
        config=_config_with_dtype(source.config, dtype),
        components=_parts_with_dtype(source.components, dtype),
        further_sets=_parts_with_dtype(source.further_sets, dtype),
    )
    if quantised.weights:
        return result.noting(f"Left {plural(len(quantised.weights), 'quantised weight')} uncast, scales included.")
    if quantised.companions:
        return result.noting(f"Left {plural(len(quantised.companions), 'quantisation parameter')} uncast.")
    return result


def _renamed_nodes(source: Remapped) -> Sequence[Node]:
    """Return the graph with its tensors under the names that they have now."""
    nodes = quantisation.nodes_of(source)
    if not (nodes and source.origins):
        return nodes
    renamed = {old: name for name in jobs.paced(source.tensors) for old in source.origin(name).sources}
    return [
        structs.replace(node, inputs=tuple(renamed.get(name, "") for name in node.inputs)) for node in jobs.paced(nodes)
    ]


def _parts_with_dtype(parts: Mapping[str, Checkpoint], dtype: str) -> dict[str, Checkpoint]:
    return {name: structs.replace(part, config=_config_with_dtype(part.config, dtype)) for name, part in parts.items()}


def _config_with_dtype(config: Mapping[str, Any] | None, dtype: str) -> Mapping[str, Any] | None:
    """Return a config that names the new dtype wherever it named the old."""
    if not config or DTYPES[dtype].bits <= 8:  # A config names the dtype to compute in, which is never 8 bits wide.
        return config
    updated = dict(config)
    for key, value in config.items():
        if key in ("dtype", "torch_dtype"):
            updated[key] = dtype
        elif isinstance(value, Mapping) and "model_type" in value:
            # This is an inner model's, such as `text_config`. A `quantization_config` has dtypes of another meaning.
            updated[key] = _config_with_dtype(value, dtype)
    return updated
