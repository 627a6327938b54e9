"""Which of a checkpoint's tensors are the model: its weights, without the wrapper keys and the training state.

This goes by the containers that tensors sit in, never by their names' prefixes: `{"model": {...}}` and Llama's
`model.` flatten alike.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import Struct, structs

from tensorloupe.engine.core.tensor import ContainerPath, Tensor, is_matrix
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import natural, some

EVERYTHING = "."
# These keys hold a whole model. The other wrappers may also name one part of it, as in {"net": ..., "head": ...}.
_WHOLE_MODEL = {"state_dict", "model_state_dict", "model_state", "module", "weights", "params"}
WRAPPERS = _WHOLE_MODEL | {"model", "net", "network"}
_AVERAGES = {"ema", "swa"}
# Words in a key that tell a version of a model from a layer.
_VERSIONS = {"model", "net", "teacher", "student", "target", "best", "last", "fold", "seed", "epoch", "step"}
_TRAINING_STATE = {"optimizer", "optimizers", "optimiser", "optim", "scheduler", "schedulers", "rng"}
_TRAINING_KEYS = {"callbacks", "loops", "hyper_parameters", "hparams", "random_state", "random_states", "args"}
_TRAINING_KEYS |= {"scaler", "grad_scaler", "amp_scaler", "loss_scaler", "scaler_state_dict", "frozen_param_fragments"}
_WRAPPER_PREFIX = r"^((module|_orig_mod)\.)+"

Key = str | int
Sets = dict[Key, list[Tensor]]  # This has the tensors below each key of a container.


class Root(Struct, frozen=True):
    """A container that holds one set of weights."""

    key: str  # This is its path joined with dots, as the option `root` takes it.
    depth: int  # This is the length of its path.
    tensors: list[Tensor]

    @property
    def prefix_length(self) -> int:
        """The number of characters that the root's own key takes in each name."""
        return len(self.key) + 1 if self.depth else 0

    def renamed(self) -> list[Tensor]:
        """Return the tensors, named from inside the root."""
        if not self.depth:
            return self.tensors
        skip = self.prefix_length
        return [
            structs.replace(tensor, name=tensor.name[skip:], path=tensor.path[self.depth :])
            for tensor in jobs.paced(self.tensors)
        ]


def find_roots(tensors: Collection[Tensor]) -> list[Root]:
    """Return the sets of weights, likeliest first. There is at least one; with more, the user has to choose."""
    if not any(tensor.path or tensor.role != "weight" for tensor in tensors):
        return [Root(EVERYTHING, 0, list(tensors))]
    weights = [tensor for tensor in jobs.paced(tensors) if tensor.role in ("weight", "buffer")]
    if not weights:
        return [Root(EVERYTHING, 0, list(tensors))]
    return _search(weights, ())


def choose_root(tensors: Collection[Tensor], key: str) -> Root:
    """Return the root with this key, which may be any container. Raises `TensorloupeError` if there is none."""
    if key == EVERYTHING:
        return Root(key, 0, list(tensors))
    containers = {tensor.path[:depth] for tensor in tensors for depth in range(1, len(tensor.path) + 1)}
    container = min((container for container in containers if _key(container) == key), key=len, default=None)
    if container is None:
        known = sorted({_key(container) for container in containers if len(container) == 1})
        cause = f"there is no container called {key}."
        if not (known or any(tensor.name.startswith(f"{key}.") for tensor in tensors)):
            raise TensorloupeError(cause, "It holds just one set of weights, so convert it without choosing one.")
        if not known:
            remedy = "The state dict is flat, so select its tensors by name instead."
            raise TensorloupeError(cause, remedy, options=[Option("select", f"^{re.escape(key + '.')}")])
        raise TensorloupeError(cause, f"Choose one of {some(known, 8)}.")
    inside = [tensor for tensor in tensors if tensor.path[: len(container)] == container]
    return Root(key, len(container), [tensor for tensor in inside if tensor.role != "attribute"] or inside)


def _search(tensors: list[Tensor], container: ContainerPath) -> list[Root]:
    """Return the container at this path if it is one model, or else the models inside it."""
    depth = len(container)
    loose, children = _contents(tensors, depth)
    is_flat = any(_looks_flat(_leaf_name(tensor)) for tensor in loose) or any("." in str(key) for key in children)
    state = {key for key in children if _is_training_state(key)}
    strays = set()
    if children and not is_flat:
        strays = {tensor.name for tensor in loose if _is_training_state(_leaf_name(tensor)) or _is_rng(tensor)}
    kept = [
        tensor for tensor in tensors if tensor.name not in strays and state.isdisjoint(tensor.path[depth : depth + 1])
    ]
    here = Root(_key(container), depth, kept or tensors)
    if is_flat:
        return [here]

    sets = {
        key: inside for key, inside in children.items() if key not in state and any(tensor.shape for tensor in inside)
    }
    has_own_tensors = any(tensor.shape and tensor.name not in strays for tensor in loose)
    models = _models_among(sets, container, has_own_tensors)
    ordered = sorted(models, key=lambda key: _likelihood(key, sets[key]))
    return [root for key in ordered for root in _search(sets[key], (*container, key))] or [here]


