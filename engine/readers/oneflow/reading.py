"""The reader of OneFlow's three layouts: a subfolder for each tensor, those with a pickle, or one pickle alone."""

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
from tensorloupe.engine.readers.pickles.nodes import Call, checked_shape, checked_text, fields
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

_DTYPES = {"kFloat": "float32", "kDouble": "float64", "kChar": "int8"}


class _OneFlowRebuilder(Rebuilder):
    """A rebuilder that also knows OneFlow's tensors, whose values may be in the subfolders of `folder`."""

    def __init__(self, file: Blob, folder: Location) -> None:
        super().__init__(str(file.path))
        self.folder = folder
        self.files: list[Location] = []  # These are the files that the tensors so far have named.

    def tensor(self, node: Any) -> Tensor | None:
        if type(node) is Call and node.name.startswith("oneflow.") and node.name.endswith((".Tensor", ".Parameter")):
            state = fields(node.state)
            if "path" in state:
                return self.tensor_in_subfolder(checked_text(state["path"]))
            return self.required_tensor(state["data"])
        return super().tensor(node)

    def tensor_in_subfolder(self, name: str) -> Tensor:
        """Return the tensor of a subfolder, in which `meta` is a protobuf in text form and `out` has the bytes."""
        meta, data = self._open_files(name)
        text = meta.head(1 << 16).decode(errors="replace")
        shape = checked_shape(tuple(map(int, re.findall(r"\bdim: *([0-9]+)", text))))
        (data_type,) = re.findall(r"\bdata_type: *(k\w+)", text)
        dtype = _DTYPES.get(data_type, data_type.removeprefix("k").lower())
        if dtype not in DTYPES:
            raise damage.Unsupported(f"its data type {data_type}")
        if (size := numpy_types.array_bytes(dtype, shape)) != data.size:
            raise ValueError(f"{name}/out has {data.size:,} bytes where {size:,} belong")
        return Tensor("", dtype, shape, data)

    def _open_files(self, subfolder: str) -> list[Blob]:
        try:
            paths = [inside(self.folder, f"{subfolder}/{name}") for name in ("meta", "out")]
            self.files += paths
            for path in paths:
                if not path.is_present():
                    raise ValueError(f"{subfolder}/{path.name} is missing")
            return [path.open_blob() for path in paths]
        except TensorloupeError as error:
            raise damage.TensorFault(error) from error


def read_pickle(file: Blob, value: Any) -> Checkpoint:
    """Return the checkpoint of a pickle that OneFlow wrote, given the node that it builds."""
    rebuilder = _OneFlowRebuilder(file, file.path.parent)
    contents = Contents(file, rebuilder)
    contents.visit(fields(value).get("data", value))
    return contents.checkpoint("oneflow", files=tuple(dict.fromkeys(rebuilder.files)))


def read_folder(root: Location, marker: Location) -> Checkpoint:
    """Return the checkpoint of a folder, given the file by which it was recognised."""
    file = marker.open_blob()
    if marker.name == "pickled_data":
        checkpoint = read_pickle(file, result_of(file, machine.run(file, 0, file.size)))
        return structs.replace(checkpoint, files=(file.path, *checkpoint.files))
    rebuilder = _OneFlowRebuilder(file, root)
    contents = Contents(file, rebuilder)
    for folder in jobs.paced(folders.folders_in(root)):
        try:
            contents.visit(rebuilder.tensor_in_subfolder(folder.name), folder.name)
        except damage.MALFORMED as error:
            contents.faults[folder.name] = error
    marker_files = [file.path] if file.path.parent == root else []
    return contents.checkpoint("oneflow", files=(*marker_files, *rebuilder.files))
