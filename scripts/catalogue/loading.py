"""Record how each class of transformers loads a file, in `resources/transformers-classes.catalogue`.

    python scripts/catalogue/loading.py

Baking and extracting a LoRA need to know what a class renames, what it ties, and which of its modules PEFT can adapt.
"""

import gc
import inspect
import logging
import os
import re
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

os.environ["HF_HUB_OFFLINE"] = "1"

import from_transformers
import msgspec
import samples
import transformers
from torch import nn
from transformers import AutoConfig, PreTrainedModel
from transformers.conversion_mapping import _build_checkpoint_conversion_mapping
from transformers.core_model_loading import PrefixChange, WeightRenaming, WeightTransform
from transformers.models.auto import modeling_auto
from transformers.pytorch_utils import Conv1D

from tensorloupe.engine.combine.transformers_classes import PATH, Classes, Kind, ModelClass, Part, Renaming, pattern_of

_ROLES = {
    "base": modeling_auto.MODEL_MAPPING_NAMES,
    "backbone": modeling_auto.MODEL_FOR_BACKBONE_MAPPING_NAMES,
    "causal": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "seq2seq": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}
_DECODER = {"model_type": "bert", "is_decoder": True, "add_cross_attention": True}
_HEAD = {
    "upsample_out_channels": [8],
    "conv_out_channels": [8],
    "scale_conv_out_channels": [8],
    "scale_final_hidden_sizes": [8, 8],
}
_LISTED_SIZES = {"hidden_sizes": [8, 16, 32, 64]}
# The default configs of these types do not build all their classes, or there are none.
_ARGUMENTS = from_transformers.ARGUMENTS | {
    "beit": {"num_hidden_layers": 4, "out_indices": [1, 2, 3, 4]},
    "emu3": {"vocabulary_map": {"<image>": 1}},
    "sapiens2": {"head_config": _HEAD},
    **dict.fromkeys(("convnext", "convnextv2", "focalnet"), _LISTED_SIZES),
    "wav2vec2-bert": {"vocab_size": 32},
    "wav2vec2-conformer": {"vocab_size": 32},
    "encoder-decoder": {"encoder": {"model_type": "bert"}, "decoder": dict(_DECODER)},
    "speech-encoder-decoder": {"encoder": {"model_type": "wav2vec2"}, "decoder": dict(_DECODER)},
    "vision-encoder-decoder": {"encoder": {"model_type": "vit"}, "decoder": dict(_DECODER)},
    "vision-text-dual-encoder": {"vision_config": {"model_type": "vit"}, "text_config": {"model_type": "bert"}},
}
_FORCES_TYING = re.compile(r'\n {8}(self\.tie_word_embeddings = True|kwargs\.pop\("tie_word_embeddings")')
_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def models() -> Iterator[PreTrainedModel]:
    """Yield a small model of every class that can be built."""
    for model_type in from_transformers.names():
        small = None
        try:
            config = AutoConfig.for_model(model_type, **_ARGUMENTS.get(model_type, {}))
            classes = from_transformers.classes_of(model_type, type(config))
        except Exception as error:
            print(f"{model_type} is left out: {error!r:.200}", flush=True)
            continue
        for model_class in classes:
            try:
                small = from_transformers.small_settings(model_class, config) if small is None else small
                yield from_transformers.build_model(model_class, config, small)
            except Exception as error:
                print(f"{model_class.__name__} is left out: {error!r:.200}", flush=True)
        gc.collect()
        gc.freeze()


def own_modules(owner: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module, nn.Module]]:
    """Yield the path and the owner of each module, without entering the models inside."""
    for name, module in owner._modules.items():
        if module is not None:
            yield prefix + name, module, owner
            if not isinstance(module, PreTrainedModel):
                yield from own_modules(module, f"{prefix}{name}.")


@cache
def source_of(module_class: type) -> str:
    """Return the text of the file that defines a class."""
    return inspect.getsource(inspect.getmodule(module_class))


