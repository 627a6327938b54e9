"""Whether a runtime could load a mobile model: the installed torch, or a selective build's list of operators."""

import os
import re
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import yaml
from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sections import BytecodeSection
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.support import jobs, processes, toml_files
from tensorloupe.engine.support.errors import Option, TensorloupeError


class OperatorCheck(Struct, frozen=True):
    """Whether a runtime has what a mobile model needs."""

    runtime: str  # These words say what the model was checked against.
    missing_operators: list[str]
    version_supported: bool | None  # Whether the installed torch reads its bytecode, or None if torch does not say.


def check_operators(checkpoint: AnyModel, listing: str | os.PathLike[str] | None = None) -> OperatorCheck:
    """Check a mobile model's operators against those that a runtime has.

    Args:
        checkpoint: The model, or its path.
        listing: A YAML or text file of the runtime's operators. Without it, the runtime is the installed torch.

    Returns:
        The operators that the runtime lacks, and whether the installed torch reads this version of the bytecode.
    """
    bytecode = bytecode_of(as_checkpoint(checkpoint))
    if listing:
        runtime, has_operator = f"the list {Path(listing).name}", _read_listing(Path(listing))
    elif not bytecode.is_for_torch:
        cause = "this model is not run by torch, so only a list can say which operators its runtime has."
        raise TensorloupeError(cause, "Check it against a list.", options=[Option("operators")])
    elif not is_torch_installed():
        cause = "torch is not part of this installation, so the operators were not checked against it."
        raise TensorloupeError(cause, "Check them against a list.", options=[Option("operators")])
    else:
        runtime, has_operator = "the installed torch", _installed_operators().__contains__
    missing = [name for name in bytecode.operators if not has_operator(name)]
    versions = _bytecode_versions() if bytecode.is_for_torch else None
    return OperatorCheck(runtime, missing, bytecode.version in versions if versions else None)


def is_torch_installed() -> bool:
    """Return whether there is a torch to check against. The standalone application has none."""
    return find_spec("torch") is not None


def bytecode_of(checkpoint: Checkpoint) -> BytecodeSection:
    """Return a mobile model's bytecode. Any other model raises a `TensorloupeError`."""
    for section in checkpoint.sections:
        if isinstance(section, BytecodeSection):
            return section
    raise TensorloupeError(
        "only a PyTorch mobile or ExecuTorch model has root operators.",
        "Choose a .ptl or .pte file.",
        where=checkpoint.path,
    )


def operators_yaml(checkpoint: Checkpoint) -> str:
    """Return a mobile model's operators as the YAML that a selective build's `SELECTED_OP_LIST` takes."""
    return yaml.safe_dump(list(bytecode_of(checkpoint).operators))


def _read_listing(path: Path) -> Callable[[str], bool]:
    """Read a list of operators, or a selective build's table of them, and return a test for whether it has one."""
    try:
        listing = yaml.safe_load(toml_files.read_text(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise TensorloupeError("this is not valid YAML.", "List one operator to a line.", where=path) from error
    if isinstance(listing, dict):
        if listing.get("include_all_operators"):
            return lambda name: True
        listing = listing.get("operators", listing.get("root_operators", listing))
    settings = _settings_by_operator(listing)
    if not settings and listing != []:
        remedy = "Give names such as aten::add.Tensor, one to a line."
        raise TensorloupeError("this lists no operators.", remedy, where=path)
    with_overloads = {
        name
        for name, setting in settings.items()
        if not isinstance(setting, dict) or setting.get("include_all_overloads", True)
    }
    return lambda name: name in settings or name.partition(".")[0] in with_overloads


def _settings_by_operator(listing: object) -> dict[str, object]:
    """Return the operators in a text, a list or a table. Only a table gives them settings."""
    if isinstance(listing, str):
        listing = listing.replace(",", " ").split()
    if isinstance(listing, list):
        listing = dict.fromkeys(map(_operator_in, listing))
    if not isinstance(listing, dict):
        return {}
    return {name.strip(","): setting for name, setting in listing.items() if isinstance(name, str) and "::" in name}


def _operator_in(entry: object) -> str:
    """Return the operator that an item of a list names. ExecuTorch's tables of kernels have `op: add.out` or `func`."""
    if isinstance(entry, dict):
        name = str(entry.get("op") or entry.get("func") or "").partition("(")[0]
        return name if "::" in name or not name else f"aten::{name}"
    return entry if isinstance(entry, str) else ""


@cache
def _installed_operators() -> frozenset[str]:
    """Ask another process, because importing torch would stall the window. It is told nothing about the model."""
    jobs.begin_phase("Asking torch for its operators")
    names = processes.call(_list_torch_operators)
    if isinstance(names, processes.NoAnswer):
        raise TensorloupeError("The installed torch cannot be imported.", "Reinstall it, or check against a list.")
    return frozenset(names)


def _list_torch_operators() -> list[str]:
    import torch

    return [f"{schema.name}.{schema.overload_name}".rstrip(".") for schema in torch._C._jit_get_all_schemas()]


def _bytecode_versions() -> range | None:
    """Return the bytecode versions that the installed torch reads. Only a C++ header that it ships says so."""
    spec = find_spec("torch")
    header = Path(spec.origin).parent / "include/caffe2/serialize/versions.h" if spec and spec.origin else None
    text = header.read_text("utf-8") if header and header.is_file() else ""
    bounds = dict(re.findall(r"k(Min|Max)SupportedBytecodeVersion = (0x[0-9a-fA-F]+)", text))
    return range(int(bounds["Min"], 16), int(bounds["Max"], 16) + 1) if len(bounds) == 2 else None
