"""TorchScript: a pickled tree of modules, their source code, and constants. The code is only ever read as text."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sections import Section, Text, TextsSection
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import ContainerPath, Role
from tensorloupe.engine.readers.pickles.contents import Contents, result_of
from tensorloupe.engine.readers.pickles.nodes import Call, Dict, fields
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder
from tensorloupe.engine.readers.torch.archive import Archive

LONGEST_SOURCE = 32 << 20
_MODULE = re.compile(
    r"^class (\w+)\(Module\):\n +__parameters__ = \[(.*)\]\n(?: +__buffers__ = \[(.*)\])?", re.MULTILINE
)


class ScriptContents(Contents):
    """Only the code tells a module's parameters and buffers from its other tensors."""

    def __init__(self, file: Blob, rebuilder: Rebuilder, texts: Mapping[str, Text]) -> None:
        super().__init__(file, rebuilder)
        self.texts = texts
        self.has_code = any(name.startswith("code/") for name in texts)
        self.modules_in = cache(self._modules_in)

    def _modules_in(self, module: str) -> dict[str, dict[str, Role]]:
        text = self.texts.get(f"code/{module.replace('.', '/')}.py")
        modules: dict[str, dict[str, Role]] = {}
        for name, parameters, buffers in _MODULE.findall(text.read(LONGEST_SOURCE) if text else ""):
            modules[name] = dict.fromkeys(re.findall('"([^"]*)"', parameters), "weight")
            modules[name] |= dict.fromkeys(re.findall('"([^"]*)"', buffers), "buffer")
        return modules

    def roles(self, node: Any) -> dict[str, Role] | None:
        """Of a module's attributes; None for anything that is not a module."""
        if not (type(node) is Call and node.name.startswith("__torch__.") and type(node.state) is Dict):
            return None
        if not self.has_code:
            return dict.fromkeys(fields(node.state), "weight")
        return self.modules_in(node.function.module).get(node.function.attribute)

    def container(self, node: Any, name: str | None, path: ContainerPath, role: Role, in_module: bool) -> None:
        if type(node) is Call and node.name.startswith("torch.jit._pickle.") and type(node.arguments) is tuple:
            return self.visit((*node.arguments, None)[0], name, path, None, role)  # a list or a dict, with its type
        if (roles := self.roles(node)) is None:
            return super().container(node, name, path, "attribute", True)
        for key, child in fields(node.state).items():
            kind: Role = roles.get(key) or ("attribute" if self.roles(child) is None else "weight")
            self.visit(
                child, key if name is None else f"{name}.{key}", path, None, role if role == "attribute" else kind
            )

    def add_constants(self, constants: Any, stem: str, rebuilder: Rebuilder) -> None:
        """A frozen module's weights are here, without names."""
        self.rebuilder = rebuilder
        for number, constant in enumerate(constants if type(constants) in (tuple, list) else ()):
            self.visit(constant, f"{stem}{number}", (), None, "attribute")


def texts_of(archive: Archive) -> dict[str, Text]:
    names = [name for name in archive.names("code/") if name.endswith(".py")] + archive.names("extra/")
    return {name: archive.text(name) for name in names}


def code_sections(texts: Mapping[str, Text]) -> tuple[Section, ...]:
    """Return the section that shows a program's code and extra files, if it has any."""
    return (TextsSection("Code", texts),) if texts else ()


def script_details(module: Any, texts: Mapping[str, Text]) -> dict[str, Any]:
    extra = {name.removeprefix("extra/"): text.size for name, text in texts.items() if name.startswith("extra/")}
    return {"module": module.name if type(module) is Call else None, "extra_files": extra}


def read_module(archive: Archive) -> tuple[ScriptContents, dict[str, Any]]:
    contents = ScriptContents(archive.file, archive.rebuilder("data"), texts_of(archive))
    module = result_of(archive.file, archive.pickle("data.pkl"))
    contents.visit(module)
    if "constants.pkl" in archive.members:
        constants = result_of(archive.file, archive.pickle("constants.pkl"))
        contents.add_constants(constants, "CONSTANTS.c", archive.rebuilder("constants"))
    return contents, script_details(module, contents.texts)


def read(archive: Archive) -> Checkpoint:
    contents, details = read_module(archive)
    return contents.checkpoint(
        "torchscript", archive.problems(contents.tensors), details=details, sections=code_sections(contents.texts)
    )
