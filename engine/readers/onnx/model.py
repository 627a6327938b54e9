"""An ONNX model: its tensors, its interface, and the files that it needs."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.sections import Fact, FactsSection
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.readers.common import damage, impostors
from tensorloupe.engine.readers.onnx.graph import Walk
from tensorloupe.engine.readers.onnx.skeleton import Skeleton
from tensorloupe.engine.readers.onnx.tensors import DTYPE_NAMES, External, Tensors, text
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import size_text, some


def read(file: Blob) -> Checkpoint:
    with many_reads(), damage.parsing(file, "the ONNX graph"):
        bones = Skeleton(file)
    try:
        model = onnx.ModelProto.FromString(bones.data)
    except DecodeError as error:
        raise TensorloupeError(f"{file.path}: the ONNX graph is damaged. {DOWNLOAD_AGAIN}") from error
    if not model.HasField("graph"):
        impostors.refuse(file)
    reader = Tensors(bones)
    walk = Walk(model, reader)
    external = list(reader.external.values())
    problems = [*damage.unreadable_tensors(file, walk.faults), *_external_problems(external)]
    if bones.full_size > file.size:  # whatever was listed after the cut is lost too, so no export is whole
        hit = [tensor.name for tensor in walk.tensors if tensor.missing]
        message = damage.cut_short(file, bones.full_size, hit, exact=False).message
        problems.append(Problem(message, kind="lost", options=(damage.SELECT,)))
    elif bones.sound_end < file.size:
        problems.append(damage.trailing(file, bones.sound_end))
    details = _details(model, walk, external)
    return Checkpoint(
        path=file.path,
        format="onnx",
        tensors=by_name(walk.tensors),
        files=tuple(dict.fromkeys(each.path for each in external if each.path and each.path != file.path)),
        metadata={text(entry.key): text(entry.value) for entry in model.metadata_props},
        details=details,
        sections=(_interface(details),),
        nodes=walk.nodes,
        problems=tuple(problems),
    )


def _external_problems(external: list[External]) -> Iterator[Problem]:
    for each in external:
        if not isinstance(each.source, Blob):
            yield Problem(f"{each.source.message} It holds {some(each.users)}.", kind="lost", tensors=tuple(each.users))
        elif each.users:
            yield damage.cut_short(each.source, each.needed, each.users)


def _details(model: onnx.ModelProto, walk: Walk, external: list[External]) -> dict[str, Any]:
    weights = {proto.name for proto in model.graph.initializer}  # old graphs declare these as inputs
    inputs = {text(each.name): _type_text(each.type) for each in model.graph.input if each.name not in weights}
    outputs = {text(each.name): _type_text(each.type) for each in model.graph.output}
    sizes = {
        posixpath.normpath(each.location): each.source.size if isinstance(each.source, Blob) else None
        for each in external
    }
    return {
        "ir_version": model.ir_version,
        "producer": f"{text(model.producer_name)} {text(model.producer_version)}".strip(),
        "opsets": {text(opset.domain) or "ai.onnx": opset.version for opset in model.opset_import},
        "inputs": list(inputs),
        "input_types": inputs,
        "outputs": list(outputs),
        "output_types": outputs,
        "operator_counts": dict(Counter(node.operator for node in walk.nodes).most_common()),
        "external_files": list(sizes),
        "external_sizes": sizes,  # None for one that is not there
    }


def _interface(details: dict[str, Any]) -> FactsSection:
    """Return the section that lists a model's inputs, outputs, external data, opsets and operators."""
    external = [
        Fact(name, "missing, or outside the folder", is_fault=True) if size is None else Fact(name, size_text(size))
        for name, size in details["external_sizes"].items()
    ]
    groups = {
        "Inputs": [Fact(name, kind) for name, kind in details["input_types"].items()],
        "Outputs": [Fact(name, kind) for name, kind in details["output_types"].items()],
        "External data": external,
        "Opsets": [Fact(domain, str(version)) for domain, version in details["opsets"].items()],
        "Operators": [Fact(operator, f"{count:,}") for operator, count in details["operator_counts"].items()],
    }
    return FactsSection("Graph", {heading: facts for heading, facts in groups.items() if facts})


def _type_text(kind: onnx.TypeProto) -> str:
    """`float32[batch, 3, 224, 224]`."""
    match which := kind.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type":
            tensor = getattr(kind, which)
            axes = (
                str(axis.dim_value) if axis.HasField("dim_value") else text(axis.dim_param) or "?"
                for axis in tensor.shape.dim
            )
            shape = f"[{', '.join(axes)}]" if tensor.HasField("shape") else ""
            return f"{'sparse ' if which != 'tensor_type' else ''}{DTYPE_NAMES.get(tensor.elem_type, 'unknown')}{shape}"
        case "sequence_type" | "optional_type":
            return f"{which.removesuffix('_type')} of {_type_text(getattr(kind, which).elem_type)}"
        case "map_type":
            return f"map from {DTYPE_NAMES.get(kind.map_type.key_type)} to {_type_text(kind.map_type.value_type)}"
    return "unknown"
