"""The checks of a learnt recipe: what it requires of a model as a whole, and what it says at every conversion."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tensorloupe.engine.learn.drafts import Draft
from tensorloupe.engine.learn.links import Link
from tensorloupe.engine.learn.names import is_fused_attention, role_of
from tensorloupe.engine.learn.operations import has_any
from tensorloupe.engine.learn.sizes import Sizes
from tensorloupe.engine.recipes.patterns import pattern
from tensorloupe.engine.recipes.recipe import Check
from tensorloupe.engine.support import jobs

# This splits a new name's template into the text before its first index, and the slot or the number that is there.
_FIRST_INDEX = re.compile(r"((?:[^{}]*?[./_])??)(\{[^{}]*\}|[0-9]+)[./]")


def single_heads(links: Sequence[Link], sizes: Sizes) -> Iterator[Check]:
    """Yield a check for each head count of 1, since one head hides how fused or reshaped attention orders several."""
    keys: set[str] = set()
    if 1 in sizes.config.values():
        for link in jobs.paced(links):
            names = [name for side in link.slice_names() for name in side]
            is_rearranged = has_any(link.operations, "concat", "split", "reshape")
            if is_rearranged or any(map(is_fused_attention, names)):
                keys.update(key for key in sizes.head_keys(role_of(names), names) if sizes.config[key] == 1)
    for key in sorted(keys):
        reason = f"{key} is {{{key}}}, but it was 1 in the example, which hides the order of several heads."
        yield Check(f"{key} == 1", f"{reason} Learn the recipe from a pair with more heads.")


def depths(drafts: Sequence[Draft], sizes: Sizes) -> Iterator[Check]:
    """Yield a check on the depth of each run of layers after which the target's numbering goes on.

    If layers 0 to 3 become `net.1` to `net.4` and the head becomes `net.5`, a fifth layer would get the head's number.
    """
    for prefix, runs in _numbers_given(drafts).items():
        last_start = max(min(numbers, default=0) for numbers in runs.values())
        for (layers, _), numbers in runs.items():
            if layers and numbers and max(numbers) < last_start:
                matches = (pattern(layers).match(name) for name in jobs.paced(sizes.tensors))
                depth = len({captures["n"] for captures in matches if captures})
                reason = f"it numbers other tensors under {prefix} after the {depth} layers that the example had."
                yield Check(f"count({layers!r}) == {depth}", f"{reason} Learn it from a pair of this depth.")


def _numbers_given(drafts: Sequence[Draft]) -> dict[str, dict[tuple[str, str], set[int]]]:
    """Return the numbers that targets get: by the prefix before them, then by the layers and slot that give them."""
    numbers: dict[str, dict[tuple[str, str], set[int]]] = defaultdict(lambda: defaultdict(set))
    for draft in jobs.paced(drafts):
        for position, target in enumerate(draft.targets):
            if first_index := _FIRST_INDEX.match(target):
                prefix, slot = first_index.groups()
                given = numbers[prefix][_layers(draft.sources[0], slot), slot]
                for link in draft.links:
                    if digits := re.match("[0-9]{1,9}", link.targets[position].removeprefix(prefix)):
                        given.add(int(digits[0]))
    return numbers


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
