"""The graph of a mobile model, from the instructions of its stack machine."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tensorloupe.engine.core.graph import Graph, Scope
from tensorloupe.engine.core.sections import Instruction
from tensorloupe.engine.readers.torch.graphs.modules import Module, Operands
from tensorloupe.engine.readers.torch.graphs.recording import Raises, Recorder, Ref
from tensorloupe.engine.readers.torch.mobile.methods import ParsedMethod

_MODULE = re.compile(r"\.([^.()]+)\(([^()]+)\)")  # This is a step of a path such as `top(Net).fc(Linear)`.
_ARGUMENT = re.compile(r"[(,] ?(\w+): ")
_WITHOUT_RESULT = ("prim::Print", "aten::warn", "aten::clear", "aten::extend", "aten::insert", "aten::Delete")
# These instructions are operators, each with the number of its operands.
_OPERATORS = {
    "TUPLE_INDEX": ("__getitem__", 2),
    "DICT_INDEX": ("__getitem__", 2),
    "UNCHECKED_CAST": ("unchecked_cast", 1),
    "__IS__": ("__is__", 2),
    "__ISNOT__": ("__isnot__", 2),
    "__NOT__": ("__not__", 1),
    "DEVICE": ("device", 1),
    "DTYPE": ("dtype", 1),
    "DIM": ("dim", 1),
    "IS_CUDA": ("is_cuda", 1),
    "ISINSTANCE": ("isinstance", 1),
    "TUPLE_SLICE": ("slice", 1),
    "TO_LIST": ("tolist", 3),
    "NUM_TO_TENSOR": ("NumToTensor", 1),
    "RAISE_EXCEPTION": ("RaiseException", 0),
}


class _Unfollowed(Exception):
    """An instruction's effect on the stack is not known."""


def bytecode_graph(root: Module, methods: Sequence[ParsedMethod], operands: Operands) -> Graph:
    """Return the graph of a model's `forward` or, if it has none, of its first method."""
    by_name = {parsed.method.name.rpartition(".")[2]: parsed for parsed in methods}
    name = "forward" if "forward" in by_name else next(iter(by_name))
    machine = _Machine(by_name[name], operands)
    instructions = by_name[name].method.instructions
    first = instructions[0]
    count = min(first.n, 256) if first.opcode == "STOREN" else 1
    names = _ARGUMENT.findall(by_name[name].method.schema.partition(" -> ")[0])
    inputs = [Ref(names[number] if len(names) == count else f"input_{number}") for number in range(1, count)]
    stack: list[Any] = [root, *inputs]
    try:
        with suppress(Raises):
            machine.follow(0, len(instructions), stack)
    except (_Unfollowed, LookupError, ValueError):
        live = [*stack, *machine.registers.values()]
        stack = machine.recorder.opaque(f"Bytecode from instruction {machine.started}", live)
    others = [other for other in by_name if other != name and not other.startswith("_")]
    return machine.recorder.finish(inputs, stack[-1:], name, others)


