"""Finding the weight that each of an adapter's changes belongs to, by names and shapes alone."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from msgspec import Struct, structs

from tensorloupe.engine.combine import dialects, heads
from tensorloupe.engine.combine.adapter import Adapter, Change, read_adapter
from tensorloupe.engine.combine.dialects import MAIN
from tensorloupe.engine.combine.inputs import needs_transformers_names, with_transformers_names
from tensorloupe.engine.combine.loaded_names import loaded_model
from tensorloupe.engine.combine.ties import Ties
from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.probes import peft
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import plural, shape_text, some
from tensorloupe.engine.weights import layouts

_NO_WEIGHT = "has no weight in the model"
_UNKNOWN = "is neither a known factor nor a tensor of the model"


class Rows(NamedTuple):
    """Some rows of one of the base's tensors."""

    tensor: str
    rows: range


class Placed(NamedTuple):
    """A change, and the rows of the base that make up its weight, in the change's order."""

    change: Change
    rows: tuple[Rows, ...]
    is_transposed: bool


class AdapterFit(Struct, frozen=True):
    """Whether an adapter's modules find weights of the right shapes in a model.

    Attributes:
        modules: The number of the adapter's modules.
        unmatched: The modules that cannot be baked into this model, each with the reason.
        absent: The components that the model lacks altogether, such as `text encoder`, with their numbers of modules.
        remedy: What to do if it does not fit.
    """

    modules: int
    unmatched: dict[str, str]
    absent: dict[str, int]
    remedy: str

    @property
    def matched(self) -> int:
        """The number of modules that find their weights."""
        return self.modules - len(self.unmatched) - sum(self.absent.values())

    @property
    def fits(self) -> bool:
        """Whether every module finds its weight, apart from those of the `absent` components."""
        return bool(self.matched) and not self.unmatched

    @property
    def summary(self) -> str:
        """The outcome as a sentence."""
        if not self.matched:
            return (
                "Its one module does not fit." if self.modules == 1 else f"None of its {self.modules:,} modules fits."
            )
        if self.unmatched:
            return f"Only {self.matched:,} of its {plural(self.modules, 'module')} fit."
        if self.absent:
            return f"It fits, except that the model has no {' and no '.join(self.absent)}."
        return f"All of its {plural(self.modules, 'module')} fit." if self.modules > 1 else "Its one module fits."

    def refusal(self, adapter: Checkpoint, base: Checkpoint) -> TensorloupeError:
        """Return the error for baking an adapter that does not fit entirely."""
        if self.fits:
            parts = " and no ".join(f"{name} ({plural(count, 'module')})" for name, count in self.absent.items())
            remedy = "Choose a base that has every component, or leave those modules out."
            cause = f"{base.path.name} has no {parts}."
            return TensorloupeError(cause, remedy, where=adapter.path, options=[Option("skip_absent")])
        reasons = [f"{name} {reason}" for name, reason in self.unmatched.items()]
        reasons = reasons or [f"the model has no {name}" for name in self.absent] or ["it changes no weight"]
        cause = f"it does not fit {base.path.name}. {self.summary[:-1]}: {some(reasons)}."
        return TensorloupeError(cause, self.remedy, where=adapter.path)


def adapter_fit(adapter: AnyModel, model: AnyModel) -> AdapterFit:
    """Say whether an adapter fits a model, from the names and shapes of both. No weight is read.

    Args:
        adapter: A LoRA or another adapter, in any dialect, or its path.
        model: The model that it might be baked into, in any layout, or its path.
    """
    adapter, model = as_checkpoint(adapter), as_checkpoint(model)
    return place(_read(adapter), _indexed(model, needs_transformers_names(model, adapter)))[1]


# A library asks about each of many adapters with each of a few models.
@lru_cache(maxsize=2)
def _read(adapter: Checkpoint) -> Adapter:
    return read_adapter(structs.replace(adapter, tensors=_main_weights(adapter)))


@lru_cache(maxsize=32)
def _indexed(model: Checkpoint, is_renamed: bool) -> "Base":
    model = with_transformers_names(model) if is_renamed else model
    return Base(_main_weights(model), model.config)


def _main_weights(checkpoint: Checkpoint) -> dict[str, Tensor]:
    return {tensor.name: tensor for tensor in roots.find_roots(checkpoint.weights.values())[0].renamed()}


class _Site(NamedTuple):
    """A module of the base, or the ranges of its rows that are a module in another layout."""

    module: str
    rows: tuple[range, ...] = ()


