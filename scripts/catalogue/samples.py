"""What one build of a model shows, and the changes of settings that are worth a build."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch

Settings = dict[str, Any]  # A nested setting has a dotted name, such as `text_config.hidden_size`.
Sample = dict[str, Any]

_SECONDS_FOR_A_CLASS = 2.5
_DEPTH = re.compile(r"(layers?|depth|blocks)$")
_EXPERTS = re.compile(r"(num|n)_\w*experts$")
_NOT_STRUCTURAL = re.compile(r"token_(id|index)|dropout|_eps$|^use_cache|^output_(attentions|hidden)|^return_dict|^_")


def skip_initialisation() -> None:
    """Make the functions that fill a weight do nothing. On the meta device they take most of a build's time."""
    for name in ("uniform_", "normal_", "trunc_normal_", "kaiming_uniform_", "kaiming_normal_", "xavier_uniform_",
                 "xavier_normal_", "orthogonal_", "constant_", "zeros_", "ones_"):  # fmt: skip
        setattr(torch.nn.init, name, lambda tensor, *_, **__: tensor)
    for name in ("uniform_", "normal_", "erfinv_"):
        setattr(torch.Tensor, name, lambda tensor, *_, **__: tensor)


def on_meta(make: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    """Build a model without memory. One that computes with tensors as it is built gets them untouched on the CPU."""
    try:
        with torch.device("meta"):
            return make()
    except (NotImplementedError, RuntimeError) as error:
        if "meta" not in str(error).lower():
            raise
    empty = torch.empty
    torch.empty = lambda *size, **options: empty(*size, **options | {"device": "meta"})
    try:
        return make()
    finally:
        torch.empty = empty


def sample_of(model: torch.nn.Module) -> Sample:
    """Return a model's shapes by name, and the names that a file may lack: buffers and tied tensors."""
    state = model.state_dict(keep_vars=True)
    owners: dict[int, list[str]] = {}
    for name, tensor in state.items():
        owners.setdefault(id(tensor), []).append(name)
    optional = [name for names in owners.values() if len(names) > 1 for name in names]
    optional += [name for name, _ in model.named_buffers(remove_duplicate=False)]
    return {"shapes": shapes_of(state), "optional": optional}


def shapes_of(state: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in state.items() if isinstance(tensor, torch.Tensor)}


def outline(model: torch.nn.Module) -> set[str]:
    """Return a model's names without their layer numbers."""
    return {re.sub(r"\.\d+(?=\.)", ".#", name) for name in model.state_dict()}


def attempt(build: Callable[[Settings], torch.nn.Module], changes: Settings) -> torch.nn.Module | None:
    """Return the model with some settings changed, or None if its library refuses them."""
    with suppress(Exception):
        return build(changes)
    return None


def within_budget(changes: list[Settings]) -> Iterator[Settings]:
    """Yield changes, switches first, until they have taken too long. A few models take seconds for each build."""
    deadline = time.process_time() + _SECONDS_FOR_A_CLASS
    for change in sorted(changes, key=lambda change: not all(isinstance(value, bool) for value in change.values())):
        if time.process_time() < deadline:
            yield change


def shrink(build: Callable[[Settings], torch.nn.Module], settings: Settings, model: torch.nn.Module) -> Settings:
    """Return settings with few layers and experts that still give every kind of tensor, for quicker builds."""
    wanted = outline(model)
    counts = {field: value for field, value in settings.items() if type(value) is int}
    for most in (2, 4, 8):
        few_layers = {field: most for field, value in counts.items() if _DEPTH.search(field) and value > most}
        few_experts = {field: 8 for field, value in counts.items() if _EXPERTS.search(field) and value > 8}
        for changes in (few_layers | few_experts, few_layers)[: 1 + bool(few_experts)]:
            if changes and (small := attempt(build, changes)) and outline(small) == wanted:
                return changes
    return {}


def variations(settings: Settings, source: str) -> Iterator[Settings]:
    """Yield changes of one setting at a time. The library's `source` shows which values its code tests for."""
    for field, value in settings.items():
        word = field.rpartition(".")[2]
        if not _NOT_STRUCTURAL.search(word):
            yield from ({field: other} for other in _other_values(word, value, source) if other != value)


def _other_values(word: str, value: Any, source: str) -> Iterator[Any]:
    mentions = " \n".join(re.findall(rf"{re.escape(word)}\b([^\n]*)", source))
    tests = re.findall(r"^(?:\[\w+\])? (?:==|!=|in|not in) (.*)", mentions, re.MULTILINE)
    choices = sorted({choice for test in tests for choice in re.findall(r'"([\w-]+)"', test)})[:8]
    if re.search(r"^ is (not )?None", mentions, re.MULTILINE):
        yield None
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield value * 2 or 2
        if _DEPTH.search(word) or re.search(r"^ [>=!]=? 1\b", mentions, re.MULTILINE):
            yield 1
        if re.search(r"^( [>=!]=? 0\b|:\s*$)", mentions, re.MULTILINE) or "dense" in word:
            yield 0
    elif isinstance(value, float):
        if re.search("ratio|factor|mult|expan|scale|init_val", word):
            yield value * 2 or 1.0
        if re.search(r"^ [>=!]=? 0\b", mentions, re.MULTILINE):
            yield 0.0
    elif isinstance(value, str):
        yield from choices
    elif value is None:
        yield from choices or [48]
    elif isinstance(value, list | tuple) and value:
        if all(type(item) is int for item in value):
            yield type(value)(item * 2 for item in value)
            yield type(value)([value[0] * 2, *value[1:]])
            if re.search("depth|layers|blocks", word):
                yield type(value)(1 for _ in value)
        elif all(isinstance(item, str) for item in value):
            yield from (type(value)([choice] * len(value)) for choice in sorted({*value, *choices}))
