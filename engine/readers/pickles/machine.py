"""The pickle opcode loop. It imports nothing, calls nothing and allocates nothing that a file merely declares."""

import codecs
from functools import lru_cache
from itertools import repeat
from struct import Struct
from struct import error as StructError
from typing import Any

from tensorloupe.engine import jobs
from tensorloupe.engine.readers import limits
from tensorloupe.engine.readers.pickles.nodes import Blob, Call, Dict, OldString, Persistent, Pickle, Set, named
from tensorloupe.engine.sources.base import Source

WINDOW = 1 << 15
INLINE = 1 << 11  # longer bytes and text stay in the file
MARGIN = INLINE + 16  # no opcode that starts in the window reads further than this
RECALLED = 1 << 18  # bytes
LONGEST_LINE = 1 << 28

_u16, _u32, _i32, _f64 = (Struct(code).unpack_from for code in ("<H", "<I", "<i", ">d"))
# Opcode: the width of its length, and what the payload is.
_COUNTED = {
    0x58: (4, "text"),  # BINUNICODE
    0x8D: (8, "text"),  # BINUNICODE8
    0x43: (1, "bytes"),  # SHORT_BINBYTES
    0x42: (4, "bytes"),  # BINBYTES
    0x8E: (8, "bytes"),  # BINBYTES8
    0x96: (8, "bytes"),  # BYTEARRAY8
    0x55: (1, "old"),  # SHORT_BINSTRING
    0x54: (4, "old"),  # BINSTRING
    0x8A: (1, "integer"),  # LONG1
    0x8B: (4, "integer"),  # LONG4
}


class _Broken(Exception):
    pass


def run(source: Source, start: int, end: int) -> Pickle:
    """Read the pickle at `start`. One that breaks off has an `error`, and keeps what was seen until then."""
    return _run_or_recall(source, start, end) if 64 < end - start <= RECALLED else _run(source, start, end)


def _run(source: Source, start: int, end: int) -> Pickle:
    machine = _Machine(source, start, end)
    try:
        machine.run()
    except _Broken as error:
        machine.pickle.error = str(error)
    except (IndexError, KeyError, ValueError, StructError):
        machine.pickle.error = "the pickle is malformed"
    return machine.pickle


_run_or_recall = lru_cache(maxsize=1)(_run)  # the scan reads what the reader has just read


