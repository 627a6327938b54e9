"""Which weights have a row for each token, going by their names."""

import re

from tensorloupe.engine.core.tensor import Tensor

_TOKEN_TABLE = (
    r"(\b(embed_tokens|word_embeddings?|wte|tok_emb\w*|token_emb\w*|tokens_embed|embed_in|embed_out|embed|embeddings?|emb"
    r"|shared|lm_head|lm_head\.decoder|predictions\.decoder|vocab_projector|output_layer|ff_out)|^(output|proj_out))"
    r"(\.weight)?$"
)


def is_named_as_token_table(tensor: Tensor) -> bool:
    """Return whether a tensor is a matrix with the name of a token embedding or of a language model's output layer."""
    return len(tensor.shape) == 2 and re.search(_TOKEN_TABLE, tensor.name) is not None
