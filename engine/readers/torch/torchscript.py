"""The reader of TorchScript: a pickled tree of modules, their source code and constants. The code is never run."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sections import Section, Text, TextsSection
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import ContainerPath, Role
from tensorloupe.engine.readers.pickles.contents import Contents
from tensorloupe.engine.readers.pickles.nodes import Call, Dict, fields, first_or_none
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder
from tensorloupe.engine.readers.torch.archive import Archive
from tensorloupe.engine.readers.torch.graphs.lazy import with_script_graph
from tensorloupe.engine.support.errors import Problem

if TYPE_CHECKING:
    from tensorloupe.engine.readers.torch.mobile.methods import ParsedMethod

LONGEST_SOURCE = 32 << 20
_QUOTED = re.compile('"([^"]*)"')
_MODULE_CLASS = re.compile(
    r"^class (\w+)\(Module\):\n +__parameters__ = \[(.*)\]\n(?: +__buffers__ = \[(.*)\])?", re.MULTILINE
)


class ScriptContents(Contents):
    """The contents of a scripted module. Only its code tells its parameters and buffers from its other tensors."""

    def __init__(self, file: Blob, rebuilder: Rebuilder, texts: Mapping[str, Text]) -> None:
        super().__init__(file, rebuilder)
        self.texts = texts
        self._module_rebuilder = rebuilder
        self.module: Any = None  # This and `constants` are the pickles' nodes, from which the graph is built.
        self.constants: Any = ()
        self.has_code = any(name.startswith("code/") for name in texts)
        self._module_classes = cache(self._parse_module_classes)

    def _parse_module_classes(self, python_module: str) -> dict[str, dict[str, Role]]:
        """Return the roles of the parameters and buffers of each module class in one source file."""
        text = self.texts.get(f"code/{python_module.replace('.', '/')}.py")
        if text is None:
            return {}
        classes: dict[str, dict[str, Role]] = {}
        for name, parameters, buffers in _MODULE_CLASS.findall(text.read(LONGEST_SOURCE)):
            classes[name] = dict.fromkeys(_QUOTED.findall(parameters), "weight")
            classes[name] |= dict.fromkeys(_QUOTED.findall(buffers), "buffer")
        return classes

    def _attribute_roles(self, node: Any) -> dict[str, Role] | None:
        """Return the roles of a module's parameters and buffers by name, or None if the node is not a module."""
        if not (type(node) is Call and node.name.startswith("__torch__.") and type(node.state) is Dict):
            return None
        if not self.has_code:
            return dict.fromkeys(fields(node.state), "weight")
        return self._module_classes(node.function.module).get(node.function.attribute)

    def visit_container(self, node: Any, name: str | None, path: ContainerPath, role: Role, in_module: bool) -> None:
        if is_typed_container(node) and type(node.arguments) is tuple:
            self.visit(first_or_none(node.arguments), name, path, role=role)
            return
        roles = self._attribute_roles(node)
        if roles is None:
            super().visit_container(node, name, path, "attribute", in_module=True)
            return
        prefix = "" if name is None else name + "."
        for key, child in fields(node.state).items():
            child_role: Role = "attribute"
            if role != "attribute" and key in roles:
                child_role = roles[key]
            elif role != "attribute" and self._attribute_roles(child) is not None:  # This is a submodule.
                child_role = "weight"
            self.visit(child, prefix + key, path, role=child_role)

    def add_constants(self, constants: Any, stem: str, rebuilder: Rebuilder) -> None:
        """Add a list of constants, each named by `stem` and its number. A frozen module keeps its weights there."""
        self.rebuilder = rebuilder
        if type(constants) in (tuple, list):
            for number, constant in enumerate(constants):
                self.visit(constant, f"{stem}{number}", role="attribute")

    def program(
        self, format: str, problems: Iterable[Problem], methods: Sequence["ParsedMethod"] = (), **other_fields: Any
    ) -> Checkpoint:
        """Return what `checkpoint` does, with the graph of the module's `methods` or else of its code."""
        checkpoint = self.checkpoint(format, problems, **other_fields)
        rebuilders = self._module_rebuilder, self.rebuilder
        return with_script_graph(checkpoint, self.file, self.module, rebuilders, self.texts, self.constants, methods)


def is_typed_container(node: Any) -> bool:
    """Return whether a node is a call that tags a list or a dict, its first argument, with a TorchScript type."""
    return type(node) is Call and node.name.startswith("torch.jit._pickle.")


def _texts_of(archive: Archive) -> dict[str, Text]:
    """Return an archive's source files and extra files by name."""
    names = [name for name in archive.names("code/") if name.endswith(".py")] + archive.names("extra/")
    return {name: archive.text(name) for name in names}


def code_sections(texts: Mapping[str, Text]) -> tuple[Section, ...]:
    """Return the section that shows a program's code and extra files, if it has any."""
    return (TextsSection("Code", texts),) if texts else ()


def script_details(module: Any, texts: Mapping[str, Text]) -> dict[str, Any]:
    """Return a checkpoint's `details`: the class of its top module, and the sizes of its extra files."""
    extra = {name.removeprefix("extra/"): text.size for name, text in texts.items() if name.startswith("extra/")}
    return {"module": module.name if type(module) is Call else None, "extra_files": extra}


def read_module(archive: Archive) -> tuple[ScriptContents, dict[str, Any]]:
    """Return the contents and the `details` of the module in a TorchScript or mobile archive."""
    contents = ScriptContents(archive.file, archive.rebuilder("data"), _texts_of(archive))
    module = archive.root_node("data.pkl")
    contents.module = module
    contents.visit(module)
    if "constants.pkl" in archive.members:
        contents.constants = archive.root_node("constants.pkl")
        contents.add_constants(contents.constants, "CONSTANTS.c", archive.rebuilder("constants"))
    return contents, script_details(module, contents.texts)


def read(archive: Archive) -> Checkpoint:
    """Return the checkpoint of an archive that `torch.jit.save` wrote."""
    contents, details = read_module(archive)
    return contents.program(
        "torchscript", archive.problems(contents.tensors), details=details, sections=code_sections(contents.texts)
    )
