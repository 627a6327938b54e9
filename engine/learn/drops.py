"""Patterns for the tensors that the example left unused. Any other that no rule takes refuses the conversion."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from tensorloupe.engine.learn.names import INDEX, NUMBER, skeleton, woven
from tensorloupe.engine.recipes.patterns import as_pattern
from tensorloupe.engine.support import jobs


def drop_patterns(unused: Collection[str], names: Collection[str]) -> Iterator[str]:
    """Yield patterns that match the `unused` among all the `names`, in any layer if they are unused in every layer."""
    dropped, every = defaultdict(list), defaultdict(list)
    for name in jobs.paced(unused):
        dropped[skeleton(name)].append(name)
    for name in jobs.paced(names if unused else ()):
        every[skeleton(name)].append(name)
    for texts, members in jobs.paced(dropped.items()):
        numbers = _numbers(members)
        if math.prod(map(len, numbers)) > len(members):
            patterns = [as_pattern(name) for name in members]
        else:
            indexes = {found.start() for found in INDEX.finditer(members[0])}
            choices = []
            for found, own, known in zip(NUMBER.finditer(members[0]), numbers, _numbers(every[texts]), strict=True):
                if own == known and (len(own) > 1 or found.start() in indexes):
                    choices.append("(#)")
                else:
                    choices.append(found[0] if len(own) == 1 else f"({'|'.join(sorted(own))})")
            patterns = [woven([as_pattern(text) for text in texts], choices)]
        for text in patterns:
            # TOML cannot hold half a surrogate pair, so such a name is matched by its start.
            yield re.sub("[\ud800-\udfff].*", "*", text, flags=re.DOTALL)


def _numbers(names: Collection[str]) -> list[set[str]]:
    """Return the values that each number takes in names with one skeleton."""
    return [set(column) for column in zip(*(NUMBER.findall(name) for name in jobs.paced(names)), strict=True)]
