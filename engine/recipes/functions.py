"""The functions of recipes that need nothing but their arguments."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from tensorloupe.engine.recipes.expressions import LONGEST_VALUE, Unavailable


def replace(text: object, old: str, new: str) -> str:
    """Return the text with each `old` replaced by `new`, unless that would be huge."""
    if str(text).count(old) * len(new) > LONGEST_VALUE:
        raise OverflowError("the result is too large")
    return str(text).replace(old, new)


def rounded(number: float, digits: int | None = None) -> float:
    """Return Python's `round`, which would work out a power of ten of any size."""
    if digits is not None and abs(digits) > 400:
        raise OverflowError(f"{digits} digits are too many")
    return round(number, digits)


def lacking(what: str) -> NoReturn:
    """Leave a field without a value, because there is no `what`."""
    raise Unavailable(str(what))


def numbered(items: Sequence[Any]) -> dict[str, Any]:
    """Return a list as a dict with the keys "0", "1" and so on, as a config's `id2label` has."""
    return {str(number): item for number, item in enumerate(items)}


def in_order(items: Mapping[str, Any]) -> list[Any]:
    """Return the values of a dict whose keys are numbers, in the order of those."""
    return [items[key] for key in sorted(items, key=int)]


def without_none(items: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in items.items() if value is not None}


def close(first: Sequence[float], second: Sequence[float]) -> bool:
    """Return whether two lists of numbers agree to 1 part in 10,000."""
    return len(first) == len(second) and all(abs(a - b) <= 1e-4 * abs(b) for a, b in zip(first, second, strict=True))


def llama3_divisors(count: int, theta: float, factor: float, low: float, high: float, context: int) -> list[float]:
    """Return Llama 3.1's divisor for each rotary frequency: 1 if it is fast, `factor` if slow, a blend between."""
    if count > 4096:
        raise ValueError(f"{count} frequencies are too many")
    turns = (context / (2 * math.pi * theta ** (number / count)) for number in range(count))
    blends = (min(1, max(0, (turn - low) / (high - low))) for turn in turns)
    return [1 / ((1 - blend) / factor + blend) for blend in blends]


_ALL: tuple[Callable[..., Any], ...] = (min, max, int, len, math.sqrt, math.log)
_ALL += (replace, lacking, numbered, in_order, without_none, close, llama3_divisors)
PLAIN_FUNCTIONS = {function.__name__: function for function in _ALL} | {"round": rounded}
