"""A walk over a pickle's result that names its tensors and collects its other values."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import ContainerPath, Role, Tensor
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.common.damage import MALFORMED
from tensorloupe.engine.readers.pickles import arrays, paddle
from tensorloupe.engine.readers.pickles.nodes import Call, Dict, LongValue, Persistent, Pickle, Set, fields, pairs
from tensorloupe.engine.readers.pickles.rebuild import FROM_TYPE, Rebuilder
from tensorloupe.engine.readers.pickles.render import render
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import shorten

_CONTAINER_TYPES = {tuple, list, Dict, Set, Call, Persistent, Tensor}
_MAPPING_CLASSES = {"collections.OrderedDict", "collections.defaultdict", "builtins.dict"}
_PLAIN_TREES = {*_MAPPING_CLASSES, "argparse.Namespace", "types.SimpleNamespace"}  # Their classes say nothing.
_FROZEN_DICT = "flax.core.frozen_dict.FrozenDict"  # Its one argument is the dict that it stands for.
_LONGEST_TEXT = 100_000


def result_of(file: Blob, pickle: Pickle) -> Any:
    """Return what a pickle builds, or raise the error that says why it cannot be read to its end."""
    if not pickle.error:
        return pickle.value
    head = b""
    with suppress(TensorloupeError):  # The pickle may be shorter than this.
        head = bytes(pickle.source.read(pickle.start, 2))
    from tensorloupe.engine.readers.common import impostors

    if diagnosis := impostors.newer_pickle(head):
        raise diagnosis.as_error(file)
    raise TensorloupeError(f"{pickle.error}.", f"Scan it before you load it. {DOWNLOAD_AGAIN}", where=file.path)


class _Walked(Struct):
    """A container that the walk has finished."""

    has_tensors: bool
    node: Any  # Keeping the node alive keeps another from getting its id.


class Contents:
    """The tensors and other values of a file, collected by visiting its nodes.

    A name is the keys on the way to a value, joined by dots. Inside a module, it is the name in `state_dict()`.
    """

    def __init__(self, file: Blob, rebuilder: Rebuilder | None = None) -> None:
        """Start with nothing. Without a `rebuilder`, the file is taken to have no torch storages."""
        self.file = file
        self.rebuilder = rebuilder or Rebuilder(str(file.path))
        self.tensors: list[Tensor] = []
        self.values: dict[str, Any] = {}
        self.plain_values: dict[str, Any] = {}
        self.faults: dict[str, Exception] = {}
        self._names_in_modules: set[str] = set()
        self._walking: set[int] = set()  # Meeting one of these containers again is a cycle.
        self._walked: dict[int, _Walked] = {}
        self._tensors_met = 0  # This also counts a skipped container that has tensors.
        self._visits = 0
        self._name_characters = 0
        self._next_check = 0

    def checkpoint(self, format: str, problems: Iterable[Problem] = (), **other_fields: Any) -> Checkpoint:
        """Return the checkpoint of all that was visited. Its problems are those given and those of the faults."""
        tensors = self.tensors
        if self._names_in_modules:
            from tensorloupe.engine.readers.pickles.packed import with_packed_weights

            tensors = with_packed_weights(tensors, self._names_in_modules)
        problems = (*problems, *damage.unreadable_tensors(self.file, self.faults))
        return Checkpoint(
            path=self.file.path,
            format=format,
            tensors=by_name(tensors),
            values=self.values,
            plain_values=self.plain_values,
            problems=problems,
            **other_fields,
        )

    def visit_record(self, node: Any, number: int, count: int) -> None:
        """Visit one of `count` objects that were saved in turn to one file. Several are named as a list's items."""
        if count == 1:
            self.visit(node)
        else:
            self.visit(node, str(number), key=number)

    def visit(
        self, node: Any, name: str | None = None, path: ContainerPath = (), key: Any = None, role: Role = "weight"
    ) -> None:
        """Collect a node as a tensor or a value, or walk into it if it is a container.

        Args:
            node: What the pickle built.
            name: Its full name, or None for the root.
            path: The keys that lead to the container that holds it.
            key: Its key in that container, or None inside a module, whose attributes do not extend the path.
            role: The role of any tensors in it.
        """
        self._visits += 1
        self._name_characters += len(name or "")
        if self._visits > self._next_check:
            self._check_limits()
        if type(node) not in _CONTAINER_TYPES:
            self._note_value(name, node, role)
            return
        try:
            tensor = self.rebuilder.tensor(node)
        except MALFORMED as fault:
            self.faults[name or ""] = fault
            tensor = Tensor("", "unknown", (), damage.unreadable(self.file, name or "the tensor", fault))
        if tensor is None:
            inner_path = path if key is None else (*path, key)
            self._enter(node, name, inner_path, role, in_module=key is None and name is not None)
            return
        self._tensors_met += 1
        if key is None and name:
            self._names_in_modules.add(name)
        self.tensors.append(
            Tensor(name or "", tensor.dtype, tensor.shape, tensor.source, tensor.offset, path, role, tensor.decoded)
        )
        if type(node) is Call and type(tensor.source) is Missing and node.name in FROM_TYPE:
            # A tensor subclass without values of its own keeps plain tensors in its state.
            self.visit(node.arguments[-1], name, path, role="attribute")

    def _check_limits(self) -> None:
        self._next_check = self._visits + 128
        jobs.breathe()
        limits.check(self.file, "pickle", self._visits, limits.PICKLE_VISITS, "paths to its values")
        limits.check(self.file, "pickle", len(self.tensors), limits.TENSORS, "tensors")
        limits.check(self.file, "pickle", self._name_characters, limits.PICKLE_BYTES, "characters of names")

    def _enter(self, node: Any, name: str | None, path: ContainerPath, role: Role, in_module: bool) -> None:
        """Walk into a container, unless it holds itself or has been listed already."""
        walked = self._walked.get(id(node))
        if walked and not walked.has_tensors:
            return
        # A shared container of weights is listed under each name, as `state_dict()` does. Any other is listed once.
        if id(node) in self._walking or (walked and role == "attribute"):
            self._tensors_met += 1
            return
        limits.check(self.file, "pickle", len(self._walking), limits.NESTING, "levels of nesting")
        if type(node) in (tuple, list):
            self._visits += len(node) // 16  # Even a list that is shown as one value takes time to look through.
        met_before = self._tensors_met
        self._walking.add(id(node))
        self.visit_container(node, name, path, role, in_module)
        self._walking.remove(id(node))
        has_tensors = self._tensors_met > met_before
        if has_tensors or self._visits > limits.VALUES_SHOWN:
            self._walked[id(node)] = _Walked(has_tensors, node)

    def visit_container(self, node: Any, name: str | None, path: ContainerPath, role: Role, in_module: bool) -> None:
        """Visit what a container holds. The arguments are as in `visit`, but `path` leads to the container itself."""
        match node:
            case Call(arguments=(content,)) if node.name == _FROZEN_DICT and not (node.state or node.items):
                self.visit(content, name, path, role=role)
                return
        state = _state_of(node)
        prefix = "" if name is None else name + "."
        if "_parameters" in state and "_modules" in state:
            self._visit_module(state, prefix, path, role)
            return
        if type(node) is Call and node.name.startswith("omegaconf.") and ("_content" in state or "_val" in state):
            self._visit_config(state.get("_content", state.get("_val")), name, path, role)
            return
        if _is_one_value(node) or type(node) is Persistent:
            self._note_value(name, node, role)
            return
        if type(node) is Call and node.name not in _PLAIN_TREES:
            self._note_value(name, Call(node.function, node.arguments), role)
        if role == "weight" and _is_optimiser(node, state):
            role = "optimiser"
        if type(node) is Dict and _is_paddles(node):
            self._visit_paddle(fields(node), prefix, path, role)
            return
        for key, child in entries(node):
            self.visit(child, f"{prefix}{key}", path, None if in_module else key, role)

    def _visit_config(self, content: Any, name: str | None, path: ContainerPath, role: Role) -> None:
        """Visit what a node of OmegaConf holds, and not its parent or its bookkeeping."""
        if type(content) is list:
            values = [fields(item.state).get("_val", item) if type(item) is Call else item for item in content]
            content = values if _is_one_value(values) else content
        self.visit(content, name, path, role=role)

    def _visit_paddle(self, state: dict[str, Any], prefix: str, path: ContainerPath, role: Role) -> None:
        first = len(self.tensors)
        for key, child in state.items():
            if key not in (paddle.NAMES_KEY, paddle.PIECES_KEY):
                self.visit(child, prefix + key, path, key, role)
        with damage.parsing(self.file, "Paddle's state dict"):
            self.tensors[first:] = paddle.state_dict(self.tensors[first:], state, prefix)

    def _visit_module(self, state: dict[str, Any], prefix: str, path: ContainerPath, role: Role) -> None:
        """Visit the attributes of a `torch.nn.Module`, in the order of its `state_dict()`."""
        non_persistent = _strings(state.get("_non_persistent_buffers_set"))
        buffer_role = "buffer" if role == "weight" else role
        for key, parameter in fields(state["_parameters"]).items():
            if parameter is not None:
                self.visit(parameter, prefix + key, path, role=role)
        for key, buffer in fields(state.get("_buffers")).items():
            if buffer is not None:
                self.visit(buffer, prefix + key, path, role="attribute" if key in non_persistent else buffer_role)
        for key, submodule in fields(state["_modules"]).items():
            if submodule is not None:
                self.visit(submodule, prefix + key, path, role=role)
        for key, attribute in state.items():
            if key not in ("_parameters", "_buffers", "_modules"):
                self.visit(attribute, prefix + key, path, role="attribute")
        for number, label in jobs.paced(entries(state.get("names"))):  # A detector keeps its classes' names here.
            if isinstance(label, str):
                self._note_value(f"{prefix}names.{number}", label, role)

    def _note_value(self, name: str | None, node: Any, role: Role) -> None:
        if role != "attribute" and len(self.values) < limits.VALUES_SHOWN:
            self.values[name or ""] = self._json_value(node)
            if _is_plain(node) or (type(node) in (list, tuple) and all(map(_is_plain, node))):
                self.plain_values[name or ""] = list(node) if type(node) is tuple else node

    def _json_value(self, node: Any) -> Any:
        """Return a node as a number, a string or None. What JSON cannot hold becomes pseudo-code."""
        if type(node) is Call and node.name in arrays.SCALAR:
            with suppress(*MALFORMED):
                scalar = arrays.rebuild_array(node, str(self.file.path))
                if scalar is not None and DTYPES[scalar.dtype].bits:
                    node = int(scalar.item()) if DTYPES[scalar.dtype].kind == "int" else scalar.item()
        if type(node) is LongValue and node.is_text:
            return node.text(_LONGEST_TEXT)
        if isinstance(node, str):
            return shorten(str(node), _LONGEST_TEXT)
        is_small_integer = type(node) in (int, bool) and abs(node) < 1 << 63
        is_finite_float = type(node) is float and math.isfinite(node)
        return node if node is None or is_small_integer or is_finite_float else render(node)