def kind_of(name: str, module: nn.Module, owner: nn.Module) -> Kind:
    """Return what a LoRA can make of a module. It has no effect on one whose weight is used without calling it."""
    source = source_of(type(owner))
    is_called = name.isdigit() or f"{name}(" in source
    is_read = bool(re.search(rf"\.{name}\.weight\b(?!\.(dtype|device|shape|size|data))", source))
    if isinstance(module, nn.Embedding):
        is_plain = type(module).forward is nn.Embedding.forward or hasattr(module, "embed_scale")
        return "embedding" if is_called and is_plain else "unreachable"
    is_mambas = name == "out_proj" and "Mixer" in type(owner).__name__  # Its fused kernel takes the weight.
    if is_read and (is_mambas or not is_called):
        return "unreachable"
    if isinstance(module, Conv1D):
        return "transposed"
    is_plain = any(type(module).forward is layer.forward for layer in _LAYERS)
    is_plain |= isinstance(module, nn.Linear) and type(module).__name__ == "FalconLinear"
    return "layer" if is_plain and getattr(module, "groups", 1) == 1 else "unreachable"


def part_of(path: str, part: PreTrainedModel, owner: PreTrainedModel) -> Part:
    name, config = type(part).__name__, owner.config
    fields = [field for field in config.sub_configs if type(getattr(config, field, None)) is type(part.config)]
    field = next((field for field in fields if getattr(config, field) is part.config), fields[0] if fields else "")
    roles = (role for role, names in _ROLES.items() if names.get(part.config.model_type) == name)
    is_chosen = field and config.sub_configs[field] is AutoConfig
    return Part(path, name, part.config.model_type, field, next(roles, "") if is_chosen else "")


def ties_of(model: PreTrainedModel) -> tuple[tuple[str, ...], ...]:
    """Return the sets of tensors that a model ties when its config tells it to."""
    stated = getattr(model.config, "tie_word_embeddings", False)
    model.config.tie_word_embeddings = True
    groups = defaultdict(list)
    try:
        for target, source in model.get_expanded_tied_weights_keys().items():
            groups[source].append(target)
    except ValueError:  # It names tensors that the model does not have, so it is never tied.
        return ()
    finally:
        model.config.tie_word_embeddings = stated
    return tuple((source, *targets) for source, targets in groups.items())


def tying_of(model: PreTrainedModel, ties: tuple[tuple[str, ...], ...]) -> str:
    is_forced = _FORCES_TYING.search(source_of(type(model.config)))
    scales = re.search(r"tie_word_embeddings:\n(.*\n){1,4}.*\*\* ?-0\.5", source_of(type(model)))
    # Ties among layers are recorded for this model's depth only, so not all of them could be written out.
    has_layers = any(pattern_of(name) != name for group in ties for name in group)
    if not (ties and getattr(model.config, "tie_word_embeddings", False)):
        return "off"
    return "fixed" if is_forced or scales or has_layers else "on"


def renaming_of(rule: WeightTransform) -> Renaming:
    target = rule.target_patterns[0]
    if type(rule) in (WeightRenaming, PrefixChange):
        action = "rename"
    elif isinstance(rule, WeightRenaming):
        action = "custom"
    else:
        action = "stack" if "expert" in target and not target.endswith(".weight") else "convert"
    return Renaming(rule.compiled_sources.pattern, target, action)


def class_of(model: PreTrainedModel) -> ModelClass:
    parts, modules = [], {}
    for path, module, owner in own_modules(model):
        weight = module._parameters.get("weight", module._buffers.get("weight"))
        if isinstance(module, PreTrainedModel):
            parts.append(part_of(path, module, model))
        elif weight is not None and weight.dim() > 1 and modules.get(pattern_of(path)) != "unreachable":
            modules[pattern_of(path)] = kind_of(path.rpartition(".")[2], module, owner)
    ties = ties_of(model)
    return ModelClass(model.base_model_prefix, tuple(parts), modules, ties, tying_of(model, ties))


def record() -> Classes:
    classes: dict[str, ModelClass] = {}
    for model in models():
        for part in model.modules():
            if isinstance(part, PreTrainedModel):
                # Other model types borrow a class, and their configs must not pass for its own.
                is_own = part is model and type(part.config) is part.config_class
                if is_own or type(part).__name__ not in classes:
                    classes[type(part).__name__] = class_of(part)
    renamings = {key: tuple(map(renaming_of, rules)) for key, rules in _build_checkpoint_conversion_mapping().items()}
    by_role = {
        role: {model_type: name if isinstance(name, str) else name[0] for model_type, name in names.items()}
        for role, names in _ROLES.items()
    }
    return Classes(transformers.__version__, classes, renamings, by_role)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    gc.set_threshold(50_000)
    samples.skip_initialisation()
    recorded = record()
    PATH.write_bytes(zlib.compress(msgspec.json.encode(recorded), 9))
    print(f"{PATH.name}: {len(recorded.classes):,} classes in {PATH.stat().st_size:,} bytes")
