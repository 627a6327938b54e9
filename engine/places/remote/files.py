"""One version of a file on a server, read by ranges through a cache of blocks."""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.places.remote.client import Answer, Client
from tensorloupe.engine.support import fetching, jobs
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError

BLOCK = 1 << 14
FIRST_BLOCKS = 8  # These hold nearly every header, so that a shard takes one request.
MOST_BLOCKS = 640  # This is of one request.
SHORT_READ = 1 << 20  # Reads of up to this many bytes that follow one another are a parser's, and are read ahead of.
MOST_AHEAD = 128
BLOCKS_KEPT = 4096  # This is of all files together.
LONGEST_KEPT = 6 << 20
_GAP = 1 << 18  # Fetching this much between two runs is quicker than another request.

_blocks: OrderedDict[tuple["RemoteFile", int], bytearray] = OrderedDict()
_blocks_lock = threading.Lock()


class Absent(TensorloupeError):
    """A server has no such file, or will not say that it has."""


def refusal(answer: Answer, where: object) -> TensorloupeError:
    """Return the error for an answer that is no success."""
    if answer.status in (404, 410):
        return Absent("the server has no such file.", "Check the address.", where=where)
    if answer.status in (401, 403):
        remedy = "If the link has expired, get a new one. If it needs a login, download the file in a browser."
        return Absent(f"the server refuses access (error {answer.status}).", remedy, where=where)
    return TensorloupeError(f"the server answers with the error {answer.status}.", "Check the address.", where=where)


