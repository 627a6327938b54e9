"""The reader of a `.ptl` file of bytecode version 3 to 8, which is a TorchScript archive with a `bytecode.pkl`."""

from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sections import Method
from tensorloupe.engine.readers.common import damage
from tensorloupe.engine.readers.pickles.nodes import fields
from tensorloupe.engine.readers.pickles.render import render
from tensorloupe.engine.readers.torch import torchscript
from tensorloupe.engine.readers.torch.archive import Archive
from tensorloupe.engine.readers.torch.mobile import bytecode, methods
from tensorloupe.engine.readers.torch.mobile.methods import Complaints, ParsedMethod
from tensorloupe.engine.support.errors import TensorloupeError


def read(archive: Archive) -> Checkpoint:
    """Return a mobile model's checkpoint. Faults in its bytecode become problems, and leave the weights readable."""
    metadata = _metadata(archive)
    try:
        contents, script = torchscript.read_module(archive)
    except TensorloupeError as error:
        error.metadata = metadata
        raise
    complaints = Complaints()
    version, parsed_methods = 0, []
    try:
        version, entries = bytecode.split_version(_optional_node(archive, "bytecode.pkl"))
        parsed_methods = bytecode.read_methods(entries, complaints)
    except (TensorloupeError, *damage.MALFORMED) as error:
        complaints.add(f"bytecode.pkl is not a table of methods ({damage.describe(error)})")
    all_methods = [parsed.method for parsed in parsed_methods]
    _add_debug_info(archive, all_methods, complaints)
    _add_constants(archive, contents, parsed_methods)
    return contents.program(
        "torch-mobile",
        (*archive.problems(contents.tensors), *complaints.as_problems(archive.file)),
        parsed_methods,
        metadata=methods.with_model_name(metadata, script),
        **methods.checkpoint_fields(version, all_methods, script, contents.texts),
    )


def _optional_node(archive: Archive, name: str) -> Any:
    return archive.root_node(name) if name in archive.members else None


def _metadata(archive: Archive) -> dict[str, str]:
    entries = fields(_optional_node(archive, "metadata.pkl"))
    return {key: str(value) if isinstance(value, str) else render(value) for key, value in entries.items()}


def _add_debug_info(archive: Archive, all_methods: list[Method], complaints: Complaints) -> None:
    try:
        table = _optional_node(archive, "mobile_debug_handles.pkl") or _optional_node(archive, "mobile_debug.pkl")
        if table:
            callstacks = _optional_node(archive, "callstack_debug_map.pkl")
            bytecode.add_debug_info(all_methods, table, callstacks, complaints)
    except (TensorloupeError, *damage.MALFORMED):
        complaints.add("the debug info is malformed")


def _add_constants(archive: Archive, contents: torchscript.ScriptContents, parsed_methods: list[ParsedMethod]) -> None:
    """Add the tensors among the methods' constants, except those that `constants.pkl` has listed already."""
    folder = "bytecode" if archive.names("bytecode/") else "constants"
    if folder == "bytecode" and "constants.pkl" in archive.members:
        return  # These storages are copies of those in `constants/`.
    known_storages = {tensor.storage for tensor in contents.tensors}
    first_added = len(contents.tensors)
    for parsed in parsed_methods:
        contents.add_constants(parsed.constants, parsed.constants_stem, archive.rebuilder(folder))
    added = contents.tensors[first_added:]
    contents.tensors[first_added:] = [tensor for tensor in added if tensor.storage not in known_storages]
