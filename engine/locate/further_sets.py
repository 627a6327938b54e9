"""A model's weights outside its main files, such as sentence-transformers' `2_Dense` or a separate head."""

from collections.abc import Callable, Collection, Iterator

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate import roles, subfolders, weight_sets
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.places import folders
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.readers.common.file_names import LFS_POINTER
from tensorloupe.engine.readers.format import HEAD
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem, TensorloupeError

_MODULES_WITH_WEIGHTS = ("Transformer", "Dense", "LayerNorm", "CNN", "LSTM", "WordEmbeddings", "StaticEmbedding")
MOST_SETS = 200  # A folder with more small files of weights than this is a collection, not one model.


def with_further_sets(
    main: Checkpoint, model: LocatedModel, open_set: Callable[[LocatedModel], Checkpoint]
) -> tuple[Checkpoint, set[Location]]:
    """Add a model's further sets of weights to its main checkpoint, each under a prefix and a slash.

    Args:
        main: The main weights.
        model: Where they are.
        open_set: Opens one set of weights.

    Returns:
        The whole checkpoint, and the files that were looked at and turned out to hold no tensors.
    """
    sets: dict[str, Checkpoint] = {}
    problems: list[Problem] = []
    without_tensors: set[Location] = set()
    for prefix, candidate in _candidates(main, model):
        # A library looks for files of its own names, so the model is not whole without them.
        is_required = candidate.entry.parent != model.home and candidate.owns_config
        try:
            folders.inside(model.home, candidate.entry.name_from(model.home))
            opened = open_set(candidate)
        except TensorloupeError as error:
            if is_required:
                problems.append(Problem.from_error(error, "lost", [f"{prefix}/"]))
            elif _is_other_data(candidate.entry):
                without_tensors.add(candidate.entry)
            else:
                problems.append(Problem.from_error(error))
            continue
        if not opened.tensors and not opened.problems:
            without_tensors.update(opened.files)
        elif is_required or _is_part(opened, main):
            sets[prefix] = opened
            problems += [_under_prefix(problem, prefix) for problem in opened.problems]
        if len(sets) >= MOST_SETS:
            break
    if model.is_folder:
        reported = [name.rstrip("./") for problem in (*main.problems, *problems) for name in problem.tensors[:1]]
        problems += _missing_parts(
            model, {model.entry.parent.name_from(model.home), *main.components, *sets, *reported}
        )
    if not (sets or problems):
        return main, without_tensors
    tensors = dict(main.tensors)
    for prefix, opened in sets.items():
        for tensor in jobs.paced(opened.tensors.values()):
            name = f"{prefix}/{tensor.name}"
            tensors[name] = structs.replace(tensor, name=name, path=())
    files = (*main.files, *(path for opened in sets.values() for path in opened.files))
    whole = structs.replace(main, tensors=tensors, files=files, further_sets=sets, problems=(*main.problems, *problems))
    return whole, without_tensors


def _candidates(main: Checkpoint, model: LocatedModel) -> Iterator[tuple[str, LocatedModel]]:
    """Yield the weights that may be further sets, each with the prefix that its tensors would get."""
    try:
        places = [folder for folder in subfolders.named_subfolders(model.home) if folder.name != "language_model"]
        if model.is_folder and not model.folder_format:
            places.insert(0, model.home)
        sets = [weight_sets.preferred(twins) for folder in places for twins in weight_sets.sets_in(folder).values()]
    except TensorloupeError:  # The scan reports a folder that cannot be listed.
        return
    for candidate in sets:
        entry = candidate.entry
        neighbours = [path.name for path in main.files if path.parent == entry.parent]
        if entry.name in neighbours or any(
            file_names.set_name(entry.name) == file_names.set_name(name) for name in neighbours[:8]
        ):
            continue
        if not (candidate.is_index or roles.may_hold_weights(entry.name)):
            continue
        if file_names.is_for_another_runtime(entry.name):  # As safetensors, it would be of no use to that runtime.
            continue
        if entry.parent != model.home and candidate.owns_config:
            yield entry.parent.name_from(model.home), candidate
        elif entry.parent != model.home or weight_sets.is_small_beside(candidate, model):
            yield entry.with_name(file_names.stem_of(entry.name)).name_from(model.home), candidate


def _is_part(other: Checkpoint, main: Checkpoint) -> bool:
    """Return whether some weights add to the main ones. Another version of them would share their names."""
    is_sound = not any(problem.kind in ("lost", "ambiguous") for problem in other.problems)
    return is_sound and main.tensors.keys().isdisjoint(map(_name_in_container, other.tensors.values()))


def _name_in_container(tensor: Tensor) -> str:
    """Return `fc.weight` for `state_dict.fc.weight`."""
    return tensor.name.removeprefix("".join(f"{key}." for key in tensor.path))


def _is_other_data(path: Location) -> bool:
    """Return whether a file that does not open is something else than a checkpoint, as a `.bin` file may well be."""
    try:
        head = path.open_blob().head(HEAD)
    except TensorloupeError:
        return False
    is_failed_download = not any(head) or head.lstrip().startswith((LFS_POINTER, b"<"))
    return path.suffix.lower() == ".bin" and registry.by_start(head) is None and not is_failed_download


def _missing_parts(model: LocatedModel, opened: Collection[str]) -> Iterator[Problem]:
    """Yield a problem for each part that a model lists and does not have. `opened` are those that gave weights."""
    home = model.home
    remedy = "Download or copy the model's whole folder."
    for name, kind in {**subfolders.listed_modules(home), **subfolders.listed_components(home)}.items():
        class_name = kind.rpartition(".")[2] or name.rpartition("_")[2]
        if name in opened or class_name == "Normalize":  # That module saves no file, so downloads lack its folder.
            continue
        if class_name in _MODULES_WITH_WEIGHTS:
            yield Problem(f"the weights of its module {name} are missing.", remedy, str(home), "lost", (f"{name}/",))
        elif not (home / name).is_dir():
            yield Problem(f"its part {name} is missing, so its library cannot load it.", remedy, str(home))


def _under_prefix(problem: Problem, prefix: str) -> Problem:
    return structs.replace(problem, tensors=tuple(f"{prefix}/{name}" for name in problem.tensors))
