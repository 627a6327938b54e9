"""Finding what a TensorFlow model does beyond computing, in its graphs, all their functions and its Keras metadata."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import Level, ScanFinding
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.readers.common import damage
from tensorloupe.engine.readers.common.protobuf import Wire
from tensorloupe.engine.readers.keras import code
from tensorloupe.engine.readers.tensorflow import operations, program, reading, tensors
from tensorloupe.engine.readers.tensorflow.program import Operation, Program
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import shorten

_SAVER_SCOPE = re.compile(r"(^|/)save(_\d+)?/")
_START_UP_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer", "train_op")
_MOST_FINDINGS = 200


def inspect(checkpoint: Checkpoint) -> list[ScanFinding]:
    """Return the findings about each of a model's files that holds a program."""
    findings: list[ScanFinding] = []
    for name, kind in checkpoint.details["programs"].items():
        try:
            file = next(path for path in (*checkpoint.files, checkpoint.path) if path.name == name).open_blob()
            with many_reads(), damage.parsing_whole(file, "the graph"):
                findings += _in_keras_metadata(file) if kind == "keras" else _in_file(file, kind)
        except TensorloupeError as error:
            findings.append(ScanFinding("unreadable", name, str(error), None, name))
    return findings


def _in_keras_metadata(file: Blob) -> Iterator[ScanFinding]:
    for saved in Wire(file).root().messages(1):
        yield from code.in_config(saved.text(5), file.path.name, needs_classes=False)


def _in_file(file: Blob, kind: str) -> Iterator[ScanFinding]:
    wire = Wire(file)
    for source in reading.programs_in(wire, kind):
        yield from _in_program(source, file.path.name)
        for saved in source.meta.message(7).messages(1):  # Before TensorFlow 2.5, Keras kept its metadata here.
            if metadata := saved.message(4).text(3):
                yield from code.in_config(metadata, file.path.name, needs_classes=False)
    if wire.full_size > file.size:
        raise EOFError


def _in_program(source: Program, file_name: str) -> list[ScanFinding]:
    """Return a finding for each different call that reaches outside the model."""
    effect_of = cache(operations.effect_of)
    functions = {function.name for function in source.functions}
    reach = _Reach(source)
    graphs = [(file_name, source.operations)]
    graphs += [(f"{file_name} › {shorten(function.name, 80)}", function.operations) for function in source.functions]
    findings: dict[tuple[str, str], ScanFinding] = {}
    for where, graph in graphs:
        by_name = {operation.name: operation for operation in graph}
        for operation in jobs.paced(graph):
            operator = operation.operator
            is_call = operator in functions and not operations.is_known(operator)
            if not is_call and (effect := effect_of(operator) or _effect_of_use(operation, reach)):
                name = shorten(operator, 100)
                call = f"{name}({', '.join(_arguments(operation, by_name))})"
                key = name, call if len(findings) < _MOST_FINDINGS and effect[0] == "dangerous" else ""
                findings.setdefault(key, ScanFinding(effect[0], name, effect[1], call, where))
    return list(findings.values())


def _effect_of_use(operation: Operation, reach: "_Reach") -> tuple[Level, str] | None:
    """Judge the operations that ordinary models have too, by where or how they are used."""
    if operation.operator in operations.SAVING and (operation in reach.in_use or operation in reach.in_restoring):
        return "dangerous", operations.WRITES
    if operation.operator in operations.RESTORING and operation in reach.in_use:
        return "dangerous", operations.READS
    if operation.operator == "PrintV2" and "://" in operation.attribute("output_stream").text(program.TEXT):
        return "dangerous", operations.WRITES
    return None


def _arguments(operation: Operation, graph: dict[str, Operation]) -> Iterator[str]:
    """Yield the first inputs of an operation, with texts spelt out, and its attributes that are texts."""
    for name in map(program.producer, operation.inputs[:4]):
        value = graph[name].attribute("value").message(program.TENSOR) if name in graph else None
        texts = value.texts(tensors.STRINGS) if value else []
        yield repr(shorten(texts[0], 200)) if texts else shorten(name, 80)
    for key, setting in list(operation.attributes.items())[:10]:
        if text := setting.text(program.TEXT):
            yield f"{shorten(key, 40)}={shorten(text, 200)!r}"


class _Reach:
    """Which operations run when the model is used, and when it is restored. The others run only to save it."""

    def __init__(self, source: Program) -> None:
        self._main: dict[str, list[Operation]] = defaultdict(list)
        for operation in jobs.paced(source.operations):
            self._main[operation.name].append(operation)
        self._functions: dict[str, list[Operation]] = defaultdict(list)
        for function in source.functions:
            self._functions[function.name] += function.operations
        saver = source.meta.message(3)
        self.in_restoring = self._needed_by([saver.text(3)])
        of_saver = self.in_restoring | self._needed_by([saver.text(2)])
        wanted = [info.text(1) for _, outputs in source.signatures.values() for info in outputs.values()]
        collections = source.meta.mapping(4)
        wanted += [
            name for key in _START_UP_COLLECTIONS if key in collections for name in collections[key].message(1).texts(1)
        ]
        if not source.signatures:  # Any node may then be asked for, but a Saver's are told by their scope.
            others = (operation for operation in source.operations if operation not in of_saver)
            wanted += [operation.name for operation in others if not _SAVER_SCOPE.search(operation.name)]
        # A function can be called from Python, whether or not a signature leads to it.
        callable_operations = [operation for body in self._functions.values() for operation in body]
        self.in_use = self._needed_by(wanted, [op for op in callable_operations if op not in of_saver])

    def _needed_by(self, names: Iterable[str], in_functions: Sequence[Operation] = ()) -> set[Operation]:
        """Return all that has to run for some values of the main graph, and for some operations of functions."""
        found: set[Operation] = set()
        pending = [(operation, True) for name in names for operation in self._main.get(program.producer(name), ())]
        pending += [(operation, False) for operation in in_functions]
        entered: set[str] = set()
        for operation, is_in_main in pending:
            jobs.breathe()
            if operation in found:
                continue
            found.add(operation)
            for name in operation.inputs if is_in_main else ():
                pending += [(feeder, True) for feeder in self._main.get(program.producer(name), ())]
            called = {operation.operator, *(name for _, name in operation.functions())} if self._functions else set()
            for name in called - entered:
                entered.add(name)
                pending += [(inner, False) for inner in self._functions.get(name, ())]
        return found
