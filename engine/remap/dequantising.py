"""Replacing a model's quantised weights with floats, so that its library loads it as an ordinary model."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.codings import with_coded_weights
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.remap.remapped import Origin, Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, some
from tensorloupe.engine.weights import casting, quantisation
from tensorloupe.engine.weights.schemes import settings
from tensorloupe.engine.weights.unpacking import weights_of

RULE = "[dequantise]"
_USE_ITS_LIBRARY = "Export it as it is stored, or dequantise it with the library that wrote it."


def dequantised(checkpoint: Checkpoint, chosen: Remapped, overrides: Mapping[str, Any]) -> Remapped:
    """Return the chosen tensors with each quantised weight as float32, under the config of a float model.

    Args:
        checkpoint: The checkpoint as it was opened. Only that has every part of a weight, and the graph's names.
        chosen: Its root and selection.
        overrides: The user's fields, which settle what only a config could.

    Raises:
        TensorloupeError: A weight cannot be decoded, or its layout would be a guess.
    """
    stated = {field: value for field, value in overrides.items() if field in settings.FIELDS}
    weights = weights_of(checkpoint, stated) if stated else checkpoint.weights
    packed = {weight.parts[0].name: weight for weight in jobs.paced(weights.values()) if weight.packing}
    nodes = quantisation.nodes_of(checkpoint)
    loose = quantisation.loose_scales(checkpoint.tensors, nodes) if packed else set()
    tensors, origins, schemes = {}, {}, Counter[str]()
    for name, tensor in jobs.paced(chosen.tensors.items()):
        origin = chosen.origin(name)
        old = origin.sources[0]
        weight = packed.get(old) or weights.get(old)
        if weight and weight.packing:
            name = weight.name.removeprefix(old.removesuffix(name))  # The root's prefix has been taken off.
            sources = tuple(dict.fromkeys([*(part.name for part in weight.parts), old]))
            tensor, origin = weight.named(name), Origin(sources, RULE)
        elif weight is None or old in loose:
            continue
        elif tensor.is_quantised and casting.is_castable(tensor):
            tensor, origin = casting.cast(tensor, "float32"), Origin(origin.sources, RULE)
        if origin.rule == RULE and name not in tensors:
            schemes[weight.scheme] += 1
        tensors[name], origins[name] = tensor, origin
    _refuse_doubts(checkpoint, [tensor for tensor in tensors.values() if tensor.packing])
    result = structs.replace(chosen, tensors=tensors, origins=origins, read_graph=None)
    _refuse_unknown(checkpoint, result, quantisation.find_quantised(weights, nodes).weights)
    if not schemes:
        return chosen.noting("There was no quantised weight to dequantise.")
    notes = [f"Dequantised {plural(count, 'weight')} from {scheme}." for scheme, count in schemes.items()]
    if orphans := quantisation.orphans(tensors):
        notes.append(f"The codes that go with {some(orphans)} are missing, so the result lacks those weights.")
    return _as_float_model(result).noting(*notes)


def with_codings_applied(checkpoint: Checkpoint, chosen: Remapped) -> Remapped:
    """Return the chosen tensors with values in place of those codes that only their own format can explain."""
    weights = with_coded_weights(checkpoint.tensors)
    tensors, origins, schemes = {}, {}, Counter[str]()
    for name, tensor in jobs.paced(chosen.tensors.items()):
        origin = chosen.origin(name)
        if not (weight := weights.get(origin.sources[0])):
            continue
        if weight.packing:
            tensor, origin = weight.named(name), Origin(tuple(dict.fromkeys(part.name for part in weight.parts)), RULE)
            schemes[weight.scheme] += 1
        tensors[name], origins[name] = tensor, origin
    reason = "Safetensors has no place for how they are scaled."
    notes = (f"Dequantised {plural(count, 'weight')} from {scheme}. {reason}" for scheme, count in schemes.items())
    return structs.replace(chosen, tensors=tensors, origins=origins).noting(*notes)


def _refuse_doubts(checkpoint: Checkpoint, weights: list[Tensor]) -> None:
    """Refuse weights that cannot be decoded, or only by a guess."""
    for weight in jobs.paced(weights):
        assert weight.packing
        if isinstance(missing := weight.packing.values, Missing):
            raise TensorloupeError(f"{weight.name} cannot be dequantised. {missing.cause}", missing.remedy)
    guessed = [(weight, weight.packing.assumption) for weight in weights if weight.packing]
    for weight, assumption in guessed:
        if assumption:
            settings.read_own_file(checkpoint)  # If that is damaged, its error is the true cause.
            names = [other.name for other, guess in guessed if guess and guess.field == assumption.field]
            raise TensorloupeError(
                f"only a config could give the {assumption.field} of {some(names)} ({weight.scheme}), and a wrong "
                "guess would give wrong values.",
                f"Put the model's config.json beside it, or say which it is. It looks like {assumption.values[0]}.",
                options=assumption.options,
            )


def _refuse_unknown(checkpoint: Checkpoint, result: Remapped, codes: set[str]) -> None:
    """Refuse a result that still holds codes, or whose weights are right only with what the config adds to them."""
    config = settings.settings_of(checkpoint)
    if left := [name for name in result.tensors if not codes.isdisjoint(result.origin(name).sources)]:
        scheme = config.get("quant_method") or "unknown"
        raise TensorloupeError(f"the scheme of {some(left)} ({scheme}) cannot be decoded.", _USE_ITS_LIBRARY)
    if config.get("transform_config"):
        cause = "its config rotates the weights as the model runs, so they would be wrong without it."
        raise TensorloupeError(cause, _USE_ITS_LIBRARY)


def _as_float_model(plan: Remapped) -> Remapped:
    """Return a plan whose configs, side files and metadata no longer say that it is quantised."""
    # torchao's files describe each tensor in the metadata, and list their names.
    described = plan.metadata.keys() & {"tensor_names", *plan.tensors} if "tensor_names" in plan.metadata else set()
    described.add(settings.COMFYUI_METADATA)
    config = _float_config(plan.config)
    emptied = (plan.config_file.name,) if plan.config_file and plan.config and not config else ()
    return structs.replace(
        plan,
        config=config,
        components=_float_parts(plan.components),
        further_sets=_float_parts(plan.further_sets),
        untrue_files=(*settings.FILE_NAMES, *emptied),
    ).without_metadata([key for key in plan.metadata if key in described])


def _float_parts(parts: Mapping[str, Checkpoint]) -> dict[str, Checkpoint]:
    return {name: structs.replace(part, config=_float_config(part.config)) for name, part in parts.items()}


def _float_config(config: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    if not config:
        return config
    kept = {key: value for key, value in config.items() if key not in settings.CONFIG_KEYS}
    return {key: _float_config(value) if _is_inner_config(key, value) else value for key, value in kept.items()}


def _is_inner_config(key: str, value: object) -> bool:
    return key.endswith("_config") and isinstance(value, Mapping)
