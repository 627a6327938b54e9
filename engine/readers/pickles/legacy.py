"""torch's stream from before 1.6: five pickles back to back, then each storage behind its element count."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.sources.base import Missing, Source
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.nodes import Pickle
from tensorloupe.engine.readers.pickles.storages import Storage, is_storage, storage_of
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN

# The pickles are a magic number, a version, facts about the machine, the object, and the keys of its storages.
_PICKLE_COUNT = 5
_OBJECT = 3
_KEYS = 4
_COUNT_SIZE = 8


def back_to_back(source: Source, start: int, end: int) -> Iterator[Pickle]:
    """Yield the pickles that follow each other from `start` to `end`, up to and including the first broken one."""
    while start < end:
        pickle = machine.run(source, start, end)
        yield pickle
        if pickle.error:
            return
        start = pickle.end


class _StoragePlace(Struct, gc=False):
    storage: Storage
    start: int  # Its data starts here, after its element count.


class LegacyStream:
    """One saved object in this format, which may be a whole file or lie inside another pickle."""

    def __init__(self, span: Span, where: str) -> None:
        """Read the pickles at the start of `span`. `where` names the file in messages."""
        self.span = span
        self.where = where
        self.pickles = list(islice(back_to_back(span.source, span.start, span.end), _PICKLE_COUNT))
        self.declared_end = span.end  # Reading `places` sets this to where the last storage should end.

    def value(self) -> Any:
        """Return the saved object. Raises `ValueError` if its pickle or an earlier one is broken."""
        for pickle in self.pickles[: _OBJECT + 1]:
            if pickle.error:
                raise ValueError(pickle.error)
        if len(self.pickles) <= _OBJECT:
            raise ValueError("the pickle is cut short")
        return self.pickles[_OBJECT].value

    @cached_property
    def places(self) -> dict[str, _StoragePlace]:
        """The place of each storage, by its key."""
        # Only the references tell how wide an element is. The first reference to a storage decides.
        references = filter(is_storage, reversed(self.pickles[_OBJECT].references))
        storages = {storage.key: storage for storage in map(storage_of, references)}
        if len(self.pickles) == _PICKLE_COUNT and not self.pickles[_KEYS].error:
            keys, at = self.pickles[_KEYS].value, self.pickles[_KEYS].end
        else:
            keys, at = storages.keys(), self.span.end
        places = {}
        for key in jobs.paced(keys):
            if not isinstance(key, str | int):
                raise ValueError("its list of storages is malformed")
            storage = storages[str(key)]
            places[storage.key] = _StoragePlace(storage, at + _COUNT_SIZE)
            at += _COUNT_SIZE + storage.size
        self.declared_end = at
        return places

    def locate(self, key: str, size: int) -> tuple[Source, int]:
        """Return the source and the offset of a storage that must have at least `size` bytes."""
        place = self.places[key]
        if place.start + place.storage.size > self.span.end:
            return Missing(f"the file is cut short before the end of storage {key}.", DOWNLOAD_AGAIN, self.where), 0
        stored_count = int.from_bytes(self.span.source.read(place.start - _COUNT_SIZE, _COUNT_SIZE), "little")
        if size > place.storage.size or stored_count != place.storage.count:
            raise ValueError("its storage does not have the size that it declares")
        return self.span.source, place.start
