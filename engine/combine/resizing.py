"""Keeping a config's counts of tokens and classes true when an adapter replaces an embedding or a head."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tensorloupe.engine.combine.heads import EMBEDDING, HEAD
from tensorloupe.engine.core.tensor import Tensor

_CLASSIFIER = re.compile(r"(score|classifier|classifier\.out_proj)\.weight")
_ANY_CLASSIFIER = re.compile(
    r"(.*[._])?(score|classifier(\.out_proj)?|class_predictor)\.weight|(head(\.fc)?|fc)\.weight"
)
_DETECTOR = re.compile(r"(^|\.)(class_labels_classifier|class_predictor)\.")
_CLASS_NAMES = ("id2label", "label2id", "num_labels", "label_names", "label_descriptions")


class _Lengths(NamedTuple):
    old: int
    new: int


class Resizing:
    """A config that counts the tokens and the classes of a model's tensors after some have been replaced.

    Attributes:
        notes: Sentences on what changed.
        unexplained: The tensors with a new length that no setting accounts for.
    """

    def __init__(self, config: Mapping[str, Any], before: Mapping[str, Tensor], replaced: Mapping[str, Tensor]) -> None:
        self.config: Mapping[str, Any] = config
        self.notes: list[str] = []
        self.has_new_tokens = False
        lengths = {
            name: _Lengths(len(before[name]), len(tensor))
            for name, tensor in replaced.items()
            if name in before and tensor.shape and tensor.shape != before[name].shape
        }
        explained = [self._follow_tokens(before, lengths)]
        explained.append(self._follow_classes({name: each for name, each in lengths.items() if each not in explained}))
        self.unexplained = [name for name, each in lengths.items() if each not in explained]
        for name in filter(_CLASSIFIER.fullmatch, replaced.keys() - before.keys()):
            if replaced[name].shape and len(replaced[name]) != _class_count(self.config):
                self._count_classes(len(replaced[name]))
        same_size = (name for name in replaced if name in before and name not in lengths)
        if config.keys() & _CLASS_NAMES and any(map(_ANY_CLASSIFIER.fullmatch, same_size)):
            self.notes.append("The names of the classes are the base's. The adapter does not hold those of its head.")

    def _follow_tokens(self, names: Iterable[str], lengths: Mapping[str, _Lengths]) -> _Lengths | None:
        """Count the tokens anew if the vocabulary was resized, and return its lengths."""
        tables = list(filter(EMBEDDING.search, names))
        if not tables and "vocab_size" in self.config:  # A speech model's vocabulary is that of its head.
            tables = [HEAD]
        for name in tables:
            if name in lengths:
                self._count_tokens(lengths[name].new)
                return lengths[name]
        return None

    def _follow_classes(self, lengths: Mapping[str, _Lengths]) -> _Lengths | None:
        """Count the classes anew if a tensor with a row for each was resized, and return its lengths."""
        for name, each in lengths.items():
            spare = 1 if _DETECTOR.search(name) else 0  # A detector has one more output, for no object.
            if each.old - spare == _class_count(self.config):
                self._count_classes(each.new - spare)
                return each
        return None

    def _count_tokens(self, count: int) -> None:
        size, text = {"vocab_size": count}, self.config.get("text_config")
        inner = {"text_config": {**text, **size}} if isinstance(text, Mapping) else {}
        self.config = {**self.config, **inner, **(size if "vocab_size" in self.config or not inner else {})}
        self.notes.append(f"The vocabulary now has {count:,} tokens.")
        self.has_new_tokens = True

    def _count_classes(self, count: int) -> None:
        config = _without_class_names(self.config)
        if _is_timms(config):
            config["num_classes"] = count
            for key in ("pretrained_cfg", "model_args"):
                if isinstance(inner := config.get(key), Mapping) and "num_classes" in inner:
                    config[key] = _without_class_names(inner) | {"num_classes": count}
        else:
            config["id2label"] = {str(number): f"LABEL_{number}" for number in range(count)}
            config["label2id"] = {f"LABEL_{number}": number for number in range(count)}
        self.config = config
        self.notes.append(f"The adapter's head has {count:,} classes, whose names it does not hold.")


def _without_class_names(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _CLASS_NAMES}


def _is_timms(config: Mapping[str, Any]) -> bool:
    return "architecture" in config and "num_classes" in config


def _class_count(config: Mapping[str, Any]) -> int | None:
    """Return the number of classes, if the config tells. One of transformers that is silent on them has two."""
    labels = config.get("id2label")
    count = config["num_classes"] if _is_timms(config) else config.get("num_labels")
    if isinstance(count, int):
        return count
    if isinstance(labels, Mapping):
        return len(labels)
    return 2 if config.keys() & {"architectures", "model_type"} else None
