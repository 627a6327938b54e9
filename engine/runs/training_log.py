"""The loss and the learning rate of a run, from the log that transformers' Trainer keeps."""

import math
from collections.abc import Sequence
from contextlib import suppress

from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.json_files import read_json
from tensorloupe.engine.runs.series import SavedStep
from tensorloupe.engine.support.errors import TensorloupeError

LOG_NAME = "trainer_state.json"
METRICS = ("loss", "eval_loss", "learning_rate")

Log = dict[str, list[tuple[int, float]]]  # Each metric has its steps and values.


def read_log(steps: Sequence[SavedStep]) -> tuple[Log, int | None]:
    """Return the finite values of each metric, and the first step whose loss is NaN or Inf, if any.

    They are from the latest log that can be read, which covers all the steps before it.
    """
    for step in reversed(steps):
        with suppress(TensorloupeError):
            entries = read_json((step.model.home / LOG_NAME).open_blob(), limits.INDEX_BYTES).get("log_history")
            if isinstance(entries, list):
                entries = [entry for entry in entries if isinstance(entry, dict)]
                return _by_metric(entries), _first_bad_loss(entries)
    return {}, None


def _first_bad_loss(entries: list[dict[str, object]]) -> int | None:
    for entry in entries:
        step, losses = entry.get("step"), (entry.get("loss"), entry.get("eval_loss"))
        if isinstance(step, int) and any(isinstance(loss, float) and not math.isfinite(loss) for loss in losses):
            return step
    return None


def _by_metric(entries: list[dict[str, object]]) -> Log:
    log: Log = {}
    for entry in entries:
        for metric in METRICS:
            step, value = entry.get("step"), entry.get(metric)
            if isinstance(step, int) and isinstance(value, int | float) and abs(value) < math.inf and abs(step) < 1e15:
                log.setdefault(metric, []).append((step, float(value)))
    return log
