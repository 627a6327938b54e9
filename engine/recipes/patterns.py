"""The patterns that recipes match names with, and the templates of new names.

A pattern looks like `[vit.]encoder.layer.{i}.(attention|attn).{part=query|key}.*`, and is translated to a regular
expression. A template looks like `blocks.{i + 1}.*`, where each slot in braces holds an expression.
"""

import math
import re
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import regex

from tensorloupe.engine.support.timed_regex import SECONDS, limited

Captures = dict[str, int | str]

REST = "rest"  # This is the name of what `*` captures.
_LONGEST_UNTIMED = 200  # A name with more characters is always matched under a time limit.
_MOST_WAYS = 10_000
_TOKEN = regex.compile(
    r"""
    \{ (?P<capture>\w+) (?: = (?P<allowed>[^{}]*) )? \}
    | \[ (?P<optional>[^][]*) \]
    | \( (?P<choice>[^()]*) \)
    | (?P<star>\*)
    | (?P<literal>[^][{}()*]+)
    | (?P<stray>.)
    """,
    regex.DOTALL | regex.VERBOSE,
)
_SLOT = regex.compile(r"\{(?P<expression>[^{}]*)\}|\*")
_PLAIN_SLOT = regex.compile(r"\s*(?:(?P<capture>\w+)|\w+\((?P<capture>\w+)\))\s*")  # It is `i` or `table(i)`.


class _Token(NamedTuple):
    """One part of a pattern: a capture, a choice, or literal text.

    Attributes:
        text: The part as it is written.
        capture: Its name, if it is a capture.
        options: Its choices between bars. Literal text has none, and nor does a capture of any one segment.
    """

    text: str
    capture: str = ""
    options: str | None = None
    is_optional: bool = False

    @property
    def is_literal(self) -> bool:
        return not self.capture and self.options is None

    def expression(self) -> str:
        """Return the regular expression that matches it."""
        if self.is_literal:
            return regex.escape(self.text)
        if self.options is None:
            inner = "[^.]+"
        elif self.capture and self.options == "*":
            inner = ".+"
        else:
            inner = "|".join("[0-9]+" if option == "#" else regex.escape(option) for option in self.options.split("|"))
        if self.capture:
            return f"(?P<{self.capture}>{inner})"
        return f"(?:{inner})?" if self.is_optional else f"(?:{inner})"

    def example(self) -> str:
        """Return its first option, or itself as written if it lists none."""
        if self.options is None or (self.capture and self.options == "*"):
            return self.text
        return self.options.partition("|")[0]


