"""OneFlow's three layouts, in which LiBai saves: a folder for each tensor, those with a pickle, or one pickle."""

import re
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.places import folders
from tensorloupe.engine.places.folders import inside
from tensorloupe.engine.readers.common import damage, numpy_types
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.contents import Contents, result_of
from tensorloupe.engine.readers.pickles.nodes import Call, checked_shape, fields
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder, no_storages
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

_DTYPES = {"kFloat": "float32", "kDouble": "float64", "kChar": "int8"}


class _Tensors(Rebuilder):
    def __init__(self, path: Location) -> None:
        super().__init__(str(path), no_storages)
        self.folder = path.parent
        self.files: list[Location] = []

    def tensor(self, node: Any) -> Tensor | None:
        if type(node) is Call and node.name.startswith("oneflow.") and node.name.endswith((".Tensor", ".Parameter")):
            state = fields(node.state)
            return self.in_folder("" + state["path"]) if "path" in state else self.required(state["data"])
        return super().tensor(node)

    def in_folder(self, name: str) -> Tensor:
        try:
            self.files += [inside(self.folder, f"{name}/{part}") for part in ("meta", "out")]
            meta, data = (path.open_blob() for path in self.files[-2:])
        except TensorloupeError as error:
            raise ValueError(str(error).rpartition(". ")[0]) from error
        text = meta.head(1 << 16).decode(errors="replace")
        shape = checked_shape(tuple(map(int, re.findall(r"\bdim: *([0-9]+)", text))))
        (kind,) = re.findall(r"\bdata_type: *(k\w+)", text)
        dtype = _DTYPES.get(kind, kind[1:].lower())
        if dtype not in DTYPES:
            raise damage.Unsupported(f"its data type {kind}")
        if (size := numpy_types.array_bytes(dtype, shape)) != data.size:
            raise ValueError(f"{name}/out has {data.size:,} bytes where {size:,} belong")
        return Tensor("", dtype, shape, data)


def read_pickle(file: Blob, value: Any) -> Checkpoint:
    tensors = _Tensors(file.path)
    contents = Contents(file, tensors)
    contents.visit(fields(value).get("data", value))
    return contents.checkpoint("oneflow", files=tuple(dict.fromkeys(tensors.files)))


def read_folder(root: Location, entry: Location) -> Checkpoint:
    file = entry.open_blob()
    if entry.name == "pickled_data":
        checkpoint = read_pickle(file, result_of(file, machine.run(file, 0, file.size)))
        return structs.replace(checkpoint, files=(file.path, *checkpoint.files))
    tensors = _Tensors(root / "snapshot_done")
    contents = Contents(file, tensors)
    for folder in jobs.paced(folders.folders_in(root)):
        try:
            contents.visit(tensors.in_folder(folder.name), folder.name)
        except damage.MALFORMED as error:
            contents.faults[folder.name] = error
    marker = [file.path] if file.path.parent == root else []
    return contents.checkpoint("oneflow", files=(*marker, *tensors.files))
