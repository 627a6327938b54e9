"""The pickle opcode loop. It imports nothing, calls nothing and allocates nothing that a file merely declares.

It accepts whatever either of Python's unpicklers accepts, the one in C or the one in Python. Where it cannot follow
them, the result has a `doubt`. The scan relies on that, and tests/fuzz/differential.py checks it.
"""

import codecs
import re
from collections import defaultdict
from functools import lru_cache
from itertools import repeat
from struct import Struct
from struct import error as StructError
from typing import Any

from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.damage import MALFORMED
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.readers.pickles import joblib_arrays
from tensorloupe.engine.readers.pickles.nodes import (
    Call,
    Dict,
    Global,
    LongValue,
    Oddity,
    OldString,
    Persistent,
    Pickle,
    Set,
    named,
)
from tensorloupe.engine.support import jobs

WINDOW = 1 << 15
INLINE = 1 << 11  # Longer bytes and strings stay in the file.
MARGIN = INLINE + 16  # No opcode that starts in the window reads further past its end than this.
RECALLED = 1 << 18  # The result of the last pickle of up to this many bytes is kept.
SHORTEST_RECALLED = 64  # A tiny pickle is quick to read again, and must not displace the one that is recalled.
LONGEST_LINE = 1 << 28
LONGEST_NUMBER = 1024  # This counts bytes or digits.
PIECE = 1 << 20  # The end of a long line is searched for in reads of this size.

_CUT_SHORT = "the pickle is cut short"
_BAD_FRAME = "its frames do not fit its instructions, and unpicklers differ in how they read that"
_NUMBER_CHARACTERS = re.compile(rb"[\s0-9a-fA-FxXoOL_.+-]*")
_C_OCTAL = re.compile(rb"\s*[+-]?0[0-7]+")

_u16, _u32, _i32, _f64 = (Struct(code).unpack_from for code in ("<H", "<I", "<i", ">d"))
# These opcodes have a length and then a payload. Each maps to the width of the length and the kind of payload.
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
    """The pickle is broken at a place where Python's unpicklers fail too."""


class _UnknownOpcode(_Broken):
    """An opcode does not exist. Python's unpicklers fail there wherever the frames end, since it is a single byte."""


class _GivenUp(Exception):
    """The machine stops at a place where Python's unpicklers may read on."""


def run(source: Source, start: int, end: int) -> Pickle:
    """Read the pickle at `start`. One that breaks off has an `error`, and keeps what was seen until then."""
    if SHORTEST_RECALLED < end - start <= RECALLED:
        return _run_or_recall(source, start, end)
    return _run(source, start, end)


def run_with_any_memo(source: Source, start: int, end: int) -> Pickle:
    """Read the pickle at `start` as an unpickler would that has been used before, and has kept its memo."""
    machine = _Machine(source, start, end)
    machine.memo = defaultdict(lambda: Persistent(None))
    return _finish(machine)


def run_as_joblib(source: Source, start: int, end: int) -> Pickle:
    """Read the pickle at `start` as joblib would, which finds the bytes of each array among the opcodes."""
    return _finish(_JoblibMachine(source, start, end))


def _run(source: Source, start: int, end: int) -> Pickle:
    return _finish(_Machine(source, start, end))


def _finish(machine: "_Machine") -> Pickle:
    """Run a machine to its end, and record in its pickle why it broke off, if it did."""
    pickle = machine.pickle
    try:
        machine.run()
    except _GivenUp as error:
        pickle.error = pickle.doubt = str(error)
    except _UnknownOpcode as error:
        pickle.error = str(error)
    except (_Broken, IndexError, KeyError, ValueError, StructError) as error:
        pickle.error = str(error) if isinstance(error, _Broken) else "the pickle is malformed"
        pickle.lacks_memo = isinstance(error, KeyError)
        if machine.frame_end is not None and machine.frame_end < machine.end:
            pickle.doubt = pickle.error  # The instruction that failed may reach across the frame's end.
    return pickle


