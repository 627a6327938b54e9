"""What a learnt recipe checks of a model as a whole, and what it says at every conversion."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tensorloupe.engine.learn.links import Link
from tensorloupe.engine.learn.names import is_fused_attention, role_of
from tensorloupe.engine.learn.rules import Draft
from tensorloupe.engine.learn.sizes import Sizes
from tensorloupe.engine.recipes.patterns import pattern
from tensorloupe.engine.recipes.recipe import Check
from tensorloupe.engine.support import jobs

_FIRST_INDEX = re.compile(r"((?:[^{}]*?[./_])??)(\{[^{}]*\}|[0-9]+)[./]")


def single_heads(links: Sequence[Link], sizes: Sizes) -> Iterator[Check]:
    """Yield a check for each head count of 1, since one head hides how fused or reshaped attention orders several."""
    keys: set[str] = set()
    if 1 in sizes.config.values():
        for link in jobs.paced(links):
            names = [name for side in link.slice_names() for name in side]
            is_rearranged = any(step[0] in ("concat", "split", "reshape") for step in link.steps)
            if is_rearranged or any(map(is_fused_attention, names)):
                keys.update(key for key in sizes.head_keys(role_of(names), names) if sizes.config[key] == 1)
    for key in sorted(keys):
        reason = f"{key} is {{{key}}}, but it was 1 in the example, which hides the order of several heads."
        yield Check(f"{key} == 1", f"{reason} Learn the recipe from a pair with more heads.")


def depths(drafts: Sequence[Draft], sizes: Sizes) -> Iterator[Check]:
    """Yield a check for each run of layers after which the result's numbering goes on, since it would have to move."""
    # By the text before a result's first number: the numbers that each run of layers, or all fixed names, get there.
    numbers: dict[str, dict[tuple[str, str], set[int]]] = defaultdict(lambda: defaultdict(set))
    for draft in jobs.paced(drafts):
        for position, target in enumerate(draft.targets):
            if found := _FIRST_INDEX.match(target):
                prefix, slot = found.groups()
                names = (link.targets[position].removeprefix(prefix) for link in draft.links)
                given = {int(digits[0]) for name in names if (digits := re.match("[0-9]{1,9}", name))}
                numbers[prefix][_layers(draft.sources[0], slot), slot] |= given
    for prefix, runs in numbers.items():
        last_start = max(min(given, default=0) for given in runs.values())
        for (layers, _), given in runs.items():
            if layers and given and max(given) < last_start:
                matches = (pattern(layers).match(name) for name in jobs.paced(sizes.tensors))
                depth = len({captures["n"] for captures in matches if captures})
                reason = f"it numbers other tensors under {prefix} after the {depth} layers that the example had."
                yield Check(f"count({layers!r}) == {depth}", f"{reason} Learn it from a pair of this depth.")


def _layers(source: str, slot: str) -> str:
    """Return the pattern that counts the layers whose number fills `slot`, or nothing if no source's number does."""
    letter = re.search(r"\b[a-z]\b", slot)
    capture = letter and re.search(rf"\{{{letter[0]}(=#)?\}}", source)
    if not capture:
        return ""
    return re.sub(r"\{\w(=#)?\}", "(#)", source[: capture.start()]) + "{n=#}" + "{after=*}"


def assumptions(sizes: Sizes) -> Iterator[Check]:
    """Yield a notice for each size that is taken from the example, since no shape or config gives it."""
    for field, value in sizes.assumptions.items():
        yield notice(f"No shape or config gives {field}, so it is {value}, as in the example.", f"{field} != {value}")


def notice(text: str, unless: str = "false") -> Check:
    """Return a check that only prints `text`."""
    return Check(unless, text, refuse=False)
