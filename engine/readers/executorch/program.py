"""Reading an ExecuTorch program: its constants, its delegates, and each method's instructions and graph."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.graph import FUNCTION, Graph, Node, ValueType
from tensorloupe.engine.core.sections import BytecodeSection, Fact, Instruction, Method
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import damage, flatbuffers
from tensorloupe.engine.readers.common.flatbuffers import Table
from tensorloupe.engine.readers.common.graph_models import GraphModel, sized
from tensorloupe.engine.readers.common.interfaces import type_text
from tensorloupe.engine.readers.executorch import data, quantised, schema
from tensorloupe.engine.readers.executorch.schema import Kind
from tensorloupe.engine.readers.executorch.xnnpack import Xnnpack
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import plural, some

# The kernels of these come with ExecuTorch.
_OWN_NAMESPACES = ("aten::", "dim_order_ops::", "executorch_prim::", "quantized_decomposed::")
_OPCODES = dict(enumerate(("KERNEL", "DELEGATE", "MOVE", "JUMP_FALSE", "FREE"), 1))
_SCALAR_CODES = {Kind.INT: "q", Kind.BOOL: "?", Kind.DOUBLE: "d"}
_LIST_CODES = {Kind.DOUBLE_LIST: "d", Kind.BOOL_LIST: "?"}
_OPAQUE = "Its backend's own format holds these weights, so they are listed only as bytes."


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of a `.pte` file. Its graph is that of `forward`, or else of its longest method."""
    with flatbuffers.parsing(file):
        program = _Program(file)
        model, root = program.model, program.container.root
        readers = [_MethodReader(program, plan) for plan in root.tables(schema.Program.PLANS)]
        if not readers:
            raise ValueError("it has no method")
        for key in program.named.unclaimed:
            model.add(data.as_bytes(model, model.new_name(key), program.container.place_of(key)))
        main = max(readers, key=lambda reader: (reader.method.name == "forward", len(reader.nodes)))
        if others := [reader.method.name for reader in readers if reader is not main and reader.nodes]:
            model.notes.append(f"This is the method {main.method.name}. The program also has {some(others)}.")
        if any(line.opcode == "JUMP_FALSE" for line in main.method.instructions):
            model.notes.append("Its branches and loops are drawn one after the other. The bytecode has the jumps.")
        model.needs += [Fact(f"Backend {name}", plural(count, "delegate")) for name, count in program.backends.items()]
        methods = [reader.method for reader in readers]
        operators = sorted({name for method in methods for name in method.operators})
        version = root.number(schema.Program.VERSION)
        details = {"bytecode_version": version, "operators": operators, "methods": methods}
        checkpoint = model.checkpoint("executorch", main.graph, details | {"delegates": dict(program.backends)})
    bytecode = BytecodeSection("Bytecode", version, methods, operators, {}, is_for_torch=False)
    return structs.replace(checkpoint, sections=(*checkpoint.sections, bytecode))


