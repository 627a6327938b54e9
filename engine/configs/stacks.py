"""Names with their layer numbers made general, so that one pattern stands for any depth.

A stack is a list of modules whose length the config sets. Its first member is often unlike the rest, so a pattern keeps
the number 0, and has `#` for every later one: `layers.0.mlp.weight` and `layers.#.mlp.weight`.
"""

from collections.abc import Container, Iterable, Iterator, Mapping

LATER = "#"
# Files of every age spell these differently, and transformers loads them all.
_OLD_SPELLINGS = {
    "LayerNorm.gamma": "LayerNorm.weight",
    "LayerNorm.beta": "LayerNorm.bias",
    "weight_g": "parametrizations.weight.original0",
    "weight_v": "parametrizations.weight.original1",
}


def respelt(name: str) -> str:
    """Return a tensor's name as current releases of transformers spell it."""
    for old, new in _OLD_SPELLINGS.items():
        if name.endswith(f".{old}"):
            return name.removesuffix(old) + new
    return name


def numbers_in(name: str, stacks: Container[str]) -> tuple[str, list[tuple[str, int]]]:
    """Return a name's pattern, and the pattern of each stack that it lies in with its number there."""
    pattern: list[str] = []
    numbers = []
    for segment in name.split("."):
        if segment.isascii() and segment.isdigit() and len(segment) < 7 and (stack := ".".join(pattern)) in stacks:
            numbers.append((stack, int(segment)))
            pattern.append(LATER if int(segment) else segment)
        else:
            pattern.append(segment)
    return ".".join(pattern), numbers


def lengths_of(names: Iterable[str], stacks: Container[str]) -> dict[str, int]:
    """Return the length of each stack that some names lie in."""
    lengths: dict[str, int] = {}
    for name in names:
        _, numbers = numbers_in(name, stacks)
        for stack, number in numbers:
            lengths[stack] = max(lengths.get(stack, 0), number + 1)
    return lengths


def names_of(pattern: str, lengths: Mapping[str, int], start: int = 0) -> Iterator[str]:
    """Yield the names that a pattern stands for, from its character `start` on, given the length of each stack."""
    mark = pattern.find(LATER, start)
    if mark < 0:
        yield pattern[start:]
        return
    for number in range(1, lengths.get(pattern[: mark - 1], 0)):
        for rest in names_of(pattern, lengths, mark + 1):
            yield f"{pattern[start:mark]}{number}{rest}"