def _tokens(text: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(text):
        if match["stray"]:
            raise ValueError(f'the {match["stray"]} in "{text}" has no partner')
        if match["star"]:
            tokens.append(_Token(match[0], REST, "*"))
        elif match["capture"]:
            tokens.append(_Token(match[0], match["capture"], match["allowed"]))
        elif match["optional"] is not None:
            tokens.append(_Token(match[0], options=match["optional"], is_optional=True))
        else:
            tokens.append(_Token(match[0], options=match["choice"]))
    return tokens


def _backtracks_little(tokens: list[_Token]) -> bool:
    """Return whether there are few ways to cut a name into these tokens, so that no match can take long."""
    ways = []
    for token, following in pairwise([*tokens, _Token(".")]):
        options = (token.options or "").split("|")
        ends_at_a_dot = following.is_literal and following.text.startswith(".")
        is_star = bool(token.capture) and token.options == "*"
        is_open = "#" in options or (bool(token.capture) and token.options is None)
        has_any_length = is_star or (is_open and not ends_at_a_dot)
        ways.append((len(options) + token.is_optional) * (_LONGEST_UNTIMED if has_any_length else 1))
    return math.prod(ways) <= _MOST_WAYS


class Pattern:
    """A compiled pattern. Get one from `pattern`, which caches them.

    Attributes:
        literal: Its longest literal text, which rules most names out quickly.
        captures: The names that it captures, in order.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = _tokens(text)
        self.literal = max((token.text for token in self.tokens if token.is_literal), key=len, default="")
        self.captures = [token.capture for token in self.tokens if token.capture]
        if len(set(self.captures)) < len(self.captures):
            raise ValueError(f'"{text}" captures one name twice; write {{name=*}} for a second *')
        if not all(name.isidentifier() for name in self.captures):
            raise ValueError(f'a capture in "{text}" has no proper name')
        self._needs_no_limit = _backtracks_little(self.tokens)

    @cached_property
    def expression(self) -> "regex.Pattern[str]":
        """Its regular expression. Compiling is slow, and most patterns are only checked or never meet their literal."""
        return regex.compile("".join(token.expression() for token in self.tokens), regex.DOTALL)

    def required_texts(self) -> list[list[str]]:
        """Return lists of texts, such that each name which it matches has a text of every list."""
        required = []
        for token in self.tokens:
            texts = [token.text] if token.is_literal else (token.options or "").split("|")
            if not (token.is_optional or "#" in texts or "*" in texts):
                required.append(texts)
        return required

    def match(self, name: str) -> Captures | None:
        """Return the captures if the whole name matches, and otherwise None."""
        if self.literal not in name:
            return None
        if self._needs_no_limit and len(name) <= _LONGEST_UNTIMED:  # Timing a match takes longer than the match does.
            match = self.expression.fullmatch(name)
        else:
            match = limited(self.text, lambda: self.expression.fullmatch(name, timeout=SECONDS))
        return None if match is None else dict(zip(self.captures, map(_number_or_text, match.groups()), strict=True))

    def spelled(self, captures: Mapping[str, object]) -> str:
        """Return one name that it would match with these captures: optional parts included, first choices taken."""
        return "".join(str(captures.get(token.capture, token.example())) for token in self.tokens)


pattern = lru_cache(maxsize=4096)(Pattern)


def is_plain_number(text: str) -> bool:
    """Return whether a capture of this text is a number. `007` is not, since it would lose its zeros."""
    return text.isascii() and text.isdecimal() and len(text) < 10 and str(int(text)) == text


@lru_cache(maxsize=4096)
def _number_or_text(text: str) -> int | str:
    return int(text) if is_plain_number(text) else text


def slots(template: str) -> list[str]:
    """Return the expressions in the template of a new name."""
    return [_expression_in(slot) for slot in _SLOT.finditer(template)]


def fill(template: str, value_of: Callable[[str], object]) -> str:
    """Return a template with each slot replaced by the value of its expression."""
    layout, expressions = _layout_of(template)
    return layout % tuple(map(value_of, expressions))


@lru_cache(maxsize=4096)
def _layout_of(template: str) -> tuple[str, list[str]]:
    """Return a template with `%s` for each slot, and the slots' expressions."""
    texts = _SLOT.split(template)[::2]
    return "%s".join(text.replace("%", "%%") for text in texts), slots(template)


def _expression_in(slot: "regex.Match[str]") -> str:
    expression = slot["expression"]
    return REST if expression is None else expression


def reverse(old: str, new: str) -> tuple[str, str] | None:
    """Return the entry of a name table that undoes `old = new`, or None if the new name cannot be read back."""
    forward = pattern(old)
    as_written = {token.capture: token.text for token in forward.tokens if token.capture}
    expression_of: dict[str, str] = {}  # Each capture that the new name uses has its expression.
    capture_for: dict[str, str] = {}  # Each of those expressions has the capture that reads it back.
    for expression in slots(new):
        plain = _PLAIN_SLOT.fullmatch(expression)
        if not plain or plain["capture"] in expression_of or plain["capture"] not in as_written:
            return None
        name = plain["capture"]
        expression_of[name] = expression
        is_looked_up = expression.strip() != name
        capture_for[expression] = f"{{{name}=*}}" if is_looked_up else as_written[name]
    # A capture that the new name leaves out comes back as the field of that name.
    slot_for = {name: f"{{{expression_of.get(name, name)}}}" for name in as_written}
    return fill(new, capture_for.__getitem__), forward.spelled(slot_for)


def as_pattern(text: str) -> str:
    """Return the pattern that matches just this text. Patterns have no escapes, but a choice of one is as good."""
    return re.sub(r"[][{}*()]", lambda char: f"[{char[0]}]" if char[0] in "()" else f"({char[0]})", text)


def as_name(text: str) -> str:
    """Return the template that gives just this text. A special character becomes a string in a slot."""
    return re.sub(r"[{}*]", lambda char: f"{{'\\x{ord(char[0]):x}'}}", text)
