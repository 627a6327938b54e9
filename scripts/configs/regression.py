"""Finding the formula that gives a length in every one of some samples."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations, product

import numpy as np

from tensorloupe.engine.configs.formulas import Formula, Sizes, Term, evaluate

Powers = tuple[tuple[str, int], ...]
# Each search is the powers that a field may have, the most terms beside a constant, and the most fields.
_SEARCHES = (((0, 1, -1, 2, -2), 1, 4), ((0, 1), 2, 6), ((0, 1), 3, 5), ((0, 1, -1), 2, 4), ((0, 1, -1, 2), 2, 2))


def find_formula(fields: Sequence[str], samples: Sequence[Sizes], lengths: Sequence[int]) -> Formula | None:
    """Return the simplest formula in just these fields that gives each sample's length exactly, or None."""
    if not fields:
        return (Term(lengths[0]),) if len(set(lengths)) == 1 else None
    target = np.array(lengths, float)
    columns: dict[Powers, np.ndarray] = {}
    for terms in _candidates(fields):
        for powers in terms:
            if powers not in columns:
                columns[powers] = np.array([float(Term(1, 1, powers).value(sample)) for sample in samples])
        matrix = np.stack([columns[powers] for powers in terms], axis=1)
        scales = matrix.max(axis=0)
        solution, *_ = np.linalg.lstsq(matrix / scales, target, rcond=None)
        if np.abs(matrix / scales @ solution - target).max() < 1e-3:
            formula = _rounded(terms, solution / scales)
            if all(evaluate(formula, sample) == length for sample, length in zip(samples, lengths, strict=True)):
                return formula
    return None


def _candidates(fields: Sequence[str]) -> Iterator[tuple[Powers, ...]]:
    """Yield sets of terms that use every field between them, each with a constant, the simplest sets first."""
    for exponents, most_terms, most_fields in _SEARCHES:
        if len(fields) > most_fields:
            continue
        products = [
            tuple((field, power) for field, power in zip(fields, powers, strict=True) if power)
            for powers in product(exponents, repeat=len(fields))
            if any(powers)
        ]
        for terms in combinations(products, most_terms):
            if len({field for powers in terms for field, _ in powers}) == len(fields):
                yield (*terms, ())


def _rounded(terms: Sequence[Powers], factors: np.ndarray) -> Formula:
    fractions = [Fraction(float(factor)).limit_denominator(256) for factor in factors]
    return tuple(
        Term(fraction.numerator, fraction.denominator, powers)
        for fraction, powers in zip(fractions, terms, strict=True)
        if fraction
    )
