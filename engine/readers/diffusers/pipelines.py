"""A diffusers pipeline: several models, each in a folder of its own, as the components of one."""

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.places import folders
from tensorloupe.engine.readers.common import json_files
from tensorloupe.engine.readers.format import ModelFolder
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem, TensorloupeError

_CLASSES_WITHOUT_WEIGHTS = ("Scheduler", "Tokenizer", "Processor", "FeatureExtractor", "Guidance")


def read(folder: ModelFolder) -> Checkpoint:
    """Return a pipeline as one checkpoint, in which each tensor's name starts with its component's."""
    index = json_files.read_json(folder.marker.open_blob())
    components, problems = {}, []
    for name, kind in index.items():
        class_name = kind[1] if isinstance(kind, list) and len(kind) == 2 else None
        if not isinstance(class_name, str) or any(word in class_name for word in _CLASSES_WITHOUT_WEIGHTS):
            continue
        try:
            components[name] = folder.open_part(folders.inside(folder.path, name))
        except TensorloupeError as error:
            problems.append(Problem(f"{error} That is the component {name}.", kind="lost", tensors=(f"{name}.",)))
    if not components:
        raise TensorloupeError(
            problems[0].message if problems else f"{folder.marker}: it lists no models. Get it again."
        )
    for name, component in components.items():
        for problem in component.problems:
            problems.append(structs.replace(problem, tensors=tuple(f"{name}.{tensor}" for tensor in problem.tensors)))
    return Checkpoint(
        path=folder.path,
        format="diffusers",
        tensors=by_name(
            structs.replace(tensor, name=f"{name}.{tensor.name}", path=())
            for name, component in components.items()
            for tensor in jobs.paced(component.tensors.values())
        ),
        files=(folder.marker, *(path for component in components.values() for path in component.files)),
        details={"pipeline": index.get("_class_name"), "components": {name: index[name][1] for name in components}},
        components=components,
        problems=tuple(problems),
    )
