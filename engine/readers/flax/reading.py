"""The reader of Flax's checkpoints. It walks the MessagePack, and steps over each array's values."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.dtypes import NUMBERS
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.core.tensor import Role, Tensor
from tensorloupe.engine.readers.common import damage, limits, numpy_types
from tensorloupe.engine.readers.common.cursor import Cursor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import plural, shorten

Keys = tuple[str, ...]

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBER_LAYOUTS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
# After each of these first bytes comes a length, in the layout given.
_SIZED = {
    **{0xC4 + n: ("bytes", layout) for n, layout in enumerate("BHI")},
    **{0xC7 + n: ("extension", layout) for n, layout in enumerate("BHI")},
    **{0xD9 + n: ("text", layout) for n, layout in enumerate("BHI")},
    **{0xDC + n: ("list", layout) for n, layout in enumerate("HI")},
    **{0xDE + n: ("map", layout) for n, layout in enumerate("HI")},
}
_ARRAY, _COMPLEX, _SCALAR = 1, 2, 3  # These are Flax's extension types.
_CHUNKED = "__msgpack_chunked_array__"
_LONGEST_TEXT = 10_000
_WEIGHTS = ("params", "ema_params", "params_ema", "target")
_OPTIMISER = ("opt_state", "optimizer_state", "param_states", "optimizer")
_STATISTICS = "batch_stats"


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of a Flax file. If it is cut short, that has the arrays before the cut."""
    walk = _Walk(file)
    problems = []
    with many_reads(), damage.parsing(file, "the MessagePack"):
        try:
            walk.visit(())
        except EOFError:
            walk.full_size = max(walk.full_size, file.size + 1)
    tensors = by_name(_placed(walk.arrays))
    if walk.full_size > file.size:
        if not tensors:
            raise TensorloupeError("the file is cut short before its first array.", DOWNLOAD_AGAIN, where=file.path)
        # The arrays after the cut are not known, so no export of the whole model can be right.
        problems.append(damage.cut_short(file, walk.full_size, (), exact=False))
    elif not tensors:
        raise TensorloupeError("this is MessagePack with no Flax arrays in it.", "Choose a model.", where=file.path)
    elif walk.cursor.at < file.size:
        problems.append(damage.trailing(file, walk.cursor.at))
    problems += walk.problems()
    return Checkpoint(path=file.path, format="flax", tensors=tensors, values=walk.values, problems=tuple(problems))


