"""Where ExecuTorch keeps bytes: in segments after a flatbuffer, and under keys in `.ptd` files."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.graph import Graph
from tensorloupe.engine.core.sources.base import Missing, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.places import folders
from tensorloupe.engine.readers.common import damage, flatbuffer_ends, flatbuffers, numpy_types
from tensorloupe.engine.readers.common.graph_models import GraphModel, dtype_of, sized
from tensorloupe.engine.readers.common.limits import checked_shape
from tensorloupe.engine.readers.executorch import schema
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

PROGRAM, DATA = b"ET12", b"FT01"
# Each kind of file has a second header with this mark, which gives the start of the segments at this offset.
_HEADERS = {PROGRAM: (b"eh", 24), DATA: (b"FH", 32)}
_ANYWHERE = range(1 << 62)


class Container:
    """A program or a data file: its root table, and where its segments are."""

    def __init__(self, file: Blob, magic: bytes) -> None:
        buffer = flatbuffers.model_buffer(file)
        found, mark = buffer.read(4, "4s2s")
        if found != magic:
            raise damage.Unsupported(f"ExecuTorch's version {found.decode(errors='replace')}")
        own_mark, at = _HEADERS[magic]
        (base,) = buffer.read(at, "<Q") if mark == own_mark else (0,)
        self.file, self.root = file, buffer.root()
        fields = schema.Program if magic == PROGRAM else schema.DataFile
        self.segments = [sized(base + t.number(0, "Q"), t.number(1, "Q")) for t in self.root.tables(fields.SEGMENTS)]
        self.named = {entry.string(schema.NamedData.KEY): entry for entry in self.root.tables(fields.NAMED_DATA)}

    def check_size(self, model: GraphModel) -> None:
        """Check that the file ends with its last segment or, if it has none, with its flatbuffer."""
        if end := max((segment.stop for segment in self.segments if segment), default=0):
            model.expect(self.file, end)
            model.problems += damage.unless_padded(self.file, end)
        else:
            model.problems += flatbuffer_ends.trailing(self.file)

    def place_of(self, key: str) -> range:
        return self.segments[int(self.named[key].number(schema.NamedData.SEGMENT))]


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of a `.ptd` file. Data without a layout, such as a delegate's, is listed as bytes."""
    with flatbuffers.parsing(file):
        container, model = Container(file, DATA), GraphModel(file)
        container.check_size(model)
        for key, entry in jobs.paced(container.named.items()):
            with model.reading(key):
                place = container.place_of(key)
                if layout := entry.table(schema.NamedData.LAYOUT):
                    described = layout.number(0, "b"), layout.numbers(1, "i"), layout.numbers(2, "B")
                    model.add(laid_out(model, key, *described, file, place))
                else:
                    model.add(as_bytes(model, key, place))
        return structs.replace(model.checkpoint("executorch", Graph(())), sections=())


def as_bytes(model: GraphModel, name: str, place: range) -> Tensor:
    """Return bytes of the model's file whose meaning is not known."""
    return structs.replace(model.stored(name, "uint8", (place.stop - place.start,), model.file, place), role="buffer")


def laid_out(
    model: GraphModel, name: str, kind: int, sizes: Sequence[int], order: Sequence[int], source: Source, place: range
) -> Tensor:
    """Return the tensor at the start of `place`. `order` has its axes as they are stored, outermost first."""
    dtype, shape = dtype_of(schema.DTYPES, kind), checked_shape(sizes)
    order = order or range(len(shape))
    if sorted(order) != list(range(len(shape))):
        raise ValueError("the order of its axes does not fit its shape")
    stored_shape = [shape[axis] for axis in order]
    stored = model.stored(name, dtype, stored_shape, source, place[: numpy_types.array_bytes(dtype, shape)])
    if stored.decoded:
        raise damage.Unsupported(f"its type {dtype}")
    strides = dict(zip(order, ops.row_major(stored.shape), strict=True))
    return ops.view(stored, 0, shape, tuple(strides[axis] for axis in range(len(shape))))


class NamedData:
    """Finds data by its key: in a program, or else in the `.ptd` files beside it, which a program does not name."""

    def __init__(self, model: GraphModel, program: Container) -> None:
        self.model, self.program = model, program
        self.unclaimed = dict.fromkeys(program.named)

    def find(self, key: str) -> tuple[Source, range]:
        """Return where the bytes are, or a source that says why that is not known."""
        if key in self.program.named:
            self.unclaimed.pop(key, None)
            return self.program.file, self.program.place_of(key)
        holders = [container for container in self._neighbours if key in container.named]
        holders = [held for held in holders if held.file.path.stem == self.model.file.path.stem] or holders
        if len(holders) == 1:
            return self.model.data_file(holders[0].file.path.name), holders[0].place_of(key)
        cause, remedy = "no readable .ptd file beside it has its weights.", "Download that beside the program."
        if holders:
            cause = f"{some(held.file.path.name for held in holders)} each have weights for it."
            remedy = "Keep only one of them beside the program, or open that one."
        return Missing(cause, remedy, str(self.model.file.path)), _ANYWHERE

    @cached_property
    def _neighbours(self) -> list[Container]:
        folder, containers = self.model.file.path.parent, []
        for path in folders.files_in(folder):
            if path.suffix.lower() == ".ptd":
                with suppress(TensorloupeError):
                    file = folders.inside(folder, path.name).open_blob()
                    with flatbuffers.parsing(file):
                        containers.append(Container(file, DATA))
        return containers
