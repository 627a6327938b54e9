"""torch's stream from before 1.6: five pickles back to back, then each storage behind its element count."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from tensorloupe.engine.core.sources.base import Missing, Source
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.nodes import Pickle
from tensorloupe.engine.readers.pickles.storages import storage_bytes
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN


def back_to_back(source: Source, start: int, end: int) -> Iterator[Pickle]:
    while start < end:
        yield (pickle := machine.run(source, start, end))
        start = end if pickle.error else pickle.end


class LegacyStream:
    def __init__(self, source: Source, start: int, end: int, where: str) -> None:
        self.source, self.end, self.where = source, end, where
        self.pickles = list(islice(back_to_back(source, start, end), 5))
        self.full_size = end

    def value(self) -> Any:
        if error := next((pickle.error for pickle in self.pickles[:4] if pickle.error), None):
            raise ValueError(error)
        if len(self.pickles) < 4:
            raise ValueError("the pickle is cut short")
        return self.pickles[3].value

    @cached_property
    def places(self) -> dict[str, tuple[int, int, int]]:
        """The start, size and element count of each storage. Only the references tell how wide an element is."""
        references = [ref for ref in self.pickles[3].references if type(ref.id) is tuple and ref.id[:1] == ("storage",)]
        sizes = {key: (size, ref.id[4]) for ref in reversed(references) for key, size in [storage_bytes(ref)]}
        listed = self.pickles[4] if len(self.pickles) == 5 and not self.pickles[4].error else None
        at, places = listed.end if listed else self.end, {}
        for key in jobs.paced(listed.value if listed else sizes):
            if not isinstance(key, str | int):
                raise ValueError("its list of storages is malformed")
            size, count = sizes[str(key)]
            places[str(key)], at = (at + 8, size, count), at + 8 + size
        self.full_size = at
        return places

    def locate(self, key: str, size: int) -> tuple[Source, int]:
        start, stored, count = self.places[key]
        if start + stored > self.end:
            return Missing(f"the file is cut short before the end of storage {key}.", DOWNLOAD_AGAIN, self.where), 0
        if size > stored or int.from_bytes(self.source.read(start - 8, 8), "little") != count:
            raise ValueError("its storage does not have the size that it declares")
        return self.source, start
