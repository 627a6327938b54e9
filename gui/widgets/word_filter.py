"""Filtering a table whose rows are matched by their text alone."""

from collections.abc import Callable, Sequence

from tensorloupe.engine.api.browsing import narrowed


def with_words(numbers: Sequence[int], query: str, text_of: Callable[[int], str]) -> Sequence[int]:
    """Return the numbers whose text has every word of a query, and none that follows a minus."""

    def test_for(word: str) -> Callable[[int], bool]:
        word = word.lower()
        return lambda number: word in text_of(number).lower()

    return narrowed(numbers, query, test_for)
