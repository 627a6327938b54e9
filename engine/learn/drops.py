"""Patterns for the tensors that the example left unused. Any other that no rule takes refuses the conversion."""

import math
from collections.abc import Collection, Iterator

from tensorloupe.engine.learn.names import NUMBER, SURROGATE, by_skeleton, number_columns, skeleton, woven
from tensorloupe.engine.recipes.patterns import as_pattern
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.layer_numbers import INDEX


def drop_patterns(unused: Collection[str], names: Collection[str]) -> Iterator[str]:
    """Yield patterns that match the `unused` among all the `names`, in any layer if they are unused in every layer."""
    if not unused:
        return
    all_names = by_skeleton(names)
    for texts, members in jobs.paced(by_skeleton(unused).items()):
        for text in _patterns(members, all_names[texts]):
            surrogate = SURROGATE.search(text)  # TOML cannot hold one, so such a name is matched by its start.
            yield text[: surrogate.start()] + "*" if surrogate else text


def _patterns(unused: list[str], names: list[str]) -> list[str]:
    """Return patterns for the `unused` among `names`, which all have one skeleton."""
    unused_values = [set(column) for column in number_columns(unused)]
    if math.prod(map(len, unused_values)) > len(unused):  # Not every combination of their numbers is unused.
        return [as_pattern(name) for name in unused]
    example = unused[0]
    index_starts = {index.start() for index in INDEX.finditer(example)}
    choices = []
    for number, values, column in zip(NUMBER.finditer(example), unused_values, number_columns(names), strict=True):
        if values == set(column) and (len(values) > 1 or number.start() in index_starts):
            choices.append("(#)")
        elif len(values) == 1:
            choices.append(number[0])
        else:
            choices.append(f"({'|'.join(sorted(values))})")
    return [woven([as_pattern(text) for text in skeleton(example)], choices)]
