"""Finding which fields of a config drive an axis or a count, by varying each and building the model again."""

import math
import random
import re
from typing import Any

import building
from building import Builder, Built, Values
from transformers import PreTrainedModel

from tensorloupe.engine.configs import rules

JOINT_SAMPLES = 6  # In these, all the sizes vary at once.
# Fields with these names start small, so that building is quick.
COUNT = re.compile(r"layers?$|depths?(\.\d+)?$|num_blocks$|(?<!per_)experts$")


class NotLearnt(Exception):
    """A model's tensors depend on its config in a way that the rules cannot express."""


def split_lists(values: Values, sizes: set[str] | None = None) -> Values:
    """Give each item of a list of sizes a field of its own. With `sizes`, only lists with one of those are split."""
    split = {}
    for field, value in values.items():
        items = (
            {f"{field}.{index}": item for index, item in enumerate(value)} if building.is_list_of_sizes(value) else {}
        )
        split |= items if items and (sizes is None or not sizes.isdisjoint(items)) else {field: value}
    return split


class ClassVariations:
    """Finds the fields that change one class's tensors."""

    def __init__(self, model_class: type[PreTrainedModel], start: Values) -> None:
        self.base = split_lists(start)
        self.build = Builder(model_class, self.base)
        self.plain = self.build(self.base)
        assert self.plain
        self.widths: set[str] = set()  # The fields that drive an axis.
        self.counts: set[str] = set()  # Those that drive the length of a stack.
        self.fixed: set[str] = set()
        self.toggles: list[tuple[str, Any]] = []  # The values of other fields that change the tensors.

    @property
    def sizes(self) -> list[str]:
        return sorted(self.widths | self.counts)

    def joint_samples(self) -> list[Values]:
        """Find out what each field does, and return values in which all the sizes vary at once."""
        self._find_sizes()
        self._find_toggles()
        return self._varied_together()

    def _find_sizes(self) -> None:
        for field, value in self.base.items():
            if value is None and re.search(r"(size|dim|inner|heads|layers)$", field):
                self._try_open_size(field)
        for field, value in self.base.items():
            if type(value) in (int, float) and not re.search(r"_id$|eps|theta", field):
                self._try_size(field, value)

    def _try_open_size(self, field: str) -> None:
        """Give a value to a field that is None by default, if any value of it gives the same names as None does."""
        value = 2 if COUNT.search(field) or rules.is_head_count(field) else 96
        built = self.build(self.base | {field: value})
        if built and built != self.plain and built.in_memory.keys() == self.plain.in_memory.keys():
            self.base[field], self.plain = value, built
        elif built and built != self.plain:
            self.fixed.add(field)

    def _try_size(self, field: str, value: float) -> None:
        is_count = bool(COUNT.search(field))
        others = [value + 1] if is_count or value <= 0 else []
        others += [value * 2, value // 2 if type(value) is int else value / 2, value * 3]
        if not is_count:  # Two sizes that happen to be equal can make the projection between them vanish.
            others.sort(key=lambda other: other in self.base.values())
        built = next((built for other in others if (built := self.build(self.base | {field: other}))), None)
        if built == self.plain:
            return
        if built is None or value <= 0:
            self.fixed.add(field)
        elif built.in_memory.keys() != self.plain.in_memory.keys() and _words(built) == _words(self.plain):
            (self.counts if is_count else self.fixed).add(field)
        elif self.plain.in_memory.keys() <= built.in_memory.keys():
            self.widths.add(field)
        else:
            self.fixed.add(field)

    def _find_toggles(self) -> None:
        for field, value in self.base.items():
            others: list[Any] = []
            if type(value) is bool:
                others = [not value]
            elif type(value) is str and not re.search(r"rope_|_act$|activation", field):
                others = [word for word in building.words_for(field, self.build.model_class) if word != value][:4]
            for other in others:
                built = self.build(self.base | {field: other})
                if built and built != self.plain:
                    self.toggles.append((field, other))

    def _varied_together(self) -> list[Values]:
        """Return values in which every size differs. A size that divided another still does, as libraries require."""
        chance = random.Random(0)
        widths = sorted(self.widths, key=lambda field: (self.base[field], not rules.is_key_value_heads(field), field))
        samples = []
        for _ in range(3 * JOINT_SAMPLES):
            values = self.base | {field: chance.randint(2, 4) for field in sorted(self.counts)}
            factors: dict[str, int] = {}
            for field in widths:
                divisors = [other for other in factors if must_divide(other, field, self.base)]
                least = math.lcm(*(factors[other] for other in divisors))
                taken = {values[other] for other in factors}
                multiples = (least * each for each in (*chance.sample((1, 2, 3, 5, 7), 5), *range(8, 100)))
                factors[field] = next(factor for factor in multiples if self.base[field] * factor not in taken)
                values[field] = self.base[field] * factors[field]
            if self.build(values):
                samples.append(values)
            if len(samples) == JOINT_SAMPLES:
                return samples
        raise NotLearnt("its sizes cannot be varied together")


def must_divide(part: str, whole: str, base: Values) -> bool:
    """Return whether a library may insist that one size divides another, as a head count does a width."""
    is_divisor = rules.is_head_count(part) or re.search(r"patch|group|stride|head_dim", part)
    return bool(is_divisor) and not rules.is_key_value_heads(whole) and base[whole] % base[part] == 0


def _words(built: Built) -> set[str]:
    """Return a model's names without their numbers."""
    return {re.sub(r"\d+", "", name) for name in built.in_memory}
