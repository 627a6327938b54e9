"""A walk over a pickle's result that names its tensors and collects its other values."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import ContainerPath, Role, Tensor
from tensorloupe.engine.readers.common import damage, impostors, limits
from tensorloupe.engine.readers.common.damage import MALFORMED
from tensorloupe.engine.readers.pickles import arrays
from tensorloupe.engine.readers.pickles.nodes import Call, Dict, LongValue, Persistent, Pickle, Set, fields, pairs
from tensorloupe.engine.readers.pickles.packed import with_packed_weights
from tensorloupe.engine.readers.pickles.rebuild import TYPED, Rebuilder
from tensorloupe.engine.readers.pickles.render import render
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import shorten

_NODES = {tuple, list, Dict, Set, Call, Persistent, Tensor}
_MAPPINGS = {"collections.OrderedDict", "collections.defaultdict", "builtins.dict"}
_LONGEST_TEXT = 100_000


def result_of(file: Blob, pickle: Pickle) -> Any:
    """Return what a pickle builds, or raise the reason why it cannot be read to its end."""
    if not pickle.error:
        return pickle.value
    if any(each.module.startswith("joblib.") for each in pickle.globals):  # Its arrays lie between the opcodes.
        raise TensorloupeError(impostors.unsupported("joblib"), where=file.path)
    head = b""
    with suppress(TensorloupeError):  # The pickle may be shorter than this.
        head = bytes(pickle.source.read(pickle.start, 2))
    if newer := impostors.newer_pickle(head):
        raise TensorloupeError(newer, where=file.path)
    raise TensorloupeError(f"{pickle.error}.", f"Scan it before you load it. {DOWNLOAD_AGAIN}", where=file.path)


class Contents:
    """Names are the keys on the way to a tensor, joined by dots; inside a module, those of its `state_dict()`."""

    def __init__(self, file: Blob, rebuilder: Rebuilder) -> None:
        self.file, self.rebuilder = file, rebuilder
        self.tensors: list[Tensor] = []
        self.in_modules: set[str] = set()
        self.values: dict[str, Any] = {}
        self.faults: dict[str, Exception] = {}
        self.open: set[int] = set()  # the containers being walked: meeting one again is a cycle
        self.finished: dict[int, tuple[bool, Any]] = {}  # whether each had tensors; and itself, to keep its id taken
        self.visits = self.next_check = self.spelled = self.hits = 0

    def checkpoint(self, format: str, problems: Iterable[Problem] = (), **others: Any) -> Checkpoint:
        problems = (*problems, *damage.unreadable_tensors(self.file, self.faults))
        tensors = by_name(with_packed_weights(self.tensors, self.in_modules) if self.in_modules else self.tensors)
        return Checkpoint(
            path=self.file.path, format=format, tensors=tensors, values=self.values, problems=problems, **others
        )

    def visit_record(self, node: Any, number: int, count: int) -> None:
        """Visit one of `count` objects that were saved in turn to one file. Several are named as a list's items."""
        if count == 1:
            self.visit(node)
        else:
            self.visit(node, str(number), (), number)

    def visit(
        self, node: Any, name: str | None = None, path: ContainerPath = (), key: Any = None, role: Role = "weight"
    ) -> None:
        """`node` is called `name`, and is under `key` in the container at `path`. Inside a module there is no key."""
        self.visits += 1
        self.spelled += len(name or "")
        if self.visits > self.next_check:
            self.next_check = self.visits + 128
            jobs.breathe()
            limits.check(self.file, "pickle", self.visits, limits.PICKLE_VISITS, "paths to its values")
            limits.check(self.file, "pickle", len(self.tensors), limits.TENSORS, "tensors")
            limits.check(self.file, "pickle", self.spelled, limits.PICKLE_BYTES, "characters of names")
        if type(node) not in _NODES:
            return self.note(name, node, role)
        try:
            tensor = self.rebuilder.tensor(node)
        except MALFORMED as error:
            self.faults[name or ""] = error
            tensor = Tensor("", "unknown", (), damage.unreadable(self.file, name or "the tensor", error))
        if tensor is None:
            return self.enter(node, name, path if key is None else (*path, key), role, key is None and name is not None)
        self.hits += 1
        if key is None and name:
            self.in_modules.add(name)
        self.tensors.append(
            Tensor(name or "", tensor.dtype, tensor.shape, tensor.source, tensor.offset, path, role, tensor.decoded)
        )
        if type(node) is Call and isinstance(tensor.source, Missing) and node.name in TYPED:
            self.visit(node.arguments[-1], name, path, None, "attribute")

    def enter(self, node: Any, name: str | None, path: ContainerPath, role: Role, in_module: bool) -> None:
        seen, _ = self.finished.get(id(node), (None, None))
        # A shared container of weights is listed under each name, as `state_dict()` does; anything else, once.
        if id(node) in self.open or seen is False or (seen and role == "attribute"):
            self.hits += seen is not False
            return
        limits.check(self.file, "pickle", len(self.open), limits.NESTING, "levels of nesting")
        self.open.add(id(node))
        before = self.hits
        self.visits += len(node) // 16 if type(node) in (tuple, list) else 0
        self.container(node, name, path, role, in_module)
        self.open.remove(id(node))
        if self.hits > before or self.visits > limits.VALUES_SHOWN:
            self.finished[id(node)] = self.hits > before, node

    def container(self, node: Any, name: str | None, path: ContainerPath, role: Role, in_module: bool) -> None:
        state = fields(node.state) if type(node) is Call else {}
        if "_parameters" in state and "_modules" in state:
            return self.module(state, name, path, role)
        if _is_one_value(node) or type(node) is Persistent:
            return self.note(name, node, role)
        if type(node) is Call and node.name not in _MAPPINGS:
            self.note(name, Call(node.function, node.arguments), role)
        if role == "weight" and _is_optimiser(node, state):
            role = "optimiser"
        prefix = "" if name is None else name + "."
        for key, child in entries(node):
            self.visit(child, f"{prefix}{key}", path, None if in_module else key, role)

    def module(self, state: dict[str, Any], name: str | None, path: ContainerPath, role: Role) -> None:
        prefix = "" if name is None else name + "."
        transient = _strings(state.get("_non_persistent_buffers_set"))
        for key, child in fields(state["_parameters"]).items():
            if child is not None:
                self.visit(child, prefix + key, path, None, role)
        for key, child in fields(state.get("_buffers")).items():
            if child is not None:
                kind: Role = "attribute" if key in transient else "buffer" if role == "weight" else role
                self.visit(child, prefix + key, path, None, kind)
        for key, child in fields(state["_modules"]).items():
            if child is not None:
                self.visit(child, prefix + key, path, None, role)
        for key, child in state.items():
            if key not in ("_parameters", "_buffers", "_modules"):
                self.visit(child, prefix + key, path, None, "attribute")

    def note(self, name: str | None, node: Any, role: Role) -> None:
        if role != "attribute" and len(self.values) < limits.VALUES_SHOWN:
            self.values[name or ""] = self.plain(node)

    def plain(self, node: Any) -> Any:
        if type(node) is Call and node.name in arrays.SCALAR:
            try:
                if (scalar := arrays.rebuild_array(node, str(self.file.path))) and DTYPES[scalar.dtype].bits:
                    node = int(scalar.item()) if DTYPES[scalar.dtype].kind == "int" else scalar.item()
            except MALFORMED:
                pass
        if type(node) is LongValue and node.is_text:
            return node.text(_LONGEST_TEXT)
        if isinstance(node, str):
            return shorten(str(node), _LONGEST_TEXT)
        fits_json = (type(node) in (int, bool) and abs(node) < 1 << 63) or (type(node) is float and math.isfinite(node))
        return node if fits_json or node is None else render(node)


