"""The graph of a program that `torch.export.save` wrote, which is a table in JSON."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from tensorloupe.engine.core.graph import FUNCTION, Graph, Length, Node, Scope, ValueType
from tensorloupe.engine.readers.common.module_paths import nested_scope
from tensorloupe.engine.support import jobs

_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)|(\w+)")
_WEIGHT_FIELDS = ("parameter_name", "buffer_name", "tensor_constant_name")


class _Table(Struct):
    """A graph as it is stored. Its long lists are decoded an item at a time, so that a window can run meanwhile."""

    inputs: list[Any]
    outputs: list[Any]
    nodes: list[Raw]
    tensor_values: dict[str, Raw] = {}


class _Module(Struct):
    graph: _Table
    signature: dict[str, Any]


class _Program(Struct):
    graph_module: _Module


def exported_graph(text: bytes, prefix: str, dtypes: Mapping[int, str]) -> Graph:
    """Return the graph in a program's JSON. `prefix` starts its tensors' names, and `dtypes` names torch's numbers."""
    module = msgspec.json.decode(text, type=_Program).graph_module
    weights = {}
    for spec in jobs.paced(module.signature["input_specs"]):
        (described,) = spec.values()
        for field in described.keys() & _WEIGHT_FIELDS:
            weights[described["arg"]["name"]] = prefix + described[field]
    converter = _Converter(dtypes)
    main = converter.graph(module.graph, "", weights)
    stored = set(weights.values())
    inputs = tuple(name for name in main.inputs if name not in stored)
    return Graph(main.nodes, inputs, main.outputs, values=converter.types, classes=converter.classes)


class _Converter:
    def __init__(self, dtypes: Mapping[int, str]) -> None:
        self.dtypes = dtypes
        self.types: dict[str, ValueType] = {}
        self.classes: dict[Scope, str] = {}
        self._scopes: dict[str, Scope | None] = {}

    def graph(self, table: _Table, prefix: str, weights: Mapping[str, str]) -> Graph:
        """Convert a graph, in which each value's name starts with `prefix` unless it is among the `weights`."""

        def named(arguments: Any) -> tuple[str, ...]:
            return tuple(weights.get(name, prefix + name) for name in _value_names(arguments))

        for name, described in jobs.paced(table.tensor_values.items()):
            meta = msgspec.json.decode(described)
            shape = tuple(map(_length, meta["sizes"]))
            self.types[weights.get(name, prefix + name)] = ValueType(self.dtypes.get(meta["dtype"], "unknown"), shape)
        nodes = []
        for number, stored in jobs.paced(enumerate(table.nodes)):
            entry = msgspec.json.decode(stored)
            domain, operator = _operator(entry["target"])
            outputs = named(entry["outputs"])
            name = prefix + (entry.get("name") or f"{operator}_{number}")
            before: tuple[str, ...] = ()
            inputs: tuple[str, ...] = ()
            attributes, bodies = {}, {}
            for position, given in enumerate(entry["inputs"]):
                key, argument = given["name"] or f"arg{position}", given["arg"]
                if body := argument.get("as_graph"):
                    inner = msgspec.json.decode(msgspec.json.encode(body["graph"]), type=_Table)
                    bodies[str(body["name"])] = self.graph(inner, f"{name}/{body['name']}/", {})
                    before, inputs = before + inputs, ()  # A body's inputs stand for the operands that follow it.
                    continue
                values = named(argument)
                inputs += values
                if not values or "as_sym_ints" in argument:
                    attributes[key] = self._setting(argument)
            if operator.startswith("wrap") and len(bodies) == 1:
                bodies = {FUNCTION: bodies.popitem()[1]}
            scope = self._scope(entry["metadata"].get("nn_module_stack", ""))
            nodes.append(Node(name, operator, inputs + before, outputs, attributes, scope, bodies, domain))
        return Graph(nodes, named(table.inputs), named(table.outputs))

    def _setting(self, argument: dict[str, Any]) -> Any:
        ((kind, value),) = argument.items()
        if kind == "as_scalar_type":
            return self.dtypes.get(value, value)
        if kind == "as_sym_ints":
            return [item.get("as_int", "?") for item in value]
        return None if kind == "as_none" else value

    def _scope(self, stack: str) -> Scope | None:
        """Parse a stack of modules, each of which is `key,path,class`."""
        if stack not in self._scopes:
            modules = [entry.split(",") for entry in stack.split(";")]
            self._scopes[stack] = None
            if all(len(module) == 3 for module in modules) and "_empty_nn_module_stack" not in stack:
                scope = self._scopes[stack] = nested_scope(path for _, path, _ in modules)
                self.classes[scope] = modules[-1][2].rpartition(".")[2]
        return self._scopes[stack]


def _operator(target: str) -> tuple[str, str]:
    """Return the domain and the name in a target such as `torch.ops.aten.add.Tensor`, without the overload."""
    domain, _, rest = target.removeprefix("torch.ops.").partition(".")
    return "" if domain == "aten" else domain, rest.partition(".")[0] or domain


def _value_names(argument: Any) -> Iterator[str]:
    """Yield the names of the tensors and the computed numbers in an argument, however they are nested."""
    if isinstance(argument, dict):
        name = argument.get("name") or argument.get("as_name")
        if isinstance(name, str):
            yield name
        else:
            yield from _value_names(list(argument.values()))
    elif isinstance(argument, list):
        for item in argument:
            yield from _value_names(item)


def _length(size: dict[str, Any]) -> Length:
    if "as_int" in size:
        return int(size["as_int"])
    symbol = _SYMBOL.fullmatch(size["as_expr"]["expr_str"])
    return symbol[1] or symbol[2] if symbol else None