class _Program:
    """What the methods of a program share."""

    def __init__(self, file: Blob) -> None:
        self.model, self.container = GraphModel(file), data.Container(file, data.PROGRAM)
        self.container.check_size(self.model)
        self.named = data.NamedData(self.model, self.container)
        self.xnnpack = Xnnpack(self.model, self.named)
        self.backends: Counter[str] = Counter()
        root = self.container.root
        self._inline_constants = root.tables(schema.Program.INLINE_CONSTANTS)
        self._inline_blobs = root.tables(schema.Program.INLINE_BLOBS)
        self._mutable_data = root.tables(schema.Program.MUTABLE_DATA)
        self._constants: dict[Hashable, str] = {}

    def constant(self, table: Table, method: str) -> str | None:
        """List a tensor that has stored values, once for all methods, and return its name. Any other gives None."""
        extra, number = table.table(schema.Tensor.EXTRA), table.number(schema.Tensor.DATA)
        own_name = extra.string(schema.Extra.NAME) if extra else ""
        is_external = bool(extra and extra.number(schema.Extra.IS_EXTERNAL, "b"))
        if not (number or is_external):
            return None
        is_state = table.place(schema.Tensor.ALLOCATION) is not None
        state_segment = (extra.number(schema.Extra.MUTABLE_SEGMENT, "Q") if extra else 0) if is_state else None
        sizes, order = table.numbers(schema.Tensor.SIZES, "i"), table.numbers(schema.Tensor.ORDER, "B")
        layout = table.number(schema.Tensor.TYPE, "b"), sizes, order
        key = own_name, number, state_segment, layout
        if key not in self._constants:
            wanted = own_name or f"{method}:{'state' if is_state else 'c'}{number}"
            name = self._constants[key] = self.model.new_name(wanted)
            with self.model.reading(name):
                source, place = self.named.find(own_name) if is_external else self._place_of(number, state_segment)
                tensor = data.laid_out(self.model, name, *layout, source, place)
                self.model.add(structs.replace(tensor, role="buffer") if is_state else tensor)
        return self._constants[key]

    def _place_of(self, number: int, state_segment: int | None) -> tuple[Source, range]:
        """Return where a constant starts, up to the end of what holds it."""
        if state_segment is not None:
            table = self._mutable_data[state_segment]
        elif self._inline_constants[1:]:
            vector = self._inline_constants[number].vector(0)
            return self.model.file, sized(vector.start, vector.length)
        else:
            table = self.container.root.required(schema.Program.CONSTANTS)
        offsets = table.vector(1)
        if number >= offsets.length:
            raise ValueError("it has no place in the file")
        (offset,) = table.buffer.read(offsets.start + 8 * number, "<Q")
        return self.model.file, self.container.segments[table.number(0)][offset:]

    def delegate(self, table: Table, name: str) -> tuple[str, Graph | str]:
        """Return a delegate's backend, and its graph or else the name under which its blob is listed."""
        backend, blob = table.string(schema.Delegate.BACKEND), table.required(schema.Delegate.BLOB)
        self.backends[backend] += 1
        if blob.number(0, "b"):
            place = self.container.segments[blob.number(1)]
        else:
            vector = self._inline_blobs[blob.number(1)].vector(0)
            place = sized(vector.start, vector.length)
        if backend == "XnnpackBackend" and (graph := self.xnnpack.graph(table.buffer, place, name)):
            return backend, graph
        name = self.model.new_name(name)
        self.model.add(data.as_bytes(self.model, name, place))
        self.model.custom_operators.add(f"delegate {backend}")
        self.model.unopened[f"{name} ({backend})"] = _OPAQUE
        return backend, name


