"""One component's tensors under diffusers' names, and under the original ones.

Both directions go by the map from an original module to its counterpart in `weights/layouts.py`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.remap.pipelines.components import Kind
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights import layouts
from tensorloupe.engine.weights.layouts import Counterpart

Tensors = Mapping[str, Tensor]
Renamed = Iterator[tuple[Tensor, list[str]]]  # Each tensor under its new name comes with the names that it is made of.

_CLIP_PREFIX = "text_model."
_VAE_PARTS = {
    "mid.attn_1.norm": "mid_block.attentions.0.group_norm",
    **{f"mid.attn_1.{letter}": f"mid_block.attentions.0.to_{letter}" for letter in "qkv"},
    "mid.attn_1.proj_out": "mid_block.attentions.0.to_out.0",
    "mid.block_1": "mid_block.resnets.0",
    "mid.block_2": "mid_block.resnets.1",
    "norm_out": "conv_norm_out",
    "conv_in": "conv_in",
    "conv_out": "conv_out",
}
_OLD_VAE_ATTENTION = {".query.": ".to_q.", ".key.": ".to_k.", ".value.": ".to_v.", ".proj_attn.": ".to_out.0."}
_PROJECTION = "text_projection"
_MODULATION_SHAPE = (2, 1)  # The last modulation of FLUX.1 is twice as long as it is wide, and no other module minds.


class NoPlace(Exception):
    """Some tensors of a component, which `names` lists, have no place in the other layout."""

    def __init__(self, names: list[str]) -> None:
        self.names = names


def to_diffusers(kind: Kind, tensors: Tensors) -> Renamed:
    """Yield a component's tensors as diffusers or transformers has them."""
    if kind in ("clip", "t5"):
        yield from _unchanged(kind, tensors)
        return
    mapping = _Mapping(kind, tensors)
    strays = []
    for name, tensor in jobs.paced(tensors.items()):
        module, parameter = _split(name)
        counterpart = mapping.counterpart(module, mapping.weight_shape(module))
        if kind == "open_clip" and module == _PROJECTION:
            turned = tensor if name.endswith(".weight") else ops.permute(tensor, (1, 0))
            yield turned.named(f"{_PROJECTION}.weight"), [name]
        elif counterpart is None:
            strays.append(name)
        else:
            whole = _swapped(tensor) if counterpart.is_swapped else tensor
            if kind == "vae" and ".attn_1." in name and len(whole.shape) == 4:
                whole = ops.reshape(whole, whole.shape[:2])
            is_stacked = len(counterpart.modules) > 1
            parts = ops.split(whole, 0, counterpart.row_counts(mapping.weight_shape(module))) if is_stacked else [whole]
            for part, new in zip(parts, counterpart.modules, strict=True):
                yield part.named(f"{new}.{parameter}"), [name]
    if strays:
        raise NoPlace(strays)


def to_original(kind: Kind, tensors: Tensors) -> Renamed:
    """Yield a component's tensors as a single file has them."""
    if kind in ("clip", "t5"):
        yield from _unchanged(kind, tensors)
        return
    current = {_current_spelling(kind, name): name for name in tensors}
    originals = _Mapping(kind, tensors).originals()
    stacks: dict[tuple[str, Counterpart], dict[int, str]] = defaultdict(dict)
    strays = []
    for name, stored in jobs.paced(current.items()):
        module, _, parameter = name.rpartition(".")
        if kind == "open_clip" and module == _PROJECTION:
            yield ops.permute(tensors[stored], (1, 0)).named(_PROJECTION), [stored]
        elif prefix := next((prefix for prefix in _prefixes(module) if prefix in originals), None):
            original, counterpart = originals[prefix]
            whole_name = _joined(kind, original + module[len(prefix) :], parameter)
            stacks[whole_name, counterpart][counterpart.modules.index(prefix)] = stored
        else:
            strays.append(stored)
    for (name, counterpart), by_position in stacks.items():
        sources = [by_position[position] for position in sorted(by_position)]
        if len(sources) < len(counterpart.modules):
            strays += sources
            continue
        whole = ops.concat([tensors[source] for source in sources], 0) if len(sources) > 1 else tensors[sources[0]]
        if kind == "vae" and ".attn_1." in name and len(whole.shape) == 2:
            whole = ops.reshape(whole, (*whole.shape, 1, 1))
        yield (_swapped(whole) if counterpart.is_swapped else whole).named(name), sources
    if strays:
        raise NoPlace(strays)


def _unchanged(kind: Kind, tensors: Tensors) -> Renamed:
    """Yield a text encoder that both layouts keep under transformers' names."""
    return ((tensor.named(_current_spelling(kind, name)), [name]) for name, tensor in tensors.items())