class Base:
    """A model's modules, under every name by which an adapter may know them."""

    def __init__(self, tensors: Mapping[str, Tensor], config: Mapping[str, Any] | None) -> None:
        self.loaded = loaded_model(config)
        self.ties = Ties(tensors, config, self.loaded)
        self.tensors = self.ties.tensors
        self.is_unnamed = not (config or {}).keys() & {"architectures", "_class_name"}
        self.model_type = str((config or {}).get("model_type", ""))
        self.blocks_per_level = layouts.unet_blocks_per_level(tensors)
        self.is_lookalike = layouts.is_lookalike(tensors)
        self.has_c_attn = any(name.endswith("c_attn.weight") for name in tensors)
        self.inputs_first = dialects.stored_inputs_first(tensors)
        self.leaves: dict[str, dict[str, str]] = defaultdict(dict)
        for name in jobs.paced(self.tensors):
            module, leaf = dialects.split_leaf(name)
            self.leaves[module][leaf] = name
        self.exact: dict[tuple[str, str], list[_Site]] = defaultdict(list)
        self.loose: dict[tuple[str, str], list[_Site]] = defaultdict(list)
        for module in jobs.paced(self.leaves):
            self._add(module)
        self.components = {component for component, _ in self.exact}

    def _add(self, module: str) -> None:
        component, path = dialects.module_name(module)
        sites = {path: _Site(module)}
        weight = self.tensors.get(self.leaves[module].get("weight", ""))
        if weight and weight.shape and (other := self._counterpart(component, path, weight.shape)):
            sites |= {name: _Site(module, rows) for name, rows in _row_ranges(other, weight.shape)}
        for name, site in sites.items():
            self.exact[component, dialects.flat(name)].append(site)
            self.loose[component, dialects.unwrapped(name, self.model_type)].append(site)

    @cached_property
    def _by_loaded_name(self) -> dict[str, list[_Site]]:
        """The modules that transformers only renames on loading, by their new paths without any wrappers."""
        sites = defaultdict(list)
        for module, leaves in jobs.paced(self.leaves.items()):
            if self.loaded and (loaded := self.loaded.name_of(next(iter(leaves.values())))).action == "rename":
                path = dialects.module_name(dialects.split_leaf(loaded.name)[0]).path
                sites[dialects.unwrapped(path, self.model_type)].append(_Site(module))
        return sites

    def find(self, change: Change, component: str, saved: Tensor | None = None) -> Placed | str | None:
        """Return where a change goes in a component, why it cannot go there, or None if it has nothing to change.

        `saved` is the tensor with which the adapter first replaces the same one, perhaps with more tokens.
        """
        path = dialects.module_name(change.name).path
        found = [self._sites(component, path)]
        other = None if found[0] else self._counterpart(component, path, change.shape)
        if other:
            found = [self._sites(component, name) for name in other.modules]
        if not all(found):
            return _NO_WEIGHT
        if rivals := next((sites for sites in found if len(sites) > 1), None):
            return f"could be any of {some(site.module for site in rivals)}"
        rows = []
        for [site] in found:
            if not (name := self.leaves[site.module].get(change.leaf)):
                return None if change.is_optional else f"has no {change.leaf} in the model"
            length = next(iter((saved or self.tensors[name]).shape), 1)
            if change.tokens and max(change.tokens) >= length:
                return f"replaces token {max(change.tokens):,}, but {name} has {plural(length, 'row')}"
            rows += [Rows(name, part) for part in _runs(change.tokens) or site.rows or [range(length)]]
        if other and other.is_swapped and len(rows) == 1:
            rows = [Rows(rows[0].tensor, half) for half in _swapped_halves(len(rows[0].rows))]
        placed = Placed(change, tuple(rows), self._is_transposed(change, rows[0].tensor))
        return self._misfit(placed) or placed

    def _counterpart(self, component: str, path: str, shape: tuple[int, ...]) -> layouts.Counterpart | None:
        is_unknown = self.is_lookalike and component == MAIN
        return None if is_unknown else layouts.counterpart(path, shape, self.blocks_per_level)

    def _sites(self, component: str, path: str) -> list[_Site]:
        exact = self.exact.get((component, dialects.flat(path)))
        if exact:
            return exact
        inner = dialects.unwrapped(path, self.model_type)
        return self.loose.get((component, inner)) or self._by_loaded_name.get(inner, [])

    def _is_transposed(self, change: Change, name: str) -> bool:
        if change.action == "replace":
            return False
        is_open_clips = name.endswith("text_projection")
        is_gpt2s = name in self.inputs_first and "diff" not in change.parts
        return change.is_transposed or is_open_clips or is_gpt2s

    def _misfit(self, placed: Placed) -> str | None:
        """Return why a change's shape is not that of its rows, if it is not."""
        change, tensors = placed.change, [self.tensors[part.tensor] for part in placed.rows]
        first = tensors[0]
        shape = (sum(len(part.rows) for part in placed.rows), *first.shape[1:])
        if change.action == "replace" and change.name.startswith(peft.PREFIX) and len(tensors) == 1:
            shape = (change.shape[0], *shape[1:])  # A saved head or embedding may have more classes or tokens.
        rows, columns = shape[0], math.prod(shape[1:])
        if placed.is_transposed:
            rows, columns = columns, rows
        if change.action == "multiply" and len(shape) > 2:
            columns = shape[1]
        is_even = all(tensor.shape[1:] == first.shape[1:] for tensor in tensors)
        if not (is_even and change.shape[0] in (0, rows) and change.shape[1] in (0, columns)):
            wanted = "×".join(str(length or "any") for length in change.shape[:: -1 if placed.is_transposed else 1])
            return f"is for a weight of {wanted}, but {first.name} is {shape_text(first.shape)}"
        if change.action != "replace" and DTYPES[(first.decoded or first).dtype].kind not in ("float", "quantised"):
            return f"cannot change the {first.dtype} values of {first.name}"
        return None


