"""Finding the vocabulary of a model: in its metadata, or in a tokenizer's files beside it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from json import JSONDecodeError
from typing import Any, TypeVar

from msgspec import DecodeError, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.vocabularies import files
from tensorloupe.engine.readers.vocabularies.vocabulary import Vocabulary
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

T = TypeVar("T")
Reader = Callable[[str, bytes], Vocabulary]

# The first that a folder has is used. The earlier ones state the model's ids, which some shift from SentencePiece's.
_READERS: dict[str, Reader] = {
    r"tokenizer\.json": files.tokenizer_json,
    r"tekken\.json": files.tekken,
    r"(vocab|encoder)\.json": files.vocab_json,
    r"vocab\.txt": files.vocab_text,
    r".*\.tiktoken": files.tiktoken,
    r"(.*[-_.])?(tokenizer|spiece|spm|sentencepiece|bpe|sp|tiktoken)([-_.].*)?\.model(\.v\w+)?": files.model_file,
}
_ADDED_READERS = {"added_tokens.json": files.added_tokens_json, "tokenizer_config.json": files.added_in_config}
_TOKENS_KEY, _KIND_KEY = "tokenizer.ggml.tokens", "tokenizer.ggml.model"
_SUBFOLDERS_OF_WEIGHTS = re.compile(r"onnx|original|global_step[0-9]+")
_TEXT_ENCODER = re.compile(r"text_encoder(_[0-9]+)?")
# These models put four tokens of their own before SentencePiece's, in place of its three.
_FAIRSEQ_MODELS = ("xlm-roberta", "xlm-roberta-xl", "mbart", "m2m_100", "xglm")
_FAIRSEQ_TOKENS = ("<s>", "<pad>", "</s>", "<unk>")
_OTHER_IDS_MODELS = ("camembert", "pegasus", "marian", "plbart", "bigbird_pegasus", "seamless_m4t")


def find_vocabulary(checkpoint: Checkpoint, tensor_name: str) -> Vocabulary | None:
    """Return the vocabulary that goes with one of a model's tensors, or None if there is no tokenizer.

    Raises:
        TensorloupeError: There is one, and it cannot be read.
    """
    if embedded := _in_metadata(checkpoint.metadata):
        return embedded
    for folder in _folders(checkpoint, tensor_name):
        if vocabulary := _in_folder(folder, (checkpoint.config or {}).get("model_type")):
            return vocabulary
    return None


def has_tokenizer(checkpoint: Checkpoint, tensor_name: str) -> bool:
    """Return whether `find_vocabulary` has anything to read. Only names are looked at."""
    folders = _folders(checkpoint, tensor_name)
    return _TOKENS_KEY in checkpoint.metadata or any(any(_tokenizer_files(folder)) for folder in folders)


def _in_metadata(metadata: Mapping[str, Any]) -> Vocabulary | None:
    listed = metadata.get(_TOKENS_KEY)
    if not isinstance(listed, Sequence) or isinstance(listed, str) or len(listed) > limits.TOKENS:
        return None
    tokens = [str(token) for token in jobs.paced(listed)]
    return Vocabulary("the model's metadata", tokens, "byte-level" if metadata.get(_KIND_KEY) == "gpt2" else "pieces")


def _folders(checkpoint: Checkpoint, tensor_name: str) -> Iterator[Location]:
    """Yield the folders in which a model's tokenizer may be, nearest first. A pipeline has one for each encoder."""
    if not checkpoint.files:
        return
    home = checkpoint.model_files.home.normalised()
    if encoder := _TEXT_ENCODER.match(tensor_name):
        yield home / f"tokenizer{encoder[1] or ''}"
    elif encoder := _TEXT_ENCODER.fullmatch(home.name):
        yield home.parent / f"tokenizer{encoder[1] or ''}"
    yield from (checkpoint.files[0].parent, home, home / "tokenizer", home / "huggingface")
    if _SUBFOLDERS_OF_WEIGHTS.fullmatch(home.name):
        yield home.parent


def _tokenizer_files(folder: Location) -> Iterator[tuple[Location, Reader]]:
    names: Sequence[str] = ()
    with suppress(TensorloupeError):
        names = [name for name in folder.list_names().files if not name.startswith(".")]
    for pattern, reader in _READERS.items():
        yield from ((folder / name, reader) for name in names if re.fullmatch(pattern, name.lower()))


def _in_folder(folder: Location, model_type: object) -> Vocabulary | None:
    """Return the vocabulary of the first of a folder's files that can be read, with the tokens that were added."""
    errors = []
    for path, reader in _tokenizer_files(folder):
        try:
            return _as_the_model_numbers(_vocabulary(path.open_blob(), reader), reader, folder, model_type)
        except TensorloupeError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return None


@lru_cache(maxsize=2)
def _vocabulary(file: Blob, reader: Reader) -> Vocabulary:
    return _parsed(file, lambda data: reader(file.path.name, data))


def _parsed(file: Blob, parse: Callable[[bytes], T]) -> T:
    limits.check(file, "tokenizer", file.size, limits.HEADER_BYTES, "bytes")
    with damage.parsing(file, "the tokenizer"):
        try:
            return parse(file.head(file.size))
        except (DecodeError, JSONDecodeError, UnicodeError) as fault:  # These say where the file goes wrong.
            raise ValueError(str(fault)) from fault


def _as_the_model_numbers(vocabulary: Vocabulary, reader: Reader, folder: Location, model_type: object) -> Vocabulary:
    """Return a vocabulary with the tokens that its folder adds, or raise if its ids are not the model's."""
    added = dict(vocabulary.added)
    for name, read_added in _ADDED_READERS.items():
        if (folder / name).is_file():
            added = _parsed((folder / name).open_blob(), read_added) | added
    tokens = vocabulary.tokens
    if reader is files.model_file:
        if model_type in _FAIRSEQ_MODELS:
            tokens = [*_FAIRSEQ_TOKENS, *tokens[3:]]
        first_ids = {token: number for number, token in enumerate(tokens[:8])}
        is_shifted = any(first_ids.get(token, number) != number for number, token in added.items())
        if is_shifted or model_type in _OTHER_IDS_MODELS:
            cause = "the model numbers its tokens in another way than this file does."
            raise TensorloupeError(cause, "Put its tokenizer.json in the folder.", where=folder / vocabulary.source)
    return structs.replace(vocabulary, tokens=tokens, added=added)
