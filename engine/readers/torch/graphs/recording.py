"""Recording the operations of a TorchScript program as a graph, for the readers of its code and of its bytecode.

An operand is a `Ref` to a tensor or to a result, a `Module`, a list or tuple of operands, or a plain setting. Tests of
settings, such as a module's `training` flag, are decided here. Any other test becomes a node with both its branches.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Struct, structs

from tensorloupe.engine.core.graph import Graph, Node, Scope
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import some

MOST_STEPS = 3_000_000
_MOST_OPERANDS = 10_000
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_PASSED_ON = ("unchecked_cast", "unchecked_unwrap_optional", "_unwrap_optional", "Bool", "Int", "Float", "NumToTensor")
_CHANGES_A_CONTAINER = ("append", "extend", "insert", "_set_item", "update")


class Ref(Struct, frozen=True):
    """A value of the graph: an input, a tensor of the checkpoint, or a node's result."""

    name: str


class Raises(Exception):
    """The path that is being followed ends in an error, and so is only a check."""


class _Body(Struct):
    """The nodes of the graph or of a branch so far, and the latest version of what they have changed in place."""

    nodes: list[Node] = []
    changed: dict[int | str, tuple[Any, Any]] = {}  # This has each operand and its new version, by its identity.


class Recorder:
    """Collects nodes. `scope` is that of the next one."""

    def __init__(self, taken_names: Mapping[str, object]) -> None:
        self.scope: Scope | None = None
        self.classes: dict[Scope, str] = {}
        self.unfollowed: dict[str, None] = {}
        self._taken_names = taken_names
        self._assigned: dict[tuple[str, str], Any] = {}
        self._bodies = [_Body()]
        self._steps = self._names = 0

    def step(self) -> None:
        """Count one unit of work. Methods that call methods can multiply without end."""
        self._steps += 1
        if self._steps % 256 == 0:
            jobs.breathe()
        if self._steps > MOST_STEPS:
            raise ValueError(limits.exceeded("program", MOST_STEPS, "steps"))

    def fresh(self, stem: str) -> Ref:
        self._names += 1
        name = f"{stem}_{self._names}"
        return self.fresh(stem) if name in self._taken_names else Ref(name)

    def latest(self, operand: Any) -> Any:
        """Return an operand as it is after the changes that have been made to it in place."""
        while type(operand) in (Ref, list):
            key = _identity(operand)
            change = next((body.changed[key] for body in reversed(self._bodies) if key in body.changed), None)
            if change is None:
                break
            operand = change[1]
        return operand

    def call(self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any] = {}, domain: str = "") -> Any:
        """Return the result of an operator: a setting if that follows from other settings, and else a new node's."""
        known = [self.latest(argument) for argument in arguments]
        match name, known:
            case "RaiseException", _:
                raise Raises
            case _, [value] if name in _PASSED_ON:
                return value
            case "Uninitialized", _:
                return None
            case "__not__", [bool(value)]:
                return not value
            case (("__is__" | "__isnot__"), ([value, None] | [None, value])) if self._is_known(value):
                return (value is None) == (name == "__is__")
            case _, [int() | float() as a, int() | float() as b] if name in _COMPARISONS:
                return _COMPARISONS[name](a, b)
            case (("eq" | "ne"), [str(a), str(b)]):
                return _COMPARISONS[name](a, b)
            case "len", [list(items) | tuple(items)]:
                return len(items)
            case "__getitem__", [list(items) | tuple(items), int(index)] if -len(items) <= index < len(items):
                return items[index]
            case "append", [list(items), item] if len(items) < _MOST_OPERANDS:
                return self._change(items, [*items, item])
        (result,) = self.emit(name, known, keywords, domain)
        if known and (name in _CHANGES_A_CONTAINER or (name.endswith("_") and not name.endswith("__"))):
            self._change(known[0], result)
        return result

    def attribute(self, path: str, name: str, stored: Any) -> Any:
        """Return a module's attribute: what the program has set it to, or else its `stored` operand."""
        return self.latest(self._assigned[path, name]) if (path, name) in self._assigned else stored

    def set_attribute(self, path: str, name: str, value: Any) -> None:
        """Record that the program sets a module's attribute."""
        (version,) = self.emit("set_", [value], {"attribute": f"self.{name}"})
        if (path, name) not in self._assigned:
            # Outside the branch that sets it, it starts as what the file holds.
            full_name = f"{path}.{name}" if path else name
            self._assigned[path, name] = Ref(full_name) if full_name in self._taken_names else []
        self._change(self.latest(self._assigned[path, name]), version)

    def _is_known(self, operand: Any) -> bool:
        return type(operand) is not Ref or operand.name in self._taken_names

    def _change(self, operand: Any, version: Any) -> Any:
        if type(operand) in (Ref, list):
            self._bodies[-1].changed[_identity(operand)] = operand, version
        return version

    def emit(
        self,
        name: str,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any] = {},
        domain: str = "",
        results: int = 1,
        bodies: Mapping[str, Graph] = {},
    ) -> list[Ref]:
        """Add a node, and return its results. Its settings become attributes, named by keyword or by position."""
        given = {f"arg{position}": argument for position, argument in enumerate(arguments)} | dict(keywords)
        inputs = self.names_in(list(given.values()))
        settings = {key: self._setting(argument) for key, argument in given.items()}
        attributes = {key: setting for key, setting in settings.items() if setting != "?"}
        if results > _MOST_OPERANDS:
            raise ValueError(limits.exceeded("operator", _MOST_OPERANDS, "results"))
        own = self.fresh(name)
        outputs = [own] if results == 1 else [Ref(f"{own.name}.{number}") for number in range(results)]
        output_names = tuple(ref.name for ref in outputs)
        self._bodies[-1].nodes.append(
            Node(own.name, name, inputs, output_names, attributes, self.scope, bodies, domain)
        )
        return outputs

    def opaque(self, what: str, arguments: Sequence[Any], results: int = 1) -> list[Ref]:
        """Add one box for something that cannot be followed."""
        self.unfollowed[what] = None
        return self.emit(f"{what} (not followed)", arguments, results=results)

    def unpack(self, operand: Any, count: int) -> Sequence[Any]:
        """Return the items of a list or a tuple."""
        operand = self.latest(operand)
        if type(operand) in (list, tuple) and len(operand) == count:
            return list(operand)
        return self.emit("unpack", [operand], results=count)

    def names_in(self, operand: Any) -> tuple[str, ...]:
        """Return the names of the values in an operand, in order."""
        names, pending = [], [operand]
        while pending:
            self.step()
            item = self.latest(pending.pop())
            if type(item) is Ref:
                names.append(item.name)
            elif type(item) in (list, tuple):
                pending += reversed(item)
        return tuple(names)

    def _setting(self, operand: Any) -> Any:
        """Return an operand as an attribute, with "?" for whatever is not a setting."""
        operand = self.latest(operand)
        if type(operand) in (list, tuple):
            items = [self._setting(item) for item in operand]
            return "?" if items and all(item == "?" for item in items) else items
        return operand if operand is None or isinstance(operand, (int, float, str)) else "?"

    @contextmanager
    def _new_body(self) -> Iterator[_Body]:
        self._bodies.append(_Body())
        try:
            yield self._bodies[-1]
        finally:
            self._bodies.pop()

    def choose(self, test: Any, then: Callable[[], list[Any]], otherwise: Callable[[], list[Any]]) -> list[Any]:
        """Follow an `if`, whose branches return equally many operands, and return those as they are after it."""
        if isinstance(test, int):
            return then() if test else otherwise()
        scope, branches = self.scope, []
        for follow in (then, otherwise):
            with self._new_body() as body, suppress(Raises):
                branches.append((body, follow()))
        if not branches:
            raise Raises
        if len(branches) == 1:
            body, results = branches[0]
            self._bodies[-1].nodes += body.nodes
            self._bodies[-1].changed |= body.changed
            return results
        (first_body, firsts), (second_body, seconds) = branches
        differing = [at for at, (a, b) in enumerate(zip(firsts, seconds, strict=True)) if not _same(a, b)]
        changed = self._changed_outside(first_body, second_body)
        graphs = {
            label: self._closed(body, [], [results[at] for at in differing] + changed)
            for label, (body, results) in zip(("then", "else"), branches, strict=True)
        }
        self.scope = scope
        outputs = self.emit("If", [test], results=len(differing) + len(changed), bodies=graphs)
        for operand, version in zip(changed, outputs[len(differing) :], strict=True):
            self._change(self.latest(operand), version)
        merged = dict(zip(differing, outputs, strict=False))
        return [merged.get(at, first) for at, first in enumerate(firsts)]

    def loop(self, bounds: list[Any], carried: list[Any], follow: Callable[[Ref, list[Any]], list[Any]]) -> list[Ref]:
        """Record a loop's body once. `follow` takes the counter and what is carried round, and returns the latter."""
        scope = self.scope
        starts = [self._as_value(operand) for operand in carried]
        inputs = [self.fresh("carried") for _ in carried]
        with self._new_body() as body:
            (counter,) = self.emit("counter", bounds)
            results = list(inputs)
            with suppress(Raises):
                results = follow(counter, results)
        changed = self._changed_outside(body)
        graph = self._closed(body, inputs, results + changed)
        self.scope = scope
        outputs = self.emit("Loop", starts + bounds, results=len(carried) + len(changed), bodies={"body": graph})
        for operand, version in zip(changed, outputs[len(carried) :], strict=True):
            self._change(self.latest(operand), version)
        return outputs[: len(carried)]

    def _as_value(self, operand: Any) -> Any:
        operand = self.latest(operand)
        return operand if type(operand) is Ref else self.emit("constant", [operand])[0]

    def _changed_outside(self, *bodies: _Body) -> list[Any]:
        """Return what some bodies change in place, but did not make themselves."""
        made: set[int | str] = {name for body in bodies for node in body.nodes for name in node.outputs}
        made |= {_identity(version) for body in bodies for _, version in body.changed.values()}
        return list({key: old for body in bodies for key, (old, _) in body.changed.items() if key not in made}.values())

    def _closed(self, body: _Body, inputs: list[Ref], results: list[Any]) -> Graph:
        self._bodies.append(body)
        outputs = self.names_in(results)
        self._bodies.pop()
        return Graph(body.nodes, tuple(ref.name for ref in inputs), outputs)

    def finish(self, inputs: Sequence[Ref], result: Any, method: str, other_methods: Sequence[str]) -> Graph:
        """Return the graph of a method, without the nodes that only serve checks."""
        graph = self._closed(self._bodies[0], list(inputs), [result])
        if graph.outputs:
            graph = _pruned(graph, set())
        notes = tuple(f"{what} could not be followed, and is drawn as one box." for what in list(self.unfollowed)[:20])
        if other_methods:
            notes += (f"This is the method {method}. The model also has {some(other_methods)}.",)
        return structs.replace(graph, classes=self.classes, notes=notes)


def _identity(operand: Any) -> int | str:
    return operand.name if type(operand) is Ref else id(operand)


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) in (Ref, int, float, bool, str) and a == b)


def _pruned(graph: Graph, needed: set[str]) -> Graph:
    """Keep the nodes that a graph's outputs need or that change something, and add their inputs to `needed`."""
    needed.update(graph.outputs)
    kept = []
    for node in jobs.paced(reversed(graph.nodes)):
        has_effect = node.operator.endswith(("(not followed)", "_")) and not node.operator.endswith("__")
        if has_effect or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(structs.replace(node, bodies={key: _pruned(body, needed) for key, body in node.bodies.items()}))
    return structs.replace(graph, nodes=kept[::-1])