def _row_ranges(other: layouts.Counterpart, shape: tuple[int, ...]) -> list[tuple[str, tuple[range, ...]]]:
    """Return the modules of the other layout, each with its rows of the original weight. No rows means all."""
    if len(other.modules) == 1:
        return [(other.modules[0], _swapped_halves(shape[0]) if other.is_swapped else ())]
    counts = other.row_counts(shape) if len(shape) > 1 else [0]
    if sum(counts) != shape[0] or min(counts) < 1:
        return []
    ends = accumulate(counts)
    return [(name, (range(end - count, end),)) for name, count, end in zip(other.modules, counts, ends, strict=True)]


def _runs(numbers: Sequence[int]) -> list[range]:
    """Return some numbers, in their order, as ranges of consecutive ones."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return [range(run[0], run[-1] + 1) for run in runs]


def _swapped_halves(length: int) -> tuple[range, range]:
    return range(length // 2, length), range(length // 2)


def place(adapter: Adapter, base: Base) -> tuple[list[Placed], AdapterFit]:
    """Return the changes that find their weights, and the account of all the modules."""
    by_component = defaultdict(list)
    # GPT-2's shapes tell more than the config does, which has one setting for all the modules.
    is_transposed = adapter.config.get("fan_in_fan_out") is True and not base.has_c_attn
    for change in jobs.paced(adapter.changes):
        if is_transposed and "down" in change.parts:
            change = replace(change, is_transposed=True)
        by_component[dialects.module_name(change.name).component].append(change)
    homes = _homes(by_component, base)
    saved = {(each.name, each.leaf): each.parts["whole"] for each in adapter.changes if each.replaces_all}
    placed, unmatched, absent = [], dict(adapter.faults), {}
    for component, changes in by_component.items():
        if component not in homes:
            absent[component] = len({change.name for change in changes} - unmatched.keys())
            continue
        for change in jobs.paced(changes):
            is_update = not change.replaces_all and change.name.startswith(peft.PREFIX)
            found = base.find(change, homes[component], saved.get((change.name, change.leaf)) if is_update else None)
            if isinstance(found, Placed):
                placed.append(found)
            elif found == _NO_WEIGHT and (name := heads.name_of_new(change, adapter.config)):
                placed.append(Placed(change, (Rows(name, range(change.shape[0])),), False))
            elif found:
                unmatched[change.name] = _UNKNOWN if change.replaces_all and found == _NO_WEIGHT else found
    names = {change.name for change in adapter.changes} | adapter.faults.keys()
    return placed, AdapterFit(len(names), unmatched, absent, _remedy(adapter, base, unmatched))


def _remedy(adapter: Adapter, base: Base, unmatched: Mapping[str, str]) -> str:
    """Return what to do about the modules that cannot be baked. Another base helps only if the base is at fault."""
    if adapter.faults:
        return "Load it with the library that trained it."
    is_pefts = any(name.startswith(peft.PREFIX) for name in unmatched)
    if is_pefts and base.is_unnamed and _NO_WEIGHT in unmatched.values():
        return "If this is its base, give that a config.json that names its class, which tells what is tied or renamed."
    return "Choose the model that it was trained on. If this is it, load the adapter with the library that trained it."


def _homes(by_component: Mapping[str, Sequence[Change]], base: Base) -> dict[str, str]:
    """Return the base's component for each of the adapter's that it has.

    That is usually the one of the same name. But a text encoder may be a model by itself, and PEFT's adapter does not
    say which part of a pipeline it is for.
    """

    def fits(component: str, home: str) -> bool:
        return not any(isinstance(base.find(change, home), str) for change in by_component[component])

    homes = {component: component for component in by_component if component in base.components}
    if MAIN in by_component and any(base.find(change, MAIN) != _NO_WEIGHT for change in by_component[MAIN]):
        return homes
    if base.components == {MAIN}:
        lone = next((component for component in sorted(by_component, key=len) if fits(component, MAIN)), None)
        return {lone: MAIN} if lone else homes
    if by_component.keys() == {MAIN}:
        suitable = [home for home in base.components if fits(MAIN, home)]
        return {MAIN: suitable[0] if len(suitable) == 1 else MAIN}
    return homes