def join_names(outer: str, inner: str) -> str:
    """Return two names joined by a dot. The name of a root is empty, and needs no dot."""
    return f"{outer}.{inner}" if outer and inner else outer or inner


def entries(node: Any) -> Iterator[tuple[str | int, Any]]:
    """Yield the key or position of each thing that a container holds, and the thing."""
    if type(node) in (tuple, list):
        yield from enumerate(node)
    elif type(node) is Set:
        yield from enumerate(node.appended)
    for key, child in pairs(node):
        yield key if type(key) is str else _key_text(key), child
    if type(node) is Call:
        yield from enumerate(node.appended or ())
        if node.name not in _MAPPING_CLASSES:
            yield from _state_entries(node)
            yield from _argument_entries(node)


def _state_entries(call: Call) -> Iterator[tuple[str | int, Any]]:
    """Yield an object's attributes, the elements of an array of objects, or else the state as one entry."""
    state = call.state
    # The state of an object with slots is a pair of its attributes and its slots.
    parts = state if type(state) is tuple and len(state) == 2 else (state,)
    if all(part is None or type(part) is Dict for part in parts):
        item_ids = {id(value) for _, value in pairs(call)}  # Some mappings keep each item as an attribute too.
        for part in parts:
            yield from ((key, child) for key, child in entries(part) if id(child) not in item_ids)
    elif call.name in arrays.RECONSTRUCT and type(state) is tuple and state and type(state[-1]) is list:
        yield from enumerate(state[-1])
    else:
        yield "state", state


