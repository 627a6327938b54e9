"""Giving a torch program's checkpoint a graph that is built when it is first asked for."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.graph import Graph, Node, built_once
from tensorloupe.engine.core.sections import Text
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import damage
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder
from tensorloupe.engine.support.errors import TensorloupeError

if TYPE_CHECKING:
    from tensorloupe.engine.readers.torch.mobile.methods import ParsedMethod


def with_graph(checkpoint: Checkpoint, build: Callable[[], Graph]) -> Checkpoint:
    """Return a checkpoint with a graph. A program that cannot be followed at all is one box."""

    def read_graph() -> Graph:
        try:
            return build()
        except (TensorloupeError, RecursionError, *damage.MALFORMED) as error:
            box = Node("program", "Program (not followed)", tuple(checkpoint.tensors), ("output",))
            return Graph(
                [box], (), box.outputs, notes=(f"The program could not be followed: {damage.describe(error)}",)
            )

    return structs.replace(checkpoint, read_graph=built_once(read_graph))


def with_script_graph(
    checkpoint: Checkpoint,
    file: Blob,
    module: Any,
    rebuilders: tuple[Rebuilder, Rebuilder],
    texts: Mapping[str, Text],
    constants: Any = (),
    methods: Sequence["ParsedMethod"] = (),
) -> Checkpoint:
    """Return a TorchScript or mobile checkpoint with the graph of its bytecode or else of its code.

    Args:
        checkpoint: The checkpoint, with all its tensors.
        file: Its file.
        module: The node of its top module.
        rebuilders: What makes the tensors of the module, and those of the constants.
        texts: Its source files.
        constants: The node of the constants that its code refers to.
        methods: Its bytecode. Before version 6, that does not say how many operands an operator takes.
    """

    def build() -> Graph:
        from tensorloupe.engine.readers.torch.graphs.bytecode import bytecode_graph
        from tensorloupe.engine.readers.torch.graphs.modules import Module, Operands
        from tensorloupe.engine.readers.torch.graphs.script import script_graph

        operands = Operands(file, checkpoint.tensors, *rebuilders)
        root = operands.of(module, "")
        if type(root) is not Module:
            raise ValueError("its top module has no attributes")
        if any(parsed.argument_counts for parsed in methods) or (methods and not texts):
            return bytecode_graph(root, methods, operands)
        return script_graph(root, constants or (), texts, operands)

    return with_graph(checkpoint, build)
