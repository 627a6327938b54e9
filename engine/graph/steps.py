"""A graph as one list of steps: bodies are spelt out in place, and constants and shape arithmetic are tucked away."""

import re
from collections import ChainMap, Counter
from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from typing import Literal

from msgspec import Struct

from tensorloupe.engine.core.graph import FUNCTION, Graph, Node, Scope
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs

MOST_STEPS = 300_000  # Beyond this many, bodies stay closed: functions that call functions can multiply without end.
DEEPEST_SCOPE = 24
_MOST_CARRIED_WEIGHTS = 16
_MEASURES = re.compile(r"(shape|size|sym_size|sym_numel|numel|dim|rank|len|dtype|device)(\.\w+)?", re.IGNORECASE)
# Rotary embeddings and noise are made from shapes alone, but belong in the picture.
_NEVER_TUCKED = re.compile(r"(sin|cos|matmul)(\.\w+)?$|rand|bernoulli|multinomial", re.IGNORECASE)


class Value(Struct, eq=False, gc=False):
    """What a step takes or makes. Only `data` is drawn."""

    name: str
    kind: Literal["data", "shape", "constant"]
    producer: "Step | None" = None
    port: int = 0  # This is its position among its producer's outputs.
    weights: tuple[str, ...] = ()  # A constant is made from these tensors.
    signature: int = 0  # This is equal for shapes and constants that are made in the same way.


class Step(Struct, eq=False, gc=False):
    """A node, with the weights that it uses and the nodes that are tucked into it.

    Attributes:
        inputs: The data that it takes.
        signature: A number that is equal for steps with the same operator, attributes, settings and weight shapes.
        place: Its position in the order of the picture.
    """

    node: Node
    scope: Scope | None
    inputs: list[Value]
    weights: tuple[str, ...]
    signature: int
    tucked: list[Node]
    place: int = 0


class Program(Struct, eq=False):
    """Steps in an order in which they could run, between the values that come in and go out."""

    steps: list[Step]
    inputs: list[Value]
    outputs: list[tuple[str, Value]]


def list_steps(graph: Graph, tensors: Mapping[str, Tensor], tucks: bool = True) -> Program:
    """Return the steps of a graph. Unless it `tucks`, every node is one."""
    lister = _Lister(graph, tensors, tucks)
    values = {name: Value(name, "data") for name in graph.inputs}
    inputs = list(values.values())
    lister.visit(graph, values, None, 0)
    outputs = [(name, lister.find(name, values)) for name in graph.outputs]
    lister.keep_unclaimed()
    return Program(lister.steps, inputs + lister.undefined, outputs)


