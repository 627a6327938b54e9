"""Quoting a command, so that text from a file stays text when the command is pasted into a shell."""

import os
import re
import shlex
from collections.abc import Sequence

_PLAIN = re.compile(r"[\w\-./\\:=+]+", re.ASCII)
# Inside double quotes, cmd still expands % and !, and PowerShell $ and the backtick. It also takes curly quotes.
_UNSAFE_IN_DOUBLE_QUOTES = re.compile(r"[%!`\"\u201c-\u201e\r\n]|\$(?!$|[|)\\])")
_SINGLE_QUOTE = re.compile("['\u2018-\u201b]")


def quote_command(words: Sequence[str], windows: bool = os.name == "nt") -> str:
    """Return words as one line for a POSIX shell or, on Windows, for both cmd and PowerShell.

    Where no quoting suits both of those, the line is PowerShell's, and starts with its `&`, which cmd rejects.
    """
    if not windows:
        return shlex.join(words)
    if any(_UNSAFE_IN_DOUBLE_QUOTES.search(word) for word in words):
        return " ".join(["&", *map(_for_powershell, words)])
    return " ".join(map(_for_either, words))


def _for_either(word: str) -> str:
    """Quote a word so that cmd and PowerShell both read it alike."""
    if _PLAIN.fullmatch(word):
        return word
    trailing_backslashes = len(word) - len(word.rstrip("\\"))
    return '"' + word + "\\" * trailing_backslashes + '"'  # A single one would escape the closing quote.


def _for_powershell(word: str) -> str:
    return "'" + _SINGLE_QUOTE.sub(lambda quote: quote[0] * 2, word) + "'"