class RemoteFile:
    """A file on a server. Making one fetches its first blocks, unless its size is given.

    Args:
        path: What messages call it.
        client: Makes the requests.
        url: Its address, which may hold a secret.
        pinned_size: Its size, if the address names one version for ever.
        explain: Words an answer that is no success.
    """

    def __init__(
        self,
        path: Location,
        client: Client,
        url: str,
        pinned_size: int | None = None,
        explain: Callable[[Answer, object], TensorloupeError] = refusal,
    ) -> None:
        self._path, self._client, self._explain = path, client, explain
        self._url = self._redirected_url = url
        self._is_pinned = pinned_size is not None
        self._stamp: str | None = None
        self._streak = range(0)  # These blocks were fetched by the latest short reads in a row.
        self.size = -1 if pinned_size is None else pinned_size
        if pinned_size is None:
            self._fetch(range(FIRST_BLOCKS))

    def read_into(self, out: memoryview, offset: int) -> None:
        """Fill `out` from `offset` on, and fetch the blocks that are not at hand."""
        if not 0 <= offset <= self.size - len(out):
            raise TensorloupeError("the file points past its own end.", DOWNLOAD_AGAIN, where=self._path)
        end = offset + len(out)
        last = ceil_div(end, BLOCK)
        position = offset
        while position < end:
            number, skipped = divmod(position, BLOCK)
            data = self._kept(number)
            if data is None:
                limit = min(last, number + MOST_BLOCKS)
                wanted = range(number, next((n for n in range(number + 1, limit) if (self, n) in _blocks), limit))
                data = self._fetch(self._widened(wanted) if len(out) <= SHORT_READ else wanted)
            part = memoryview(data)[skipped : skipped + end - position]
            out[position - offset : position - offset + len(part)] = part
            position += len(part)

    def _kept(self, number: int) -> bytearray | None:
        with _blocks_lock:
            if (data := _blocks.get((self, number))) is not None:
                _blocks.move_to_end((self, number))
            return data

    def _widened(self, wanted: range) -> range:
        """Return some blocks with those that are likely to be wanted next: more of them, the longer a streak is."""
        start = self._streak.start if wanted.start == self._streak.stop else wanted.start
        ahead = min(MOST_AHEAD, (wanted.start - start) // 2)
        stop = min(max(wanted.stop + ahead, FIRST_BLOCKS), ceil_div(self.size, BLOCK))
        self._streak = range(start, stop)
        return range(wanted.start, stop)

    def _fetch(self, numbers: range) -> bytearray:
        """Fetch some blocks, keep them, and return their bytes."""
        start, end = numbers.start * BLOCK, numbers.stop * BLOCK
        fetching.charge(self, end - start, self.size)
        data = self._range(start, end)
        while start + len(data) < min(end, self.size):  # A server may send less than it was asked for.
            data += self._range(start + len(data), end)
        starts: Sequence[int] = range(0, len(data), BLOCK)
        if len(data) > LONGEST_KEPT:  # This is an export's, of which only the ends are wanted again.
            starts = starts[0], starts[-1]
        blocks = {(self, (start + at) // BLOCK): data[at : at + BLOCK] for at in starts}
        with _blocks_lock:
            _blocks.update(blocks)
            while len(_blocks) > BLOCKS_KEPT:
                _blocks.popitem(last=False)
        return data

    def _range(self, start: int, end: int) -> bytearray:
        end = end if self.size < 0 else min(end, self.size)
        headers = {"Range": f"bytes={start}-{end - 1}"}
        url = self._redirected_url
        answer = self._client.get(url, self._path, end - start, headers)
        if answer.status >= 400 and url != self._url:  # A signed address expires, and the original gives a new one.
            answer = self._client.get(self._url, self._path, end - start, headers)
        if answer.status == 416:
            self._check_version(0, "")
            return bytearray()
        if answer.status not in (200, 206):
            raise self._explain(answer, self._path)
        self._redirected_url = answer.url
        return self._checked_body(answer, start)

    def _checked_body(self, answer: Answer, start: int) -> bytearray:
        """Return an answer's bytes, if they are those from `start` on of the version that was opened."""
        body, headers = answer.body, answer.headers
        is_encoded = headers.get("Content-Encoding", "identity").lower() != "identity"
        if answer.status == 200 and (body is None or start or is_encoded):
            if headers.get("Content-Type", "").startswith("text/html"):
                remedy = "Give the address of the file itself, as its download link has it."
                raise TensorloupeError("this is a web page, and not a model.", remedy, where=self._path)
            cause = "the server ignores requests for a range of bytes, so the file cannot be read in parts."
            raise TensorloupeError(cause, "Download the file, and open that.", where=self._path)
        size = len(body or b"")
        if answer.status == 206:
            span = re.fullmatch(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})", headers.get("Content-Range", "").strip())
            first, last, total = map(int, span.groups()) if span else (-1, -1, -1)
            if not body or is_encoded or (first, last + 1) != (start, start + size) or last >= total:
                cause = "the server sent another range of bytes than it was asked for."
                raise TensorloupeError(cause, "Download the file, and open that.", where=self._path)
            size = total
        self._check_version(size, headers.get("ETag", "").removeprefix("W/") or headers.get("Last-Modified", ""))
        return body or bytearray()

    def _check_version(self, size: int, stamp: str) -> None:
        if self.size < 0:
            self.size, self._stamp = size, stamp
        if size != self.size or not (self._is_pinned or stamp == self._stamp):
            raise TensorloupeError("the file has changed since it was opened.", "Open it again.", where=self._path)


class RemoteBlob(Blob, frozen=True, gc=False):
    """A file on a server, as it was when it was opened."""

    file: RemoteFile

    def read_into(self, out: memoryview, offset: int) -> None:
        self.file.read_into(out, offset)

    def read_runs(self, out: memoryview, offsets: Iterable[int], length: int) -> None:
        filled = 0
        for starts in _neighbours(offsets, length):
            if len(starts) == 1:
                self.read_into(out[filled : filled + length], starts[0])
                filled += length
                continue
            span = memoryview(self.read(starts[0], starts[-1] + length - starts[0]))
            for start in starts:
                out[filled : filled + length] = span[start - starts[0] : start - starts[0] + length]
                filled += length

    def fetches(self) -> bool:
        return True

    def least_read(self) -> int:
        return 4 << 20


def _neighbours(offsets: Iterable[int], length: int) -> Iterable[list[int]]:
    """Yield the offsets of runs in order, in groups that are worth fetching in one request."""
    group: list[int] = []
    for offset in jobs.paced(offsets):
        if group and not (0 <= offset - group[-1] <= length + _GAP and offset - group[0] < MOST_BLOCKS * BLOCK // 2):
            yield group
            group = []
        group.append(offset)
    if group:
        yield group
