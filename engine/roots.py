"""Which of a checkpoint's tensors are the model: its weights, without the wrapper keys and the training state.

This goes by the containers that tensors sit in, never by their names' prefixes: `{"model": {...}}` and Llama's
`model.` flatten alike.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import Struct, structs

from tensorloupe.engine import jobs
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.tensor import Place, Tensor
from tensorloupe.engine.text import some

EVERYTHING = "."
WRAPPERS = {"state_dict", "model", "model_state_dict", "model_state", "module", "net", "network", "weights", "params"}
_TRAINING_STATE = {"optimizer", "optimizers", "optimiser", "optim", "scheduler", "schedulers", "rng"}
_TRAINING_KEYS = {"callbacks", "loops", "hyper_parameters", "hparams", "random_state", "random_states", "args"}
_TRAINING_KEYS |= {"scaler", "grad_scaler", "amp_scaler", "loss_scaler", "scaler_state_dict"}


class Root(Struct, frozen=True):
    key: str  # as `--root` takes it
    depth: int
    tensors: list[Tensor]

    def renamed(self) -> list[Tensor]:
        """The tensors, named from inside the root."""
        if not self.depth:
            return self.tensors
        skip = len(self.key) + 1
        return [structs.replace(t, name=t.name[skip:], path=t.path[self.depth :]) for t in jobs.paced(self.tensors)]


def find_roots(tensors: Collection[Tensor]) -> list[Root]:
    """The sets of weights, likeliest first. With more than one, the user has to choose."""
    if not any(tensor.path or tensor.role != "weight" for tensor in tensors):
        return [Root(EVERYTHING, 0, list(tensors))]
    weights = [tensor for tensor in jobs.paced(tensors) if tensor.role in ("weight", "buffer")]
    return _search(weights or list(tensors), ())


def choose_root(tensors: Collection[Tensor], key: str) -> Root:
    if key == EVERYTHING:
        return Root(key, 0, list(tensors))
    places = {tensor.path[:depth] for tensor in tensors for depth in range(1, len(tensor.path) + 1)}
    place = min((place for place in places if _key(place) == key), key=len, default=None)
    if place is None:
        known = sorted({_key(place) for place in places if len(place) == 1})
        hint = f"Choose one of {some(known, 8)}, or . for everything" if known else "It is flat: use --select instead"
        raise TensorloupeError(f"there is no container called {key}. {hint}.")
    inside = [tensor for tensor in tensors if tensor.path[: len(place)] == place]
    return Root(key, len(place), [tensor for tensor in inside if tensor.role != "attribute"] or inside)


def _search(tensors: list[Tensor], place: Place) -> list[Root]:
    depth = len(place)
    loose, children = _contents(tensors, depth)
    is_flat = any(_looks_flat(_own_name(tensor)) for tensor in loose) or any("." in str(key) for key in children)
    state = {key for key in children if _is_training_state(key)}
    strays = {t.name for t in loose if children and not is_flat and (_is_training_state(_own_name(t)) or _is_rng(t))}
    here = Root(
        _key(place),
        depth,
        [t for t in tensors if t.name not in strays and state.isdisjoint(t.path[depth : depth + 1])] or tensors,
    )

    sets = {key: inside for key, inside in children.items() if key not in state and any(t.shape for t in inside)}
    wrappers = WRAPPERS & sets.keys()
    beside = any(tensor.shape and tensor.name not in strays for tensor in loose)
    if is_flat or not sets:
        return [here]
    if wrappers:
        sets = {key: inside for key, inside in sets.items() if key in wrappers or _holds_weights(inside)}
    elif place and place[-1] in WRAPPERS and not _are_rivals(sets):  # the parts of one model
        return [here]
    elif beside or any(map(_is_list, sets.values())):
        sets = {key: inside for key, inside in sets.items() if _holds_weights(inside)}
        if len(sets) < 2 or all(map(_is_list, sets.values())):
            return [here]
    ordered = sorted(sets, key=lambda key: key not in wrappers)
    return [root for key in ordered for root in _search(sets[key], (*place, key))]


def _is_rng(tensor: Tensor) -> bool:
    return tensor.dtype == "uint8" and len(tensor.shape) == 1 and "state" in _own_name(tensor)


def _contents(tensors: list[Tensor], depth: int) -> tuple[list[Tensor], dict[str | int, list[Tensor]]]:
    loose, children = [], defaultdict(list)
    for tensor in jobs.paced(tensors):
        if len(tensor.path) == depth:
            loose.append(tensor)
        else:
            children[tensor.path[depth]].append(tensor)
    return loose, children


def _key(place: Place) -> str:
    return ".".join(map(str, place)) if place else EVERYTHING


def _own_name(tensor: Tensor) -> str:
    return tensor.name[len(_key(tensor.path)) + 1 :] if tensor.path else tensor.name


def _looks_flat(name: str) -> bool:
    return "." in name or name in ("weight", "bias")


def _is_training_state(key: str | int) -> bool:
    name = str(key).lower()
    return "." not in name and (name in _TRAINING_KEYS or not _TRAINING_STATE.isdisjoint(re.split("[^a-z]", name)))


def _holds_weights(tensors: Iterable[Tensor]) -> bool:
    return any(len(tensor.shape) > 1 or tensor.name.endswith(("weight", "bias")) for tensor in tensors)


def _is_list(tensors: Iterable[Tensor]) -> bool:
    return all(_own_name(tensor).isdigit() for tensor in tensors)


def _are_rivals(sets: Iterable[str | int]) -> bool:
    return any("ema" in re.split("[^a-z]", str(key).lower()) for key in sets)
