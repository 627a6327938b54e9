"""A diffusers pipeline: several models, each in a folder of its own, as the components of one."""

from collections.abc import Iterator
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.places import folders
from tensorloupe.engine.readers.common import json_files
from tensorloupe.engine.readers.format import ModelFolder
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem, TensorloupeError

_CLASSES_WITHOUT_WEIGHTS = ("Scheduler", "Tokenizer", "Processor", "FeatureExtractor", "Guidance")


def read(folder: ModelFolder) -> Checkpoint:
    """Return a pipeline as one checkpoint, in which each tensor's name starts with its component's."""
    index = json_files.read_json(folder.marker.open_blob())
    classes = _classes_with_weights(index)
    components, problems = {}, []
    for name in classes:
        try:
            components[name] = folder.open_part(folders.inside(folder.path, name))
        except TensorloupeError as error:
            problem = Problem.from_error(error, "lost", [f"{name}."])
            problems.append(structs.replace(problem, cause=f"{error.cause} That is the component {name}."))
    if problems and not components:
        raise problems[0].as_error()
    if not components:
        raise TensorloupeError("it lists no models.", "Get it again.", where=folder.marker)
    for name, component in components.items():
        for problem in component.problems:
            problems.append(structs.replace(problem, tensors=tuple(f"{name}.{tensor}" for tensor in problem.tensors)))
    return Checkpoint(
        path=folder.path,
        format="diffusers",
        tensors=by_name(_prefixed_tensors(components)),
        files=(folder.marker, *(path for component in components.values() for path in component.files)),
        details={"pipeline": index.get("_class_name"), "components": {name: classes[name] for name in components}},
        components=components,
        problems=tuple(problems),
    )


def _classes_with_weights(index: dict[str, Any]) -> dict[str, str]:
    """Return the class name of each component that should have weights."""
    classes = {}
    for name, entry in index.items():
        match entry:
            case [_library, str(class_name)] if not any(word in class_name for word in _CLASSES_WITHOUT_WEIGHTS):
                classes[name] = class_name
    return classes


def _prefixed_tensors(components: dict[str, Checkpoint]) -> Iterator[Tensor]:
    for name, component in components.items():
        for tensor in jobs.paced(component.tensors.values()):
            yield structs.replace(tensor, name=f"{name}.{tensor.name}", path=())
