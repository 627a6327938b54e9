"""The scan against Python's own unpicklers: bytes that make one of them call something are never passed as harmless.

Nothing is imported or run. Every name resolves to a class that only records what is done to it.
"""

import io
import pickle
import pickletools
import re
import struct
import warnings
from contextlib import suppress
from pathlib import Path

from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.readers.pickles.legacy import back_to_back
from tensorloupe.engine.scan.scanning import scan_model, try_open

CALL = b"cnoted\ncall\n)R"


def calls_made(unpickler, stream):
    """Return the names that are called while `unpickler` loads pickle after pickle from `stream`."""
    called = []

    def stand_in(name):
        class Recorder:
            def __new__(cls, *arguments, **keywords):
                called.append(name)
                return super().__new__(cls)

            def __call__(self, *arguments):
                return self

            def accept(self, *arguments):
                pass

            __setstate__ = __setitem__ = append = extend = add = accept

        return Recorder

    class Recording(unpickler):
        def find_class(self, module, attribute):
            if "\0" in module + attribute:
                raise ImportError(module)
            return stand_in(f"{module}.{attribute}")

        def persistent_load(self, key):
            return key

    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        while True:
            Recording(stream, encoding="latin-1").load()
    return called


def calls_in_python(data):
    """Return the longest list of calls that any of Python's ways of unpickling makes."""
    readings = [  # The C unpickler reads ahead only from a file that has `peek`.
        calls_made(pickle.Unpickler, io.BytesIO(data)),
        calls_made(pickle.Unpickler, io.BufferedReader(io.BytesIO(data))),
        calls_made(pickle._Unpickler, io.BytesIO(data)),
    ]
    return max(readings, key=len)


def would_exhaust_memory(data):
    """Return whether the real unpicklers would allocate gigabytes for a memo index or a bytearray."""
    operands = re.findall(rb"(?=r(.{4}))", data, re.DOTALL) + re.findall(rb"(?=\x96(.{8}))", data, re.DOTALL)
    is_large = any(int.from_bytes(operand, "little") > 1 << 20 for operand in operands)
    may_be_shifted = re.search(rb"\x95.*[r\x96]", data, re.DOTALL)  # A frame's end can move an operand.
    return is_large or bool(may_be_shifted or re.search(rb"p[\s+0_]*[0-9_]{7}", data))


def check(data, folder):
    """Hold the machine and the scan to Python's reading of `data`, and return whether that makes a call.

    `folder` holds a sound model, beside which the bytes are put.
    """
    if would_exhaust_memory(data) or not (called := calls_in_python(data)):
        return False
    pickles = list(back_to_back(Memory(data), 0, len(data)))
    if not any(each.doubt for each in pickles):
        assert sum(len(each.calls) for each in pickles) >= len(called), data
    side_file = Path(folder, "notes.txt")
    side_file.unlink(missing_ok=True)
    side_file.write_bytes(data)
    model = LocatedModel(DiskPath(folder), DiskPath(folder, "model.safetensors"), is_folder=True)
    assert scan_model(model, try_open(model)).verdict != "safe", data
    return True


def counted(opcode, layout, payload):
    return opcode + struct.pack("<" + layout, len(payload)) + payload


def frame(length):
    return b"\x95" + struct.pack("<Q", length)


# Each is read by at least one of Python's unpicklers, which then goes on to whatever follows.
ODD_PREFIXES = {
    "a long integer": counted(b"\x8b", "I", b"\1" * 1025),
    "a very long integer": counted(b"\x8b", "I", b"\1" * 70_000),
    "an octal INT": b"I010\n",
    "an INT that ends in NUL": b"I1\0x\n",
    "an empty INT": b"I\0\n",
    "a LONG that ends in NUL": b"L1\0x\n",
    "a long LONG": b"L0x" + b"f" * 5000 + b"L\n",
    "a padded INT": b"I" + b" " * 40_000 + b"1\n",
    "a FLOAT that ends in NUL": b"F1.5\0x\n",
    "a long FLOAT": b"F0." + b"1" * 3000 + b"\n",
    "an infinite FLOAT": b"F-Infinity\n",
    "a PUT that ends in NUL": b"Np1\0x\ng1\0y\n",
    "a padded PUT": b"Np" + b" " * 2000 + b"1\n",
    "a STRING with an odd escape": b"S'\\q'\n",
    "a long line": b"V" + b"x" * 70_000 + b"\n",
    "a lone surrogate": counted(b"X", "I", b"\xed\xa0\x80") + b"V\\ud800\n",
    "a module with a hyphen": b"cmy-module\nname\n",
    "a module with a space": b"cmy module\n\n",
    "a long name": b"c" + "é".encode() * 20_001 + b"\nname\n",
    "a long name on the stack": counted(b"X", "I", b"m" * 3000) + counted(b"T", "I", b"n" * 3000) + b"\x93",
    "a name in BINUNICODE8": counted(b"\x8d", "Q", b"m") * 2 + b"\x93",
    "a frame beyond the end": frame(1 << 30),
    "a frame that ends within an operand": frame(3) + b"J\xff\xff" + b"\0\0\0\0",
    "a frame that hides its rest": frame(3) + b"X\xff\xff" + b"\0\0\0\0",
    "a frame that outlasts its pickle": frame(3) + b"N.\xff",
    "many pickles": b"N." * 60,
    "a persistent id": b"Pkey\n",
}
SHORT_PREFIXES = [prefix for prefix in ODD_PREFIXES.values() if len(prefix) < 2000]
_OPCODES = [opcode.code.encode("latin-1") for opcode in pickletools.opcodes]
_WORDS = [
    *(b"N", b"(", b")", b"]", b"}", b"K\1", b"Va\n", b"\x8c\1a", b"U\1a", b"cm\nn\n", b"im\nn\n", b"\x80\4", b"N."),
    *(b"q\0", b"h\0", b"\x94", b"2", b"0", b"t", b"\x85", b"\n", b"\0", b"1", b" ", b"_", b"'", CALL),
]


def random_stream(chance):
    """Return a few opcodes and oddities, now and then damaged, and a call after them."""
    choices = [_WORDS, _WORDS, _WORDS, _OPCODES, SHORT_PREFIXES, [frame(length) for length in range(12)]]
    data = bytearray(b"".join(chance.choice(chance.choice(choices)) for _ in range(chance.randint(1, 6))))
    if chance.random() < 0.3:
        data.insert(chance.randrange(len(data)), chance.choice(b"\0\n 0_-+.LxX'\"\\\xff"))
    return bytes(data) + chance.choice([CALL, CALL + b".", b"(inoted\ncallX"])


def write_model(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    header = b'{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'
    Path(folder, "model.safetensors").write_bytes(counted(b"", "Q", header) + b"\0")
    Path(folder, "config.json").write_text("{}")
