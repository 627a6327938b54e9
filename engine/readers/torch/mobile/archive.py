"""A `.ptl` file of bytecode version 3 to 8: a TorchScript archive with `bytecode.pkl`."""

from collections.abc import Iterator
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.common import damage
from tensorloupe.engine.readers.pickles.contents import result_of
from tensorloupe.engine.readers.pickles.nodes import fields
from tensorloupe.engine.readers.pickles.render import render
from tensorloupe.engine.readers.torch import torchscript
from tensorloupe.engine.readers.torch.archive import Archive
from tensorloupe.engine.readers.torch.mobile import bytecode, methods
from tensorloupe.engine.support.errors import Problem, TensorloupeError


def read(archive: Archive) -> Checkpoint:
    def value(name: str) -> Any:
        return result_of(archive.file, archive.pickle(name)) if name in archive.members else None

    metadata = {key: str(v) if isinstance(v, str) else render(v) for key, v in fields(value("metadata.pkl")).items()}
    try:
        contents, script = torchscript.read_module(archive)
    except TensorloupeError as error:
        error.metadata = metadata
        raise
    complaints: dict[str, None] = {}
    version, read_methods = 0, []
    try:
        version, entries = bytecode.split_version(value("bytecode.pkl"))
        read_methods = bytecode.read_methods(entries, complaints.setdefault)
    except (TensorloupeError, *damage.MALFORMED) as error:
        complaints[f"bytecode.pkl is not a table of methods ({damage.cause(error)})"] = None
    listed = [method for method, _ in read_methods]
    try:
        if debug := value("mobile_debug_handles.pkl") or value("mobile_debug.pkl"):
            bytecode.add_debug_info(listed, debug, value("callstack_debug_map.pkl"), complaints.setdefault)
    except (TensorloupeError, *damage.MALFORMED):
        complaints["the debug info is malformed"] = None

    # A method's tensors are usually those of constants.pkl over again, which are listed once.
    folder = "bytecode" if archive.names("bytecode/") else "constants"
    if "constants.pkl" not in archive.members or folder == "constants":
        known, before = {tensor.storage for tensor in contents.tensors}, len(contents.tensors)
        for method, constants in read_methods:
            contents.add_constants(constants, f"{method.name.rpartition('.')[2]}.c", archive.rebuilder(folder))
        contents.tensors[before:] = [tensor for tensor in contents.tensors[before:] if tensor.storage not in known]
    return contents.checkpoint(
        "torch-mobile",
        (*archive.problems(contents.tensors), *as_problems(archive.file.path, complaints)),
        metadata=methods.named(metadata, script),
        **methods.described(version, listed, script, contents.texts),
    )


def as_problems(path: object, complaints: dict[str, None]) -> Iterator[Problem]:
    for complaint in list(complaints)[:50]:
        yield Problem(f"{path}: {complaint}. The mobile runtime would refuse it: export the model again.")
