"""The filter box's language. A query is words that must all match, such as:

attention -bias dtype:f16 shape:768x768 /layer\\.[0-3]\\./
"""

import re
from collections.abc import Callable, Mapping, Sequence

from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.packing import Packing
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs

Test = Callable[[Tensor], bool]


def narrowed(rows: Sequence[int], query: str, test_for: Callable[[str], Callable[[int], bool]]) -> Sequence[int]:
    """Return the rows of any table that match a query.

    Args:
        rows: The numbers of the rows to choose from.
        query: Words that must all match. A word after a minus must not match.
        test_for: Given a word, returns a function that says whether a row matches it.
    """
    for word in query.split():
        excludes = word.startswith("-") and len(word) > 1
        test = test_for(word.removeprefix("-") if excludes else word)
        rows = [row for row in jobs.paced(rows) if test(row) != excludes]
    return rows


def matching_rows(
    tensors: Sequence[Tensor], rows: Sequence[int], query: str, places: Mapping[str, str] = {}
) -> Sequence[int]:
    """Return those of the rows, which are positions in `tensors`, that match a query by a name or by `places`."""

    def test_for(word: str) -> Callable[[int], bool]:
        test = _tensor_test(word)
        if not places:
            return lambda row: test(tensors[row])
        return lambda row: test(tensor := tensors[row]) or test(tensor.named(places.get(tensor.name, tensor.name)))

    return narrowed(rows, query, test_for)


def _tensor_test(word: str) -> Test:
    """Return the test for one word: a dtype, a shape, a regular expression in slashes, or part of a name."""
    field, colon, wanted = word.lower().partition(":")
    if colon and field in ("dtype", "type"):
        code = wanted.upper().replace("FP", "F")
        exact = {name for name, dtype in DTYPES.items() if wanted == name.lower() or code == dtype.code}
        dtypes = exact or {name for name in DTYPES if wanted in name.lower()}
        return lambda tensor: wanted in tensor.scheme.lower() if tensor.packing else tensor.dtype in dtypes
    if colon and field == "shape":
        lengths = tuple(int(length) for length in re.findall("[0-9]{1,18}", wanted))
        if len(lengths) == 1:
            return lambda tensor: lengths[0] in tensor.shape
        return lambda tensor: not lengths or lengths == tensor.shape
    if len(word) > 2 and word[0] == word[-1] == "/":
        from tensorloupe.engine.support.timed_regex import Expression

        expression = Expression(word[1:-1])
        return lambda tensor: expression.finds(tensor.name)
    text = word.lower()
    return lambda tensor: text in tensor.name.lower() or (type(tensor.source) is Packing and _in_parts(text, tensor))


def _in_parts(text: str, weight: Tensor) -> bool:
    return any(text in part.name.lower() for part in weight.parts)
