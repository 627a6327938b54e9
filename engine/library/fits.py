"""Which of a library's adapters fit which of its models, by the names and shapes of their modules."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tensorloupe.engine.combine.placing import adapter_fit
from tensorloupe.engine.library.entries import LibraryEntry
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.opening import open_model
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

Described = tuple[LocatedModel, LibraryEntry]


class Fits(NamedTuple):
    """The models that an adapter fits, or the adapters that fit a model."""

    found: list[tuple[LocatedModel, str]]  # Each comes with a sentence on how well it fits.
    unchecked: int  # This many could not be read.


def is_adapter(entry: LibraryEntry) -> bool:
    return entry.identity.kind == "adapter"


def find_fits(subject: Described, library: Sequence[Described]) -> Fits:
    """Try an adapter on each model of a library, or each of its adapters on a model. Only headers are read."""
    model, entry = subject
    others = [other for other, facts in jobs.paced(library) if facts.format and is_adapter(facts) != is_adapter(entry)]
    opened = open_model(model)
    found, checked = [], 0
    for number, other in enumerate(others):
        with jobs.subtask("Trying what fits", number, len(others)), suppress(TensorloupeError):
            pair = (opened, open_model(other))
            fit = adapter_fit(*(pair if is_adapter(entry) else pair[::-1]))
            checked += 1
            if fit.fits:
                found.append((other, fit.summary))
    return Fits(found, len(others) - checked)