def _argument_entries(call: Call) -> Iterator[tuple[str | int, Any]]:
    """Yield a call's keyword arguments, after those positional ones that are containers."""
    if type(call.arguments) is tuple:
        yield from ((number, child) for number, child in enumerate(call.arguments) if not _is_one_value(child))
    if type(call.keywords) is Dict:
        yield from entries(call.keywords)


def _key_text(key: Any) -> str:
    if isinstance(key, str):
        return str(key)
    if type(key) is LongValue:
        return key.text(_LONGEST_TEXT)
    return render(key, 200)


def _is_one_value(node: Any) -> bool:
    """Return whether a node holds nothing to walk into, so that it reads best in one piece."""
    if type(node) in (tuple, list):
        return _CONTAINER_TYPES.isdisjoint(map(type, node))
    if type(node) is Call:
        is_unfilled = node.state is None and not (node.items or node.appended or node.keywords)
        has_plain_arguments = type(node.arguments) is tuple and _CONTAINER_TYPES.isdisjoint(map(type, node.arguments))
        return node.name in arrays.SCALAR or node.name == "numpy.dtype" or (is_unfilled and has_plain_arguments)
    return type(node) not in _CONTAINER_TYPES


def _is_plain(node: Any) -> bool:
    """Return whether a node is a value that JSON holds exactly."""
    if type(node) is float:
        return math.isfinite(node)
    return node is None or type(node) in (str, bool) or (type(node) is int and abs(node) < 1 << 63)


