"""The reader of what `torch.export.save` writes: a graph, and tables of raw storages or nested `torch.save` files."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.graph import Graph
from tensorloupe.engine.core.tensor import Role
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.pickles.contents import Contents, join_names
from tensorloupe.engine.readers.pickles.nodes import Call, named
from tensorloupe.engine.readers.pickles.rebuild import elements_spanned
from tensorloupe.engine.readers.pickles.storages import reference_to
from tensorloupe.engine.readers.torch import zip_format
from tensorloupe.engine.readers.torch.archive import Archive
from tensorloupe.engine.readers.torch.graphs.lazy import with_graph
from tensorloupe.engine.readers.torch.torchscript import code_sections
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem
from tensorloupe.engine.support.text import some

_DTYPES_BY_NUMBER = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"), 1))
_DTYPES_BY_NUMBER |= {9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16"}
_DTYPES_BY_NUMBER |= {29: "float8_e4m3fn", 30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz"}
_DTYPES_BY_NUMBER |= {33: "float8_e8m0fnu", 34: "uint32", 35: "uint64"}
# The oldest layout has one `torch.save` file for each kind of tensor.
_OLDEST_MEMBERS = {"weights": "serialized_state_dict.pt", "constants": "serialized_constants.pt"}
_OLDEST_PROGRAM = "serialized_exported_program.json"


def read(archive: Archive) -> Checkpoint:
    """Return the checkpoint of an exported program. If it has several models, each name starts with its model's."""
    contents = Contents(archive.file, archive.rebuilder("data"))
    models = [name[len("models/") : -len(".json")] for name in archive.names("models/")] or ["model"]
    problems: list[Problem] = []
    for model in models:
        prefix = f"{model}." if len(models) > 1 else ""
        for kind in _OLDEST_MEMBERS:
            with damage.parsing(archive.file, f"the table of {kind}"):
                problems += _add_tensors(archive, contents, kind, model, prefix)
    texts = {name: archive.text(name) for name in (*archive.names("models/"), *archive.names("extra/"))}
    problems += archive.problems(contents.tensors)
    if archive.is_cut:
        problems = [damage.cut_short(archive.file, archive.file.size + 1, (), exact=False)]
    checkpoint = contents.checkpoint(
        "torch-export", problems, details={"models": models}, sections=code_sections(texts)
    )
    programs = [name for name in (f"models/{models[0]}.json", _OLDEST_PROGRAM) if name.lower() in archive.members]
    return with_graph(checkpoint, partial(_graph, archive, programs[0], models)) if programs else checkpoint


def _graph(archive: Archive, member: str, models: list[str]) -> Graph:
    """Return the graph of the first of a file's models."""
    from tensorloupe.engine.readers.torch.graphs.exported import exported_graph

    text = archive.read(member, limits.GRAPH_BYTES)
    if len(models) == 1:
        return exported_graph(text, "", _DTYPES_BY_NUMBER)
    note = f"This is the model {models[0]}. The file also has {some(models[1:])}."
    return structs.replace(exported_graph(text, f"{models[0]}.", _DTYPES_BY_NUMBER), notes=(note,))


def _add_tensors(archive: Archive, contents: Contents, kind: str, model: str, prefix: str) -> Iterator[Problem]:
    """Add one model's `weights` or `constants` to `contents` under a prefix, and yield their problems."""
    usual_role: Role = "weight" if kind == "weights" else "attribute"
    table_name = f"data/{kind}/{model}_{kind}_config.json"
    if table_name.lower() not in archive.members:
        for member_name in (f"data/{kind}/{model}.pt", _OLDEST_MEMBERS[kind]):
            member = archive.members.get(member_name.lower())
            if member and member.size:
                yield from _add_nested(archive.inner(member_name), contents, prefix.removesuffix("."), usual_role)
        return
    table = msgspec.json.decode(archive.read(table_name))["config"]
    for name, entry in jobs.paced(table.items()):
        role: Role = "buffer" if kind == "weights" and not entry["is_param"] else usual_role
        if not entry["use_pickle"]:
            call = _rebuild_call(f"{kind}/{entry['path_name']}", entry["tensor_meta"])
            contents.visit(call, prefix + name, role=role)
        elif entry["tensor_meta"]:
            yield from _add_nested(archive.inner(f"data/{kind}/{entry['path_name']}"), contents, prefix + name, role)


def _add_nested(nested: Archive, contents: Contents, name: str, role: Role) -> tuple[Problem, ...]:
    """Add the tensors of a nested `torch.save` file to `contents` below a name, and return its problems."""
    checkpoint = zip_format.read(nested)
    for tensor in checkpoint.tensors.values():
        contents.visit(structs.replace(tensor, path=()), join_names(name, tensor.name), role=role)
    return checkpoint.problems


def _rebuild_call(storage_key: str, description: dict[str, Any]) -> Call:
    """Return the call by which a pickle would have made the tensor that a `tensor_meta` entry describes."""
    shape = tuple(size["as_int"] for size in description["sizes"])
    strides = tuple(stride["as_int"] for stride in description["strides"])
    offset = description["storage_offset"]["as_int"]
    dtype = _DTYPES_BY_NUMBER.get(description["dtype"], str(description["dtype"]))
    if 0 in shape:
        offset = count = 0
    else:
        count = offset + elements_spanned(tuple(map(int, shape)), tuple(map(int, strides)))
    storage = reference_to(named("torch", dtype), storage_key, count)
    return Call(named("torch._utils", "_rebuild_tensor"), (storage, offset, shape, strides))
