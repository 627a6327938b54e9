"""Holding a model's outline against the catalogue: which architectures fit it, and how the near ones differ."""

import math
import re
from collections.abc import Iterator
from functools import cached_property

from tensorloupe.engine.probes.catalogue import store
from tensorloupe.engine.probes.catalogue.outline import Outline
from tensorloupe.engine.probes.catalogue.store import MOST_AXES, Architecture, Layout, Option
from tensorloupe.engine.support import jobs

_DEEPEST_PREFIX = 10
_MOST_PREFIXES = 64  # No real model has its parts under more.
_LARGEST_HEAD = 16
_FEWEST_TELLING = 8
_BROKEN_SHARE = 0.2  # Two lengths may be equal in every model that was built, and still be free to differ.
_INPUTS = ("word_embed", "patch_embed", "embed_tokens")
_HEAD = r"head|classif|^fc|^cls$|score|logit|linear|proj(ection)?$|^out|regress|^dense|pooler|^crf|^pred"

# People and trainers wrap any model in these. Another prefix, such as `roberta.`, says something.
_WRAPPERS = {
    "#", "module", "model", "net", "network", "backbone", "body", "base", "base_model", "encoder", "transformer",
    "state_dict", "text_model", "vision_model", "language_model", "auto_model", "trunk", "decoder", "llm", "lm",
}  # fmt: skip