def _state_of(node: Any) -> dict[str, Any]:
    """Return an object's attributes, also where a function rebuilds a module from them, as StyleGAN's does."""
    if type(node) is not Call:
        return {}
    if node.state is None and type(node.arguments) is tuple:
        for argument in node.arguments[:4]:
            given = fields(argument) if type(argument) is Dict and len(argument.items) < 1000 else {}
            for state in (given, fields(given.get("state"))):
                if "_parameters" in state and "_modules" in state:
                    return state
    return fields(node.state)


def _is_paddles(node: Dict) -> bool:
    """Return whether a dict is a state dict of Paddle's, which adds its own keys last."""
    return any(type(key) is str and key in (paddle.NAMES_KEY, paddle.PIECES_KEY) for key in node.items[-4::2])


def _is_optimiser(node: Any, state: dict[str, Any]) -> bool:
    """Return whether a node is an optimiser, whose attributes are `state`, or an optimiser's state dict."""
    keys = state
    if not keys and type(node) in (Dict, Call) and len(node.items or ()) < 64:
        keys = fields(node)
    return "param_groups" in keys and "state" in keys


def _strings(node: Any) -> set[str]:
    """Return the strings in a set, which old protocols write as a call on a list."""
    if type(node) is Call and type(node.arguments) is tuple and node.arguments:
        node = node.arguments[0]
    if type(node) is Set:
        node = node.appended
    if type(node) is not list:
        return set()
    return {member for member in node if isinstance(member, str)}
