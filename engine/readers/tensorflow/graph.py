"""The graph of a TensorFlow program, in which each call opens into its function."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.dtypes import NUMBERS
from tensorloupe.engine.core.graph import FUNCTION, Graph, Node, ValueType
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, limits, literals
from tensorloupe.engine.readers.common.protobuf import Message
from tensorloupe.engine.readers.tensorflow import constants, program, tensors
from tensorloupe.engine.readers.tensorflow.program import Operation, Program
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import shorten, some

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_IDENTITIES = ("Identity", "IdentityN")
_NAMES = ("shared_name", "debug_name")  # These attributes only repeat a name, and would tell equal layers apart.
_MOST_OUTPUTS = 10_000


def build(source: Program, weights: Mapping[str, Tensor], own_names: Mapping[str, str]) -> Graph:
    """Return a program's graph.

    Args:
        source: The program.
        weights: The model's tensors, which its constants and variables go by.
        own_names: The name in the graph of each variable that is stored under another.
    """
    builder = _Builder(source, weights, own_names)
    signatures = {name: ends for name, ends in source.signatures.items() if not name.startswith("__")}
    shown = min(signatures, key=lambda name: name != "serving_default", default="")
    takes, gives = signatures.pop(shown, ({}, {}))
    if signatures:
        builder.notes[f"This is the signature {shown}. The model also has {some(signatures)}."] = None
    given = {_value_name(info.text(1)): key for key, info in takes.items()}
    taken = {*takes, *(operation.name for operation in source.operations)}
    given = {_value_name(info.text(1)): key for key, info in gives.items() if key not in taken} | given
    placeholders = [operation.name for operation in source.operations if operation.operator == "Placeholder"]
    results = [info.text(1) for info in gives.values()]
    nodes = builder.nodes(source.operations, "", given, 0, results)
    outputs = [given.get(name, name) for name in map(_value_name, results)]
    builder.values.update(zip([*takes, *outputs], map(type_of, [*takes.values(), *gives.values()]), strict=True))
    if outputs:
        needed = _needed_for(results, [info.text(1) for info in takes.values()], source.operations)
        nodes = [structs.replace(node, is_aside=node.name not in needed) for node in jobs.paced(nodes)]
    else:
        used = {name for node in nodes for name in node.inputs}
        ends = (node for node in nodes if node.inputs and node.outputs and used.isdisjoint(node.outputs))
        outputs = [node.outputs[0] for node in ends]
    inputs = tuple(takes or (name for name in placeholders if name not in builder.literals))
    return Graph(nodes, inputs, tuple(outputs), builder.values, builder.literals, notes=tuple(builder.notes))


def type_of(info: Message) -> ValueType:
    """Return the type in a signature's TensorInfo."""
    return ValueType(tensors.dtype_name(info.integer(2)), tensors.declared_shape(info.message(3)))