_run_or_recall = lru_cache(maxsize=1)(_run)  # The scan reads what the reader has just read.


class _Machine:
    """The state of an unpickler whose stack holds inert nodes."""

    def __init__(self, source: Source, start: int, end: int) -> None:
        self.source, self.end = source, end
        self.pickle = Pickle(source, start)
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []  # These are the stacks below each open MARK.
        self.memo: dict[int, Any] = {}
        self.data = b""  # This is the window: the bytes that are in memory. Every `at` is an offset in it.
        self.base = start  # The window starts at this offset in the source.
        self.length = 0  # This is the window's length without its margin.
        self.frame_end: int | None = None
        self.lacks_buffers = False
        self.work = 0  # This counts the bytes of opcodes that have been run, without their long payloads.

    def run(self) -> None:
        """Run opcodes until STOP.

        The opcodes that make up nearly all of a checkpoint are written out here, the most frequent first, since a
        method call for each would double the time. `step` runs the others.
        """
        stack, marked, memo = self.stack, self.marked, self.memo
        calls, references = self.pickle.calls, self.pickle.references
        data, at, limit = b"", 0, 0
        for _ in repeat(None, limits.PICKLE_OPCODES):
            if at >= limit:
                self.stack = stack
                data, at, limit = self.window_at(at)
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
                self.stop(stack.pop(), at + 1)
                return
            elif op == 0x95:  # FRAME
                at, limit = self.frame(at + 1), 0
            else:
                self.stack = stack
                at = self.step(op, at + 1)
                stack = self.stack
        raise _GivenUp(limits.exceeded("pickle", limits.PICKLE_OPCODES, "instructions"))

    def window_at(self, at: int) -> tuple[bytes, int, int]:
        """Return a window that holds the opcode at `at`, its place there, and where to call this again."""
        if self.frame_end is not None and self.base + at >= self.frame_end:
            if self.base + at > self.frame_end:
                self.pickle.doubt = _BAD_FRAME
            self.frame_end = None
        if at >= self.length:
            self.move_window(at)
            at = 0
        if self.frame_end is None:
            return self.data, at, self.length
        return self.data, at, min(self.length, self.frame_end - self.base)

    def move_window(self, at: int) -> None:
        """Read a new window that starts at `at` in the present one."""
        jobs.breathe()
        self.base += at
        self.work += at
        left = self.end - self.base
        self.pickle.saw_end |= left <= WINDOW + MARGIN
        if left <= 0:
            raise _Broken(_CUT_SHORT)
        if self.work > limits.PICKLE_BYTES:
            raise _GivenUp(limits.exceeded("pickle", limits.PICKLE_BYTES, "bytes of instructions"))
        self.length = min(WINDOW, left)
        self.data = bytes(self.source.read(self.base, min(self.length + MARGIN, left))).ljust(self.length + MARGIN)

    def frame(self, at: int) -> int:
        """Note where a frame ends. The C unpickler skips bytes if an instruction reaches across that place."""
        start = self.base + at + 8
        if self.frame_end is not None and self.frame_end != start:
            self.pickle.doubt = _BAD_FRAME
        self.frame_end = start + int.from_bytes(self.data[at : at + 8], "little")
        if self.frame_end > self.end:
            self.frame_end = None
            self.pickle.saw_end = True
        return at + 8

    def stop(self, value: Any, at: int) -> None:
        """Record the pickle's result, and that it ends at `at`."""
        if self.frame_end not in (None, self.base + at):  # The next pickle might start here or after the frame.
            self.pickle.doubt = _BAD_FRAME
        if self.lacks_buffers:
            raise _Broken("the pickle's data was saved out of band and is not in the file")
        self.pickle.value = value
        self.pickle.end = self.base + at

    def step(self, op: int, at: int) -> int:
        """Run one of the rarer opcodes, whose operand is at `at`, and return where the next opcode is."""
        stack = self.stack
        if op in _COUNTED:
            return self.push_counted(at, *_COUNTED[op])
        match chr(op):
            case "\x80":  # PROTO
                if self.data[at] > 5:
                    raise _Broken(f"pickle protocol {self.data[at]} does not exist")
                return at + 1
            case "N":  # NONE
                stack.append(None)
            case "\x88":  # NEWTRUE
                stack.append(True)
            case "]":  # EMPTY_LIST
                stack.append([])
            case "}":  # EMPTY_DICT
                stack.append(Dict([]))
            case "\x8f":  # EMPTY_SET
                stack.append(Set([]))
            case "\x87":  # TUPLE3
                stack[-3:] = [(stack[-3], stack[-2], stack[-1])]
            case "l":  # LIST
                self.push(self.pop_to_mark())
            case "d":  # DICT
                self.push(Dict(self.pop_to_mark()))
            case "\x91":  # FROZENSET
                self.push(Set(self.pop_to_mark()))
            case "a":  # APPEND
                self.extend([stack.pop()])
            case "e" | "\x90":  # APPENDS, ADDITEMS
                self.extend(self.pop_to_mark())
            case "s":  # SETITEM
                self.set_items(self.pop_several(2))
            case "u":  # SETITEMS
                self.set_items(self.pop_to_mark())
            case "b":  # BUILD
                self.build(stack.pop())
            case "\x81":  # NEWOBJ
                self.call(*self.pop_several(2))
            case "\x92":  # NEWOBJ_EX
                self.call(*self.pop_several(3))
            case "o":  # OBJ
                function, *arguments = self.pop_to_mark()
                self.call(function, tuple(arguments))
            case "c" | "i":  # GLOBAL, INST
                encoding = "utf-8" if op == ord("c") else "ascii"
                module, at = self.name_line(at, encoding)
                attribute, at = self.name_line(at, encoding)
                self.push_global(module, attribute)
                if op == ord("i"):
                    function = stack.pop()
                    self.call(function, tuple(self.pop_to_mark()))
            case "\x93":  # STACK_GLOBAL
                self.push_global(*map(_as_name, self.pop_several(2)))
            case "0" if stack:  # POP
                stack.pop()
            case "0" | "1":  # POP_MARK, and POP with nothing above the mark
                self.pop_to_mark()
            case "2":  # DUP
                stack.append(stack[-1])
            case "\x82" | "\x83" | "\x84":  # EXT1, EXT2, EXT4: a name that is registered in the loading process
                width = 1 << (op - 0x82)
                self.push_global("extension", f"code_{int.from_bytes(self.data[at : at + width], 'little')}")
                return at + width
            case "\x97":  # NEXT_BUFFER: a loader that has the buffers reads on
                self.lacks_buffers = True
                stack.append(b"")
            case "\x98":  # READONLY_BUFFER
                pass
            case "I" | "L" | "F" | "g" | "p":  # INT, LONG, FLOAT, GET, PUT
                return self.number(chr(op), at)
            case "S" | "V":  # STRING, UNICODE
                return self.string(chr(op), at)
            case "P":  # PERSID
                key, at = self.name_line(at, "ascii")
                stack.append(Persistent(key))
                self.pickle.references.append(stack[-1])
            case _:
                raise _UnknownOpcode(f"the pickle has an unknown instruction at byte {self.base + at - 1:,}")
        return at

    def push_counted(self, at: int, width: int, kind: str) -> int:
        """Push the payload that follows a length of `width` bytes, and return where the next opcode is."""
        length = int.from_bytes(self.data[at : at + width], "little")
        at += width
        if self.base + at + length > self.end:
            self.pickle.saw_end = True
            raise _Broken(_CUT_SHORT)
        if length > (LONGEST_NUMBER if kind == "integer" else INLINE):
            self.stack.append(LongValue(self.source, self.base + at, length, kind == "text"))
            self.work -= length
            return at + length
        payload = self.data[at : at + length]
        match kind:
            case "integer":
                self.stack.append(int.from_bytes(payload, "little", signed=True))
            case "text":
                self.stack.append(payload.decode("utf-8", "backslashreplace"))
            case "old":
                self.stack.append(OldString.of(payload))
            case _:
                self.stack.append(payload)
        return at + length

    def measure_line(self, at: int, is_name: bool = False) -> tuple[int, int]:
        """Return the length of the line at `at`, and where the next opcode is."""
        if (stop := self.data.find(b"\n", at)) >= 0:
            return stop - at, stop + 1
        first = self.base + at
        for start in range(first, self.end, PIECE):
            piece = self.source.read(start, min(PIECE, self.end - start))
            if (stop := piece.find(b"\n")) >= 0:
                length = start + stop - first
                return length, at + length + 1
            if is_name and len(piece) == PIECE and b"\0" in piece:  # This spares a search through gigabytes of zeros.
                raise _Broken("the pickle has a name that cannot exist")
            jobs.breathe()
        # The unpickler in Python takes the file's last byte for the newline.
        self.pickle.saw_end = True
        return max(0, self.end - first - 1), self.end - self.base

    def bytes_at(self, at: int, length: int) -> bytes:
        """Return `length` bytes from `at` on, even if they reach past the window."""
        if at + length <= len(self.data):
            return self.data[at : at + length]
        return bytes(self.source.read(self.base + at, length))

    def name_line(self, at: int, encoding: str) -> tuple[str, int]:
        """Return the line at `at` as a name, shortened if it is long, and where the next opcode is."""
        length, after = self.measure_line(at, is_name=True)
        text = codecs.getincrementaldecoder(encoding)().decode(self.bytes_at(at, min(length, INLINE)), length <= INLINE)
        if length > INLINE:
            self.work -= length
            text += "…"
        return text, after

    def string(self, op: str, at: int) -> int:
        """Push the operand of STRING or UNICODE, and return where the next opcode is."""
        if op == "S" and self.data[at] not in b"'\"":
            raise _Broken("the pickle has a string without quotes")
        length, after = self.measure_line(at)
        if self.base + after >= self.end:
            raise _Broken(_CUT_SHORT)
        if length > LONGEST_LINE:
            raise _GivenUp(limits.exceeded("pickle", LONGEST_LINE, "bytes in one line"))
        line = self.bytes_at(at, length)
        if op == "S":
            self.stack.append(OldString.of(codecs.escape_decode(line[1:-1])[0]))
        else:
            self.stack.append(line.decode("raw-unicode-escape").encode(errors="backslashreplace").decode())
        return after

    def number(self, op: str, at: int) -> int:
        """Run an opcode of protocol 0 whose operand is a number, and return where the next opcode is."""
        spelling = self.data[at : min(at + LONGEST_NUMBER + 1, self.end - self.base)]
        spelling = spelling.partition(b"\n")[0].partition(b"\0")[0]  # For the C unpickler, a NUL ends it too.
        if len(spelling) <= LONGEST_NUMBER:
            self.short_number(op, spelling)
        elif not _NUMBER_CHARACTERS.fullmatch(spelling):
            raise ValueError(spelling)
        elif op in "gp":
            raise _GivenUp(limits.exceeded("pickle", LONGEST_NUMBER, "digits in a memo index"))
        else:
            self.stack.append(LongValue(self.source, self.base + at, len(spelling), False))
        length, after = self.measure_line(at)
        self.work -= length
        return after

    def short_number(self, op: str, spelling: bytes) -> None:
        """Run INT, LONG, FLOAT, GET or PUT with an operand that is short enough to convert."""
        match op:
            case "I" if spelling in (b"00", b"01"):
                self.stack.append(spelling == b"01")
            case "I" if _C_OCTAL.fullmatch(spelling):
                self.stack.append(int(spelling, 8))
            case "I":
                self.stack.append(int(spelling or b"0", 0))
            case "L":
                self.stack.append(int(spelling.removesuffix(b"L"), 0))
            case "F":
                self.stack.append(float(spelling))
            case "g":
                self.stack.append(self.memo[int(spelling)])
            case "p":
                value, index = self.stack[-1], int(spelling)
                if index < 0:
                    raise ValueError(index)
                if index >= 1 << 32:  # Larger numbers can be chosen so that their hashes collide.
                    raise _GivenUp(limits.exceeded("pickle", 1 << 32, "memo entries"))
                self.memo[index] = value

    def push(self, value: Any) -> None:
        """Push a value. Unlike `stack.append(...)`, this finds the stack after `pop_to_mark` has replaced it."""
        self.stack.append(value)

    def pop_several(self, count: int) -> list[Any]:
        """Remove the top `count` values, and return them in the order in which they were pushed."""
        return [self.stack.pop(position) for position in range(-count, 0)]

    def pop_to_mark(self) -> list[Any]:
        """Remove the last MARK, and return the values that were above it."""
        items, self.stack = self.stack, self.marked.pop()
        return items

    def push_global(self, module: str, attribute: str) -> None:
        self.stack.append(named(module, attribute))
        self.pickle.globals.append(self.stack[-1])

    def call(self, function: Any, arguments: Any, keywords: Any = None) -> None:
        """Record a call, and push the node that stands for its result."""
        self.stack.append(Call(function, arguments, keywords))
        self.pickle.calls.append(self.stack[-1])

    def extend(self, items: list[Any]) -> None:
        """Append items to the node on top of the stack."""
        target = self.stack[-1]
        if type(target) is list:
            target += items
        elif type(target) in (Set, Call):
            target.appended = target.appended or []
            target.appended += items
        else:
            self.pickle.oddities.append(Oddity("appends to", target, items))

    def set_items(self, items: list[Any]) -> None:
        """Add alternating keys and values to the node on top of the stack."""
        target = self.stack[-1]
        if type(target) in (Dict, Call):
            target.items = target.items or []
            target.items += items
        else:
            self.pickle.oddities.append(Oddity("sets items of", target, items))
        if len(items) % 2:  # The unpickler in Python has set the whole pairs by now.
            raise _Broken("the pickle has a key without a value")

    def build(self, state: Any) -> None:
        """Set the state of the node on top of the stack."""
        target = self.stack[-1]
        if type(target) is Call and target.state is None:
            target.state = state
        else:
            self.pickle.oddities.append(Oddity("changes the state of", target, [state]))


