"""The readers of tokenizers' files. Each takes a file's name and bytes, and raises a fault if they are malformed."""

from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.protobuf import varint_at
from tensorloupe.engine.readers.vocabularies.vocabulary import Spelling, Vocabulary, text_of_bytes
from tensorloupe.engine.support import jobs

Id = Annotated[int, Meta(ge=0, lt=limits.TOKENS)]

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_FIXED_LENGTHS = {1: 8, 5: 4}  # These are protobuf's wire types of a fixed number of bytes.


class _Added(Struct):
    content: str
    id: Id = 0


class _Model(Struct):
    vocab: Raw


class _TokenizerFile(Struct):
    model: _Model
    added_tokens: list[_Added] | None = None
    decoder: Raw = Raw()
    pre_tokenizer: Raw = Raw()


class _TokenizerConfig(Struct):
    added_tokens_decoder: dict[Id, _Added] | None = None


class _TekkenToken(Struct):
    rank: Id
    token_bytes: bytes = b""
    token_str: str | None = None


class _TekkenConfig(Struct):
    default_vocab_size: Id
    default_num_special_tokens: Id


class _Tekken(Struct):
    config: _TekkenConfig
    vocab: list[_TekkenToken]
    special_tokens: list[_TekkenToken] | None = None


def tokenizer_json(name: str, data: bytes) -> Vocabulary:
    """Read Hugging Face's `tokenizer.json`. A unigram model lists its tokens, and any other maps them to ids."""
    file = msgspec.json.decode(_unmarked(data), type=_TokenizerFile)
    jobs.breathe()
    listed = msgspec.json.decode(file.model.vocab, type=dict[str, Id] | list[tuple[str, float]])
    jobs.breathe()
    tokens = _from_ids(listed) if isinstance(listed, dict) else [token for token, _ in listed]
    is_byte_level = b'"ByteLevel"' in bytes(file.decoder) + bytes(file.pre_tokenizer)
    added = {token.id: token.content for token in file.added_tokens or ()}
    return Vocabulary(name, tokens, "byte-level" if is_byte_level else "pieces", added)


def vocab_json(name: str, data: bytes) -> Vocabulary:
    """Read a JSON object that maps tokens to ids, which does not say how they are spelt."""
    ids = msgspec.json.decode(_unmarked(data), type=dict[str, Id])
    spelling: Spelling = "byte-level" if "Ġ" in ids and "Ċ" in ids else "pieces"
    return Vocabulary(name, _from_ids(ids), spelling)


def vocab_text(name: str, data: bytes) -> Vocabulary:
    """Read a file with one token on each line. Unicode's other line breaks can be tokens."""
    lines = _unmarked(data).decode().replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
    _check_count(lines.count("\n"))
    return Vocabulary(name, lines.split("\n"), "pieces")


def tekken(name: str, data: bytes) -> Vocabulary:
    """Read Mistral's `tekken.json`, in which the special tokens come before the ranked ones."""
    file = msgspec.json.decode(_unmarked(data), type=_Tekken)
    first, size = file.config.default_num_special_tokens, file.config.default_vocab_size
    special = [(f"<SPECIAL_{number}>", number) for number in range(first)]
    special += [(token.token_str or "", token.rank) for token in file.special_tokens or () if token.rank < first]
    ranked = (
        (text_of_bytes(token.token_bytes), first + token.rank) for token in file.vocab if first + token.rank < size
    )
    return Vocabulary(name, _by_id([*special, *jobs.paced(ranked)]))


def tiktoken(name: str, data: bytes) -> Vocabulary:
    """Read lines of a token in base 64 and its id."""
    _check_count(data.count(b"\n"))
    lines = (line.split() for line in jobs.paced(_unmarked(data).splitlines()) if line)
    return Vocabulary(name, _by_id((text_of_bytes(b64decode(token)), int(number)) for token, number in lines))


def model_file(name: str, data: bytes) -> Vocabulary:
    """Read a `.model` file, which is SentencePiece's protobuf or, since Llama 3, tiktoken's lines."""
    if not data.startswith(b"\n"):
        return tiktoken(name, data)
    tokens = []
    for piece in jobs.paced(_first_fields(data)):
        tokens.append(next(_first_fields(piece), b"").decode(errors="replace"))
        _check_count(len(tokens))
    return Vocabulary(name, tokens, "pieces")


def added_tokens_json(data: bytes) -> dict[int, str]:
    """Return the tokens of `added_tokens.json` by id."""
    return {number: token for token, number in msgspec.json.decode(_unmarked(data), type=dict[str, Id]).items()}


def added_in_config(data: bytes) -> dict[int, str]:
    """Return the added tokens of `tokenizer_config.json` by id."""
    import json  # msgspec refuses the Infinity that these files may contain.

    config = msgspec.convert(json.loads(data), _TokenizerConfig, str_keys=True)
    return {number: token.content for number, token in (config.added_tokens_decoder or {}).items()}


def _unmarked(data: bytes) -> bytes:
    return data.removeprefix(_BYTE_ORDER_MARK)


def _check_count(count: int) -> None:
    if not 0 <= count < limits.TOKENS:
        raise ValueError(limits.exceeded("vocabulary", limits.TOKENS, "tokens"))


def _from_ids(ids: dict[str, int]) -> Sequence[str | None]:
    """Return the tokens in the order of their ids, which is usually the order of the file."""
    return list(ids) if list(ids.values()) == list(range(len(ids))) else _by_id(ids.items())


def _by_id(pairs: Iterable[tuple[str, int]]) -> Sequence[str | None]:
    tokens = {number: token for token, number in jobs.paced(pairs)}
    _check_count(max(tokens, default=0))
    return list(map(tokens.get, range(max(tokens, default=-1) + 1)))


def _first_fields(message: bytes) -> Iterator[bytes]:
    """Yield each value of a protobuf message's field 1, which holds a model's pieces and a piece's text."""
    at = 0
    while at < len(message):
        key, at = varint_at(message, at)
        if key & 7 in _FIXED_LENGTHS:
            at += _FIXED_LENGTHS[key & 7]
            continue
        number, at = varint_at(message, at)
        if key & 7 == 2:
            at += number
            if at > len(message):
                raise ValueError("it is cut short")
            if key >> 3 == 1:
                yield message[at - number : at]
