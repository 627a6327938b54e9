"""Finding the blocks that repeat among the children of a scope, with or without names."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Sequence

from tensorloupe.engine.graph.blocks import Block, joined
from tensorloupe.engine.graph.steps import Step, Value
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.layer_numbers import INDEX

_DIGITS = re.compile(r"[._ ]?[0-9]+")
_LAST_NUMBER = re.compile(r"[._ ]?[0-9]+(?=[^0-9]*$)")
_MOST_PERIODS = 24  # This many later occurrences of a block are tried as the start of the next copy.
_FEWEST_PARALLEL = 4  # Fewer equal blocks side by side, such as two heads, read better apart.
_FEWEST_NAMELESS_STEPS = 5


class Likeness:
    """Numbers blocks, so that those with equal operators, attributes, weight shapes and names get the same number."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._blocks: dict[Block, int] = {}

    def of(self, block: Block) -> int:
        if block not in self._blocks:
            contents = tuple(map(self.of, block.children)) or block.steps[0].signature
            description = (block.name and _DIGITS.sub("", block.name), contents)
            self._blocks[block] = self._numbers.setdefault(description, len(self._numbers))
        return self._blocks[block]


def find_runs(blocks: list[Block], likeness: Likeness, is_wired: bool) -> list[tuple[int, int, int]]:
    """Return the start, the period and the number of copies of each run of repeats among some siblings."""
    tokens = [likeness.of(block) for block in jobs.paced(blocks)]
    if len(set(tokens)) == len(tokens):
        return []
    occurrences = defaultdict(list)
    for position, token in enumerate(tokens):
        occurrences[token].append(position)
    runs, start = [], 0
    while start < len(blocks):
        later = occurrences[tokens[start]]
        if start % 64 == 0:
            jobs.breathe()
        first = bisect(later, start)
        best_period, best_count = 1, 0
        for other in later[first : first + _MOST_PERIODS]:
            period = other - start
            if (best_count and period % best_period == 0) or not _same(tokens, start, other, period):
                continue
            jobs.breathe()
            count = _count_copies(blocks, tokens, start, period, is_wired)
            if period * count > best_period * best_count and _is_worth_folding(blocks[start:other], count):
                best_period, best_count = period, count
        if best_count:
            start = _best_start(blocks, tokens, start, best_period, best_count, is_wired)
            runs.append((start, best_period, best_count))
        start += best_period * best_count or 1
    return runs


def _best_start(blocks: list[Block], tokens: list[int], start: int, period: int, count: int, is_wired: bool) -> int:
    """Where a run could begin at several places, choose the last of those at which the fewest values enter a copy."""
    end, slack = start + period * count, 0
    while (
        slack < min(period - 1, _MOST_PERIODS * 2, len(tokens) - end) and tokens[end + slack] == tokens[start + slack]
    ):
        slack += 1
    if not (slack and is_wired):
        return start
    starts = range(start + slack, start - 1, -1)
    by_inputs = sorted(starts, key=lambda at: len(joined("scope", "", blocks[at : at + period]).inputs))
    return next(at for at in by_inputs if _count_copies(blocks, tokens, at, period, is_wired) >= count)


def _same(tokens: list[int], a: int, b: int, period: int) -> bool:
    if b + period > len(tokens) or tokens[b + period - 1] != tokens[a + period - 1]:
        return False
    return tokens[a : a + period] == tokens[b : b + period]


def _is_numbered(block: Block) -> bool:
    return bool(INDEX.search(block.name.partition(" / ")[0]))


def _is_worth_folding(period: list[Block], count: int) -> bool:
    if count < 2:
        return False
    steps = [step for block in period for step in block.steps]
    if any(_is_numbered(block) and block.children for block in period) or len(steps) >= _FEWEST_NAMELESS_STEPS:
        return count > 2 or any(step.weights for step in steps)
    return count >= (3 if any(step.weights for step in steps) else 6)


def _count_copies(blocks: list[Block], tokens: list[int], start: int, period: int, is_wired: bool) -> int:
    """Return how many copies of a period follow one another, all wired alike inside and to their surroundings."""
    previous = joined("scope", "", blocks[start : start + period])
    run_start, wiring = previous.start, _wiring(previous)
    count, links = 1, None
    while _same(tokens, start, at := start + count * period, period):
        copy = joined("scope", "", blocks[at : at + period])
        if _wiring(copy) != wiring:
            break
        own_links = _links(previous, copy, run_start)
        if own_links is None or (links is not None and own_links != links):
            break
        count, links, previous = count + 1, own_links, copy
        jobs.breathe()
    if is_wired and not any(links or ()):
        is_list = any(_is_numbered(block) for block in blocks[start : start + period])
        return count if is_list and count >= _FEWEST_PARALLEL else 0
    return count


def _wiring(block: Block) -> list[tuple[int, int]]:
    """Describe where each input of each step comes from, in terms that do not depend on where the block is."""
    slots = {value: number for number, value in enumerate(block.inputs)}
    start = block.start
    return [
        (-1, slots[value]) if value in slots or not value.producer else (value.producer.place - start, value.port)
        for step in block.steps
        for value in step.inputs
    ]


def _links(previous: Block, copy: Block, run_start: int) -> list[tuple[int, int] | None] | None:
    """Return which result of the previous copy each input of a copy is. An input from before the run gives None.

    The whole result is None if the two copies are not fed alike.
    """
    links: list[tuple[int, int] | None] = []
    for earlier, value in zip(previous.inputs, copy.inputs, strict=True):
        producer = value.producer
        if producer and previous.holds(producer):
            links.append((producer.place - previous.start, value.port))
        elif (producer is None or producer.place < run_start) and _made_by(earlier) == _made_by(value):
            links.append(None)
        else:
            return None
    return links


def _made_by(value: Value) -> int | None:
    producer: Step | None = value.producer
    return producer.signature if producer else None


def repeat_name(period: Sequence[Block]) -> str:
    """Return what the copies of a period are called without their numbers, or "" if they have no name."""
    largest = max(period, key=lambda block: len(block.steps))
    if len(largest.steps) * 2 < sum(len(block.steps) for block in period):
        return ""
    head, _, rest = largest.name.partition(" / ")
    return _LAST_NUMBER.sub("", head) or rest
