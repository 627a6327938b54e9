"""A language model's embedding and heads, and what an adapter that changes them does to its config."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from tensorloupe.engine.combine.adapter import Change
from tensorloupe.engine.combine.loaded_names import class_name, loaded_model
from tensorloupe.engine.combine.transformers_classes import known
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.probes import peft
from tensorloupe.engine.support.text import some

HEAD = "lm_head.weight"
_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|word_embeddings|embed_in|shared)\.weight$")
_TASK_CLASSES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}
_CLASSIFIER = re.compile(r"(score|classifier|classifier\.out_proj)\.weight")
_DETECTOR = re.compile(r"(^|\.)(class_labels_classifier|class_predictor)\.")
_CLASS_NAMES = ("id2label", "label2id", "num_labels", "label_names", "label_descriptions")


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
    names = [*(loaded.name_of(name).name for name in tensors), *(name for tie in loaded.ties for name in tie.names)]
    filled = {name.rpartition(".")[0] for name in names}
    return [module for module in needed if module not in filled]


class Resizing:
    """A config that counts the tokens and the classes of a model's tensors after some have been replaced.

    Attributes:
        notes: Sentences on what changed.
        unexplained: The tensors with a new length that no setting accounts for.
    """

    def __init__(self, config: Mapping[str, Any], before: Mapping[str, Tensor], changed: Mapping[str, Tensor]) -> None:
        self.config: Mapping[str, Any] = config
        self.notes: list[str] = []
        self.has_new_tokens = False
        lengths = {
            name: (len(before[name]), len(tensor))
            for name, tensor in changed.items()
            if name in before and tensor.shape and tensor.shape != before[name].shape
        }
        explained = set()
        # A speech model has no embedding, and its vocabulary is that of its head.
        embeddings = [name for name in before if _EMBEDDING.search(name)] or [HEAD]
        if tokens := next((lengths[name] for name in embeddings if name in lengths), None):
            self._count_tokens(tokens[1])
            explained.add(tokens)
        classes = _class_count(config)
        for name, (old, new) in lengths.items():
            spare = 1 if _DETECTOR.search(name) else 0  # A detector has one more output, for no object.
            if old == classes + spare and (old, new) not in explained and _class_count(self.config) == classes:
                self._count_classes(new - spare)
                explained.add((old, new))
        for name in filter(_CLASSIFIER.fullmatch, changed.keys() - before.keys()):
            if changed[name].shape and len(changed[name]) != _class_count(self.config):
                self._count_classes(len(changed[name]))
        self.unexplained = [name for name, change in lengths.items() if change not in explained]

    def _count_tokens(self, count: int) -> None:
        size, text = {"vocab_size": count}, self.config.get("text_config")
        inner = {"text_config": {**text, **size}} if isinstance(text, Mapping) else {}
        self.config = {**self.config, **inner, **(size if "vocab_size" in self.config or not inner else {})}
        self.notes.append(f"The vocabulary now has {count:,} tokens.")
        self.has_new_tokens = True

    def _count_classes(self, count: int) -> None:
        config = {key: value for key, value in self.config.items() if key not in _CLASS_NAMES}
        if _is_timms(config):
            config["num_classes"] = count
            for key in ("pretrained_cfg", "model_args"):
                if isinstance(inner := config.get(key), Mapping) and "num_classes" in inner:
                    config[key] = {**{k: v for k, v in inner.items() if k not in _CLASS_NAMES}, "num_classes": count}
        else:
            config["id2label"] = {str(number): f"LABEL_{number}" for number in range(count)}
            config["label2id"] = {f"LABEL_{number}": number for number in range(count)}
        self.config = config
        self.notes.append(f"The adapter's head has {count:,} classes, whose names it does not hold.")


def _is_timms(config: Mapping[str, Any]) -> bool:
    return "architecture" in config and "num_classes" in config


def _class_count(config: Mapping[str, Any]) -> int:
    labels = config.get("id2label")
    count = config["num_classes"] if _is_timms(config) else config.get("num_labels")
    if isinstance(count, int):
        return count
    return len(labels) if isinstance(labels, Mapping) else 2
