"""What is particular to a format, in types that the window and the command line can show without knowing the format."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from tensorloupe.engine.core.sources.base import Source


class Section(Struct, frozen=True, eq=False):
    """A part of a model's description. The window gives each a tab with its title."""

    title: str


class Fact(Struct, frozen=True):
    """A labelled value."""

    label: str
    value: str
    is_fault: bool = False


class FactsSection(Section, frozen=True, eq=False):
    """Lists of facts, each under a heading."""

    groups: Mapping[str, Sequence[Fact]]
    leading: Sequence[str] = ()  # These headings say how the model is used, so an overview of it starts with them.


class Text(Struct, frozen=True):
    """Source code or another text inside a model, which is read when it is looked at."""

    source: Source
    offset: int
    size: int

    def read(self, limit: int) -> str:
        """Return the first `limit` bytes as text."""
        return self.source.read(self.offset, min(self.size, limit)).decode(errors="replace")


class TextsSection(Section, frozen=True, eq=False):
    """Texts by name. They are only ever shown."""

    texts: Mapping[str, Text]


class Instruction(Struct, gc=False):
    """One instruction of a method's bytecode, with its two operands."""

    opcode: str
    x: int
    n: int
    meaning: str = ""  # This is the operator, constant or type that `x` stands for.
    module: str = ""  # This is the submodule that it came from, if the file has debug info.


class Method(Struct):
    """One method of a model that an interpreter runs."""

    name: str
    schema: str = ""
    register_size: int | None = None
    operators: list[str] = []
    constants: list[str] = []
    types: list[str] = []
    instructions: list[Instruction] = []


class BytecodeSection(Section, frozen=True, eq=False):
    """A model's bytecode, and the operators that a runtime needs for it."""

    version: int
    methods: Sequence[Method]
    operators: Sequence[str]
    extra_files: Mapping[str, int]  # This has the size of each, by name.
    is_for_torch: bool = True  # Otherwise it is for another runtime, of which the installed torch says nothing.
