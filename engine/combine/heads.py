"""A language model's embedding and heads, and what an adapter that changes them does to its config."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from tensorloupe.engine.combine.adapter import Change
from tensorloupe.engine.combine.loaded_names import class_name
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.probes import peft

HEAD = "lm_head.weight"
_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|word_embeddings|embed_in|shared)\.weight$")
_TASK_CLASSES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}
_CLASSIFIER = re.compile(r"(score|classifier|classifier\.out_proj)\.weight")


def embedding_of(tensors: Collection[str]) -> str | None:
    """Return the name of the token embedding, if there is exactly one."""
    names = [name for name in tensors if _EMBEDDING.search(name)]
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


def for_task(config: Mapping[str, Any], task: Any) -> tuple[Mapping[str, Any], list[str]]:
    """Return a config that names the class which runs a new head for one of PEFT's tasks, and a note if it changed."""
    stated = re.fullmatch(r"(\w+?)(For[A-Z]\w+|LMHeadModel|Model)", class_name(config))
    ending = _TASK_CLASSES.get(str(task))
    if not (stated and ending and stated[2] != ending):
        return config, []
    name = stated[1] + ending
    return {**config, "architectures": [name]}, [f"The adapter brings a new head, so the config now names {name}."]


def with_true_sizes(
    config: Mapping[str, Any], before: Mapping[str, Tensor], changed: Mapping[str, Tensor]
) -> tuple[Mapping[str, Any], list[str]]:
    """Return a config that counts the tokens and the classes of the changed tensors, and notes on what changed."""
    notes = []
    grown = (tensor for name, tensor in changed.items() if name in before and tensor.shape != before[name].shape)
    if embedding := next((tensor for tensor in grown if _EMBEDDING.search(tensor.name)), None):
        size = {"vocab_size": len(embedding)}
        text = config.get("text_config")
        inner = {"text_config": {**text, **size}} if isinstance(text, Mapping) else {}
        config = {**config, **inner, **(size if "vocab_size" in config or not inner else {})}
        notes.append(f"The vocabulary now has {len(embedding):,} tokens. Use the adapter's tokenizer with it.")
    for name in filter(_CLASSIFIER.fullmatch, changed):
        labels = config.get("id2label")
        if changed[name].shape and len(changed[name]) != (len(labels) if isinstance(labels, Mapping) else 2):
            numbers = range(len(changed[name]))
            id2label = {str(number): f"LABEL_{number}" for number in numbers}
            config = {**config, "id2label": id2label, "label2id": {f"LABEL_{number}": number for number in numbers}}
            notes.append(f"The adapter's head has {len(numbers):,} classes, whose names it does not hold.")
    return config, notes
