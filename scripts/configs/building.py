"""Building a transformers model from the values of its config's fields, with no memory for its weights."""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import PrefixChange, revert_weight_conversion
from transformers.initialization import no_init_weights
from transformers.models.auto import modeling_auto

from tensorloupe.engine.configs import rules, stacks

Values = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]

# The heads that are learnt, the likeliest first among those that can have the same tensors.
_TASKS = (
    "FOR_MASKED_LM", "FOR_SEQ_TO_SEQ_CAUSAL_LM", "FOR_SPEECH_SEQ_2_SEQ", "FOR_CAUSAL_LM", "FOR_IMAGE_CLASSIFICATION",
    "FOR_CTC", "FOR_SEQUENCE_CLASSIFICATION", "FOR_TOKEN_CLASSIFICATION", "FOR_QUESTION_ANSWERING",
    "FOR_AUDIO_CLASSIFICATION", "FOR_PRETRAINING", "FOR_TEXT_ENCODING",
)  # fmt: skip
# No value of these changes what a model in evaluation mode gives.
_INERT = re.compile(
    r"dropout|pdrop|drop_(path_)?rate|drop_prob|layerdrop|init(ializer)?_(range|factor|std)|use_cache|^output_|_loss_"
    r"|return_dict|pretraining_tp|^_|gradient_checkpointing|^is_encoder_decoder$|^mask_(time|feature)_(len|min)"
)
_LONGEST_LIST = 8


class Built(NamedTuple):
    """The tensors of a model, less the tied ones, as it holds them and as it saves them."""

    in_memory: Shapes
    on_disk: Shapes


def model_classes(model_type: str) -> list[type[PreTrainedModel]]:
    """Return a model type's classes with a head, and then the one without."""
    names = []
    for task in (*(f"{task}_" for task in _TASKS), ""):
        listed = getattr(modeling_auto, f"MODEL_{task}MAPPING_NAMES").get(model_type, ())
        names += [listed] if isinstance(listed, str) else listed[:1]
    classes = [getattr(transformers, name) for name in dict.fromkeys(names)]
    return [each for each in classes if each.config_class is transformers.CONFIG_MAPPING[model_type]]


def default_fields(config: PreTrainedConfig, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield each field that can change the outputs, with its declared default and with the value that it came to."""
    inherited = {field.name for field in dataclasses.fields(PreTrainedConfig)}
    for field in dataclasses.fields(config):
        name, value = field.name, getattr(config, field.name, None)
        if name in inherited or name == rules.TIE_FIELD or _INERT.search(name):
            continue
        if isinstance(value, PreTrainedConfig):
            if type(config).sub_configs.get(name) is not type(value):
                raise LookupError(f"its {name} can be of any architecture")
            yield from default_fields(value, f"{prefix}{name}.")
        elif name == "rope_parameters" and value:
            yield from _rope_fields(prefix + name, value)
        else:
            declared = value if field.default is dataclasses.MISSING else field.default
            yield prefix + name, _as_json(declared), _as_json(value)


def _rope_fields(prefix: str, parameters: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for key, value in parameters.items():
        if isinstance(value, Mapping):
            yield from _rope_fields(f"{prefix}.{key}", value)
        else:
            yield f"{prefix}.{key}", value, value


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))


def is_list_of_sizes(value: Any) -> bool:
    return isinstance(value, list) and 0 < len(value) <= _LONGEST_LIST and all(type(item) is int for item in value)


def synonyms(config: PreTrainedConfig, prefix: str = "") -> dict[str, str]:
    """Return the field that each of a config's other names stands for."""
    found = {prefix + name: prefix + field for name, field in config.attribute_map.items()}
    for name in config.sub_configs:
        if inner := getattr(config, name, None):
            found |= synonyms(inner, f"{prefix}{name}.")
    return found


def words_for(field: str, model_class: type[PreTrainedModel]) -> list[str]:
    """Return the words that the library's source quotes near a field, which may be its other values."""
    _, _, name = field.rpartition(".")
    source = "".join(inspect.getsource(inspect.getmodule(each)) for each in (model_class, model_class.config_class))
    passages = re.findall(rf"(?:\.{name} (?:==|!=|in) .*|^ *{name} \(.*\n.*\n.*)", source, re.MULTILINE)
    return list(dict.fromkeys(re.findall(r'"([a-z][a-z0-9_-]*)"', "\n".join(passages))))


def make_config(model_class: type[PreTrainedModel], values: Values) -> PreTrainedConfig:
    """Return the config that a `config.json` with these values loads as."""
    present = {field: value for field, value in values.items() if value is not None}
    return model_class.config_class.from_dict({rules.TIE_FIELD: True} | _as_json(rules.nested(present)))


def on_meta(model_class: type[PreTrainedModel], values: Values) -> PreTrainedModel:
    with torch.device("meta"), no_init_weights():
        return model_class(make_config(model_class, values))


def tied_names(model: PreTrainedModel) -> dict[str, str]:
    """Return the tensors of a model that are tied, each with the one that is saved in its place."""
    return dict(getattr(model, "all_tied_weights_keys", None) or {})


def saved_names(model: PreTrainedModel, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return some of a model's tensors as `save_pretrained` writes them."""
    conversions = get_model_conversion_mapping(model, add_legacy=False)
    model._weight_conversions = [each for each in conversions if not isinstance(each, PrefixChange)]
    return revert_weight_conversion(model, tensors) if model._weight_conversions else tensors


class Builder:
    """Builds one class, and remembers the result for each set of values."""

    def __init__(self, model_class: type[PreTrainedModel], base: Values) -> None:
        self.model_class = model_class
        self.model = on_meta(model_class, base)
        self.ties = tied_names(self.model)
        state = self.model.state_dict()
        self.is_saved_differently = saved_names(self.model, dict(state)).keys() != state.keys()
        self._known: dict[str, Built | None] = {}

    def __call__(self, values: Values) -> Built | None:
        """Return the tensors that some values give, or None if the library refuses them or ties other tensors."""
        key = json.dumps(values, sort_keys=True)
        if key not in self._known:
            try:
                self._known[key] = self._build(values)
            except Exception:
                self._known[key] = None
        return self._known[key]

    def _build(self, values: Values) -> Built | None:
        model = on_meta(self.model_class, values)
        if tied_names(model) != self.ties:
            return None
        state = {name: tensor for name, tensor in model.state_dict().items() if name not in self.ties}
        saved = saved_names(model, state) if self.is_saved_differently else state
        return Built(_shapes(state), _shapes(saved))


def _shapes(state: Mapping[str, torch.Tensor]) -> Shapes:
    return {stacks.respelt(name): tuple(tensor.shape) for name, tensor in state.items()}