def entries(node: Any) -> Iterator[tuple[str | int, Any]]:
    if type(node) in (tuple, list):
        yield from enumerate(node)
    elif type(node) is Set:
        yield from enumerate(node.appended)
    for key, child in pairs(node):
        yield key if type(key) is str else _key_text(key), child
    if type(node) is Call:
        yield from enumerate(node.appended or ())
        if node.name in _MAPPINGS:
            return
        states = node.state if type(node.state) is tuple and len(node.state) == 2 else (node.state,)
        if all(state is None or type(state) is Dict for state in states):  # its attributes, then its slots
            own = {id(value) for _, value in pairs(node)}  # some mappings keep each item as an attribute too
            yield from (entry for state in states for entry in entries(state) if id(entry[1]) not in own)
        elif (
            node.name in arrays.RECONSTRUCT
            and type(node.state) is tuple
            and node.state
            and type(node.state[-1]) is list
        ):
            yield from enumerate(node.state[-1])
        else:
            yield "state", node.state
        if type(node.arguments) is tuple:
            yield from ((number, child) for number, child in enumerate(node.arguments) if not _is_one_value(child))
        yield from entries(node.keywords) if type(node.keywords) is Dict else ()


def _key_text(key: Any) -> str:
    return str(key) if isinstance(key, str) else key.text(_LONGEST_TEXT) if type(key) is LongValue else render(key, 200)


def _is_one_value(node: Any) -> bool:
    """Whether there is nothing in a node to walk into, so that it reads best in one piece."""
    if type(node) in (tuple, list):
        return _NODES.isdisjoint(map(type, node))
    if type(node) is Call:
        bare = node.state is None and not (node.items or node.appended or node.keywords)
        simple = type(node.arguments) is tuple and _NODES.isdisjoint(map(type, node.arguments))
        return node.name in arrays.SCALAR or node.name == "numpy.dtype" or (bare and simple)
    return type(node) not in _NODES


def _is_optimiser(node: Any, state: dict[str, Any]) -> bool:
    keys = state or (fields(node) if type(node) in (Dict, Call) and len(node.items or ()) < 64 else {})
    return "param_groups" in keys and "state" in keys


def _strings(node: Any) -> set[str]:
    """The members of a set of names, which old protocols write as a call."""
    if type(node) is Call and type(node.arguments) is tuple and node.arguments:
        node = node.arguments[0]
    members = node.appended if type(node) is Set else node if type(node) is list else ()
    return {member for member in members if isinstance(member, str)}
