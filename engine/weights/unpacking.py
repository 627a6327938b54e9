"""A checkpoint's weights as they are meant: each quantised one as a single tensor, with its true name and shape."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor, has_codes
from tensorloupe.engine.support import jobs


def weights_of(checkpoint: Checkpoint, overrides: Mapping[str, Any] = {}) -> Mapping[str, Tensor]:
    """Return what `Checkpoint.weights` does. `overrides` replace fields of the quantisation config."""
    if not has_codes(checkpoint.tensors):
        return checkpoint.tensors
    from tensorloupe.engine.core.codings import with_coded_weights
    from tensorloupe.engine.weights import quantisation
    from tensorloupe.engine.weights.schemes.fetching import fetched_ahead
    from tensorloupe.engine.weights.schemes.finding import lone_codes, weight_of
    from tensorloupe.engine.weights.schemes.forms import Forms
    from tensorloupe.engine.weights.schemes.settings import settings_of

    tensors = with_coded_weights(checkpoint.tensors)
    models = {f"{name}.": part for name, part in checkpoint.components.items()}
    models |= {f"{name}/": part for name, part in checkpoint.further_sets.items()} | {"": checkpoint}
    settings = {prefix: settings_of(model) | dict(overrides) for prefix, model in models.items()}
    nodes = quantisation.nodes_of(checkpoint)
    groups = quantisation.find_groups(tensors, nodes)
    parts = {name for group in groups for name in group.names}
    for prefix, config in settings.items():
        own = (name for name in tensors if name not in parts and _prefix_of(name, models) == prefix)
        groups += lone_codes((tensors[name] for name in own), config)
    if not groups:
        return tensors
    parts.update(group.codes.name for group in groups)
    taken = tensors.keys() - parts
    forms = {prefix: Forms(config) for prefix, config in settings.items()}
    by_codes = {}
    with jobs.collector_paused(), many_reads():
        for group in jobs.paced(fetched_ahead(groups)):
            prefix = _prefix_of(group.name, models)
            weight = weight_of(group, group.name.removeprefix(prefix).rpartition(".")[0], forms[prefix])
            by_codes[group.codes.name] = weight.named(group.codes.name) if weight.name in taken else weight
            taken.add(weight.name)
    loose = quantisation.loose_scales(tensors, nodes) - parts
    weights = []
    for name, tensor in jobs.paced(tensors.items()):
        if name in by_codes:
            weights.append(by_codes[name])
        elif name in loose and not quantisation.is_marker(name):
            weights.append(structs.replace(tensor, role="buffer") if tensor.role == "weight" else tensor)
        elif name not in parts and name not in loose:
            weights.append(tensor)
    return {tensor.name: tensor for tensor in weights}


def _prefix_of(name: str, prefixes: Iterable[str]) -> str:
    return next(filter(name.startswith, prefixes))


def unpacked(checkpoint: Checkpoint) -> Checkpoint:
    """Return a checkpoint whose `tensors` are its weights, and whose problems and graph go by their names."""
    weights = checkpoint.weights
    if weights is checkpoint.tensors:
        return checkpoint
    packed = [weight for weight in jobs.paced(weights.values()) if weight.packing]
    owners = {part.name: weight.name for weight in packed for part in weight.parts}
    problems = [
        structs.replace(problem, tensors=tuple(dict.fromkeys(owners.get(name, name) for name in problem.tensors)))
        for problem in checkpoint.problems
    ]
    return structs.replace(checkpoint, tensors=weights, problems=tuple(problems))
