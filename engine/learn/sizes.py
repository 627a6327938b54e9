"""Steps as recipe text, with their sizes in terms of the shapes and the config, so that they suit other widths."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from tensorloupe.engine.learn.links import Link, inputs
from tensorloupe.engine.learn.steps import Step, run
from tensorloupe.engine.tensor import Tensor

Shape = tuple[int, ...]

_HEADS = re.compile(r"heads?(_count)?(_kv)?$|query_groups$")
_SHARED_HEADS = re.compile(r"kv|key_value|groups")
_KEY_OR_VALUE = re.compile(r"(?<![a-z])w?(k|v|kv|key|value)(?![a-z])")
_SIZES = re.compile(r"size|dim|width|experts|channels|embd|d_model")
SIMPLE = 64  # the largest denominator of a share that is taken to be meant


class Sizes:
    def __init__(self, tensors: Mapping[str, Tensor], config: Mapping[str, Any] | None) -> None:
        self.tensors = tensors
        self.config = dict(_numbers(config or {}, "config"))
        self.values: dict[str, str | int] = {}  # the recipe's [values]
        self.words: set[str] = set()  # of the name at hand, which choose between an encoder's heads and a decoder's

    def spelled(self, link: Link) -> tuple[str, ...]:
        tensors = inputs(link.sources, self.tensors)
        self.words = set(re.findall("[a-z]+", link.sources[0].lower()))
        texts = []
        for step in link.steps:
            texts.append(f"{step[0]}({', '.join(self._arguments(step, tensors[0].shape, link))})")
            tensors = run((step,), tensors)
        return tuple(texts)

    def _arguments(self, step: Step, shape: Shape, link: Link) -> list[str]:
        match step:
            case ("concat", 0):
                return []
            case ("split", parts, axis):
                return [
                    self._shares(parts, axis) if isinstance(parts, tuple) else str(parts),
                    *[str(axis)] * bool(axis),
                ]
            case ("interleave" | "deinterleave", parts, heads):
                return [str(parts), f"shape[0] // {parts}" if parts * heads == shape[0] else self._heads(heads)]
            case ("rotary_to_pairs" | "rotary_to_halves", heads):
                names = " ".join((*link.sources, *link.targets)).lower()
                return [self._heads(heads, shared=bool(_KEY_OR_VALUE.search(names)))]
            case ("reshape", *lengths):
                return self._reshaped(lengths, shape, len(link.sources) + len(link.targets) > 2)
            case ("constant" | "append" as name, lengths, value, *dtype):
                known = (self._length(n, shape, axis, name == "constant") for axis, n in enumerate(lengths))
                number = repr(value).removesuffix(".0").replace("inf", "1e999")
                return [f"[{', '.join(known)}]", number, *map(repr, dtype)]
        return [repr(list(each) if isinstance(each, tuple) else each) for each in step[1:]]

    def _field(self, name: str, formula: str | int) -> str:
        names = (name if n == 1 else f"{name}_{n}" for n in range(1, len(self.values) + 2))
        free = next(name for name in names if self.values.get(name, formula) == formula)
        self.values[free] = formula
        return free

    def _head_keys(self, shared: bool) -> list[str]:
        keys = (key for key in self.config if _HEADS.search(key) and bool(_SHARED_HEADS.search(key)) == shared)
        return sorted(keys, key=lambda key: -len(self.words.intersection(re.findall("[a-z]+", key))))

    def _heads(self, count: int, shared: bool = False) -> str:
        """No shape shows it. Without a config it is a field all the same, so that --set can change it."""
        for is_shared in (shared, not shared):
            for key in self._head_keys(is_shared):
                if self.config[key] == count:
                    return self._field("kv_heads" if is_shared else "heads", key)
        return self._field("kv_heads" if shared else "heads", count)

    def _length(self, length: int, shape: Shape, axis: int, multiples: bool = False) -> str:
        if length == 1:
            return "1"
        for times in (1, 2, 3, 4) if multiples else (1,):
            for other in sorted(range(len(shape)), key=lambda other: other != axis):
                if shape[other] * times == length and shape[other] > 1:
                    return f"{times} * " * (times > 1) + f"shape[{other}]"
        keys = [key for key, value in self.config.items() if value == length and _SIZES.search(key)]
        return keys[0] if len(keys) == 1 else str(length)

    def _reshaped(self, lengths: list[int], shape: Shape, is_fused: bool) -> list[str]:
        """Axes that stay are named from either end; the largest of the others is left to work itself out."""
        texts = {axis: str(length) for axis, length in enumerate(lengths) if length in (1, -1)}
        old = [axis for axis, length in enumerate(shape) if length > 1]
        new = [axis for axis, length in enumerate(lengths) if length != 1]
        for end in (-1, 0):
            while old and new and shape[old[end]] == lengths[new[end]] and not (end == 0 and -1 in lengths):
                texts[new.pop(end)] = f"shape[{old.pop(end)}]"
        others = [axis for axis in new if axis not in texts]
        heads = {value for key, value in self.config.items() if _HEADS.search(key)}
        if others and -1 not in lengths:
            texts[max(others, key=lambda axis: (lengths[axis] not in heads, lengths[axis], axis))] = "-1"
        for axis in (axis for axis in others if axis not in texts):
            is_heads = lengths[axis] in heads or (is_fused and -1 in lengths)
            texts[axis] = self._heads(lengths[axis], is_fused) if is_heads else self._length(lengths[axis], (), 0)
        return [texts[axis] for axis in range(len(lengths))]

    def _shares(self, sizes: Sequence[int], axis: int) -> str:
        whole, total = f"shape[{axis}]", sum(sizes)
        if len(sizes) == 3 and sizes.count(min(sizes)) == 2:
            for heads in (self.config[key] for key in self._head_keys(False)):
                for shared in (self.config[key] for key in self._head_keys(True)):
                    if max(sizes) * shared == min(sizes) * heads:
                        q, kv = self._heads(heads), self._heads(shared, True)
                        texts = [f"{whole} * {q if n == max(sizes) else kv} // ({q} + 2 * {kv})" for n in sizes]
                        return f"[{', '.join(texts)}]"
        if total // math.gcd(*sizes) <= SIMPLE and math.gcd(*sizes) > 1:
            shares = (Fraction(size, total) for size in sizes)
            texts = [whole + f" * {s.numerator}" * (s.numerator > 1) + f" // {s.denominator}" for s in shares]
        else:
            texts = [self._length(size, (), 0) for size in sizes]
            largest = sizes.index(max(sizes))
            texts[largest] = " - ".join([whole, *texts[:largest], *texts[largest + 1 :]])
        return f"[{', '.join(texts)}]"


def _numbers(config: Mapping[str, Any], path: str, depth: int = 0) -> Iterator[tuple[str, int]]:
    """Each whole number, under the expression that gives it. Only plain words become part of an expression."""
    for key, value in config.items():
        if re.fullmatch(r"\w*_\w*|heads|dim|width", str(key), re.ASCII) and key.isidentifier():
            if type(value) is int:
                yield f"{path}.{key}", value
            elif isinstance(value, Mapping) and depth < 2:
                yield from _numbers(value, f"{path}.{key}", depth + 1)
