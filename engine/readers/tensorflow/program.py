"""A GraphDef or a MetaGraphDef as operations, functions and signatures. Attributes are read when they are asked for."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from tensorloupe.engine.readers.common.protobuf import Message

# These are the fields of an AttrValue, and of the list in one.
LIST, TEXT, INTEGER, FLOAT, BOOL, TYPE, SHAPE, TENSOR, LISTED_FUNCTION, FUNCTION = range(1, 11)


class Operation:
    """A NodeDef."""

    def __init__(self, message: Message) -> None:
        self.message = message
        self.name, self.operator, self.inputs = message.text(1), message.text(2), message.texts(3)

    @cached_property
    def attributes(self) -> dict[str, Message]:
        return self.message.mapping(5)

    def attribute(self, name: str) -> Message:
        """Return an attribute, which is empty if the operation lacks it."""
        return self.attributes.get(name) or Message(self.message.wire)

    def functions(self) -> Iterator[tuple[str, str]]:
        """Yield each function that the attributes name, after the attribute's own name."""
        for key, value in self.attributes.items():
            if FUNCTION in value:
                yield key, value.message(FUNCTION).text(1)
            elif LIST in value:
                for number, function in enumerate(value.message(LIST).messages(LISTED_FUNCTION)):
                    yield f"{key} {number}", function.text(1)


class Function:
    """A FunctionDef."""

    def __init__(self, message: Message) -> None:
        self._message, self._signature = message, message.message(1)
        self.name = self._signature.text(1)

    @cached_property
    def operations(self) -> list[Operation]:
        return list(map(Operation, self._message.messages(3)))

    def inputs(self) -> list[str]:
        return [argument.text(1) for argument in self._signature.messages(2)]

    def outputs(self) -> list[str]:
        results = {entry.text(1): entry.text(2) for entry in self._message.messages(4)}
        return [results.get(argument.text(1), "") for argument in self._signature.messages(3)]


class Program:
    """A graph with its functions. `meta` is the MetaGraphDef around it, which is empty for a bare GraphDef."""

    def __init__(self, graph: Message, meta: Message | None = None) -> None:
        self.graph, self.meta = graph, meta or Message(graph.wire)

    @classmethod
    def of_meta_graph(cls, meta: Message) -> "Program":
        return cls(meta.message(2), meta)

    @cached_property
    def operations(self) -> list[Operation]:
        """The operations of the main graph, as far as the file goes."""
        operations = []
        with suppress(EOFError):
            for message in self.graph.messages(1):
                operations.append(Operation(message))
        return operations

    @cached_property
    def functions(self) -> list[Function]:
        return list(map(Function, self.graph.message(2).messages(1)))

    @cached_property
    def signatures(self) -> dict[str, tuple[dict[str, Message], dict[str, Message]]]:
        """The TensorInfo of the inputs and of the outputs of each way to call the model."""
        return {name: (signature.mapping(1), signature.mapping(2)) for name, signature in self.meta.mapping(5).items()}


def producer(reference: str) -> str:
    """Return the operation in a reference such as `name:1`, `name:output:0` or `^name`."""
    return reference.removeprefix("^").partition(":")[0]
