"""Finding and parsing the functions in TorchScript's source files. The syntax is Python's, and it is only parsed."""

import ast
import re
import warnings
from collections.abc import Mapping
from textwrap import dedent

from tensorloupe.engine.core.sections import Text
from tensorloupe.engine.readers.torch.torchscript import LONGEST_SOURCE
from tensorloupe.engine.support import jobs

_LINES_AT_ONCE = 200  # Parsing holds the interpreter, and a traced method can have thousands of lines.
_LONGEST_PIECE = 1 << 20
_DEFINITION = re.compile(r"^(?:class (\w+).*|( *)def (\w+)\()", re.MULTILINE)
_HEADER_END = re.compile(r"\)(?: -> .*)?:\n")
_FILE_NAME = "TorchScript"

# Python's opinion of a model's code is of no use to the user.
warnings.filterwarnings("ignore", module=_FILE_NAME)


class Sources:
    """The functions and methods of a program, by names such as `__torch__.net.Block.forward`."""

    def __init__(self, texts: Mapping[str, Text]) -> None:
        self._texts = texts
        self._files: dict[str, dict[str, str]] = {}
        self._parsed: dict[tuple[str, str], ast.FunctionDef | None] = {}

    def function(self, name: str) -> ast.FunctionDef | None:
        module, _, own_name = name.rpartition(".")
        return self._find(module, own_name)

    def method(self, class_name: str, name: str) -> ast.FunctionDef | None:
        module, _, own_name = class_name.rpartition(".")
        return self._find(module, f"{own_name}.{name}")

    def method_names(self, class_name: str) -> list[str]:
        module, _, own_name = class_name.rpartition(".")
        return [name.partition(".")[2] for name in self._definitions(module) if name.startswith(f"{own_name}.")]

    def _find(self, module: str, name: str) -> ast.FunctionDef | None:
        if (module, name) not in self._parsed:
            source = self._definitions(module).get(name)
            try:
                self._parsed[module, name] = _parse(source) if source else None
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                self._parsed[module, name] = None
        return self._parsed[module, name]

    def _definitions(self, module: str) -> dict[str, str]:
        """Return the text of each function in a file, and of each method as `Class.method`."""
        if module not in self._files:
            text = self._texts.get(f"code/{module.replace('.', '/')}.py")
            source = text.read(LONGEST_SOURCE) if text else ""
            starts = list(jobs.paced(_DEFINITION.finditer(source)))
            ends = [start.start() for start in starts[1:]] + [len(source)]
            definitions, owner = {}, ""
            for start, end in zip(starts, ends, strict=False):
                class_name, indent, name = start.groups()
                owner = class_name or owner
                if name:
                    definitions[f"{owner}.{name}" if indent else name] = source[start.start() : end]
            self._files[module] = definitions
        return self._files[module]


def _parse(source: str) -> ast.FunctionDef:
    """Parse a function, a few statements at a time."""
    header = _HEADER_END.search(source)
    if header is None:
        raise ValueError("it has no body")
    (function,) = _statements(source[: header.end() - 1].strip() + " pass")
    if not isinstance(function, ast.FunctionDef):
        raise ValueError("it is not a function")
    function.body = []
    piece: list[str] = []
    for line in dedent(source[header.end() :]).splitlines():
        if len(piece) >= _LINES_AT_ONCE and not line.startswith((" ", "else", "elif")):
            function.body += _statements("\n".join(piece))
            piece = []
        piece.append(line)
    function.body += _statements("\n".join(piece))
    return function


def _statements(text: str) -> list[ast.stmt]:
    jobs.breathe()
    if len(text) > _LONGEST_PIECE:
        raise ValueError("a statement is too long")
    return ast.parse(text, _FILE_NAME).body
