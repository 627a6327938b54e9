"""Reading a TFLite model: its subgraphs, their operators and its metadata."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.graph import FUNCTION, Graph, Node, ValueType
from tensorloupe.engine.core.sections import Fact
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import damage, flatbuffer_ends, flatbuffers, limits
from tensorloupe.engine.readers.common.flatbuffers import Table
from tensorloupe.engine.readers.common.graph_models import GraphModel
from tensorloupe.engine.readers.common.module_paths import scope_in_name
from tensorloupe.engine.readers.common.node_options import NodeOption, options_of
from tensorloupe.engine.readers.containers import zip as zip_format
from tensorloupe.engine.readers.tflite import schema
from tensorloupe.engine.readers.tflite.constants import Constants
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem
from tensorloupe.engine.support.text import plural, size_text, some

_LONGEST_TEXT = 1 << 16
_UNSET_IF_ZERO = ("fused_activation_function", "quantized_bias_type", "weights_format")


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of a TFLite file. Its graph is the first subgraph."""
    with flatbuffers.parsing(file):
        return _Reader(file).checkpoint()


class _Reader:
    def __init__(self, file: Blob) -> None:
        self.model = GraphModel(file)
        self.root = flatbuffers.model_buffer(file).root()
        self.subgraphs = self.root.tables(schema.Model.SUBGRAPHS)
        self.codes = [_operator_of(code) for code in self.root.tables(schema.Model.OPERATOR_CODES)]
        self.constants = Constants(self.model, self.root)
        self._graphs: dict[int, Graph | None] = {}
        self._depth = 0
        tensors = [subgraph.tables(schema.Subgraph.TENSORS) for subgraph in self.subgraphs]
        # Where names are repeated, the constants get theirs first.
        constants = [self.constants.add_all(tables) for tables in tensors]
        self.names = [
            [known.get(number) or self._add_value(table, number) for number, table in jobs.paced(enumerate(tables))]
            for tables, known in zip(tensors, constants, strict=True)
        ]

    def checkpoint(self) -> Checkpoint:
        model = self.model
        main = self._graph(0) if self.subgraphs else None
        if main is None:
            raise ValueError("it has no subgraph")
        if others := [number for number in range(len(self.subgraphs)) if number not in self._graphs]:
            names = (self.subgraphs[number].string(schema.Subgraph.NAME) or str(number) for number in others)
            model.notes.append(f"This is the first subgraph. It does not call {some(names)}.")
            for number in others:
                self._graph(number)
        self._read_metadata()
        model.problems += self._trailing()
        signatures = [table.string(schema.Signature.KEY) for table in self.root.tables(schema.Model.SIGNATURES)]
        if version := model.metadata.get("min_runtime_version"):
            model.needs.append(Fact("Version", version))
        if len(signatures) > 1:
            model.needs.append(Fact(plural(len(signatures), "signature"), some(signatures, 20)))
        details = {"schema_version": self.root.number(schema.Model.VERSION), "subgraphs": len(self.subgraphs)}
        return model.checkpoint("tflite", main, details | {"signatures": signatures})

    def _trailing(self) -> Iterator[Problem]:
        """Yield a problem if anything follows the model but the zip archive in which its tools attach labels."""
        file, end = self.model.file, self.constants.outer_end
        attached = zip_format.attached_to(file) or range(file.size, file.size)
        yield from damage.unless_padded(file, attached.stop)
        if not end and not self.model.is_cut:
            yield from flatbuffer_ends.trailing(file, attached.start)
        elif end and end < damage.start_of_padding(file, attached.start):
            yield damage.trailing(file, end)

    def _add_value(self, table: Table, number: int) -> str:
        name = self.model.new_name(table.string(schema.Tensor.NAME) or f"tensor_{number}")
        lengths = table.numbers(schema.Tensor.SHAPE_SIGNATURE, "i") or table.numbers(schema.Tensor.SHAPE, "i")
        dtype = schema.DTYPES.get(table.number(schema.Tensor.TYPE, "b"), "unknown")
        self.model.types[name] = ValueType(dtype, tuple(None if length < 0 else length for length in lengths))
        return name

    def _graph(self, number: int) -> Graph | None:
        """Return a subgraph, or None while it is being read, as when it calls itself."""
        if number not in self._graphs:
            self._graphs[number] = None
            self._depth += 1
            limits.check(self.model.file, "graph", self._depth, limits.NESTING, "levels")
            table, names = self.subgraphs[number], self.names[number]
            nodes = [self._node(operator, names) for operator in jobs.paced(table.tables(schema.Subgraph.OPERATORS))]
            inputs, outputs = (_values(table, key, names) for key in (schema.Subgraph.INPUTS, schema.Subgraph.OUTPUTS))
            self._graphs[number] = Graph(nodes, inputs, outputs)
            self._depth -= 1
        return self._graphs[number]

    def _node(self, table: Table, names: list[str]) -> Node:
        operator, is_custom = self.codes[table.number(schema.Operator.CODE)]
        inputs, outputs = _values(table, schema.Operator.INPUTS, names), _values(table, schema.Operator.OUTPUTS, names)
        options, known = _options_of(table)
        attributes, called, others = {}, {}, 0
        if options and not is_custom:
            attributes = dict(_attributes(options, known))
            others = _checksum_of_unknown(options, known)
            called = {name: options.number(field) for field, name in enumerate(schema.BODIES.get(operator, ()))}
            if operator == "STABLEHLO_COMPOSITE":
                called[FUNCTION] = options.number(schema.Composite.SUBGRAPH)
        if operator == "STABLEHLO_CUSTOM_CALL":
            self.model.custom_operators.add((options and options.string(schema.Composite.NAME)) or operator)
        if is_custom:
            self.model.custom_operators.add(operator)
            custom = table.vector(schema.Operator.CUSTOM_OPTIONS)
            others = zlib.crc32(table.buffer.read(custom.start, f"{min(custom.length, _LONGEST_TEXT)}s")[0])
            if (start := table.number(schema.Operator.LARGE_OPTIONS_OFFSET, "Q")) > 1:
                place = self.constants.outer_place(start, table.number(schema.Operator.LARGE_OPTIONS_SIZE, "Q"))
                self.model.expect(self.model.file, place.stop)
        self.model.operators[operator] += 1
        bodies = {name: body for name, number in called.items() if (body := self._graph(number))}
        if operator == "IF":  # The branches do not take the condition.
            bodies = {key: structs.replace(body, inputs=(f"{key}?", *body.inputs)) for key, body in bodies.items()}
        name = outputs[0] if outputs else operator
        return Node(
            name, operator, inputs, outputs, attributes, scope_in_name(name), bodies, "custom" * is_custom, others
        )

    def _read_metadata(self) -> None:
        """Keep the entries that are text. Of the others, which are flatbuffers of their own, only the size is shown."""
        file, metadata = self.model.file, self.model.metadata
        if description := self.root.string(schema.Model.DESCRIPTION):
            metadata["description"] = description
        for entry in self.root.tables(schema.Model.METADATA):
            place = self.constants.place_of(entry.number(schema.Metadata.BUFFER))
            size, text = place.stop - place.start, ""
            self.model.expect(file, place.stop)
            if place.stop <= file.size and size <= _LONGEST_TEXT:
                text = self.root.buffer.read(place.start, f"{size}s")[0].rstrip(b"\0").decode(errors="replace")
            is_text = text and text.isprintable() and "\N{REPLACEMENT CHARACTER}" not in text
            metadata[entry.string(schema.Metadata.NAME)] = text if is_text else f"({size_text(size)} of data)"


