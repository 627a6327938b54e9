"""Tensors that are one parameter once loaded, such as an embedding and its head. A file usually has one."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tensorloupe.engine.combine import heads
from tensorloupe.engine.combine.loaded_names import TIE_KEY, LoadedModel, Tie, is_causal
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights import casting

_STEP = 1 << 18
_ROUNDING = 1e-6  # The same product of float32 matrices can come out this differently when it is transposed.
_IN_A_LAYER = re.compile(r"\.[0-9]+\.")


class Ties:
    """A model's ties. An adapter changes each of the modules that share a tensor by itself, so each needs a name.

    Attributes:
        tensors: The model's tensors, with those that its file leaves out because they are tied.
        is_fixed: Whether no config would load them apart.
    """

    def __init__(self, tensors: Mapping[str, Tensor], config: Mapping[str, Any] | None, model: LoadedModel | None):
        self._stored, self._config = tensors, config or {}
        self._ties = _in_file(model, tensors) if model else _guessed(tensors, self._config)
        self._groups = [group for group in _joined(self._ties) if not tensors.keys().isdisjoint(group)]
        self.is_fixed = any(tie.is_fixed for tie in self._ties)
        self.tensors = dict(tensors)
        for group in self._groups:
            source = next(tensors[name] for name in group if name in tensors)
            self.tensors |= {name: source.named(name) for name in group if name not in tensors}

    def group_of(self, name: str) -> list[str]:
        """Return the names that may be tied to a tensor, its own among them, or none if it has no tie."""
        return next((group for group in self._groups if name in group), [])

    def partners(self, name: str) -> list[str]:
        """Return the other names of a tensor. transformers ties none that the file gives other values."""
        others = (other for other in self.group_of(name) if other != name)
        return [other for other in others if _have_same_values(self.tensors[name], self.tensors[other])]

    def parted(self, changed: Mapping[str, Tensor]) -> list[tuple[str, str]]:
        """Return the pairs of tied tensors that are no longer alike once some are changed."""
        after = {**self.tensors, **changed}
        pairs = [
            (name, other) for name in changed for other in self.partners(name) if other not in changed or name < other
        ]
        return [(name, other) for name, other in pairs if not _have_same_values(after[name], after[other])]

    def left_out(self) -> Collection[str]:
        """Return the names that the file leaves out."""
        return self.tensors.keys() - self._stored.keys()

    def untied_config(self) -> Mapping[str, Any]:
        """Return the config under which each of `tensors` is loaded by itself."""
        config = self._config
        for fields in {(), ("text_config",), *(tie.fields for tie in self._ties)}:
            config = _untied(config, fields)
        return config


def _in_file(model: LoadedModel, tensors: Mapping[str, Tensor]) -> list[Tie]:
    """Return a model's ties outside its layers, under the file's names for the tensors that it has."""
    ties = [tie for tie in model.ties if not any(map(_IN_A_LAYER.search, tie.names))]
    outside = [name for name in jobs.paced(tensors) if not _IN_A_LAYER.search(name)] if ties else []
    stored = {model.name_of(name).name: name for name in jobs.paced(outside)}
    return [tie._replace(names=tuple(stored.get(name, name) for name in tie.names)) for tie in ties]


def _guessed(tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> list[Tie]:
    """Return the usual tie of a causal language model, for one whose class is not known."""
    embedding = heads.embedding_of(tensors)
    if not embedding or config.get(TIE_KEY) is False:
        return []
    if heads.HEAD in tensors:
        return [Tie((embedding, heads.HEAD))]
    has_another_head = any(name.endswith((heads.HEAD, "embed_out.weight", "output_layer.weight")) for name in tensors)
    return [Tie((embedding, heads.HEAD))] if is_causal(config) and not has_another_head else []


def _joined(ties: Iterable[Tie]) -> list[list[str]]:
    """Return the sets of names that ties link, directly or through one another."""
    groups: list[list[str]] = []
    for tie in ties:
        linked = [group for group in groups if not set(group).isdisjoint(tie.names)]
        groups = [group for group in groups if group not in linked]
        groups.append(list(dict.fromkeys(name for group in (*linked, tie.names) for name in group)))
    return groups


def _have_same_values(a: Tensor, b: Tensor) -> bool:
    """Return whether two tensors are equal but for rounding. The first rows nearly always settle it if they are not."""
    if a.shape != b.shape:
        return False
    if (a.source, a.offset) == (b.source, b.offset):
        return True
    a, b = casting.cast(a, "float32"), casting.cast(b, "float32")
    for start in range(0, a.count, _STEP):
        first, second = (each.flat(start, min(start + _STEP, a.count)) for each in (a, b))
        if not abs(first - second).max() <= _ROUNDING * abs(first).max():
            return False
        jobs.breathe()
    return True


def _untied(config: Mapping[str, Any], fields: tuple[str, ...]) -> Mapping[str, Any]:
    """Return a config with ties turned off in the one that `fields` lead to, if it has that one."""
    if not fields:
        older = {"tie_embedding": False} if "tie_embedding" in config else {}  # LFM2 lets this one decide.
        return {**config, TIE_KEY: False, **older}
    inner = config.get(fields[0])
    return {**config, fields[0]: _untied(inner, fields[1:])} if isinstance(inner, Mapping) else config
