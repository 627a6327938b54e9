"""A language model's embedding and heads, and the class that runs a head which an adapter brings."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from tensorloupe.engine.combine.adapter import Change
from tensorloupe.engine.combine.loaded_names import class_name, loaded_model
from tensorloupe.engine.combine.transformers_classes import known
from tensorloupe.engine.probes import peft
from tensorloupe.engine.support.text import some

HEAD = "lm_head.weight"
EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|word_embeddings|embed_in|shared)\.weight$")
_TASK_CLASSES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}


def embedding_of(tensors: Collection[str]) -> str | None:
    """Return the name of the token embedding, if there is exactly one."""
    names = [name for name in tensors if EMBEDDING.search(name)]
    return names[0] if len(names) == 1 else None


def name_of_new(change: Change, config: Mapping[str, Any]) -> str | None:
    """Return the name for a module that PEFT saved whole, such as a new head, or None for any other change."""
    if not change.replaces_all or not change.name.startswith(peft.PREFIX):
        return None
    module = change.name.removeprefix(peft.PREFIX)
    listed = config.get("modules_to_save")
    saved = ["lm_head", "score", "classifier", *(listed if isinstance(listed, list) else ())]
    if not any(f"{name}." in f"{module}." for name in saved) or re.search(r"\.[0-9]+\.", module):
        return None
    has_leaf = change.parts["whole"].name.endswith(f".{change.leaf}")
    return f"{module}.{change.leaf}" if has_leaf else module


def for_task(
    config: Mapping[str, Any], adapter_config: Mapping[str, Any], tensors: Collection[str]
) -> tuple[Mapping[str, Any], list[str]]:
    """Return a config that names the class which an adapter was trained in, and notes if that is another one."""
    stated = re.fullmatch(r"(\w+?)(For[A-Z]\w+|LMHeadModel|Model)", class_name(config))
    name = stated and _trained_class(stated[1], adapter_config)
    if not name or name == class_name(config):
        return config, []
    config = {**config, "architectures": [name]}
    notes = [f"The adapter brings a new head, so the config now names {name}."]
    if missing := _missing_modules(config, tensors):
        notes.append(
            f"Neither file has {some(missing)}, which {name} needs. It was random in training and will be random "
            "anew on each loading, so the outputs will not be those of the trained model."
        )
    return config, notes


def unknown_to_class(config: Mapping[str, Any], weights: list[str]) -> list[str]:
    """Return the weights for which the config's class is not known to have a module."""
    loaded = loaded_model(config)
    if not loaded:
        return weights
    return [name for name in weights if loaded.name_of(name).name.removesuffix(".weight") not in loaded.modules]


def _trained_class(family: str, adapter_config: Mapping[str, Any]) -> str | None:
    """PEFT records either the task, or the class that it wrapped."""
    if ending := _TASK_CLASSES.get(str(adapter_config.get("task_type"))):
        return family + ending
    mapping = adapter_config.get("auto_mapping")
    name = str(mapping.get("base_model_class")) if isinstance(mapping, Mapping) else ""
    return name if name.startswith(f"{family}For") and name in known().classes else None


def _missing_modules(config: Mapping[str, Any], tensors: Collection[str]) -> list[str]:
    """Return the layers of a class's head that no tensor fills."""
    loaded, name = loaded_model(config), class_name(config)
    if not loaded:
        return []
    needed = [module for module in known().classes[name].modules if "#" not in module]
    if name.endswith(("ForSequenceClassification", "ForMultipleChoice")) and "classifier" in needed:
        needed += [module for module in loaded.modules if module.endswith(".pooler.dense")]  # Its input is pooled.
    stored = [loaded.name_of(tensor).name for tensor in tensors]
    tied = [tensor for tie in loaded.ties for tensor in tie.names]
    filled = {tensor.rpartition(".")[0] for tensor in stored + tied}
    return [module for module in needed if module not in filled]
