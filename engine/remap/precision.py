"""A whole model in another dtype, its config included."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint, Node
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import plural
from tensorloupe.engine.support.timed_regex import Expression
from tensorloupe.engine.weights import casting, quantisation


def undo_casts(source: Remapped, keep: Sequence[str]) -> Remapped:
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
    bulk = sum(tensor.count for tensor in jobs.paced(source.tensors.values())) >= casting.BULK
    tensors = {
        name: tensor if name in spared else casting.cast(tensor, dtype, bulk=bulk, is_optional=True)
        for name, tensor in jobs.paced(source.tensors.items())
    }

    def updated(config: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
        names = ("dtype", "torch_dtype") if DTYPES[dtype].bits > 8 else ()  # it is the dtype to compute in
        return config and {
            key: dtype if key in names else updated(value) if key in _inner_configs(config) else value
            for key, value in config.items()
        }

    def with_new_configs(parts: Mapping[str, Checkpoint]) -> dict[str, Checkpoint]:
        return {name: structs.replace(part, config=updated(part.config)) for name, part in parts.items()}

    result = structs.replace(
        source,
        tensors=tensors,
        config=updated(source.config),
        components=with_new_configs(source.components),
        further_sets=with_new_configs(source.further_sets),
    )
    if quantised.weights:
        return result.noting(f"Left {plural(len(quantised.weights), 'quantised weight')} uncast, scales included.")
    if quantised.companions:
        return result.noting(f"Left {plural(len(quantised.companions), 'quantisation parameter')} uncast.")
    return result


def _renamed_nodes(source: Remapped) -> Sequence[Node]:
    """Return the graph with its tensors under the names that they have now."""
    if not (source.nodes and source.origins):
        return source.nodes
    renamed = {old: name for name in jobs.paced(source.tensors) for old in source.origin(name).sources}
    return [
        structs.replace(node, inputs=tuple(renamed.get(name, "") for name in node.inputs))
        for node in jobs.paced(source.nodes)
    ]


def _inner_configs(config: Mapping[str, Any]) -> list[str]:
    """Such as a multimodal model's `text_config`. A `quantization_config` has dtypes of another meaning."""
    return [key for key, value in config.items() if isinstance(value, Mapping) and "model_type" in value]