class _MethodReader:
    """Follows one method's instructions. They write to numbered slots, and each write makes a new value."""

    def __init__(self, program: _Program, plan: Table) -> None:
        self.model = model = program.model
        name = plan.string(schema.Plan.NAME)
        operators = [f"{op.string(0)}.{op.string(1)}".rstrip(".") for op in plan.tables(schema.Plan.OPERATORS)]
        model.custom_operators.update(operator for operator in operators if not operator.startswith(_OWN_NAMESPACES))
        self.slots = [(value.number(0, "B"), value.table(1)) for value in plan.tables(schema.Plan.VALUES)]
        self.method = Method(name, register_size=len(self.slots), operators=operators)
        self.nodes: list[Node] = []
        self._output_slots = {slot: number for number, slot in enumerate(plan.numbers(schema.Plan.OUTPUTS, "i"))}
        self.held: dict[int, str] = {}  # This has the value that each slot holds at present.
        for slot, (kind, table) in jobs.paced(enumerate(self.slots)):
            if kind == Kind.TENSOR and table and (constant := program.constant(table, name)):
                self.held[slot] = constant
        self.method.constants = [f"{known}: {type_text(model.types[known])}" for known in self.held.values()]
        delegates = enumerate(plan.tables(schema.Plan.DELEGATES))
        self.delegates = [program.delegate(table, f"{name}:delegate{number}") for number, table in delegates]
        slots = enumerate(plan.numbers(schema.Plan.INPUTS, "i"))
        inputs = tuple(self._write(slot, f"{name}.input{number}") for number, slot in slots)
        for chain in plan.tables(schema.Plan.CHAINS):
            for instruction in jobs.paced(chain.tables(schema.Chain.INSTRUCTIONS)):
                self.method.instructions.append(self._follow(instruction.number(0, "B"), instruction.required(1)))
        outputs = tuple(map(self._read, plan.numbers(schema.Plan.OUTPUTS, "i")))
        self.graph = Graph(self.nodes, inputs, outputs)
        self.method.schema = f"({self._described(inputs)}) -> {self._described(outputs) or 'None'}"
        if not (self.nodes or inputs) and outputs and all(value in model.literals for value in outputs):
            model.metadata[name] = self._described(outputs)  # An exporter states a setting as a method that returns it.

    def _described(self, values: tuple[str, ...]) -> str:
        literals, types = self.model.literals, self.model.types
        return ", ".join(str(literals[v]) if v in literals else type_text(types.get(v, ValueType())) for v in values)

    def _follow(self, kind: int, table: Table) -> Instruction:
        """Add what an instruction computes to the graph, and return its line of the disassembly."""
        opcode, x = _OPCODES.get(kind), table.number(0, "i")
        if opcode in ("KERNEL", "DELEGATE"):
            arguments = table.numbers(1, "i")
            node = self._kernel(x, arguments) if opcode == "KERNEL" else self._delegated(x, arguments)
            self.nodes.append(node)
            self.model.operators[node.operator] += 1
            return Instruction(opcode, x, len(arguments), node.operator)
        if opcode is None:
            raise damage.Unsupported(f"its kind of instruction, {kind},")
        n = table.number(1, "i")
        if opcode == "MOVE":
            self.held[n] = self._read(x)
        meanings = {"MOVE": f"value {x} to {n}", "JUMP_FALSE": f"to {n}, unless value {x}", "FREE": f"value {x}"}
        return Instruction(opcode, x, n, meanings[opcode])

    def _kernel(self, number: int, arguments: tuple[int, ...]) -> Node:
        """Return the node of a call, whose last argument is its result. Those before it repeat the tensors of that."""
        operator, results = self.method.operators[number], self._flattened(arguments[-1:])
        given = list(arguments[:-1])
        while given and given[-1] in (*results, arguments[-1]) and given[-1] not in self.held:
            given.pop()
        inputs = tuple(map(self._read, self._flattened(given)))
        quantised.decode_weight(self.model, operator, inputs)
        return self._node(operator, inputs, results)

    def _delegated(self, number: int, arguments: tuple[int, ...]) -> Node:
        backend, content = self.delegates[number]
        if isinstance(content, Graph):
            count = len(content.inputs)
            node = self._node(backend, tuple(map(self._read, arguments[:count])), arguments[count:])
            return structs.replace(node, bodies={FUNCTION: content})
        # Nothing says which arguments are results, but those have not been written yet.
        results = [slot for slot in arguments if slot not in self.held and self.slots[slot][0] == Kind.TENSOR]
        inputs = tuple(self._read(slot) for slot in arguments if slot not in results)
        return self._node(backend, (*inputs, content), results)

    def _node(self, operator: str, inputs: tuple[str, ...], results: Sequence[int]) -> Node:
        name = f"{self.method.name}.{len(self.method.instructions)}"
        return Node(name, operator, inputs, tuple(self._write(slot) for slot in results))

    def _flattened(self, slots: Sequence[int]) -> list[int]:
        flat: list[int] = []
        for slot in slots:
            kind, table = self.slots[slot]
            is_list = kind in (Kind.TENSOR_LIST, Kind.OPTIONAL_TENSOR_LIST)
            flat += table.numbers(0, "i") if table and is_list else [slot]
        return flat

    def _write(self, slot: int, wanted: str = "") -> str:
        own_name = f"output{self._output_slots[slot]}" if slot in self._output_slots else f"v{slot}"
        name = self.held[slot] = self.model.new_name(wanted or f"{self.method.name}.{own_name}")
        kind, table = self.slots[slot]
        if kind == Kind.TENSOR and table:
            dtype = schema.DTYPES.get(table.number(schema.Tensor.TYPE, "b"), "unknown")
            self.model.types[name] = ValueType(dtype, table.numbers(schema.Tensor.SIZES, "i"))
        return name

    def _read(self, slot: int) -> str:
        if slot < 0 or (slot not in self.held and self.slots[slot][0] == Kind.NONE):
            return ""
        if slot not in self.held:
            name = self._write(slot)
            if self.slots[slot][0] != Kind.TENSOR:
                self.model.literals[name] = self._literal(slot)
        return self.held[slot]

    def _literal(self, slot: int, is_item: bool = False) -> Any:
        kind, table = self.slots[slot]
        if table is None:
            return None
        if kind in _SCALAR_CODES:
            return table.number(0, _SCALAR_CODES[kind])
        if kind in _LIST_CODES:
            return list(table.numbers(0, _LIST_CODES[kind]))
        if kind == Kind.INT_LIST and not is_item:
            return [self._literal(item, is_item=True) for item in table.numbers(0, "q")]
        return table.string(0) if kind == Kind.STRING else None