def _models_among(sets: Sets, container: ContainerPath, has_own_tensors: bool) -> list[Key]:
    """Return the keys of the containers that each hold a model, or none if together they are the parts of one."""
    candidates = {key: inside for key, inside in sets.items() if key in WRAPPERS or _holds_weights(inside)}
    wrappers = WRAPPERS & candidates.keys()
    if wrappers & _WHOLE_MODEL or (wrappers and len(candidates) == 1):
        return list(candidates)
    if len(candidates) > 1 and any(map(_is_average, candidates)):
        return list(candidates)
    is_inside_a_model = bool(container) and (container[-1] in WRAPPERS or _is_average(container[-1]))
    if is_inside_a_model and not wrappers:
        return []
    if len(sets) == 1 and not has_own_tensors and not any(map(_is_list, sets.values())):
        return list(sets)
    return list(candidates) if _has_rivals(candidates, len(container) + 1) else []


def _has_rivals(sets: Sets, depth: int) -> bool:
    """Return whether two containers hold the same names and shapes, other than as two layers of a model do."""
    alike = defaultdict(list)
    for key, inside in jobs.paced(sets.items()):
        alike[_names_and_shapes(inside, depth)].append(key)
    for contents, keys in alike.items():
        if len(keys) < 2:
            continue
        if any(key in WRAPPERS or not _VERSIONS.isdisjoint(_words(key)) for key in keys):
            return True
        is_one_layer = not any("." in name for name, _ in contents)
        are_numbered = len({re.sub("[0-9]+", "", str(key)) for key in keys}) == 1
        if not (is_one_layer or are_numbered):
            return True
    return False


def _names_and_shapes(tensors: list[Tensor], depth: int) -> frozenset[tuple[str, tuple[int, ...]]]:
    """Return the names and shapes of a container's matrices. A copy may lack the buffers, or have a wrapper prefix."""
    skip = len(_key(tensors[0].path[:depth])) + 1
    telling = [tensor for tensor in tensors if is_matrix(tensor)] or tensors
    return frozenset((re.sub(_WRAPPER_PREFIX, "", tensor.name[skip:]), tensor.shape) for tensor in jobs.paced(telling))


def _likelihood(key: Key, tensors: list[Tensor]) -> tuple[bool, bool, int, str]:
    """Return a sort key that puts the main model first, whatever the order of the tensors."""
    return key not in WRAPPERS, _is_average(key), -sum(tensor.count for tensor in tensors), natural(str(key))


def _is_rng(tensor: Tensor) -> bool:
    """Return whether a tensor looks like the state of a random number generator."""
    return tensor.dtype == "uint8" and len(tensor.shape) == 1 and "state" in _leaf_name(tensor)


def _contents(tensors: list[Tensor], depth: int) -> tuple[list[Tensor], Sets]:
    """Return the tensors that lie directly in a container at this depth, and those below each of its keys."""
    loose, children = [], defaultdict(list)
    for tensor in jobs.paced(tensors):
        if len(tensor.path) == depth:
            loose.append(tensor)
        else:
            children[tensor.path[depth]].append(tensor)
    return loose, children


def _key(container: ContainerPath) -> str:
    return ".".join(map(str, container)) if container else EVERYTHING


def _leaf_name(tensor: Tensor) -> str:
    """Return a tensor's name without the keys of its containers."""
    return tensor.name[len(_key(tensor.path)) + 1 :] if tensor.path else tensor.name


def _looks_flat(name: str) -> bool:
    """Return whether a name looks like a key of a flat state dict."""
    return "." in name or name in ("weight", "bias")


def _is_training_state(key: Key) -> bool:
    name = str(key).lower()
    return "." not in name and (name in _TRAINING_KEYS or not _TRAINING_STATE.isdisjoint(_words(key)))


def _holds_weights(tensors: Iterable[Tensor]) -> bool:
    return any(len(tensor.shape) > 1 or tensor.name.endswith(("weight", "bias")) for tensor in tensors)


def _is_list(tensors: Iterable[Tensor]) -> bool:
    return all(_leaf_name(tensor).isdigit() for tensor in tensors)


def _is_average(key: Key) -> bool:
    return not _AVERAGES.isdisjoint(_words(key))


def _words(key: Key) -> list[str]:
    return re.split("[^a-z]", str(key).lower())
