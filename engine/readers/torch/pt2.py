"""What `torch.export.save` writes: a graph, and tables that describe raw storages or nested `torch.save` files."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Role
from tensorloupe.engine.readers.common import damage
from tensorloupe.engine.readers.pickles.contents import Contents
from tensorloupe.engine.readers.pickles.nodes import Call, Persistent, named
from tensorloupe.engine.readers.torch import zip_format
from tensorloupe.engine.readers.torch.archive import Archive
from tensorloupe.engine.readers.torch.torchscript import code_sections
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem

_DTYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"), 1))
_DTYPES |= {9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16"}
_DTYPES |= {29: "float8_e4m3fn", 30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz"}
_DTYPES |= {33: "float8_e8m0fnu", 34: "uint32", 35: "uint64"}


def read(archive: Archive) -> Checkpoint:
    contents = Contents(archive.file, archive.rebuilder("data"))
    models = [name[len("models/") : -len(".json")] for name in archive.names("models/")] or ["model"]
    problems: list[Problem] = []
    for model in models:
        prefix = f"{model}." if len(models) > 1 else ""
        for kind, older in (("weights", "serialized_state_dict.pt"), ("constants", "serialized_constants.pt")):
            with damage.parsing(archive.file, f"the table of {kind}"):
                problems += _add(archive, contents, kind, model, older, prefix)
    texts = {name: archive.text(name) for name in (*archive.names("models/"), *archive.names("extra/"))}
    problems += archive.problems(contents.tensors)
    if archive.cut:
        problems = [damage.cut_short(archive.file, archive.file.size + 1, (), exact=False)]
    return contents.checkpoint("torch-export", problems, details={"models": models}, sections=code_sections(texts))


def _add(archive: Archive, contents: Contents, kind: str, model: str, older: str, prefix: str) -> Iterator[Problem]:
    def add_nested(member: str, name: str, role: Role) -> Iterator[Problem]:
        inner = zip_format.read(archive.inner(member))
        for tensor in inner.tensors.values():
            contents.visit(structs.replace(tensor, path=()), ".".join(filter(None, (name, tensor.name))), role=role)
        yield from inner.problems

    usual: Role = "weight" if kind == "weights" else "attribute"
    table = f"data/{kind}/{model}_{kind}_config.json"
    if table.lower() not in archive.members:
        for member in (f"data/{kind}/{model}.pt", older):
            if archive.members.get(member.lower(), (None, 0))[1]:
                yield from add_nested(member, prefix[:-1], usual)
        return
    for name, entry in jobs.paced(msgspec.json.decode(archive.read(table))["config"].items()):
        role: Role = "buffer" if usual == "weight" and not entry["is_param"] else usual
        if not entry["use_pickle"]:
            contents.visit(_tensor(f"{kind}/{entry['path_name']}", entry["tensor_meta"]), prefix + name, role=role)
        elif entry["tensor_meta"]:
            yield from add_nested(f"data/{kind}/{entry['path_name']}", prefix + name, role)


def _tensor(key: str, layout: dict[str, Any]) -> Call:
    """The call that a pickle would have made."""
    shape, strides = (tuple(number["as_int"] for number in layout[field]) for field in ("sizes", "strides"))
    first, dtype = layout["storage_offset"]["as_int"], _DTYPES.get(layout["dtype"], str(layout["dtype"]))
    count = (
        0 if 0 in shape else first + 1 + sum((int(n) - 1) * int(step) for n, step in zip(shape, strides, strict=True))
    )
    storage = Persistent(("storage", named("torch", dtype), key, "cpu", count))
    return Call(named("torch._utils", "_rebuild_tensor"), (storage, first if count else 0, shape, strides))
