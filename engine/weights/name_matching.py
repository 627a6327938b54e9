"""Evidence that two tensor names mean the same tensor: a change of prefix, and likeness of spelling."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import product

from tensorloupe.engine.support import jobs

MOST_PREFIX_SEGMENTS = 5
MOST_PREFIXES = 8  # This many prefixes on each side vote for one ending.
MOST_CHARACTERS = 200  # This many characters of a name are searched for a shared run.


def prefix_votes(old_names: Collection[str], new_names: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """Yield a vote for each change of prefix that would turn one of the old names into one of the new.

    Yields:
        The old prefix, the new prefix, and the ending that the two names share. Either prefix may be empty.
    """
    if _last_segments(old_names).isdisjoint(_last_segments(new_names)):
        return
    new_prefixes = _prefixes_by_ending(new_names)
    for ending, old_prefixes in jobs.paced(_prefixes_by_ending(old_names, among=new_prefixes).items()):
        for old, new in product(old_prefixes[:MOST_PREFIXES], new_prefixes[ending][:MOST_PREFIXES]):
            # Every module has a `weight`, so sharing just the last segment says nothing about two prefixes.
            if "." in ending or not (old and new):
                yield old, new, ending


def _last_segments(names: Iterable[str]) -> set[str]:
    return {name.rpartition(".")[2] for name in jobs.paced(names)}


def _prefixes_by_ending(names: Iterable[str], among: Container[str] | None = None) -> dict[str, list[str]]:
    """Return the prefixes before each ending, or each of those `among`. A prefix stops short of the first number."""
    prefixes = defaultdict(list)
    for name in jobs.paced(names):
        cut = 0
        for segment in name.split(".", MOST_PREFIX_SEGMENTS):
            ending = name[cut:]
            if among is None or ending in among:
                prefixes[ending].append(name[:cut])
            cut += len(segment) + 1
            if segment.isdecimal():
                break
    return prefixes


def likeness(old: str, new: str) -> float:
    """Return a score from 0 to 1.8 for the segments that two names share, and for how alike the others are spelt."""
    old_segments, new_segments = old.split("."), new.split(".")
    only_old = [segment.lower() for segment in old_segments if segment not in new_segments]
    only_new = [segment.lower() for segment in new_segments if segment not in old_segments]
    score = (len(old_segments) - len(only_old)) / max(len(old_segments), len(new_segments))
    score += SequenceMatcher(None, "".join(only_old), "".join(only_new)).ratio() / 2
    if only_old and only_new and only_old[-1][:1] == only_new[-1][:1]:
        score += 0.3  # An abbreviation keeps the first letter, as `q` does of `query`.
    return score


def longest_shared_run(old: str, new: str) -> int:
    """Return the length of the longest text in both names, or 0 if it is short enough to be chance."""
    length = SequenceMatcher(None, old[:MOST_CHARACTERS], new[:MOST_CHARACTERS]).find_longest_match().size
    return length if length > 2 else 0


@lru_cache(maxsize=1 << 16)
def segment_distance(old: str, new: str) -> int:
    """Return how many dotted segments must be removed from one name or added to it to give the other."""
    old_segments, new_segments = old.split("."), new.split(".")
    blocks = SequenceMatcher(None, old_segments, new_segments, autojunk=False).get_matching_blocks()
    return len(old_segments) + len(new_segments) - 2 * sum(block.size for block in blocks)
