"""How a model differs from an architecture that it resembles, and which known parts it contains, in words."""

from collections.abc import Collection

from tensorloupe.engine.probes.catalogue import well_known
from tensorloupe.engine.probes.catalogue.matching import Fit
from tensorloupe.engine.probes.catalogue.outline import Outline
from tensorloupe.engine.support.text import shorten, some

_PROJECTOR_WORDS = ("projector", "connector", "mm_proj", "merger")


def differences(fit: Fit) -> list[str]:
    """Return phrases such as `plus memory_mixer in each layer` and `without norm`."""
    missing = [fit.prefix + pattern for pattern in fit.architecture.patterns_in(fit.missing)]
    phrases = []
    if fit.extra:
        phrases.append(f"plus {_modules(fit.extra, fit.patterns)}{_where(fit)}")
    if missing and not fit.outline.has_nameless_weights:
        phrases.append(f"without {_modules(missing, fit.patterns)}")
    if not phrases and fit.broken:
        phrases.append(f"with other shapes in {_modules(fit.broken, fit.patterns - set(fit.broken))}")
    return phrases


def _modules(patterns: Collection[str], shared: Collection[str]) -> str:
    """Return a few names for some patterns: for each, the word at which it parts from all the shared ones."""
    stems = {tuple(pattern.split(".")[:end]) for pattern in shared for end in range(pattern.count(".") + 1)}
    names = set()
    for pattern in patterns:
        words = pattern.split(".")
        at = next((end for end in range(len(words)) if tuple(words[: end + 1]) not in stems), len(words) - 1)
        needs_its_module = words[at] in ("weight", "bias", "#")
        names.add(shorten(".".join(words[max(at - needs_its_module, 0) : at + 1]), 40))
    return some(sorted(names))


def _where(fit: Fit) -> str:
    """Return words for how many layers have a fit's extra tensors, if all of those are in its layers."""
    if fit.extra != fit.extra_inside or not all("#" in pattern for pattern in fit.extra):
        return ""
    outline = fit.outline
    stacks = [(pattern, pattern.partition("#")[0]) for pattern in fit.extra]
    is_everywhere = all(outline.count(pattern) >= outline.depth(stack) for pattern, stack in stacks)
    return " in each layer" if is_everywhere else " in some layers"


def parts(bodies: list[Fit], stated: Collection[str]) -> list[Fit]:
    """Return the whole architectures that lie side by side in a model and of any that overlap, the largest."""

    def preference(fit: Fit) -> tuple[int, bool, int, bool, int]:
        body = fit.matched & ~fit.layout.head
        rank = -1 if fit.name in stated else well_known.rank(fit.name)
        is_plain = rank < len(well_known.entries()) or not fit.options
        return -body.bit_count(), not is_plain, rank, not fit.models, -len(fit.patterns)

    found: list[Fit] = []
    for fit in sorted((fit for fit in bodies if not fit.is_slight or fit.models), key=preference):
        is_apart = all(fit.patterns.isdisjoint(other.patterns) for other in found)
        if is_apart and not fit.extra_inside and fit.has_its_shapes:
            found.append(fit)
    return found


def contents(found: list[Fit], outline: Outline) -> list[str]:
    """Return a phrase for each part, and one for a projector between them, with the language models last."""
    senses = [part for part in found if part.architecture.kind != "language-model"]
    rest = outline.shapes.keys() - {pattern for part in found for pattern in part.patterns}
    phrases = [_part_phrase(part) for part in senses]
    if found and any(word in pattern for pattern in rest for word in _PROJECTOR_WORDS):
        phrases.append("a projector")
    return phrases + [_part_phrase(part) for part in found if part not in senses]


def _part_phrase(part: Fit) -> str:
    title = size_title(part) or well_known.title_of(part.name)
    if "backbone" in part.prefix:
        title += " backbone"
    elif part.architecture.kind == "language-model" and any("embed_tokens" in name for name in part.patterns):
        title += " decoder" * (not any(".encoder." in f".{name}" for name in part.patterns))
    return f"{'an' if title[0] in 'AEIO' else 'a'} {title}"


def size_title(fit: Fit) -> str | None:
    """Return the name of the one model of timm or torchvision that has a fit's size, or the plainest of several."""
    if not fit.models:
        return None
    name = min(fit.models, key=lambda name: (len(name), name))
    title = well_known.title_of(fit.name)
    depth = name.removeprefix(title.lower())
    return f"{title}-{depth}" if depth.isdecimal() else name
