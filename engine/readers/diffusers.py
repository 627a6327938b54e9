"""A diffusers pipeline: several models, each in a folder of its own, as the components of one."""

from msgspec import structs

from tensorloupe.engine import jobs
from tensorloupe.engine.checkpoint import Checkpoint, by_name
from tensorloupe.engine.errors import Problem, TensorloupeError
from tensorloupe.engine.readers import folders, side_files
from tensorloupe.engine.readers.opening import open_model
from tensorloupe.engine.sources.file import File


def read_folder(model: folders.Model) -> Checkpoint:
    index = side_files.read_json(File.at(model.entry))
    components, problems, variant_found = {}, [], False
    for name, kind in index.items():
        class_name = kind[1] if isinstance(kind, list) and len(kind) == 2 else None
        if not isinstance(class_name, str) or any(word in class_name for word in _WITHOUT_WEIGHTS):
            continue
        try:
            folder = side_files.inside(model.path, name)
            try:
                part, variant_found = folders.locate(folder, model.variant), True
            except TensorloupeError:  # a component may have no such twin
                part = folders.locate(folder)
            components[name] = open_model(part)
        except TensorloupeError as error:
            problems.append(Problem(f"{error} That is the component {name}.", "lost", (f"{name}.",)))
    if not components:
        raise TensorloupeError(problems[0].message if problems else f"{model.entry}: it lists no models. Get it again.")
    if not variant_found:
        raise folders.no_variant(model.path, model.variant)
    for name, component in components.items():
        problems += [structs.replace(p, tensors=tuple(f"{name}.{t}" for t in p.tensors)) for p in component.problems]
    return Checkpoint(
        path=model.path,
        format="diffusers",
        tensors=by_name(
            structs.replace(tensor, name=f"{name}.{tensor.name}", path=())
            for name, component in components.items()
            for tensor in jobs.paced(component.tensors.values())
        ),
        files=(model.entry, *(path for component in components.values() for path in component.files)),
        details={"pipeline": index.get("_class_name"), "components": {name: index[name][1] for name in components}},
        components=components,
        problems=tuple(problems),
    )


_WITHOUT_WEIGHTS = ("Scheduler", "Tokenizer", "Processor", "FeatureExtractor", "Guidance")