class _Builder:
    def __init__(self, source: Program, weights: Mapping[str, Tensor], own_names: Mapping[str, str]) -> None:
        self.weights = weights
        self.values: dict[str, ValueType] = {}
        # Saving and restoring are no part of the model's work, so their file name is a setting and they stay shut.
        self._saver_input = program.producer(source.meta.message(3).text(1))
        self.literals: dict[str, Any] = {self._saver_input: None} if self._saver_input else {}
        self.notes: dict[str, None] = {}
        self._stored_names = {own: stored for stored, own in own_names.items()}
        self._functions = {function.name: function for function in source.functions}
        self._bodies: dict[str, Graph | None] = {}

    def nodes(
        self,
        operations: Sequence[Operation],
        prefix: str,
        given: dict[str, str],
        depth: int,
        results: Sequence[str] = (),
    ) -> list[Node]:
        """Return the nodes of a graph or a function, whose values get a prefix unless they are `given` a name."""
        ports: dict[str, set[str]] = defaultdict(set)
        for reference in jobs.paced([*results, *(name for operation in operations for name in operation.inputs)]):
            if not reference.startswith("^"):
                ports[program.producer(reference)].add(_value_name(reference))
        nodes = []
        for operation in jobs.paced(operations):
            name = operation.name
            if operation.operator == "Const":
                self._add_constant(operation, prefix)
                continue
            if operation.operator == "Placeholder":
                shape = operation.attribute("shape")
                dtype = tensors.dtype_name(operation.attribute("dtype").integer(program.TYPE))
                lengths = tensors.declared_shape(shape.message(program.SHAPE)) if program.SHAPE in shape else None
                self.values[prefix + name] = ValueType(dtype, lengths)
                continue
            inputs = [_value_name(reference) for reference in operation.inputs if not reference.startswith("^")]
            inputs = [given.get(value, prefix + value) for value in inputs]
            if operation.operator in VARIABLES:
                inputs += self._variable(operation)
            outputs = tuple(given.get(value, prefix + value) for value in _outputs(operation, ports[name]))
            shapes = operation.attribute("_output_shapes").message(program.LIST).messages(program.SHAPE)
            for output, shape in zip(outputs, shapes, strict=False):
                self.values[output] = ValueType(shape=tensors.declared_shape(shape))
            settings = operation.attributes.items()
            attributes = {key: _setting(value) for key, value in settings if key[:1] != "_" and key not in _NAMES}
            scope = tuple(name.split("/")[:-1])
            bodies = {} if self._saver_input in inputs else dict(self._called(operation, depth))
            is_wrapper = FUNCTION in bodies if operation.operator in _CALLS else operation.operator in _IDENTITIES
            nodes.append(
                Node(name, operation.operator, tuple(inputs), outputs, attributes, scope, bodies, is_wrapper=is_wrapper)
            )
        return nodes

    def _add_constant(self, operation: Operation, prefix: str) -> None:
        """Note the type of a constant, and its value unless it is one of the model's weights."""
        name = prefix + operation.name
        if name in self.weights and not constants.is_setting(self.weights[name]):
            return
        self.literals[name] = None
        with suppress(EOFError, *damage.MALFORMED):
            tensor = constants.of_operation(operation)
            self.values[name] = ValueType(tensor.dtype, tensor.shape)
            if tensor.dtype == "string":
                texts = operation.attribute("value").message(program.TENSOR).texts(tensors.STRINGS)
                self.literals[name] = shorten(", ".join(texts), 200)
            elif tensor.dtype in NUMBERS and tensor.count <= literals.LONGEST and not tensor.missing:
                self.literals[name] = tensor.numpy().tolist() if tensor.dtype[:7] != "complex" else None

    def _variable(self, operation: Operation) -> list[str]:
        """Return the stored tensor that a variable is restored from, if that is known."""
        name = operation.attribute("shared_name").text(program.TEXT) or operation.name
        candidates = (self._stored_names.get(name, name), name, operation.name, name.rpartition("/part_")[0])
        return [stored for stored in candidates if stored in self.weights][:1]

    def _called(self, operation: Operation, depth: int) -> Iterator[tuple[str, Graph]]:
        """Yield the bodies of an operation."""
        is_own_operator = operation.operator in self._functions
        for key, name in [(FUNCTION, operation.operator)] if is_own_operator else operation.functions():
            body = self._body(name, depth + 1)
            if body and operation.operator in ("If", "StatelessIf", "Case", "StatelessCase"):
                # The first input chooses the branch, and is not passed to it.
                body = Graph(body.nodes, (f"{name}/(choice)", *body.inputs), body.outputs)
            if body:
                yield FUNCTION if operation.operator in _CALLS else key, body

    def _body(self, name: str, depth: int) -> Graph | None:
        function = self._functions.get(name)
        if function and name not in self._bodies and depth < limits.NESTING:
            self._bodies[name] = None  # A function that calls itself stays closed there.
            prefix, results = f"{name}/", function.outputs()
            nodes = self.nodes(function.operations, prefix, {}, depth, results)
            inputs = tuple(prefix + argument for argument in function.inputs())
            self._bodies[name] = Graph(nodes, inputs, tuple(prefix + _value_name(result) for result in results))
        if self._bodies.get(name) is None:
            self.notes[f"The function {shorten(name, 80)} is missing, calls itself or is nested too deeply."] = None
        return self._bodies.get(name)


def _needed_for(results: Sequence[str], fed: Sequence[str], operations: Sequence[Operation]) -> set[str]:
    """Return the operations that lead from the `fed` values to the results. Others save or serve other signatures."""
    inputs = {operation.name: operation.inputs for operation in jobs.paced(operations)}
    given, needed, pending = set(map(_value_name, fed)), set[str](), list(results)
    while pending:
        jobs.breathe()
        reference = pending.pop()
        if (name := program.producer(reference)) not in needed and _value_name(reference) not in given:
            needed.add(name)
            pending += inputs.get(name, ())
    return needed


def _value_name(reference: str) -> str:
    """Return one spelling of a value: `name` for a first output and `name:1` for the next.

    In a function, an operation's outputs also have names. Those of a call or a split are all called `output`.
    """
    name, *output = reference.split(":")
    if output[:1] in (["output"], ["outputs"]):
        output = output[1:]
    return name if output in ([], ["0"]) else ":".join([name, *output])


def _outputs(operation: Operation, used: set[str]) -> list[str]:
    """Return the names of an operation's outputs, as far as its attributes and their uses tell."""
    name = operation.name
    if operation.operator == "NoOp":
        return []
    numbers = (value.removeprefix(f"{name}:") for value in used if value != name)
    count = max((int(number) + 1 for number in numbers if number.isdecimal() and len(number) < 5), default=0)
    count = max(count, len(operation.attribute("Tout").message(program.LIST).integers(program.TYPE)))
    count = max(count, name in used or not used)
    numbered = [f"{name}:{number}" if number else name for number in range(min(count, _MOST_OUTPUTS))]
    return numbered + sorted(used.difference(numbered))


def _setting(value: Message) -> Any:
    """Return an attribute as numbers and text."""
    is_list = program.LIST in value
    items = value.message(program.LIST) if is_list else value
    functions = items.messages(program.LISTED_FUNCTION if is_list else program.FUNCTION)
    shapes = map(tensors.declared_shape, items.messages(program.SHAPE))
    found = [
        *(shorten(text, 200) for text in items.texts(program.TEXT)),
        *items.integers(program.INTEGER),
        *items.fixed(program.FLOAT, "f"),
        *map(bool, items.integers(program.BOOL)),
        *map(tensors.dtype_name, items.integers(program.TYPE)),
        *("?" if shape is None else ["?" if length is None else length for length in shape] for shape in shapes),
        *(function.text(1) for function in functions),
    ]
    return found if is_list else next(iter(found), "")
