"""The parts of tensor names: their numbers, module and leaf, and what their words say about a tensor's role."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal

from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.layer_numbers import INDEX

NUMBER = re.compile("([0-9]+)")  # any number, even the 1 of `fc1`
SURROGATE = re.compile("[\ud800-\udfff]")  # half of a surrogate pair, which TOML cannot hold
SLICE = "\ud800"  # It stands for the number of a slice of a stack. No name that is learnt from has a surrogate.

_ALL_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)  # Most names are then equal, and are split only once.
_ONLY_DIGITS = bytes(byte if bytes([byte]).isdigit() else ord(" ") for byte in range(256))

Skeleton = tuple[str, ...]  # the texts around the numbers of a name
Column = tuple[str, ...]  # one number of a name as it is spelled, in each of several names

Role = Literal["mlp", "query", "key or value", "attention", "unknown"]
_MLP = {"mlp", "ffn", "ff", "feed", "moe", "expert", "experts", "gate", "up"}
_QUERY = {"q", "wq", "query"}
_KEY_OR_VALUE = {"k", "v", "wk", "wv", "kv", "key", "value"}
_FUSED = re.compile(r"qkv|query_key_value|key_value|c_attn|in_proj|w_pack|(?<![a-z])kv(?![a-z])")


def module_and_leaf(name: str) -> tuple[str, str]:
    """Split a name after its last separator, as into `layers.0.fc.` and `weight`."""
    cut = max(name.rfind("."), name.rfind("/")) + 1
    return name[:cut], name[cut:]


def module_of(name: str) -> str:
    """Return a name up to and including its last separator."""
    module, _ = module_and_leaf(name)
    return module


def skeleton(name: str) -> Skeleton:
    """Return the texts around the numbers of a name."""
    return _texts_around_numbers(name.encode(errors="surrogatepass").translate(_ALL_ZEROS))


@lru_cache(maxsize=4096)
def _texts_around_numbers(name: bytes) -> Skeleton:
    return tuple(NUMBER.split(name.decode(errors="surrogatepass"))[::2])


def by_skeleton(names: Iterable[str]) -> defaultdict[Skeleton, list[str]]:
    """Return some names by their skeletons."""
    groups = defaultdict(list)
    for name in jobs.paced(names):
        groups[skeleton(name)].append(name)
    return groups


def woven(texts: Sequence[str], numbers: Sequence[str]) -> str:
    """Return the name that has these numbers between the texts of a skeleton."""
    return "".join(text + number for text, number in zip(texts, [*numbers, ""], strict=True))


def number_columns(names: Sequence[str]) -> list[Column]:
    """Return the first number of each of some names with one skeleton, then the second of each, and so on."""
    numbers = " ".join(names).encode(errors="surrogatepass").translate(_ONLY_DIGITS).decode().split()
    width = len(numbers) // len(names)
    jobs.breathe()
    return [tuple(numbers[position::width]) for position in range(width)]


def with_number(name: str, position: int, text: str) -> str:
    """Return the name with `text` in place of its number at `position`."""
    numbers = NUMBER.findall(name)
    numbers[position] = text
    return woven(skeleton(name), numbers)


def kind_of(name: str) -> str:
    """Return what a name has in common with the same tensor of every other layer and expert."""
    return INDEX.sub("N", name.replace(SLICE, "0"))


def shared_start(first: str, second: str) -> int:
    """Return the number of characters with which both names start."""
    differences = (position for position, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def words_of(names: Iterable[str]) -> set[str]:
    """Return the runs of letters in some names, in lower case."""
    return set(re.findall("[a-z]+", " ".join(names).lower()))


def is_fused_attention(name: str) -> bool:
    """Return whether a name is one of those that libraries give to q, k and v in one tensor."""
    return bool(_FUSED.search(name.lower()))


def role_of(names: Sequence[str]) -> Role:
    """Return the part of a transformer that the tensors belong to. An output projection has the query's heads."""
    words = words_of(names)
    is_attention = bool(words & {"attn", "attention"})
    if words & _MLP and not is_attention:
        return "mlp"
    if words & {"qkv", "wqkv"} or (words & _QUERY and words & _KEY_OR_VALUE):
        return "attention"
    if words & _KEY_OR_VALUE:
        return "key or value"
    if words & _QUERY or (is_attention and words & {"o", "wo", "out"}):
        return "query"
    return "attention" if is_attention else "unknown"
