"""An embedding or an output layer by token: searching it, a token's neighbours, and the rows that look untrained."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis.rows import (
    WIDEST_BAND,
    RowStatistics,
    as_numbers,
    as_rows,
    norms_of,
    over_bands,
    read_rows,
    row_statistics,
)
from tensorloupe.engine.analysis.untrained_rows import untrained_rows
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.widening import Array
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.readers.vocabularies.finding import find_vocabulary
from tensorloupe.engine.readers.vocabularies.vocabulary import Vocabulary
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import printable
from tensorloupe.engine.weights.layer_numbers import DOTTED_INDEX
from tensorloupe.engine.weights.token_tables import is_named_as_token_table

LEAST_TELLING_SIZE = 5000  # A vocabulary this large tells its table by size alone, whatever that is called.
_MOST_PADDING = 2048  # A table may have this many rows beyond its vocabulary, or a tenth more.


class Neighbour(NamedTuple):
    """A token, and the cosine between its row and another's."""

    id: int
    token: str | None
    cosine: float


class TokenRows(Struct, frozen=True, eq=False, dict=True):
    """A matrix that has a row for each token.

    Attributes:
        matrix: The weight, transposed if it keeps its tokens in columns.
        axis: The weight's own axis of tokens.
    """

    matrix: Tensor
    vocabulary: Vocabulary
    axis: int = 0

    def __repr__(self) -> str:
        return f"TokenRows({self.matrix.name!r}, {len(self.matrix):,} rows, from {self.vocabulary.source})"

    @cached_property
    def tokens(self) -> list[str | None]:
        """The text of each row's token. A row that pads the matrix has None."""
        texts = self.vocabulary.texts[: len(self.matrix)]
        return texts + [None] * (len(self.matrix) - len(texts))

    @cached_property
    def statistics(self) -> RowStatistics:
        """The statistics of each token's row."""
        return row_statistics(self.matrix)

    def search(self, text: str) -> list[int]:
        """Return the ids of the tokens that contain a text in any case, closest first. A number also finds that id."""
        wanted = text.replace("␣", " ").casefold()
        found = {
            number: token
            for number, token in jobs.paced(enumerate(self.tokens))
            if token and (wanted in token.casefold() or wanted in printable(token))
        }
        ordered = jobs.sorted_rows(list(found), lambda number: (found[number].strip() != text, len(found[number])))
        as_id = [int(text)] if text.isdecimal() and len(text) < 10 and int(text) < len(self.matrix) else []
        return list(dict.fromkeys([*as_id, *ordered]))

    def neighbours(self, token: int | str, count: int = 10) -> list[Neighbour]:
        """Return the tokens whose rows are closest in direction to one token's, closest first.

        Args:
            token: An id, or a token's exact text, with any space at its start.
            count: How many to return. A row that is zero or not finite has no direction, and so no neighbours.
        """
        number = self._id_of(token)
        own = read_rows(self.matrix, [number])[0]
        jobs.begin_phase("Finding neighbours", self.matrix.count)

        def cosines_of(band: Array) -> Array:
            rows = as_numbers(band, self.matrix.dtype)
            cosines: Array = rows @ own / (norms_of(rows) * np.linalg.norm(own))
            return cosines

        cosines = np.concatenate(over_bands(self.matrix, cosines_of))
        cosines[number] = np.nan
        comparable = np.flatnonzero(np.isfinite(cosines))
        nearest = comparable[np.argsort(-cosines[comparable], kind="stable")[:count]].tolist()
        return [Neighbour(other, self.vocabulary.text(other), cosines.item(other)) for other in nearest]

    @cached_property
    def untrained(self) -> list[int]:
        """The ids whose rows are near zero, near the mean row, or near copies of several others."""
        return untrained_rows(self.matrix)

    def _id_of(self, token: int | str) -> int:
        if isinstance(token, str) and token in self.tokens:
            return self.tokens.index(token)
        if not isinstance(token, str) and 0 <= token < len(self.matrix):
            return int(token)
        raise TensorloupeError(f"{self.matrix.name} has no token {token!r}.", "Search for its exact spelling.")


def token_rows(checkpoint: AnyModel, name: str | None = None) -> TokenRows:
    """Return an embedding or an output layer with its tokens.

    Args:
        checkpoint: The model, or its path. Its tokenizer is beside it or in its metadata.
        name: The weight. By default it is the token embedding.

    Raises:
        TensorloupeError: There is no such weight or no tokenizer, or the two do not fit.
    """
    checkpoint = as_checkpoint(checkpoint)
    if name is None:
        tables = filter(is_named_as_token_table, checkpoint.weights.values())
        name = min((table.name for table in tables), key=lambda name: "head" in name or "out" in name, default="")
    tensor = checkpoint.weights.get(name)
    if tensor is None or len(tensor.shape) != 2:
        cause = f"there is no matrix called {name}." if name else "no weight is named as a token embedding."
        raise TensorloupeError(cause, "Give the name of the matrix.", where=checkpoint.path)
    vocabulary = find_vocabulary(checkpoint, name)
    if vocabulary is None:
        remedy = "Put its tokenizer.json or tokenizer.model in its folder."
        raise TensorloupeError("there is no tokenizer beside this model.", remedy, where=checkpoint.path)
    axis = next((axis for axis in (0, 1) if _fits(tensor.shape[axis], vocabulary)), None)
    is_told = is_named_as_token_table(tensor) or vocabulary.size >= LEAST_TELLING_SIZE
    if axis is None or not is_told or tensor.shape[1 - axis] > WIDEST_BAND:
        cause = f"the {vocabulary.size:,} tokens of {vocabulary.source} do not fit its {len(tensor):,} rows."
        raise TensorloupeError(cause, "Put the model's own tokenizer in its folder.", where=checkpoint.path)
    return TokenRows(as_rows(tensor, axis), vocabulary, axis)


def may_have_tokens(tensor: Tensor) -> bool:
    """Return whether a tensor is worth reading a tokenizer for. A layer's width may equal a vocabulary's by chance."""
    is_large = len(tensor.shape) == 2 and max(tensor.shape) >= LEAST_TELLING_SIZE
    return is_named_as_token_table(tensor) or (is_large and not DOTTED_INDEX.search(tensor.name))


def _fits(length: int, vocabulary: Vocabulary) -> bool:
    """Return whether an axis has a place for each token. Added tokens may have none, and there may be padding."""
    padding = max(vocabulary.size // 10, min(_MOST_PADDING, vocabulary.size))
    return 0 < len(vocabulary.tokens) <= length <= vocabulary.size + padding
