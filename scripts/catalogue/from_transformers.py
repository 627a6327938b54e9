"""Samples of every `model_type` of transformers: each of its classes, in memory and as it is saved."""

import copy
import importlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import samples
import torch
import transformers
from samples import Sample, Settings
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import PrefixChange, revert_weight_conversion
from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import CONFIG_MAPPING, CONFIG_MAPPING_NAMES

PreTrainedModel.initialize_weights = lambda *_, **__: None

# These make a default config complete, where the library leaves a size open.
_MISSING_SIZES = {"vocab_size": 1000, "head_dim": 64, "num_key_value_heads": 4, "prediction_length": 24,
                  "context_length": 48, "moe_intermediate_size": 96, "intermediate_size": 160, "num_experts": 8,
                  "n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2}  # fmt: skip

_DENSE_THEN_SPARSE = {"mlp_layer_types": ["dense"] + ["sparse"] * 31, "num_experts_per_tok": 2}
_INDEXER = {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 256, "indexer_budget": 2048,
            "indexer_compress_ratio": 4}  # fmt: skip

# The default configs of these types cannot be built.
ARGUMENTS: dict[str, Settings] = {
    "aya_vision": {"vision_config": {"model_type": "siglip_vision_model", "vision_use_head": False}},
    "chameleon": {"vocabulary_map": {"<image>": 1}},
    "dbrx": {"attn_config": {"rope_theta": 1e4}, "ffn_config": {"hidden_size": 2048}},
    "deepseek_ocr2": {"text_config": _DENSE_THEN_SPARSE},
    "deepseek_ocr2_text": _DENSE_THEN_SPARSE,
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 16},
    "qwen4_exp": {"text_config": _INDEXER},
    "qwen4_exp_text": _INDEXER,
    "vitmatte": {"convstream_hidden_sizes": [48, 96, 192], "fusion_hidden_sizes": [256, 128, 64, 32]},
}

_DISENTANGLED = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}
_CROSS_ATTENTION = [{"is_decoder": True, "add_cross_attention": True}]
_SMALL_BACKBONE = [{"backbone_config.backbone": "resnet18"}]
_WEIGHTED_LAYERS = [{"use_weighted_layer_sum": True}]

# Published models have these settings, which show only together, or only in a head, or are not in the default config.
_PUBLISHED: dict[str, list[Settings]] = {
    "deberta": [_DISENTANGLED],
    "deberta-v2": [_DISENTANGLED, {"relative_attention": True, "norm_rel_ebd": "layer_norm"}, {"conv_kernel_size": 3}],
    "wav2vec2": [*_WEIGHTED_LAYERS, {"do_stable_layer_norm": True, "adapter_attn_dim": 16}],
    **dict.fromkeys(("hubert", "wavlm", "wav2vec2-bert", "whisper"), _WEIGHTED_LAYERS),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), _CROSS_ATTENTION),
    **dict.fromkeys(("detr", "table-transformer"), _SMALL_BACKBONE),
}


def names() -> list[str]:
    return sorted(CONFIG_MAPPING_NAMES)


def describe(model_type: str) -> dict[str, Any]:
    """Return the samples of a model type. Every setting is varied on one class, and those that matter on the rest."""
    config = CONFIG_MAPPING[model_type](**ARGUMENTS.get(model_type, {}))
    built: list[dict[str, Any]] = []
    small: Settings = {}
    changes: list[Settings] = []
    failure: Exception = LookupError("it has no model class")
    for model_class in classes_of(model_type, type(config)):
        build = partial(build_model, model_class, config)
        try:
            if not built:
                small, changes = _plan(model_class, config)
            model = build(small)
        except Exception as error:
            failure = error
            continue
        plain = samples.outline(model)
        found, structural = [_sample(model, {})], []
        for change in (*_PUBLISHED.get(model_type, ()), *samples.within_budget(changes)):
            if varied := samples.attempt(build, small | change):
                is_structural = samples.outline(varied) != plain
                if is_structural and change in changes:
                    structural.append(change)
                sample = samples.sample_of(varied)
                if is_structural or (sample["shapes"], sample["optional"]) != (
                    found[0]["shapes"],
                    found[0]["optional"],
                ):
                    found.append(_sample(varied, change))
        if not built:
            changes = [*structural, {"tie_word_embeddings": not getattr(config, "tie_word_embeddings", False)}]
        built.append(_class_record(model, found))
    if not built:
        raise failure
    return {"title": type(config).__name__.removesuffix("Config"), "classes": built}


def _class_record(model: PreTrainedModel, found: list[Sample]) -> dict[str, Any]:
    modalities = model.input_modalities
    return {
        "name": type(model).__name__,
        "prefix": model.base_model_prefix,
        "input": model.main_input_name,
        "modalities": [modalities] if isinstance(modalities, str) else list(modalities or ()),
        "generates": model.can_generate(),
        "may_lack": sorted(model._keys_to_ignore_on_load_missing or ()),
        "may_have": sorted(model._keys_to_ignore_on_load_unexpected or ()),
        "samples": found,
    }


