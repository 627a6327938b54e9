"""Reading a Core ML model or package: its description, and whichever kind of model it holds."""

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.graph import FUNCTION, Graph, Node, ValueType
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sections import Fact
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.places.folders import inside
from tensorloupe.engine.readers.common import damage, json_files, limits
from tensorloupe.engine.readers.common.graph_models import GraphModel
from tensorloupe.engine.readers.common.protobuf import Message, Wire
from tensorloupe.engine.readers.coreml import schema
from tensorloupe.engine.readers.coreml.network import Network
from tensorloupe.engine.readers.coreml.program import read_program
from tensorloupe.engine.readers.coreml.values import Names, packed_numbers
from tensorloupe.engine.support.errors import TensorloupeError

_METADATA = {1: "description", 2: "version", 3: "author", 4: "license"}
_USER_METADATA = 100
_GREY = (10, 40)  # These are colour spaces.
# These fields of the simpler models are lists of float64.
_VECTORS = {"glmRegressor": {2: "offset"}, "glmClassifier": {2: "offset"}, "scaler": {1: "shift", 2: "scale"}}
_WITHOUT_TENSORS = ("treeEnsemble", "supportVector", "bayesian", "kNearest", "itemSim", "text", "word", "gazetteer")
_NOT_TENSORS = "What this kind of model has learnt is not stored as tensors."


def read_package(package: Location, manifest: Location) -> Checkpoint:
    """Return the checkpoint of the model that a package's manifest names."""
    file = inside(package, manifest.name).open_blob()
    with damage.parsing(file, "the package's manifest"):
        entries = json_files.read_json(file)
        path = inside(package, "Data/" + entries["itemInfoEntries"][entries["rootModelIdentifier"]]["path"])
    if not path.is_present():
        raise TensorloupeError("the package's model is missing.", "Download the whole folder again.", where=path)
    checkpoint = read(path.open_blob())
    return structs.replace(checkpoint, files=(manifest, path, *checkpoint.files))


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of an `.mlmodel` file."""
    with many_reads(), damage.parsing_whole(file, "the Core ML model"):
        return _read(Wire(file))


def _read(wire: Wire) -> Checkpoint:
    root, model = wire.root(), GraphModel(wire.file)
    try:
        kind, main = _graph(model, root, 0)
    except damage.MALFORMED as fault:
        if wire.full_size > wire.file.size:
            raise EOFError from fault
        raise
    metadata = root.message(schema.Model.DESCRIPTION).message(schema.Description.METADATA)
    model.metadata = {key: text for field, key in _METADATA.items() if (text := metadata.text(field))}
    model.metadata |= {entry.text(1): entry.text(2) for entry in metadata.messages(_USER_METADATA)}
    version = root.integer(schema.Model.VERSION)
    model.needs.insert(0, Fact("Specification version", str(version)))
    if wire.full_size > wire.file.size:
        # Whatever came after the cut is lost too, so dropping the known tensors would not make an export whole.
        problem = damage.cut_short(wire.file, wire.full_size, (), exact=False)
        model.problems.append(problem)
    return model.checkpoint("coreml", main, {"kind": kind, "specification_version": version})


def _graph(model: GraphModel, message: Message, depth: int) -> tuple[str, Graph]:
    """Return a model's kind and its graph. That of a pipeline has a node for each of its models."""
    limits.check(model.file, "pipeline", depth, limits.NESTING, "levels")
    field = message.chosen(min(schema.MODELS))
    if not field:
        raise ValueError("it holds no model")
    kind, content = schema.MODELS.get(field, f"model_{field}"), message.message(field)
    description = message.message(schema.Model.DESCRIPTION)
    if kind == "mlProgram":
        return kind, read_program(model, content, description.text(schema.Description.DEFAULT_FUNCTION) or "main")
    names = Names(model)
    inputs = tuple(names.define(f.text(1), _feature_type(f.message(3))) for f in description.messages(1))
    results = {f.text(1): _feature_type(f.message(3)) for f in description.messages(schema.Description.OUTPUTS)}
    if kind.startswith("neuralNetwork"):
        nodes = Network(model, names).nodes(content, depth)
        if labels := [name for name in results if name not in names]:  # A classifier makes these from its last layer.
            last = nodes[-1].outputs[:1] if nodes else ()
            nodes.append(Node("classify", "classify", last, tuple(map(names.define, labels))))
    elif kind.startswith("pipeline"):
        pipeline = content if kind == "pipeline" else content.message(1)
        nodes = [_stage(model, stage, names, depth) for stage in pipeline.messages(1)]
    else:
        model.operators[kind] += 1
        _note_other_code(model, kind, content, is_known=field in schema.MODELS)
        nodes = [Node(kind, kind, (*inputs, *_parameters(model, kind, content)), tuple(map(names.define, results)))]
    model.types.update((names[name], known) for name, known in results.items() if known.shape != ())
    return kind, Graph(nodes, inputs, tuple(names[name] for name in results))


def _stage(model: GraphModel, message: Message, names: Names, depth: int) -> Node:
    description = message.message(schema.Model.DESCRIPTION)
    inputs = tuple(names[feature.text(1)] for feature in description.messages(schema.Description.INPUTS))
    outputs = tuple(names.define(feature.text(1)) for feature in description.messages(schema.Description.OUTPUTS))
    kind, body = _graph(model, message, depth + 1)
    model.types.update(
        (own, model.types[inner]) for own, inner in zip(outputs, body.outputs, strict=False) if inner in model.types
    )
    name = model.new_name(kind)
    if [node.operator for node in body.nodes] == [kind]:
        return Node(name, kind, (*inputs, *body.nodes[0].inputs[len(body.inputs) :]), outputs)
    return Node(name, kind, inputs, outputs, bodies={FUNCTION: body})


def _note_other_code(model: GraphModel, kind: str, content: Message, is_known: bool) -> None:
    """Record a model that is a class of the application, a link to another file, or opaque."""
    if kind == "customModel":
        model.custom_operators.add(f"custom model {content.text(10)}")
    elif kind == "linkedModel":
        model.custom_operators.add(f"linked model {content.message(1).message(1).text(1)}")
    elif kind == "serializedModel" or not is_known:
        model.custom_operators.add(kind)
    if kind.startswith((*_WITHOUT_TENSORS, "serialized", "model_")):
        model.unopened[kind] = _NOT_TENSORS


def _parameters(model: GraphModel, kind: str, content: Message) -> list[str]:
    """List the tensors of a linear model or a scaler, and return their names."""
    names = []
    if kind.startswith("glm"):
        names.append(name := model.new_name(f"{kind}.weights"))
        with model.reading(name):
            rows = [packed_numbers(model, name, "float64", row, 1) for row in content.messages(1)]
            model.add(ops.concat([ops.reshape(row, (1, row.count)) for row in rows], 0).named(name))
    for field, part in _VECTORS.get(kind, {}).items():
        if field in content:
            names.append(name := model.new_name(f"{kind}.{part}"))
            with model.reading(name):
                model.add(packed_numbers(model, name, "float64", content, field))
    return names


def _feature_type(message: Message) -> ValueType:
    if 4 in message:
        image = message.message(4)
        return ValueType("image", (1 if image.integer(3) in _GREY else 3, image.integer(2), image.integer(1)))
    if 5 in message:
        array = message.message(5)
        return ValueType(schema.ARRAY_DTYPES.get(array.integer(2), "unknown"), tuple(array.integers(1)) or None)
    return ValueType(schema.FEATURE_DTYPES.get(min(message.fields, default=0), "unknown"))