class _Machine:
    def __init__(self, parsed: ParsedMethod, operands: Operands) -> None:
        self.parsed, self.operands = parsed, operands
        self.instructions = parsed.method.instructions
        self.recorder = Recorder(operands.tensors)
        self._has_debug_info = any(instruction.module for instruction in self.instructions)
        self.registers: dict[int, Any] = {}
        self.started = 0  # This is where the latest instruction outside any branch is.

    def follow(self, at: int, end: int, stack: list[Any]) -> list[Any]:
        """Follow the instructions from `at` to `end`, and return the stack as they leave it."""
        while at < end:
            self.recorder.step()
            if end == len(self.instructions):
                self.started = at
            instruction = self.instructions[at]
            self.recorder.scope = self._scope(instruction.module)
            if instruction.opcode == "RET":
                break
            if instruction.opcode == "JF":
                at = self._branch(at, end, stack)
            elif instruction.opcode == "LOOP":
                at = self._loop(at, end, stack)
            else:
                at += 1
                self._apply(instruction, self.instructions[at] if at < end else None, stack)
        return stack

    def _scope(self, path: str) -> Scope | None:
        """Return the scope in an instruction's debug info, if the file has any."""
        modules = [(name, kind) for name, kind in _MODULE.findall(path) if name != "SELF"]
        scope = tuple(name for name, _ in modules)
        if modules:
            self.recorder.classes[scope] = modules[-1][1]
        return scope if self._has_debug_info else None

    def _jump_before(self, at: int, end: int) -> int:
        """Return where the jump is that ends the first branch of an `if`, or the body of a loop."""
        jump = at + self.instructions[at].x - 1
        if not at < jump < end or self.instructions[jump].opcode != "JMP":
            raise _Unfollowed
        return jump

    def _branch(self, at: int, end: int, stack: list[Any]) -> int:
        jump = self._jump_before(at, end)
        after = jump + self.instructions[jump].x
        if not jump < after <= end:
            raise _Unfollowed
        stack += self.recorder.choose(
            stack.pop(), lambda: self.follow(at + 1, jump, []), lambda: self.follow(jump + 1, after, [])
        )
        return after

    def _loop(self, at: int, end: int, stack: list[Any]) -> int:
        jump = self._jump_before(at, end)
        _counter, most_trips, condition, *carried = _take(stack, self.instructions[at].n + 1)
        # The body leaves the next condition below what it carries round.
        stack += self.recorder.loop(
            [most_trips, condition], carried, lambda counter, inner: self.follow(at + 1, jump, [counter, *inner])[1:]
        )
        return jump + 1

    def _apply(self, instruction: Instruction, following: Instruction | None, stack: list[Any]) -> None:
        x, n, recorder = instruction.x, instruction.n, self.recorder
        match instruction.opcode:
            case "OP" | "OPN":
                self._operator(instruction, following, stack)
            case "LOAD":
                stack.append(self.registers[x])
            case "MOVE":
                stack.append(self.registers.pop(x))
            case "STORE" | "STOREN":
                self.registers.update(enumerate(_take(stack, n if instruction.opcode == "STOREN" else 1), x))
            case "DROP":
                stack.pop()
            case "DROPR":
                self.registers.pop(x, None)
            case "WARN":
                _take(stack, 2)
            case "LOADC":
                stack.append(self.operands.of(self.parsed.constants[x], f"{self.parsed.constants_stem}{x}", True))
            case "GET_ATTR" if type(stack[-1]) is tuple:
                pass  # The tensors of a packed object stand for each of its attributes.
            case "GET_ATTR" if type(stack[-1]) is Module and not stack[-1].attributes:
                stack.append(stack.pop().packed)
            case "GET_ATTR" if type(stack[-1]) is Module:
                module = stack.pop()
                name = list(module.attributes)[x]
                stack.append(recorder.attribute(module.path, name, self.operands.attribute(module, name)))
            case "SET_ATTR" if type(stack[-2]) is Module:
                module, value = _take(stack, 2)
                recorder.set_attribute(module.path, list(module.attributes)[x], value)
            case "LIST_CONSTRUCT":
                stack.append(_take(stack, n))
            case "TUPLE_CONSTRUCT":
                stack.append(tuple(_take(stack, x)))
            case "NAMED_TUPLE_CONSTRUCT":
                stack.append(tuple(_take(stack, n)))
            case "DICT_CONSTRUCT":
                stack.append(recorder.call("dict", _take(stack, n)))
            case "LIST_UNPACK":
                stack += recorder.unpack(stack.pop(), x)
            case "FORMAT":
                stack.append(recorder.call("format", _take(stack, x)))
            case "UN_INITIALIZED":
                stack.append(None)
            case opcode if opcode in _OPERATORS:
                name, count = _OPERATORS[opcode]
                stack.append(recorder.call(name, _take(stack, count)))
            case _:
                raise _Unfollowed

    def _operator(self, instruction: Instruction, following: Instruction | None, stack: list[Any]) -> None:
        """Record an operator. The file does not say how many results it has, but several are always stored at once."""
        full_name = self.parsed.method.operators[instruction.x].partition(".")[0]
        domain, _, name = full_name.rpartition("::")
        domain = "" if domain in ("aten", "prim") else domain
        count = instruction.n if instruction.opcode == "OPN" else self.parsed.argument_counts[instruction.x]
        arguments = _take(stack, count)
        results = following.n if following and following.opcode == "STOREN" else 1
        if name == "TupleUnpack":
            stack += self.recorder.unpack(arguments[0], results)
        elif results > 1:
            stack += self.recorder.emit(name, arguments, domain=domain, results=results)
        else:
            result = self.recorder.call("__getitem__" if name == "TupleIndex" else name, arguments, domain=domain)
            stack += [] if full_name in _WITHOUT_RESULT else [result]


def _take(stack: list[Any], count: int) -> list[Any]:
    if not 0 <= count <= len(stack):
        raise _Unfollowed
    return [stack.pop() for _ in range(count)][::-1]