def classes_of(model_type: str, config_class: type) -> list[type[PreTrainedModel]]:
    """Return the classes that take a config, with the one that `AutoModel` picks first."""
    mapped = []
    for title, mapping in vars(modeling_auto).items():
        if title.startswith("MODEL_") and title.endswith("_NAMES") and model_type in mapping:
            listed = mapping[model_type]
            mapped += [listed] if isinstance(listed, str) else list(listed)
    classes = [getattr(transformers, name, None) for name in mapped]
    with suppress(ImportError):
        module = importlib.import_module(config_class.__module__.replace(".configuration_", ".modeling_"))
        exported = [getattr(module, name) for name in module.__all__ if not name.endswith("PreTrainedModel")]
        classes += [one for one in exported if getattr(one, "config_class", None) is config_class]
    return [one for one in dict.fromkeys(classes) if isinstance(one, type) and issubclass(one, PreTrainedModel)]


def small_settings(model_class: type[PreTrainedModel], config: PreTrainedConfig) -> Settings:
    """Return the settings under which a class can be built, and is small."""
    settings = dict(_settings(config))
    needed: Settings = {}
    if not samples.attempt(partial(build_model, model_class, config), {}):
        for field, value in settings.items():
            word = field.rpartition(".")[2]
            if word == "pad_token_id":
                needed[field] = 0
            elif value is None and word in _MISSING_SIZES:
                needed[field] = _MISSING_SIZES[word]

    def build(changes: Settings) -> torch.nn.Module:
        return build_model(model_class, config, needed | changes)

    return needed | samples.shrink(build, settings, build({}))


def _plan(model_class: type[PreTrainedModel], config: PreTrainedConfig) -> tuple[Settings, list[Settings]]:
    """Return the settings of a small model, and the changes to try on it."""
    settings, small = dict(_settings(config)), small_settings(model_class, config)
    read: set[str] = set()
    plain_lookup = PreTrainedConfig.__getattribute__

    def recording_lookup(self: PreTrainedConfig, name: str) -> Any:
        read.update((name, type(self).attribute_map.get(name, name)))
        return plain_lookup(self, name)

    PreTrainedConfig.__getattribute__ = recording_lookup
    try:
        model = build_model(model_class, config, small)
    finally:
        PreTrainedConfig.__getattribute__ = plain_lookup
    modules = {inspect.getmodule(type(part)) for part in model.modules() if isinstance(part, PreTrainedModel)}
    source = "\n".join(sorted(map(inspect.getsource, modules)))
    used = {field: value for field, value in (settings | small).items() if field.rpartition(".")[2] in read}
    return small, list(samples.variations(used, source))


def _settings(config: PreTrainedConfig, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field, value in vars(config).items():
        if isinstance(value, PreTrainedConfig):
            yield from _settings(value, f"{prefix}{field}.")
        elif field not in ("architectures", "dtype", "problem_type", "transformers_version", "chunk_size_feed_forward"):
            yield prefix + field, value


def build_model(model_class: type[PreTrainedModel], config: PreTrainedConfig, changes: Settings) -> PreTrainedModel:
    config = copy.deepcopy(config)
    for field, value in changes.items():
        *path, word = field.split(".")
        owner = config
        for step in path:
            owner = getattr(owner, step)
        setattr(owner, word, value)
    if model_class.config_class is not type(config) and model_class.config_class is type(config.get_text_config()):
        config = config.get_text_config()
    return samples.on_meta(lambda: model_class(config))


def _sample(model: PreTrainedModel, change: Settings) -> Sample:
    """Return a sample, with the other names that the model has on disk.

    `saved` is how a new model is saved. `published` also has the prefixes that older releases wrote.
    """
    sample = samples.sample_of(model) | {"change": change}
    sample["optional"] += model._keys_to_ignore_on_save or ()
    for tied in (getattr(model, "all_tied_weights_keys", None) or {}).items():
        sample["optional"] += tied
    with suppress(Exception):
        conversions = get_model_conversion_mapping(model, add_legacy=False)
        plain = [one for one in conversions if not isinstance(one, PrefixChange)]
        if plain:
            sample["saved"] = _on_disk(model, plain, set(sample["optional"]))
        if len(plain) < len(conversions):
            sample["published"] = _on_disk(model, conversions, set(sample["optional"]))
    return sample


def _on_disk(model: PreTrainedModel, conversions: list[Any], optional: set[str]) -> Sample:
    model._weight_conversions = conversions
    state = model.state_dict()
    required = revert_weight_conversion(model, {name: state[name] for name in state.keys() - optional})
    others = revert_weight_conversion(model, {name: state[name] for name in state.keys() & optional})
    return {"shapes": samples.shapes_of(required | others), "optional": sorted(others)}
