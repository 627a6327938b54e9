"""The architectures that have every module that an adapter adapts."""

import re
from collections.abc import Iterable

from tensorloupe.engine.probes.catalogue import store, well_known
from tensorloupe.engine.probes.catalogue.outline import patterns_of

# PEFT, diffusers and ComfyUI put these before the base model's own names.
_PREFIXES = ("", "transformer.", "unet.", "diffusion_model.", "model.")
_PEFT_PREFIX = re.compile(r"^((module|_orig_mod)\.)*base_model\.model\.")
_MOST_PATTERNS = 2000


def bases_of(modules: Iterable[str], stated_base: str | None) -> list[str]:
    """Return the architectures that an adapter's modules fit, likeliest first.

    Args:
        modules: The modules' names.
        stated_base: The name of the model that it says it was trained on. If that has one of them in it, it leads.
    """
    patterns = patterns_of(_PEFT_PREFIX.sub("", name).removesuffix(".weight") for name in modules)
    if not 0 < len(patterns) <= _MOST_PATTERNS:
        return []
    for prefix in _PREFIXES:
        if owners := _common_owners(pattern.removeprefix(prefix) for pattern in patterns):
            names = sorted((store.catalogue().names[number] for number in sorted(owners)), key=well_known.rank)
            stated = named_in(stated_base, names)
            return sorted(names, key=lambda name: name != stated)
    return []


def title_of(names: list[str], stated_base: str | None) -> str | None:
    """Return words for an adapter's base, or None if its modules leave too many that nobody knows."""
    titles = list(dict.fromkeys(map(well_known.title_of, names[:3])))
    if named_in(stated_base, names) or len(names) == 1:
        return titles[0]
    if len(names) == 2:
        return " or ".join(titles)
    is_known = bool(names) and names[0] in well_known.entries() and not names[0].startswith("diffusers/")
    return f"the {titles[0]} layout" if is_known else None


def _common_owners(modules: Iterable[str]) -> set[int]:
    """Return the numbers of the architectures that have all of some modules."""
    owners = set(range(len(store.catalogue().names)))
    for module in modules:
        owners.intersection_update(store.catalogue().modules.get(module))
        if not owners:
            break
    return owners


def named_in(stated_base: str | None, names: list[str]) -> str | None:
    """Return the architecture whose name is in a model's own, such as Qwen2 for `Qwen/Qwen2.5-7B`."""
    words = _words(re.split(r"[/\\]", (stated_base or "").rstrip("/\\"))[-1])
    spelt = {name: _words(name.partition("/")[2].removesuffix("_text")) for name in names}
    found = (name for name in names if f".{spelt[name]}." in f".{words}.")
    return max(found, key=lambda name: len(spelt[name]), default=None)


def _words(name: str) -> str:
    """Return a name's runs of letters and of digits, joined with dots. A size such as `2b` is left out."""
    return ".".join(re.findall("[a-z]+|[0-9]+", re.sub(r"\b[0-9]+[bm]\b", "", name.lower()[:200])))