class _JoblibMachine(_Machine):
    """joblib's unpickler, which replaces the description of an array by the array whose bytes follow it."""

    def step(self, op: int, at: int) -> int:
        after = super().step(op, at)
        if op != ord("b") or not joblib_arrays.is_wrapper(wrapper := self.stack[-1]):
            return after
        start = self.base + after
        try:
            if joblib_arrays.holds_objects(wrapper):
                self.stack[-1], end = self.inner_pickle(start)
            else:
                self.stack[-1], end = joblib_arrays.array_after(wrapper, Span(self.source, start, self.end))
        except MALFORMED as fault:
            raise _Broken(f"joblib's description of an array is wrong ({fault})") from fault
        self.work -= end - start  # The window will move past the array, which is no work.
        return end - self.base

    def inner_pickle(self, start: int) -> tuple[Any, int]:
        """Read the plain pickle of an array of objects as a part of this one. Return its value and where it ends."""
        inner = _run(self.source, start, self.end)
        self.work += inner.end - start
        self.pickle.globals += inner.globals
        self.pickle.calls += inner.calls
        self.pickle.oddities += inner.oddities
        if inner.doubt:
            raise _GivenUp(inner.doubt)
        if inner.error:
            raise _Broken(inner.error)
        return inner.value, inner.end


def _as_name(node: Any) -> str:
    """Return an operand of STACK_GLOBAL as text, shortened if it is long."""
    if isinstance(node, str):
        return str(node)
    if type(node) is LongValue:
        return node.text(INLINE) + "…"
    if type(node) in (Global, Call, Persistent):
        raise _GivenUp("the pickle imports something whose name is only known once it runs")
    raise _Broken("the pickle imports something whose name is not text")
