"""Formulas that give a length from a config's fields, such as `hidden_size + 2 * num_key_value_heads * head_dim`."""

import math
from collections.abc import Mapping
from fractions import Fraction

from msgspec import Struct

Sizes = Mapping[str, Fraction]  # The values of a config's numeric fields, by name.


class Term(Struct, frozen=True, array_like=True):
    """A fraction, times each of some fields raised to a power."""

    numerator: int
    denominator: int = 1
    powers: tuple[tuple[str, int], ...] = ()

    def value(self, sizes: Sizes) -> Fraction:
        """Return the term's value. A field that `sizes` lacks counts as 1."""
        factors = (sizes[field] ** power for field, power in self.powers if field in sizes)
        return math.prod(factors, start=Fraction(self.numerator, self.denominator))


Formula = tuple[Term, ...]  # It is the sum of its terms.


def fields_of(formula: Formula) -> list[str]:
    """Return the fields that a formula uses."""
    return list(dict.fromkeys(field for term in formula for field, _ in term.powers))


def evaluate(formula: Formula, sizes: Sizes) -> Fraction:
    """Return the value of a formula, all of whose fields are in `sizes`."""
    return sum((term.value(sizes) for term in formula), Fraction(0))


def solve(formula: Formula, length: int, unknown: str, sizes: Sizes) -> Fraction | None:
    """Return the value of the one field that `sizes` lacks, at which a formula comes to `length`.

    Returns:
        That value, which is 0 if no positive one will do, or None if the field occurs with several powers.
    """
    by_power: dict[int, Fraction] = {}
    for term in formula:
        power = dict(term.powers).get(unknown, 0)
        by_power[power] = by_power.get(power, Fraction(0)) + term.value(sizes)
    remainder = length - by_power.pop(0, Fraction(0))
    if len(by_power) != 1:
        return None
    [(power, factor)] = by_power.items()
    if not factor:
        return None
    raised = remainder / factor
    if raised <= 0:
        return Fraction(0)
    if power < 0:
        raised = 1 / raised
    if abs(power) == 1:
        return raised
    root = Fraction(math.isqrt(raised.numerator), math.isqrt(raised.denominator))
    return root if root ** abs(power) == raised else Fraction(0)
