"""The files that a library needs beside a model's weights and config: tokenizers, preprocessors, schedulers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.readers import folders, side_files

_NAMES = re.compile(
    r"(tokenizer|special_tokens_map|added_tokens|vocab|chat_template|normalizer)\.(json|txt|jinja)|merges\.txt"
    r"|(tokenizer|generation|scheduler|\w*processor)_config\.json|(tokenizer|spiece|sentencepiece\.bpe)\.model"
)


def companions(checkpoint: Checkpoint) -> Iterator[Path]:
    if not (home := checkpoint.home):
        return
    for folder in (home, *(folders.folders_in(home) if checkpoint.components else ())):
        for path in folders.files_in(folder):
            with suppress(TensorloupeError):  # a link could smuggle a private file into what is then shared
                if _NAMES.fullmatch(path.name) and path.is_file():
                    yield side_files.inside(home, str(path.relative_to(home)))


def stages(checkpoint: Checkpoint) -> Iterator[Path]:
    """What makes an encoder a sentence-transformers model: a list of stages, and a numbered folder for each."""
    if (home := checkpoint.home) and (home / "modules.json").is_file():
        files = [path for path in folders.files_in(home) if re.fullmatch(r"(modules|.*sentence.*)\.json", path.name)]
        files += [
            path
            for inner in folders.folders_in(home)
            if re.match(r"[0-9]+_", inner.name)
            for path in folders.files_in(inner)
        ]
        yield from (side_files.inside(home, str(path.relative_to(home))) for path in files)
