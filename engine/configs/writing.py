"""The `config.json` of a recovery."""

from collections.abc import Mapping
from typing import Any

from tensorloupe.engine.configs import rules
from tensorloupe.engine.configs.given import CLASS_FIELD, ROPE, Given
from tensorloupe.engine.configs.recovery import Recovery
from tensorloupe.engine.support.errors import TensorloupeError

# These say where the other model lay, or how it was stored.
_NOT_BORROWED = ("_name_or_path", "auto_map", "dtype", "torch_dtype", "quantization_config", "transformers_weights")


def config_of(recovery: Recovery, given: Given) -> dict[str, Any]:
    """Return the config. Defaults are written out, so that it means the same in every release of transformers."""
    fields = {each.name: each.value for each in recovery.settings if each.value is not None or each.status == "given"}
    fields |= {field: value for field, value in (given.borrowed | given.own).items() if ROPE in field}
    left_out = {*_NOT_BORROWED, *given.rules.synonyms}
    borrowed = {key: value for key, value in (given.config or {}).items() if key not in left_out}
    if borrowed and not any(ROPE in field for field in given.own):
        # The library knows best what each older spelling of these means.
        fields = {field: value for field, value in fields.items() if ROPE not in field}
    config = _merged(borrowed, rules.nested(fields))
    _check_layer_types(config)
    if labels := config.pop("num_labels", None):
        config |= _labels(labels, config.get("id2label"))
    _repeat_rope_for_older_releases(config)
    identity = {CLASS_FIELD: [recovery.classes[0]], "model_type": given.rules.model_type}
    return identity | config | identity | {"transformers_version": given.rules.library_version}


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both_nest = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if both_nest else value
    return merged


def _check_layer_types(config: Mapping[str, Any]) -> None:
    layer_types, layers = config.get("layer_types"), config.get("num_hidden_layers")
    if isinstance(layer_types, list) and layers and len(layer_types) != layers:
        cause = f"layer_types has {len(layer_types)} entries, and the model has {layers} layers."
        raise TensorloupeError(cause, "Set layer_types to a list with an entry for each layer.")


def _labels(count: int, borrowed: object) -> dict[str, Any]:
    """Return the entries that name a head's classes: none if the borrowed names are as many, and else placeholders."""
    if isinstance(borrowed, Mapping) and len(borrowed) == count:
        return {}
    return {
        "id2label": {str(number): f"LABEL_{number}" for number in range(count)},
        "label2id": {f"LABEL_{number}": number for number in range(count)},
    }


def _repeat_rope_for_older_releases(config: dict[str, Any]) -> None:
    """Add the keys that transformers 4 reads. It would silently use its defaults in place of `rope_parameters`."""
    rope = config.get(ROPE)
    if isinstance(rope, Mapping) and "rope_theta" in rope:
        config["rope_theta"] = rope["rope_theta"]
        if "partial_rotary_factor" in rope:
            config["partial_rotary_factor"] = rope["partial_rotary_factor"]
        if rope.get("rope_type", "default") != "default":
            config["rope_scaling"] = dict(rope)
