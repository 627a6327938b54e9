"""The health checks of tokens and of stacked experts."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from statistics import median

from tensorloupe.engine.analysis.health_checks import OUT_OF_LINE, HealthFinding
from tensorloupe.engine.analysis.rows import as_rows
from tensorloupe.engine.analysis.statistics import Stats
from tensorloupe.engine.analysis.tokens import token_rows
from tensorloupe.engine.analysis.untrained_rows import LEAST_WIDTH, untrained_rows
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.vocabularies.finding import has_tokenizer
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, printable, some
from tensorloupe.engine.weights.token_tables import is_named_as_token_table

# Some tokens are kept in reserve or only for completeness, and training can leave the markers of a sequence small.
_EXPECTED = re.compile(
    r"[<\[].*(pad|unused|reserved|placeholder|dummy|extra|special_|control_|unk|mask).*[>\]]|<0x..>"
    r"|madeupword.*|\[(cls|sep)\]|</?s>|(\\x..|[\x00-\x08\x0b-\x1f\x7f])+",
    re.IGNORECASE,
)


def check_rows(checkpoint: Checkpoint, stats: Mapping[str, Stats]) -> Iterator[tuple[str, list[HealthFinding]]]:
    """Yield the name and the findings of each of these checks that has something to look at."""
    if stacks := [measured for measured in jobs.paced(stats.values()) if measured.expert_norms]:
        weights = [stack for stack in stacks if _is_trained_float(checkpoint, stack.name)]
        if weights:
            yield "experts", [finding for stack in weights for finding in _experts(stack)]
    by_table = [_untrained_tokens(checkpoint, table) for table in _token_tables(checkpoint, stats)]
    if any(by_table) or (by_table and None not in by_table):
        yield "untrained tokens", [finding for findings in by_table for finding in findings or ()]


def _is_trained_float(checkpoint: Checkpoint, name: str) -> bool:
    tensor = checkpoint.tensors[name]
    return tensor.role == "weight" and DTYPES[tensor.values.dtype].kind == "float"


def _experts(stack: Stats) -> Iterator[HealthFinding]:
    """Yield a warning for the experts whose norms are far below the others', and one for those far above."""
    norms = {number: norm for number, norm in enumerate(stack.expert_norms) if norm is not None}
    if not any(norms.values()):  # A stack that is all zero has a finding of its own.
        return
    usual = median(norm for norm in norms.values() if norm)
    dead = [number for number, norm in norms.items() if norm < usual / OUT_OF_LINE]
    exploded = [number for number, norm in norms.items() if norm > usual * OUT_OF_LINE]
    for kind, numbers in (("dead", dead), ("exploded", exploded)):
        if numbers:
            message = (
                f"{_experts_text(numbers, len(stack.expert_norms))} {kind}. Expert {numbers[0]} has a norm of "
                f"{norms[numbers[0]]:.3g}, where the others have about {usual:.3g}."
            )
            yield HealthFinding("warning", f"{kind}-expert", stack.name, message, (numbers[0], 0, 0))


def _experts_text(numbers: Sequence[int], total: int) -> str:
    if len(numbers) == 1:
        return f"One of its {total:,} experts looks"
    return f"Of its {total:,} experts, {some(map(str, numbers), 8)} look"


def _token_tables(checkpoint: Checkpoint, stats: Mapping[str, Stats]) -> list[Tensor]:
    """Return the embeddings and output layers for which there is a tokenizer. Tied ones count once."""
    tables: dict[Hashable, Tensor] = {}
    for name, measured in jobs.paced(stats.items()):
        tensor = checkpoint.tensors[name]
        if measured.std and is_named_as_token_table(tensor) and _is_trained_float(checkpoint, name):
            tables.setdefault(tensor.storage, tensor)
    return [
        table for table in tables.values() if min(table.shape) >= LEAST_WIDTH and has_tokenizer(checkpoint, table.name)
    ]


def _untrained_tokens(checkpoint: Checkpoint, tensor: Tensor) -> list[HealthFinding] | None:
    """Return a note if tokens look untrained, or None if that cannot be told because the tokenizer is of no use."""
    rows, columns = tensor.shape
    try:
        # Reading a tokenizer takes longer than a look at the rows, so that waits until some row stands out.
        suspects = untrained_rows(as_rows(tensor, 0)) if rows > columns else None
        if suspects == []:
            return []
        table = token_rows(checkpoint, tensor.name)
    except TensorloupeError:
        return None
    config = checkpoint.config or {}
    numbers = table.untrained if suspects is None or table.axis else suspects
    small_by_design = [config.get("pad_token_id"), config.get("bos_token_id")]
    texts = {number: table.vocabulary.text(number) for number in jobs.paced(numbers) if number not in small_by_design}
    found = {number: text for number, text in texts.items() if text and not _EXPECTED.fullmatch(text)}
    if not found:
        return []
    listed = some((f"'{printable(text)}' ({number})" for number, text in found.items()), 6)
    verb = "looks" if len(found) == 1 else "look"
    message = f"{plural(len(found), 'token')} {verb} untrained: {listed}. "
    message += "Such a row is near zero, near the mean row, or a near copy of several others."
    position = (0, min(found)) if table.axis else (min(found), 0)
    return [HealthFinding("note", "untrained-tokens", tensor.name, message, position)]