class _Machine:
    def __init__(self, source: Source, start: int, end: int) -> None:
        self.source, self.end = source, end
        self.pickle = Pickle(source, start)
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []  # the stacks below each open MARK
        self.memo: dict[int, Any] = {}
        self.data, self.base = b"", start  # the window, and where it starts
        self.work = 0  # bytes of opcodes, without payloads

    def run(self) -> None:
        """The opcodes that make up nearly all of a checkpoint, by frequency. A call for each would double the time."""
        stack, marked, memo = self.stack, self.marked, self.memo
        calls, references = self.pickle.calls, self.pickle.references
        data, at, limit = b"", 0, 0
        for _ in repeat(None, limits.PICKLE_OPCODES):
            if at >= limit:
                self.stack = stack
                data, at, limit = self.slide(at)
            op = data[at]
            if op == 0x72:  # LONG_BINPUT
                memo[_u32(data, at + 1)[0]] = stack[-1]
                at += 5
            elif op == 0x4B:  # BININT1
                stack.append(data[at + 1])
                at += 2
            elif op == 0x68:  # BINGET
                stack.append(memo[data[at + 1]])
                at += 2
            elif op == 0x28:  # MARK
                marked.append(stack)
                stack = []
                at += 1
            elif op == 0x74:  # TUPLE
                value: Any = tuple(stack)
                stack = marked.pop()
                stack.append(value)
                at += 1
            elif op == 0x52:  # REDUCE
                value = stack.pop()
                stack[-1] = value = Call(stack[-1], value)
                calls.append(value)
                at += 1
            elif op == 0x58 and (length := _u32(data, at + 1)[0]) <= INLINE:  # BINUNICODE
                at += 5 + length
                stack.append(data[at - length : at].decode("utf-8", "backslashreplace"))
            elif op == 0x86:  # TUPLE2
                value = stack.pop()
                stack[-1] = (stack[-1], value)
                at += 1
            elif op == 0x51:  # BINPERSID
                stack[-1] = value = Persistent(stack[-1])
                references.append(value)
                at += 1
            elif op == 0x89:  # NEWFALSE
                stack.append(False)
                at += 1
            elif op == 0x29:  # EMPTY_TUPLE
                stack.append(())
                at += 1
            elif op == 0x94:  # MEMOIZE
                memo[len(memo)] = stack[-1]
                at += 1
            elif op == 0x4D:  # BININT2
                stack.append(_u16(data, at + 1)[0])
                at += 3
            elif op == 0x4A:  # BININT
                stack.append(_i32(data, at + 1)[0])
                at += 5
            elif op == 0x85:  # TUPLE1
                stack[-1] = (stack[-1],)
                at += 1
            elif op == 0x71:  # BINPUT
                memo[data[at + 1]] = stack[-1]
                at += 2
            elif op == 0x6A:  # LONG_BINGET
                stack.append(memo[_u32(data, at + 1)[0]])
                at += 5
            elif op == 0x8C:  # SHORT_BINUNICODE
                length = data[at + 1]
                at += 2 + length
                stack.append(data[at - length : at].decode("utf-8", "backslashreplace"))
            elif op == 0x47:  # BINFLOAT
                stack.append(_f64(data, at + 1)[0])
                at += 9
            elif op == 0x2E:  # STOP
                self.pickle.value, self.pickle.end = stack.pop(), self.base + at + 1
                return
            else:
                self.stack = stack
                at = self.step(op, at + 1)
                stack = self.stack
        raise _Broken(limits.exceeded("pickle", limits.PICKLE_OPCODES, "instructions"))

    def slide(self, at: int) -> tuple[bytes, int, int]:
        """Move the window to `at`, and check the limits."""
        jobs.breathe()
        self.base, self.work = self.base + at, self.work + at
        if self.base >= self.end:
            raise _Broken("the pickle is cut short")
        if self.work > limits.PICKLE_BYTES:
            raise _Broken(limits.exceeded("pickle", limits.PICKLE_BYTES, "bytes of instructions"))
        length = min(WINDOW, self.end - self.base)
        self.data = bytes(self.source.read(self.base, min(length + MARGIN, self.end - self.base))).ljust(
            length + MARGIN
        )
        return self.data, 0, length

    def step(self, op: int, at: int) -> int:
        """Any other opcode, whose operand is at `at`. Returns where the next one is."""
        stack = self.stack
        if op in _COUNTED:
            return self.counted(at, *_COUNTED[op])
        match chr(op):
            case "\x80":  # PROTO
                if self.data[at] > 5:
                    raise _Broken(f"pickle protocol {self.data[at]} does not exist")
                return at + 1
            case "\x95":  # FRAME
                return at + 8
            case "N":
                stack.append(None)
            case "\x88":  # NEWTRUE
                stack.append(True)
            case "]":
                stack.append([])
            case "}":
                stack.append(Dict([]))
            case "\x8f":  # EMPTY_SET
                stack.append(Set([]))
            case "\x87":  # TUPLE3
                stack[-3:] = [(stack[-3], stack[-2], stack[-1])]
            case "l":
                self.push(self.unmark())
            case "d":
                self.push(Dict(self.unmark()))
            case "\x91":  # FROZENSET
                self.push(Set(self.unmark()))
            case "a":
                self.extend([stack.pop()])
            case "e" | "\x90":  # APPENDS, ADDITEMS
                self.extend(self.unmark())
            case "s":
                self.set_items([stack.pop(-2), stack.pop()])
            case "u":
                self.set_items(self.unmark())
            case "b":
                self.build(stack.pop())
            case "\x81":  # NEWOBJ
                self.call(stack.pop(-2), stack.pop())
            case "\x92":  # NEWOBJ_EX
                self.call(stack.pop(-3), stack.pop(-2), stack.pop())
            case "o":  # OBJ
                function, *arguments = self.unmark()
                self.call(function, tuple(arguments))
            case "c" | "i":  # GLOBAL, INST
                module, at = self.line(at)
                attribute, at = self.line(at)
                self.name(module.decode(errors="backslashreplace"), attribute.decode(errors="backslashreplace"))
                if op == ord("i"):
                    self.call(stack.pop(), tuple(self.unmark()))
            case "\x93":  # STACK_GLOBAL
                self.name(stack.pop(-2), stack.pop())
            case "0":  # POP takes a mark when there is nothing above it
                stack.pop() if stack else self.unmark()
            case "1":
                self.unmark()
            case "2":
                stack.append(stack[-1])
            case "\x82" | "\x83" | "\x84":  # EXT1, EXT2, EXT4: a name that is registered in the loading process
                width = 1 << (op - 0x82)
                self.name("extension", f"code_{int.from_bytes(self.data[at : at + width], 'little')}")
                return at + width
            case "\x97":  # NEXT_BUFFER
                raise _Broken("the pickle's data was saved out of band and is not in the file")
            case "\x98":  # READONLY_BUFFER
                pass
            case "I" | "L" | "F" | "S" | "V" | "P" | "g" | "p":
                line, at = self.line(at)
                self.textual(chr(op), line)
            case _:
                raise _Broken(f"the pickle has an unknown instruction at byte {self.base + at - 1:,}")
        return at

    def counted(self, at: int, width: int, kind: str) -> int:
        length = int.from_bytes(self.data[at : at + width], "little")
        at += width
        if self.base + at + length > self.end:
            raise _Broken("the pickle is cut short")
        if kind == "integer" and length > 1024:
            raise _Broken(limits.exceeded("pickle", 1024, "bytes in one integer"))
        if length > INLINE:
            self.stack.append(Blob(self.source, self.base + at, length, kind == "text"))
            self.work -= length
        elif kind == "integer":
            self.stack.append(int.from_bytes(self.data[at : at + length], "little", signed=True))
        else:
            payload = self.data[at : at + length]
            self.stack.append(OldString.of(payload) if kind == "old" else payload)
        return at + length

    def line(self, at: int) -> tuple[bytes, int]:
        if (stop := self.data.find(b"\n", at)) >= 0:
            return self.data[at:stop], stop + 1
        pieces = bytearray()
        for start in range(self.base + at, min(self.end, self.base + at + LONGEST_LINE), 1 << 20):
            piece, newline, _ = self.source.read(start, min(1 << 20, self.end - start)).partition(b"\n")
            pieces += piece
            if newline:
                return bytes(pieces), at + len(pieces) + 1
            jobs.breathe()
        raise _Broken("the pickle is cut short")

    def textual(self, op: str, line: bytes) -> None:
        """The opcodes of protocol 0, whose operand is a line."""
        match op:
            case "I" if line in (b"00", b"01"):
                self.stack.append(line == b"01")
            case "I" | "L":
                self.stack.append(int(line.rstrip(b"L"), 0))
            case "F":
                self.stack.append(float(line))
            case "S":
                self.stack.append(OldString.of(codecs.escape_decode(line[1:-1])[0]))
            case "V":
                self.stack.append(line.decode("raw-unicode-escape").encode(errors="backslashreplace").decode())
            case "P":
                self.stack.append(Persistent(line.decode()))
                self.pickle.references.append(self.stack[-1])
            case "g":
                self.stack.append(self.memo[int(line)])
            case "p" if 0 <= int(line) < 1 << 32:
                self.memo[int(line)] = self.stack[-1]
            case _:
                raise ValueError(line)

    def push(self, value: Any) -> None:
        """For a value whose making may itself switch stacks."""
        self.stack.append(value)

    def unmark(self) -> list[Any]:
        items, self.stack = self.stack, self.marked.pop()
        return items

    def name(self, module: Any, attribute: Any) -> None:
        if not (isinstance(module, str) and isinstance(attribute, str)):
            raise _Broken("the pickle imports something whose name is not plain text")
        self.stack.append(named(str(module), str(attribute)))
        self.pickle.globals.append(self.stack[-1])

    def call(self, function: Any, arguments: Any, keywords: Any = None) -> None:
        self.stack.append(Call(function, arguments, keywords))
        self.pickle.calls.append(self.stack[-1])

    def extend(self, items: list[Any]) -> None:
        target = self.stack[-1]
        if type(target) is list:
            target += items
        elif type(target) in (Set, Call):
            target.appended = target.appended or []
            target.appended += items
        else:
            self.pickle.oddities.append(("appends to", target))

    def set_items(self, items: list[Any]) -> None:
        target = self.stack[-1]
        if len(items) % 2:
            raise _Broken("the pickle has a key without a value")
        if type(target) in (Dict, Call):
            target.items = target.items or []
            target.items += items
        else:
            self.pickle.oddities.append(("sets items of", target))

    def build(self, state: Any) -> None:
        target = self.stack[-1]
        if type(target) is Call and target.state is None:
            target.state = state
        else:
            self.pickle.oddities.append(("changes the state of", target))
