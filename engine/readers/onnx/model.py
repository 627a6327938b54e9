"""Reading an ONNX model as a checkpoint: its tensors, its inputs and outputs, and the files that it needs."""

import posixpath
from collections.abc import Iterator
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError
from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.graph import built_once
from tensorloupe.engine.core.sections import Fact, FactsSection
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.readers.common import damage, impostors
from tensorloupe.engine.readers.common.interfaces import interface
from tensorloupe.engine.readers.onnx import classical
from tensorloupe.engine.readers.onnx.graph import build_graph
from tensorloupe.engine.readers.onnx.schema import messages
from tensorloupe.engine.readers.onnx.shapes import type_text
from tensorloupe.engine.readers.onnx.skeleton import Skeleton
from tensorloupe.engine.readers.onnx.tensors import ExternalFile, TensorReader, text
from tensorloupe.engine.readers.onnx.walk import Walk
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError

_ONNX_DOMAINS = ("ai.onnx", "ai.onnx.ml")


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of an ONNX file, without reading the values of its large tensors."""
    with many_reads(), damage.parsing(file, "the ONNX graph"):
        skeleton = Skeleton(file)
    try:
        model = messages.ModelProto()
        for piece in jobs.paced(skeleton.pieces):
            model.MergeFromString(piece)
    except DecodeError as error:
        raise TensorloupeError("the ONNX graph is damaged.", DOWNLOAD_AGAIN, where=file.path) from error
    if not model.HasField("graph"):
        impostors.refuse(file)
    reader = TensorReader(skeleton)
    walk = Walk(model, reader)
    external = list(reader.external_files.values())
    problems = [*damage.unreadable_tensors(file, walk.faults), *_external_problems(external)]
    problems += damage.repeated_members(file, (text(proto.name) for proto in model.graph.initializer))
    if skeleton.full_size > file.size:
        cut_off = [tensor.name for tensor in walk.tensors if tensor.missing]
        problem = damage.cut_short(file, skeleton.full_size, cut_off, exact=False)
        # Whatever was listed after the cut is lost too, so dropping the known tensors would not make an export whole.
        problems.append(structs.replace(problem, tensors=(), options=(damage.SELECT,)))
    elif skeleton.sound_end < file.size:
        problems.append(damage.trailing(file, skeleton.sound_end))
    details = _details(model, walk, external)
    tensors = by_name(walk.tensors)
    return Checkpoint(
        path=file.path,
        format="onnx",
        tensors=tensors,
        files=tuple(dict.fromkeys(data.path for data in external if data.path and data.path != file.path)),
        metadata={text(entry.key): text(entry.value) for entry in model.metadata_props},
        details=details,
        sections=(_interface(details),),
        read_graph=built_once(partial(build_graph, model, tensors)),
        unopened=classical.not_listed(walk.operators),
        problems=tuple(problems),
    )


def _external_problems(external: list[ExternalFile]) -> Iterator[Problem]:
    """Yield a problem for each external data file that is missing or too short."""
    for data_file in external:
        if not isinstance(data_file.source, Blob):
            yield damage.lost_tensors(data_file.source, data_file.lost_tensors)
        elif data_file.lost_tensors:
            yield damage.cut_short(data_file.source, data_file.needed_size, data_file.lost_tensors)


def _details(model: messages.ModelProto, walk: Walk, external: list[ExternalFile]) -> dict[str, Any]:
    """Return the checkpoint's `details`, which describe the graph for programs."""
    weights = {proto.name for proto in model.graph.initializer}  # Old graphs declare these as inputs.
    inputs = {text(value.name): type_text(value.type) for value in model.graph.input if value.name not in weights}
    outputs = {text(value.name): type_text(value.type) for value in model.graph.output}
    sizes = {}
    for data_file in external:
        size = data_file.source.size if isinstance(data_file.source, Blob) else None
        sizes[posixpath.normpath(data_file.location)] = size
    opsets = {text(opset.domain) or "ai.onnx": opset.version for opset in model.opset_import}
    own_functions = {f"{text(function.domain)}.{text(function.name)}" for function in model.functions}
    domains = {name: name.rpartition(".")[0] or "ai.onnx" for name in walk.operators if name not in own_functions}
    return {
        "ir_version": model.ir_version,
        "producer": f"{text(model.producer_name)} {text(model.producer_version)}".strip(),
        "opsets": opsets,
        "opsets_in_use": {domain: version for domain, version in opsets.items() if domain in domains.values()},
        "custom_operators": sorted(operator for operator, domain in domains.items() if domain not in _ONNX_DOMAINS),
        "inputs": list(inputs),
        "input_types": inputs,
        "outputs": list(outputs),
        "output_types": outputs,
        "operator_counts": dict(walk.operators.most_common()),
        "external_files": list(sizes),
        "external_sizes": sizes,  # The size of a file that is not there is None.
    }


def _interface(details: dict[str, Any]) -> FactsSection:
    """Return the section that lists a model's inputs, outputs, external data, opsets and operators."""
    needs = [Fact(f"Opset {domain}", str(version)) for domain, version in details["opsets_in_use"].items()]
    custom = [name.rpartition(".")[2] for name in details["custom_operators"]]
    inputs, outputs = details["input_types"], details["output_types"]
    return interface(inputs, outputs, details["external_sizes"], needs, custom, details["operator_counts"])
