"""Users' regular expressions, run under a time limit: one that backtracks for ever could not be cancelled."""

from collections.abc import Callable
from typing import TypeVar

import regex

from tensorloupe.engine.support.errors import TensorloupeError

T = TypeVar("T")

SECONDS = 1.0  # This is the limit for matching one name.


def limited(text: str, matching: Callable[[], T]) -> T:
    """Return `matching()`, and turn its timeout into an error that quotes `text`, the user's pattern."""
    try:
        return matching()
    except TimeoutError as error:
        raise TensorloupeError(f"the pattern {text} takes too long to match.", "Make it simpler.") from error


class Expression:
    """A regular expression in the syntax of Python's `re`, whose matching has a time limit."""

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self.compiled = regex.compile(text)
        except (regex.error, RecursionError) as error:
            raise TensorloupeError(f"{text} is not a regular expression: {error}.", "Mend it.") from error

    def finds(self, name: str) -> bool:
        """Return whether the expression matches anywhere in a name."""
        return limited(self.text, lambda: self.compiled.search(name, timeout=SECONDS)) is not None

    def substitute(self, replacement: str, name: str) -> str:
        """Return a name with every match replaced, as `re.sub` does."""
        try:
            return limited(self.text, lambda: self.compiled.sub(replacement, name, timeout=SECONDS))
        except (regex.error, IndexError) as error:
            cause = f"{replacement} is not a replacement for {self.text}: {error}."
            raise TensorloupeError(cause, "Mend it.") from error