class _Walk:
    """The arrays and the other values of a file, by the keys that lead to them."""

    def __init__(self, file: Blob) -> None:
        self.file, self.cursor = file, Cursor(file)
        self.arrays: list[tuple[Keys, Tensor]] = []
        self.values: dict[str, Any] = {}
        self.full_size = 0
        self._faults: dict[str, Exception] = {}
        self._repeated: list[str] = []
        self._items = 0

    def problems(self) -> Iterator[Problem]:
        yield from damage.unreadable_tensors(self.file, self._faults)
        yield from damage.repeated_members(self.file, self._repeated * 2)

    def visit(self, keys: Keys) -> None:
        """Read the next item, which these keys lead to."""
        limits.check(self.file, "file", len(keys), limits.NESTING, "levels of nesting")
        kind, value = self._head()
        if kind == "map":
            self._visit_map(keys, value)
        elif kind == "list":
            for position in range(value):
                self.visit((*keys, str(position)))
        elif kind == "extension" and isinstance(content := self._extension(".".join(keys), value), Tensor):
            self.arrays.append((keys, content))
            limits.check(self.file, "file", len(self.arrays), limits.TENSORS, "tensors")
        else:
            shown = content if kind == "extension" else self._plain(kind, value)
            if len(self.values) < limits.VALUES_SHOWN:
                self.values[".".join(keys)] = shown

    def _visit_map(self, keys: Keys, length: int) -> None:
        seen: set[str] = set()
        for _ in range(length):
            key = shorten(str(self._plain(*self._head())), 1000)
            if key == _CHUNKED and not seen:
                self.arrays.append((keys, self._chunked(".".join(keys), length)))
                return
            if key in seen:
                self._repeated.append(".".join((*keys, key)))
            seen.add(key)
            self.visit((*keys, key))

    def _head(self) -> tuple[str, Any]:
        """Read the kind of the next item, and its length or, for a number, its value."""
        self._items += 1
        limits.check(self.file, "file", self._items, limits.GRAPH_FIELDS, "items")
        (first,) = self.cursor.take(1)
        if first < 0x80 or first >= 0xE0:
            return "number", first if first < 0x80 else first - 256
        if first < 0xC0:
            return ("text", first & 31) if first >= 0xA0 else ("list" if first >= 0x90 else "map", first & 15)
        if first in _CONSTANTS:
            return "number", _CONSTANTS[first]
        if first in _NUMBER_LAYOUTS:
            return "number", self.cursor.unpack(">" + _NUMBER_LAYOUTS[first])[0]
        if first in range(0xD4, 0xD9):
            return "extension", 1 << first - 0xD4
        if first not in _SIZED:
            raise ValueError("it has an item of no known kind")
        kind, layout = _SIZED[first]
        return kind, self.cursor.unpack(">" + layout)[0]

    def _plain(self, kind: str, value: Any) -> Any:
        """Read the rest of an item that holds no others."""
        if kind == "number":
            return value
        if kind not in ("text", "bytes"):
            raise ValueError(f"it has a {kind} in place of a key or a number")
        end = self.cursor.at + value
        text = self.cursor.take(min(value, _LONGEST_TEXT)).decode(errors="replace")
        self._skip_to(end)
        return text if kind == "text" else f"({plural(value, 'byte')})"

    def _length_of(self, wanted: str) -> int:
        kind, length = self._head()
        if kind != wanted:
            raise ValueError(f"an array has a {kind} in place of a {wanted}")
        return int(length)

    def _skip_to(self, end: int) -> None:
        self.cursor.at = end
        self.full_size = max(self.full_size, end)

    def _extension(self, name: str, length: int) -> Tensor | str:
        """Read an array, or the text that stands for a value of another extension type."""
        (code,) = self.cursor.take(1)
        end = self.cursor.at + length
        content: Tensor | str
        if code in (_ARRAY, _SCALAR):
            content = self._array(name, end)
        elif code == _COMPLEX and length < 32:
            content = str(complex(*msgspec.msgpack.decode(self.cursor.take(length), type=tuple[float, float])))
        else:  # Another library's array, perhaps, which an export must not silently lose.
            content = self._unreadable(name, (), damage.Unsupported(f"the MessagePack extension {code}"))
        self._skip_to(end)
        return content

    def _array(self, name: str, end: int) -> Tensor:
        """Read `[shape, dtype, bytes]`."""
        shape: tuple[int, ...] = ()
        try:
            self._length_of("list")
            shape = limits.checked_shape(
                [self._length_of("number") for _ in range(min(self._length_of("list"), limits.RANK + 1))]
            )
            dtype = shorten(str(self._plain(*self._head())), 40)
            size = self._length_of("bytes")
            if dtype not in NUMBERS:
                raise damage.Unsupported(f"the type {dtype}")
            if size != numpy_types.array_bytes(dtype, shape) or self.cursor.at + size != end:
                raise ValueError("its size does not fit its shape")
        except damage.MALFORMED as fault:
            return self._unreadable(name, shape, fault)
        source = self.file if end <= self.file.size else damage.cut_off(self.file, name)
        return Tensor(name, dtype, shape, source, self.cursor.at)

    def _unreadable(self, name: str, shape: tuple[int, ...], fault: Exception) -> Tensor:
        self._faults[name] = fault
        return Tensor(name, "unknown", shape, damage.unreadable(self.file, name, fault))

    def _chunked(self, name: str, length: int) -> Tensor:
        """Read the rest of the map in which Flax keeps an array of over a gibibyte, as numbered flat chunks."""
        self._head()
        parts: dict[str, dict[int, Any]] = {}
        for _ in range(length - 1):
            items = parts[self._plain(*self._head())] = {}
            for _ in range(self._length_of("map")):
                position = int(self._plain(*self._head()))
                kind, value = self._head()
                items[position] = self._extension(name, value) if kind == "extension" else self._plain(kind, value)
        try:
            shape, chunks = ([parts[key][n] for n in range(len(parts[key]))] for key in ("shape", "chunks"))
            return ops.reshape(ops.concat(chunks, 0), limits.checked_shape(shape))
        except (TensorloupeError, *damage.MALFORMED):
            return self._unreadable(name, (), self._faults.get(name) or ValueError("its chunks do not fit its shape"))


def _placed(arrays: list[tuple[Keys, Tensor]]) -> Iterator[Tensor]:
    """Yield the arrays with their roles and containers. Below a set of parameters, maps are modules and no rivals."""
    has_statistics = any(_STATISTICS in keys for keys, _ in arrays)
    has_sets = any(key in _WEIGHTS for keys, _ in arrays for key in keys[:3])
    for keys, tensor in jobs.paced(arrays):
        depth = next((n for n, key in enumerate(keys[:3]) if key in (*_WEIGHTS, _STATISTICS)), None)
        role: Role = "weight"
        if "target" not in keys[:2] and any(key in _OPTIMISER for key in keys[:3]):
            role = "optimiser"
        elif _STATISTICS in keys:
            role = "buffer"
        if depth is None:
            path = keys[: min(len(keys) - 1, 2)] if has_sets else ()
        else:  # A model needs its statistics, so those and its parameters stay one set.
            path = keys[: min(depth + (not has_statistics), len(keys) - 1)]
        yield structs.replace(tensor, name=".".join(keys), path=path, role=role)