class Fit:
    """One layout of an architecture, laid over the names under one prefix of a model.

    Attributes:
        prefix: What stands before the layout's names in the model. It is empty or ends with a dot.
        options: The settings that explain tensors which the default layout lacks or has.
        equals: The architecture's other layouts that fit as well, once `exact` has chosen this one.
        matched: The model's patterns that the layout accounts for, as a mask.
        missing: The patterns outside its head that the layout needs and the model lacks, as a mask.
    """

    def __init__(self, outline: Outline, architecture: Architecture, layout: Layout, prefix: str, present: int) -> None:
        self.outline, self.architecture, self.layout, self.prefix = outline, architecture, layout, prefix
        self.options = _options_in_use(architecture, layout, present) if layout.options else []
        if self.options and _lacks_its_inputs(architecture, layout, present):
            self.options = []
        self.equals: list[Fit] = []
        added = removed = 0
        for option in self.options:
            added, removed = added | option.adds, removed | option.removes
        self.matched = present & (layout.required | layout.optional | added)
        absent = layout.required & ~removed & ~present
        self.missing, self._missing_head = absent & ~layout.head, absent & layout.head

    @property
    def name(self) -> str:
        return self.architecture.name

    @property
    def score(self) -> int:
        """The number of patterns that match, less the number that are missing."""
        return self.matched.bit_count() - self.missing.bit_count()

    @cached_property
    def patterns(self) -> set[str]:
        """The model's patterns that the layout accounts for."""
        return {self.prefix + pattern for pattern in self.architecture.patterns_in(self.matched)}

    @cached_property
    def extra(self) -> set[str]:
        """The model's other patterns, without its strays."""
        if self.matched.bit_count() == len(self.outline.shapes):
            return set()
        return self.outline.shapes.keys() - self.patterns - self.outline.loose

    @cached_property
    def extra_inside(self) -> set[str]:
        """The extra patterns that lie in the layout's own modules, and not beside them."""
        body = self.architecture.patterns_in(self.matched & ~self.layout.head)
        modules = tuple({f"{self.prefix}{pattern.partition('.')[0]}." for pattern in body})
        return {pattern for pattern in self.extra if pattern.startswith(modules)}

    @property
    def likeness(self) -> float:
        """The share that the model and the layout have in common, of all the patterns that either has."""
        shared = self.matched.bit_count()
        extra = len(self.extra) if self.outline.loose else len(self.outline.shapes) - shared
        return shared / (shared + self.missing.bit_count() + extra or 1)

    @cached_property
    def has_its_names(self) -> bool:
        """Whether the model has exactly this layout's names, apart from its head."""
        shared = self.matched.bit_count()
        if self.missing or len(self.outline.shapes) - len(self.outline.loose) >= 2 * shared:
            return False
        others = [pattern for pattern in self.extra if not self._is_ignored(pattern)]
        return len(others) <= _LARGEST_HEAD and all(map(self._is_of_a_head, others))

    @property
    def head_differences(self) -> int:
        return self._missing_head.bit_count() + len(self.extra)

    @cached_property
    def wrapper(self) -> str:
        """The prefix, without the part that the architecture's own classes put there."""
        own = self.architecture.prefix
        return self.prefix.removesuffix(own) if f".{self.prefix}".endswith(f".{own}") else self.prefix

    @property
    def unexplained_words(self) -> int:
        return sum(word not in _WRAPPERS for word in self.wrapper.split(".")[:-1])

    @cached_property
    def broken(self) -> list[str]:
        """The model's patterns whose shapes no size of this architecture gives."""
        patterns, ranks, shapes = self.architecture.patterns, self.architecture.ranks, self.outline.shapes
        broken = []
        for bit in store.bits(self.matched & ~self.layout.head):
            pattern = self.prefix + patterns[bit]
            if not any(ranks[bit] >> min(len(shape), MOST_AXES) & 1 for shape in shapes[pattern]):
                broken.append(pattern)
        for relation in self.layout.related_axes():
            axes = [(self.prefix + patterns[number // MOST_AXES], number % MOST_AXES) for number in relation]
            broken += self.outline.odd_ones_out(axes)
        return sorted(set(broken))

    @property
    def has_its_shapes(self) -> bool:
        """Whether some size of the architecture has these shapes. VGG's few names need one of its own sizes."""
        if self.is_slight and self.layout.sizes:
            return bool(self.models)
        return len(self.broken) <= _BROKEN_SHARE * self.matched.bit_count()

    @property
    def is_slight(self) -> bool:
        """Whether so few patterns match that they could do so by chance."""
        return self.matched.bit_count() < _FEWEST_TELLING

    @cached_property
    def models(self) -> tuple[str, ...]:
        """The names of timm's or torchvision's models that have exactly this size."""
        if not self.layout.sizes:
            return ()
        fixed = [self.prefix + pattern for pattern in self.architecture.patterns_in(self.layout.fixed)]
        return self.layout.sizes.get(self.outline.values(fixed), ())

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes with this layout or, in a library that names its sizes, the models of this size."""
        named = (fit.models if fit.layout.sizes else fit.layout.classes for fit in (self, *self.equals))
        return tuple(dict.fromkeys(name for names in named for name in names))

    def telling_patterns(self) -> list[str]:
        """Return a few of the model's patterns that show this layout, the rarest first."""
        body = self.architecture.patterns_in(self.matched & ~self.layout.head & ~self.layout.optional)
        body.sort(key=lambda pattern: (not store.catalogue().anchors.get(pattern), not pattern.endswith("weight")))
        return [self.prefix + pattern for pattern in body[:3]]

    def _is_ignored(self, pattern: str) -> bool:
        if not self.architecture.ignored:
            return False
        name = self.outline.example(pattern)[-300:]
        return any(re.search(expression, name) for expression in self.architecture.ignored)

    def _is_of_a_head(self, pattern: str) -> bool:
        """Return whether an extra pattern belongs to a head: a few linear layers beside the body, named as one."""
        words, before = pattern.split("."), self.prefix.split(".")[:-1]
        while before and len(words) > 1 and words[0] == before[0]:
            words, before = words[1:], before[1:]
        is_linear = all(len(shape) <= 2 for shape in self.outline.shapes[pattern])
        return is_linear and bool(re.search(_HEAD, words[0])) and pattern not in self.extra_inside


def _lacks_its_inputs(architecture: Architecture, layout: Layout, present: int) -> bool:
    """Return whether a model has lost the embeddings that take its input, as a saved part of one has.

    Some configs can switch each of those off, but no whole model does without them all.
    """
    lost = " ".join(architecture.patterns_in(layout.required & ~layout.fixed & ~present))
    return any(word in lost for word in _INPUTS) and "emb" not in " ".join(architecture.patterns_in(present))


def _options_in_use(architecture: Architecture, layout: Layout, present: int) -> list[Option]:
    """Return the options whose added tensors are all there, and whose removed ones are all gone or all there.

    They are all there where an option was set for some layers only, such as the dense ones before those with experts.
    """
    gone = [option for option in layout.options if not option.removes & present]
    mixed = [option for option in layout.options if option.adds and option.removes and not option.removes & ~present]
    may_lack_biases = any(not option.adds for option in gone)  # Switching them off also takes them from what is added.
    in_use = []
    for option in gone + mixed:
        if option.adds & present or not option.adds & ~layout.optional:
            lacking = architecture.patterns_in(option.adds & ~present & ~layout.optional)
            are_of_new_layers = 2 * len(lacking) <= option.adds.bit_count() and may_lack_biases
            if all(are_of_new_layers and pattern.endswith(".bias") for pattern in lacking):
                in_use.append(option)
    return in_use


def whole_bodies(outline: Outline) -> list[Fit]:
    """Return the layouts of which a model lacks nothing but a head, whatever else it has."""
    return [
        fit
        for architecture, prefix, present in _candidates(outline, store.catalogue().anchors)
        for layout in architecture.layouts
        if not layout.fixed & ~present and not (fit := Fit(outline, architecture, layout, prefix, present)).missing
    ]


def exact(bodies: list[Fit]) -> list[Fit]:
    """Return the best layout of each architecture that has a model's names, and whose shapes are possible."""
    best: dict[str, Fit] = {}
    for fit in sorted((fit for fit in bodies if fit.has_its_names), key=_distance):
        if fit.name not in best and fit.has_its_shapes:
            best[fit.name] = fit
        elif fit.name in best and _distance(fit) == _distance(best[fit.name]):
            best[fit.name].equals.append(fit)
    return list(best.values())


def closest(fits: list[Fit]) -> list[Fit]:
    """Return the exact fits that leave the least unexplained: of the prefix, then the shapes, then the head."""

    def unexplained(fit: Fit) -> tuple[int, int, bool]:
        return fit.unexplained_words, len(fit.broken), fit.head_differences > 0

    least = min(map(unexplained, fits), default=None)
    return [fit for fit in fits if unexplained(fit) == least]


def _distance(fit: Fit) -> tuple[int, int, bool, int, int]:
    return fit.unexplained_words, fit.head_differences, not fit.models, len(fit.options), len(fit.prefix)


def near(outline: Outline) -> list[Fit]:
    """Return the layout of each architecture that has most in common with a model, among those with anything rare."""
    best: dict[str, Fit] = {}
    for architecture, prefix, present in _candidates(outline, store.catalogue().hints):
        if 3 * present.bit_count() <= len(outline.shapes):
            continue
        # A tie goes to the first layout under the deepest prefix.
        needed = best[architecture.name].score if architecture.name in best else -math.inf
        for layout in architecture.layouts:
            highest_possible = present.bit_count() - (layout.fixed & ~present).bit_count()
            if highest_possible >= needed:
                fit = Fit(outline, architecture, layout, prefix, present)
                if fit.score >= needed:
                    best[architecture.name], needed = fit, fit.score + 1
    return list(best.values())


def _candidates(outline: Outline, index: store.Index) -> Iterator[tuple[Architecture, str, int]]:
    """Yield each architecture that an index lists for a model, with the prefix and a mask of the patterns under it."""
    found: dict[str, set[int]] = {}
    for pattern in jobs.paced(outline.shapes):
        rest = pattern
        for _ in range(_DEEPEST_PREFIX):
            if numbers := index.get(rest):
                found.setdefault(pattern[: -len(rest)], set()).update(numbers)
            if not (rest := rest.partition(".")[2]):
                break
    for prefix in sorted(found, key=lambda prefix: (prefix.count("."), prefix))[:_MOST_PREFIXES]:
        below = {pattern[len(prefix) :] for pattern in outline.shapes if pattern.startswith(prefix)}
        for number in sorted(found[prefix]):
            architecture = store.architecture(number)
            yield architecture, prefix, architecture.mask_of(below)
            jobs.breathe()
