"""The attributes and constants of a pickled TorchScript module, as operands."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.pickles.contents import Contents, join_names
from tensorloupe.engine.readers.pickles.nodes import Call, Dict, fields, first_or_none
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder
from tensorloupe.engine.readers.torch.graphs.recording import Ref
from tensorloupe.engine.readers.torch.torchscript import is_typed_container
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

_MOST_ITEMS = 4096
_COMPILED_CLASSES = "__torch__.torch.classes."


class Module(Struct, eq=False):
    """An object of one of the program's own classes."""

    path: str
    class_name: str
    attributes: dict[str, Any]  # These are the pickle's nodes, in the order that bytecode numbers them.
    packed: tuple[Ref, ...] = ()  # A quantised layer saves a state of its own making instead, with these tensors in it.


class Operands:
    """Turns the nodes of a program's pickles into operands that refer to its checkpoint's tensors."""

    def __init__(self, file: Blob, tensors: Mapping[str, Tensor], data: Rebuilder, constants: Rebuilder) -> None:
        self.file, self.tensors = file, tensors
        self._data, self._constants = data, constants
        self._known: dict[str, Any] = {}

    def attribute(self, module: Module, name: str) -> Any:
        return self.of(module.attributes[name], join_names(module.path, name))

    def of(self, node: Any, path: str, is_constant: bool = False) -> Any:
        """Return the operand for a node whose tensors were listed under `path`."""
        if node is None or isinstance(node, (int, float, str)):
            return node
        if path not in self._known:
            self._known[path] = None  # A list that contains itself finds this.
            self._known[path] = self._convert(node, path, is_constant)
        return self._known[path]

    def _convert(self, node: Any, path: str, is_constant: bool) -> Any:
        jobs.breathe()
        if is_typed_container(node):
            node = first_or_none(node.arguments)
        if type(node) is Call and node.name.startswith("__torch__.") and not node.name.startswith(_COMPILED_CLASSES):
            if type(node.state) is Dict:
                return Module(path, node.name, fields(node.state))
            return Module(path, node.name, {}, self._tensors_in(node, self._constants if is_constant else self._data))
        if path and path in self.tensors:
            return Ref(path)
        if type(node) in (list, tuple) and len(self._known) < _MOST_ITEMS + 20 * len(self.tensors):
            items = enumerate(node[:_MOST_ITEMS])
            return [self.of(item, f"{path}.{number}", is_constant) for number, item in items]
        return self._tensors_in(node, self._constants if is_constant else self._data)

    def _tensors_in(self, node: Any, rebuilder: Rebuilder) -> tuple[Ref, ...]:
        """Return the tensors in a packed object, which may be listed under other names, by finding their storage."""
        contents = Contents(self.file, rebuilder)
        with suppress(TensorloupeError):
            contents.visit(node, "", role="attribute")
        storages = [tensor.storage for tensor in contents.tensors]
        return tuple(Ref(self._names[storage]) for storage in storages if storage in self._names)

    @cached_property
    def _names(self) -> dict[object, str]:
        return {tensor.storage: name for name, tensor in jobs.paced(self.tensors.items())}