def _operator_of(code: Table) -> tuple[str, bool]:
    """Return an operator's name, and whether it is a custom one. So is a number that has no name yet."""
    number = max(code.number(schema.OperatorCode.OLD_BUILTIN, "b"), code.number(schema.OperatorCode.BUILTIN, "i"))
    name = schema.OPERATORS.get(number)
    if name in ("CUSTOM", "DELEGATE"):
        return code.string(schema.OperatorCode.CUSTOM) or name, True
    return name or f"BUILTIN_{number}", name is None


def _values(table: Table, field: int, names: list[str]) -> tuple[str, ...]:
    return tuple(names[number] if number >= 0 else "" for number in table.numbers(field, "i"))


def _options_of(operator: Table) -> tuple[Table | None, tuple[NodeOption, ...]]:
    """Return an operator's table of options, and what is known of its fields."""
    for union, field in (("first", schema.Operator.OPTIONS), ("second", schema.Operator.MORE_OPTIONS)):
        if options := operator.table(field):
            return options, options_of("tflite-options.toml", f"{union}-{operator.number(field - 1, 'B')}")
    return None, ()


def _attributes(options: Table, known: Sequence[NodeOption]) -> Iterator[tuple[str, Any]]:
    for option in known:
        if option.kind == "text":
            yield option.name, options.string(option.number)
        elif option.is_list:
            yield option.name, list(options.numbers(option.number, option.kind))
        elif option.kind:
            value = options.number(option.number, option.kind, option.default)
            if value or option.name not in _UNSET_IF_ZERO:
                yield option.name, option.named(bool(value) if option.kind == "?" else value)


def _checksum_of_unknown(options: Table, known: Sequence[NodeOption]) -> int:
    """Return a checksum of the options that are newer than our table of them."""
    first = known[-1].number + 1 if known else 0
    if len(options.offsets) <= first:
        return 0
    fields = [(field, data) for field, data in options.scalars().items() if field >= first]
    return zlib.crc32(repr(fields).encode()) if fields else 0
