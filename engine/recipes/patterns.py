"""The patterns that recipes match names with.

[vit.]encoder.layer.{i}.(attention|attn).{part=query|key}.*
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache

import regex

from tensorloupe.engine.support.timed_regex import SECONDS, limited

Captures = dict[str, int | str]

REST = "rest"  # what `*` captures
_TOKEN = regex.compile(r"\{(\w+)(?:=([^{}]*))?\}|\[([^][]*)\]|\(([^()]*)\)|(\*)|([^][{}()*]+)|(.)", regex.DOTALL)
_PLAIN_SLOT = regex.compile(r"\s*(?:(\w+)|(\w+)\((\w+)\))\s*")  # a capture, or one looked up in a table
_SLOT = regex.compile(r"\{([^{}]*)\}|\*")


class Pattern:
    def __init__(self, text: str) -> None:
        self.text = text
        tokens = list(_TOKEN.finditer(text))
        self.literal = max((token[6] or "" for token in tokens), key=len, default="")  # rules most names out quickly
        self.captures = [token[1] or REST for token in tokens if token[1] or token[5]]
        if len(set(self.captures)) < len(self.captures):
            raise ValueError(f'"{text}" captures one name twice; write {{name=*}} for a second *')
        try:
            self.expression = regex.compile("".join(self._translate(token) for token in tokens), regex.DOTALL)
        except regex.error as error:
            raise ValueError(f'a capture in "{text}" has no proper name') from error

    def _translate(self, token: "regex.Match[str]") -> str:
        name, allowed, optional, choice, star, literal, stray = token.groups()
        if stray:
            raise ValueError(f'the {stray} in "{self.text}" has no partner')
        if name or star:
            inner = ".+" if star or allowed == "*" else "[^.]+" if allowed is None else _choice(allowed)
            return f"(?P<{name or REST}>{inner})"
        return regex.escape(literal) if literal else f"(?:{_choice(optional or choice or '')}){'?' * bool(optional)}"

    def match(self, name: str) -> Captures | None:
        if self.literal not in name:
            return None
        found = limited(self.text, lambda: self.expression.fullmatch(name, timeout=SECONDS))
        return None if found is None else {key: _typed(text) for key, text in found.groupdict().items()}

    def spelled(self, captures: Mapping[str, object]) -> str:
        """One name that this would match: optional parts included, and the first of each choice."""
        parts = []
        for token in _TOKEN.finditer(self.text):
            name, allowed, optional, choice, star, literal, _ = token.groups()
            default = token[0] if allowed in (None, "*") else allowed.partition("|")[0]
            fixed = literal or (optional or choice or "").partition("|")[0]
            parts.append(str(captures.get(name or REST, default)) if name or star else fixed)
        return "".join(parts)


pattern = lru_cache(maxsize=4096)(Pattern)


def _choice(options: str) -> str:
    return "|".join("[0-9]+" if option == "#" else regex.escape(option) for option in options.split("|"))


@lru_cache(maxsize=4096)
def _typed(text: str) -> int | str:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 and str(int(text)) == text else text


def slots(template: str) -> list[str]:
    """The expressions in a new name."""
    return [slot[1] if slot[1] is not None else REST for slot in _SLOT.finditer(template)]


def reverse(old: str, new: str) -> tuple[str, str] | None:
    """The entry of a name table that undoes this one; None if the new name is worked out and cannot be read back."""
    tokens = {token[1] or REST: token for token in _TOKEN.finditer(old) if token[1] or token[5]}
    plain = [_PLAIN_SLOT.fullmatch(text) for text in slots(new)]
    used = {slot[1] or slot[3]: slot[0] for slot in plain if slot}
    if len(used) < len(plain) or not used.keys() <= tokens.keys():
        return None
    captures = {text: tokens[name][0] if text.strip() == name else f"{{{name}=*}}" for name, text in used.items()}
    # A capture that the new name leaves out comes back as the field of that name.
    return fill(new, captures.__getitem__), pattern(old).spelled(
        {name: f"{{{used.get(name, name)}}}" for name in tokens}
    )


def fill(template: str, value_of: Callable[[str], object]) -> str:
    return _SLOT.sub(lambda slot: str(value_of(slot[1] if slot[1] is not None else REST)), template)


def as_pattern(text: str) -> str:
    """A pattern has no escapes, but a choice of one is as good."""
    return re.sub(r"[][{}*()]", lambda found: f"[{found[0]}]" if found[0] in "()" else f"({found[0]})", text)


def as_name(text: str) -> str:
    return re.sub(r"[{}*]", lambda found: f"{{'\\x{ord(found[0]):x}'}}", text)