def _current_spelling(kind: Kind, name: str) -> str:
    """Return a name of diffusers or transformers in the one spelling that the map uses."""
    if kind in ("clip", "open_clip") and not name.startswith((_CLIP_PREFIX, _PROJECTION)):
        return _CLIP_PREFIX + name
    if kind == "vae":
        for old, new in _OLD_VAE_ATTENTION.items():
            name = name.replace(old, new)
        return name.replace("conv_shortcut", "nin_shortcut")
    return name


def _split(name: str) -> tuple[str, str]:
    """Return an original name's module, and what diffusers calls its parameter."""
    if name in ("positional_embedding", _PROJECTION):
        return name, "weight"
    module, _, parameter = name.replace("in_proj_", "in_proj.").rpartition(".")
    return module, "weight" if parameter == "scale" else parameter


def _joined(kind: Kind, module: str, parameter: str) -> str:
    """Undo `_split`."""
    if module == "positional_embedding":
        return module
    if kind == "flux" and module.endswith("_norm"):
        return f"{module}.scale"
    return f"{module}.{parameter}".replace("in_proj.", "in_proj_")


def _prefixes(module: str) -> Iterator[str]:
    """Yield a module's name, and then that of each module around it."""
    while module:
        yield module
        module, _, _ = module.rpartition(".")


def _swapped(tensor: Tensor) -> Tensor:
    half = tensor.shape[0] // 2
    return ops.concat(ops.split(tensor, 0, (half, tensor.shape[0] - half))[::-1], 0)


class _Mapping:
    """The map for one component, whose depth its tensors show in either layout."""

    def __init__(self, kind: Kind, tensors: Tensors) -> None:
        self.kind, self.tensors = kind, tensors
        self.per_level = layouts.unet_blocks_per_level(tensors)
        self.levels = self._count(r"(?:decoder\.up|up_blocks)\.([0-9]{1,3})\.")
        self.vae_modules = dict(self._vae_modules()) if kind == "vae" else {}

    def _count(self, pattern: str) -> int:
        return max((int(match[1]) + 1 for name in self.tensors if (match := re.search(pattern, name))), default=0)

    def weight_shape(self, module: str) -> tuple[int, ...]:
        """Return the shape of an original module's weight, which also decides how its bias is cut."""
        weight = self.tensors.get(f"{module}.weight") or self.tensors.get(f"{module}_weight")
        return weight.shape if weight else ()

    def counterpart(self, module: str, shape: tuple[int, ...]) -> Counterpart | None:
        if self.kind != "vae":
            found = layouts.counterpart(module, shape, self.per_level)
            return found if found and (shape or len(found.modules) == 1) else None
        prefix = next((prefix for prefix in _prefixes(module) if prefix in self.vae_modules), None)
        if prefix is None:
            return None
        return Counterpart((self.vae_modules[prefix] + module[len(prefix) :].replace("nin_shortcut", "conv_shortcut"),))

    def originals(self) -> dict[str, tuple[str, Counterpart]]:
        """Return the original of each of diffusers' modules, with the counterpart that it is a part of."""
        if self.kind == "vae":
            return {new: (old, Counterpart((new,))) for old, new in self.vae_modules.items()}
        if self.kind == "unet":
            attending = [
                any(name.startswith(f"up_blocks.{n}.attentions.") for name in self.tensors) for n in range(self.levels)
            ]
            modules = layouts.unet_modules(self.per_level, attending)
        else:
            modules = layouts.stacked_modules(self.kind, self._count(r"(?:blocks|layers)\.([0-9]{1,3})\."))
        found: dict[str, tuple[str, Counterpart]] = {}
        for module in modules:
            if counterpart := layouts.counterpart(module, _MODULATION_SHAPE, self.per_level):
                found |= dict.fromkeys(counterpart.modules, (module, counterpart))
        return found

    def _vae_modules(self) -> Iterator[tuple[str, str]]:
        """Yield the original and the new name of each module that a VAE of this depth may have."""
        yield from ((name, name) for name in ("quant_conv", "post_quant_conv"))
        resnets = self._count(r"\.(?:block|resnets)\.([0-9]{1,3})\.")
        for half, side in (("encoder", "down"), ("decoder", "up")):
            yield from ((f"{half}.{old}", f"{half}.{new}") for old, new in _VAE_PARTS.items())
            for level in range(self.levels):
                old = f"{half}.{side}.{level if side == 'down' else self.levels - 1 - level}"
                new = f"{half}.{side}_blocks.{level}"
                yield f"{old}.{side}sample", f"{new}.{side}samplers.0"
                yield from ((f"{old}.block.{number}", f"{new}.resnets.{number}") for number in range(resnets))
