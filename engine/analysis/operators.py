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
from tensorloupe.engine.support import interpreter, jobs, toml_files
from tensorloupe.engine.support.errors import TensorloupeError

# In a process of its own, because importing torch holds the interpreter. It is told nothing about the model.
_LIST_OPERATORS = (
    "import torch\nfor s in torch._C._jit_get_all_schemas(): print(f'{s.name}.{s.overload_name}'.rstrip('.'))"
)


class OperatorCheck(Struct, frozen=True):
    runtime: str
    missing_operators: list[str]
    version_supported: bool | None  # by the installed torch; None if it does not say


def check_operators(checkpoint: AnyModel, listing: str | os.PathLike[str] | None = None) -> OperatorCheck:
    """Against the operators in the YAML or text file `listing`, or else against the installed torch."""
    bytecode = _bytecode_of(as_checkpoint(checkpoint))
    operators, version = bytecode.operators, bytecode.version
    has = _listed(Path(listing)) if listing else _installed().__contains__
    versions = _bytecode_versions()
    runtime = f"the list {Path(listing).name}" if listing else "the installed torch"
    return OperatorCheck(
        runtime, [name for name in operators if not has(name)], version in versions if versions else None
    )


def _bytecode_of(checkpoint: Checkpoint) -> BytecodeSection:
    for section in checkpoint.sections:
        if isinstance(section, BytecodeSection):
            return section
    raise TensorloupeError(
        "only a PyTorch mobile model has root operators.", "Choose a .ptl file.", where=checkpoint.path
    )


def operators_yaml(checkpoint: Checkpoint) -> str:
    """As a selective build's `SELECTED_OP_LIST` takes them."""
    return yaml.safe_dump(list(_bytecode_of(checkpoint).operators))


def _listed(path: Path) -> Callable[[str], bool]:
    try:
        table = yaml.safe_load(toml_files.read_text(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise TensorloupeError(f"{path}: this is not valid YAML. List one operator to a line.") from error
    if isinstance(table, dict):
        if table.get("include_all_operators"):
            return lambda name: True
        table = table.get("operators", table.get("root_operators", table))
    entries = table.split() if isinstance(table, str) else table if isinstance(table, list | dict) else []
    names = {name.strip(",") for name in entries if isinstance(name, str) and "::" in name}
    if not names and table != []:
        raise TensorloupeError(f"{path}: this lists no operators. Give names such as aten::add.Tensor, one to a line.")
    settings = table.items() if isinstance(table, dict) else ()
    exact = {
        name
        for name, setting in settings
        if isinstance(setting, dict) and not setting.get("include_all_overloads", True)
    }
    with_overloads = names - exact
    return lambda name: name in names or name.partition(".")[0] in with_overloads


@cache
def _installed() -> frozenset[str]:
    jobs.begin_phase("Asking torch for its operators")
    process = interpreter.start("-c", _LIST_OPERATORS)
    names, _ = process.communicate()
    if process.returncode:
        raise TensorloupeError("The installed torch cannot be imported. Reinstall it, or check against a list.")
    return frozenset(names.decode().split())


def _bytecode_versions() -> range | None:
    """torch has no call for this, but ships the header that says it."""
    spec = find_spec("torch")
    header = Path(spec.origin).parent / "include/caffe2/serialize/versions.h" if spec and spec.origin else None
    text = header.read_text("utf-8") if header and header.is_file() else ""
    bounds = dict(re.findall(r"k(Min|Max)SupportedBytecodeVersion = (0x[0-9a-fA-F]+)", text))
    return range(int(bounds["Min"], 16), int(bounds["Max"], 16) + 1) if len(bounds) == 2 else None
