"""The readers of TensorFlow's three kinds of model."""

from collections import Counter
from collections.abc import Callable, Mapping

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.graph import Graph, built_once
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sections import Fact, FactsSection
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.places import folders
from tensorloupe.engine.readers.common import damage, impostors
from tensorloupe.engine.readers.common.interfaces import type_text
from tensorloupe.engine.readers.common.protobuf import Message, Wire
from tensorloupe.engine.readers.tensorflow import constants, graph, variables
from tensorloupe.engine.readers.tensorflow.program import Program
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import shorten

_VARIABLES = "variables/variables.index"
_KERAS_METADATA = "keras_metadata.pb"
_SAVED_WITH_IT = (_KERAS_METADATA, "fingerprint.pb")


def programs_in(wire: Wire, kind: str) -> list[Program]:
    """Return the programs in a file whose `kind` is `graph`, `meta graph` or `saved model`."""
    root = wire.root()
    if kind == "graph":
        return [Program(root)]
    return list(map(Program.of_meta_graph, [root] if kind == "meta graph" else root.messages(2)))


def read_checkpoint(index: Blob) -> Checkpoint:
    """Return a checkpoint's variables, with the graph of the `.meta` file beside it if there is one."""
    checkpoint = variables.read(index)
    name = index.path.name.removesuffix(".index") + ".meta"
    if not index.path.with_name(name).is_file():
        return structs.replace(checkpoint, details={"programs": {}})
    try:
        meta = folders.inside(index.path.parent, name).open_blob()
    except TensorloupeError as error:
        problems = (*checkpoint.problems, Problem.from_error(error))
        return structs.replace(checkpoint, details={"programs": {}}, problems=problems)
    return structs.replace(
        checkpoint,
        files=(*checkpoint.files, meta.path),
        details={"programs": {name: "meta graph"}},
        read_graph=_graph_reader(meta, "meta graph", checkpoint.tensors, checkpoint.own_names),
    )


def read_frozen(file: Blob) -> Checkpoint:
    """Return the constants of a GraphDef and of its functions."""
    wire = Wire(file)
    with many_reads(), damage.parsing_whole(file, "the graph"):
        (source,) = programs_in(wire, "graph")
        tensors, problems = _constants(source, file)
        counts = Counter(operation.operator for operation in source.operations)
    if wire.full_size > file.size:  # Whatever came after the cut is not known.
        problems.append(damage.cut_short(file, wire.full_size, (), exact=False))
    operators = [Fact(shorten(operator, 100), f"{count:,}") for operator, count in counts.most_common(500)]
    return Checkpoint(
        path=file.path,
        format="tf-graph",
        tensors=tensors,
        details={"programs": {file.path.name: "graph"}},
        sections=(FactsSection("TensorFlow", {"Operators": operators}),),
        read_graph=_graph_reader(file, "graph", tensors, {}),
        problems=tuple(problems),
    )


def read_saved_model_folder(marker: Location) -> Checkpoint:
    """Return the SavedModel whose `saved_model.pb` this is."""
    file = folders.inside(marker.parent, marker.name).open_blob()
    if not file.head(1).startswith((b"\x08", b"\x12")):
        impostors.refuse(file)
    checkpoint = read_saved_model(file)
    return structs.replace(checkpoint, files=(marker, *checkpoint.files))


def read_saved_model(file: Blob) -> Checkpoint:
    """Return a SavedModel's variables or, if it was frozen and has none, its constants."""
    wire, folder = Wire(file), file.path.parent
    with many_reads(), damage.parsing_whole(file, "the graph"):
        sources = programs_in(wire, "saved model")
        if wire.full_size > file.size and not (folder / _VARIABLES).is_present():
            raise EOFError
        if not sources:
            raise TensorloupeError("this SavedModel has no graph.", DOWNLOAD_AGAIN, where=file.path)
        checkpoint = _weights_of(sources[0], file)
        is_cut = wire.full_size > file.size
        sections = () if is_cut else (_signatures(sources[0]),)
        info = Message(wire) if is_cut else sources[0].meta.message(1)
        metadata = {"tensorflow_version": info.text(5), "tags": ", ".join(info.texts(4))}
    beside = [folders.inside(folder, name) for name in _SAVED_WITH_IT if (folder / name).is_file()]
    programs = {file.path.name: "saved model"} | {path.name: "keras" for path in beside if path.name == _KERAS_METADATA}
    cut = [Problem("the graph is cut short.", DOWNLOAD_AGAIN, str(file.path))] if is_cut else []
    return structs.replace(
        checkpoint,
        path=file.path,
        format="tf-saved-model",
        files=(*checkpoint.files, *beside),
        metadata={key: value for key, value in metadata.items() if value},
        storage_metadata=tuple(metadata),
        details={"programs": programs},
        sections=sections,
        read_graph=None if is_cut else _graph_reader(file, "saved model", checkpoint.tensors, checkpoint.own_names),
        problems=(*checkpoint.problems, *cut),
    )


def _weights_of(source: Program, file: Blob) -> Checkpoint:
    folder = file.path.parent
    stored = Checkpoint(path=file.path, format="", tensors={})
    if (folder / _VARIABLES).is_present():
        index = folders.inside(folder, _VARIABLES)
        stored = variables.read(index.open_blob())
        stored = structs.replace(stored, files=(index, *stored.files))
        if stored.tensors:
            return stored
    tensors, problems = _constants(source, file)
    if not stored.files and any(operation.operator in graph.VARIABLES for operation in source.operations):
        remedy = "Download or copy the model's whole folder."
        problems.append(Problem("its variables are missing.", remedy, str(folder / _VARIABLES), "lost"))
    return structs.replace(stored, tensors=tensors, problems=(*stored.problems, *problems))


def _constants(source: Program, file: Blob) -> tuple[dict[str, Tensor], list[Problem]]:
    faults: dict[str, Exception] = {}
    found = constants.of_operations(source.operations, "", faults)
    if source.graph.wire.full_size <= file.size:
        for function in source.functions:
            found += constants.of_operations(function.operations, f"{function.name}/", faults)
    return by_name(found), list(damage.unreadable_tensors(file, faults))


def _signatures(source: Program) -> FactsSection:
    groups = {}
    for name, (inputs, outputs) in source.signatures.items():
        if not name.startswith("__"):
            for heading, ends in ((f"Inputs of {name}", inputs), (f"Outputs of {name}", outputs)):
                groups[heading] = [Fact(key, type_text(graph.type_of(info))) for key, info in ends.items()]
    leading = [heading for heading in groups if heading.endswith(" serving_default")]
    return FactsSection("Signatures", groups, leading)


def _graph_reader(
    file: Blob, kind: str, weights: Mapping[str, Tensor], own_names: Mapping[str, str]
) -> Callable[[], Graph]:
    def build() -> Graph:
        try:
            with many_reads(), damage.parsing_whole(file, "the graph"):
                return graph.build(programs_in(Wire(file), kind)[0], weights, own_names)
        except TensorloupeError as error:  # The weights are still of use, and the scan reports the damage.
            return Graph([], notes=(str(error),))

    return built_once(build)