class _Lister:
    def __init__(self, graph: Graph, tensors: Mapping[str, Tensor], tucks: bool) -> None:
        self.tensors, self.literals, self.tucks = tensors, graph.literals, tucks
        self.outputs = set(graph.outputs)
        self.steps: list[Step] = []
        self.undefined: list[Value] = []
        self._sources: dict[str, Value] = {}
        self._signatures: dict[Hashable, int] = {}
        self._unclaimed: dict[Step, None] = {}  # These are tucked away, but no visible step has used them yet.
        self._body_names: Counter[Scope] = Counter()
        self._visits = 0

    def visit(self, graph: Graph, values: MutableMapping[str, Value], outer: Scope | None, context: int) -> None:
        """Add a graph's nodes. `outer` is the scope of the body that it is, and `context` its node's attributes."""
        for node in jobs.paced(_in_running_order(graph.nodes)):
            self._visits += 1
            if node.is_aside and self.tucks:
                self._unclaimed[Step(node, node.scope, [], (), 0, [])] = None
                continue
            inputs = [values.get(name) or self._source(name) for name in node.inputs]
            scope = node.scope if outer is None else _inside(outer, node.scope)
            if node.bodies and self._visits < MOST_STEPS:
                self._visit_bodies(node, inputs, values, scope or (), context)
            elif node.is_wrapper and self.tucks and not node.bodies and _are_made_by_steps(inputs):
                self._pass_on(node, inputs, values, scope)
            else:
                self._add(node, inputs, values, scope, context)

    def find(self, name: str, values: Mapping[str, Value]) -> Value:
        return values.get(name) or self._source(name)

    def _source(self, name: str) -> Value:
        """Return a value that no node makes: a weight, a setting, an omitted input, or one that is never defined."""
        if name not in self._sources:
            if name in self.literals or not name:
                value = Value(name, "constant", signature=self._number(repr(self.literals.get(name))))
            elif (tensor := self.tensors.get(name)) is not None:
                value = Value(name, "constant", weights=(name,), signature=self._number((tensor.dtype, tensor.shape)))
            else:
                value = Value(name, "data")
                self.undefined.append(value)
            self._sources[name] = value
        return self._sources[name]

    def _number(self, description: Hashable) -> int:
        return self._signatures.setdefault(description, len(self._signatures) + 1)

    def _visit_bodies(
        self, node: Node, inputs: list[Value], values: MutableMapping[str, Value], scope: Scope, context: int
    ) -> None:
        """Add the bodies of a node in a scope of their own. The node itself then takes their results."""
        inner_context = context
        if not (node.is_wrapper and self.tucks):
            scope, inner_context = self._new_scope(scope, node.operator), self._number((context, repr(node.attributes)))
        results = []
        for name, body in node.bodies.items():
            inner: MutableMapping[str, Value] = dict(zip(body.inputs, inputs, strict=False))
            inner.update((omitted, self._source("")) for omitted in body.inputs[len(inputs) :])
            if name != FUNCTION:
                inner = ChainMap(inner, values)
            self.visit(body, inner, (*scope, name) if len(node.bodies) > 1 else scope, inner_context)
            results += [self.find(output, inner) for output in body.outputs]
        needs_no_box = self.outputs.isdisjoint(node.outputs) or (node.is_wrapper and _are_made_by_steps(results))
        if FUNCTION in node.bodies and self.tucks and needs_no_box:
            for output, result in zip(node.outputs, results, strict=False):
                result.name = output if result.kind == "data" and result.producer else result.name
            self._pass_on(node, results, values, scope)
        else:
            self._add(node, results if FUNCTION in node.bodies else inputs + results, values, scope, context)

    def _new_scope(self, outer: Scope, name: str) -> Scope:
        """Return a scope inside another. The second of one name is `name 2`."""
        self._body_names[*outer, name] += 1
        number = self._body_names[*outer, name]
        return *outer, name if number == 1 else f"{name} {number}"

    def _pass_on(
        self, node: Node, results: list[Value], values: MutableMapping[str, Value], scope: Scope | None
    ) -> None:
        """Tuck away a node whose outputs are values that there are already."""
        values.update(zip(node.outputs, results, strict=False))
        self._unclaimed[Step(node, scope, results, (), 0, [])] = None

    def _add(
        self, node: Node, inputs: list[Value], values: MutableMapping[str, Value], scope: Scope | None, context: int
    ) -> None:
        data = [value for value in inputs if value.kind == "data"]
        weights = tuple(dict.fromkeys([name for value in inputs for name in value.weights]))
        attributes = []
        for key, setting in node.attributes.items():
            if type(setting) is str and setting in self.tensors:
                source = self._source(setting)
                weights += source.weights
                setting = ("tensor", source.signature)
            attributes.append((key, setting))
        operands = tuple([value.signature for value in inputs])
        settings = repr(attributes), node.other_settings
        signature = self._number((node.operator, node.domain, settings, operands, len(node.outputs), context))
        kind = self._kind_of_result(node, inputs, bool(data), weights)
        step = Step(node, scope and scope[:DEEPEST_SCOPE], inputs, weights, signature, [])
        if kind == "data":
            self._claim(step)
            step.inputs = [value for value in inputs if value.kind == "data"]
            self.steps.append(step)
        else:
            self._unclaimed[step] = None
        for port, name in enumerate(node.outputs):
            if name and kind == "data":
                values[name] = Value(name, kind, step, port)
            elif name:
                carried = weights if kind == "constant" else ()
                values[name] = Value(name, kind, step, port, carried, self._number((signature, port)))

    def _kind_of_result(
        self, node: Node, inputs: list[Value], takes_data: bool, weights: tuple[str, ...]
    ) -> Literal["data", "shape", "constant"]:
        if not self.tucks or not self.outputs.isdisjoint(node.outputs) or len(weights) > _MOST_CARRIED_WEIGHTS:
            return "data"
        if _MEASURES.fullmatch(node.operator) or (self.outputs and not node.outputs):  # The second is an assertion.
            return "shape"
        if takes_data or _NEVER_TUCKED.match(node.operator):
            return "data"
        if any(value.kind == "shape" for value in inputs):
            # A table of positions is looked up by a shape.
            return "data" if any(self.tensors[name].dtype != "int64" for name in weights) else "shape"
        return "constant" if self.outputs else "data"

    def _claim(self, step: Step) -> None:
        """Tuck into a step the nodes that make its shapes and constants, unless an earlier step has them."""
        pending = [step]
        while pending:
            for value in pending.pop().inputs:
                if (producer := value.producer) is not None and producer in self._unclaimed:
                    del self._unclaimed[producer]
                    step.tucked.append(producer.node)
                    pending.append(producer)

    def keep_unclaimed(self) -> None:
        """Tuck each node that no visible step uses into one that feeds it, or else into the last."""
        visible = set(self.steps)
        for step in jobs.paced(self._unclaimed if self.steps else ()):
            feeders = (value.producer for value in step.inputs if value.producer in visible)
            (next(feeders, None) or self.steps[-1]).tucked.append(step.node)


def _are_made_by_steps(values: Sequence[Value]) -> bool:
    return all(value.kind == "data" and value.producer for value in values)


def _inside(outer: Scope, scope: Scope | None) -> Scope:
    """Return the scope of a body's node. Some exporters repeat the modules around the body in it, and some do not."""
    shared = common_scope(outer, scope or ())
    return outer + (scope or ())[len(shared) :]


def common_scope(a: Scope, b: Scope) -> Scope:
    """Return the innermost scope that holds both of two others."""
    for depth, (left, right) in enumerate(zip(a, b, strict=False)):
        if left != right:
            return a[:depth]
    return min(a, b, key=len)


def _in_running_order(nodes: Sequence[Node]) -> Sequence[Node]:
    """Return nodes so that each follows those that feed it. A cycle is cut where it is first met."""
    makers = {name: number for number, node in jobs.paced(enumerate(nodes)) for name in node.outputs if name}
    if all(makers.get(name, -1) < number for number, node in jobs.paced(enumerate(nodes)) for name in node.inputs):
        return nodes
    ordered, started = [], set()
    pending = [(number, False) for number in reversed(range(len(nodes)))]
    while pending:
        number, is_ready = pending.pop()
        if is_ready:
            ordered.append(nodes[number])
        elif number not in started:
            started.add(number)
            pending.append((number, True))
            pending += [(makers[name], False) for name in nodes[number].inputs if name in makers]
            jobs.breathe()
    return ordered
