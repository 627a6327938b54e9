"""Turning the samples of one architecture into its layouts: patterns, options and relations among shapes."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import gguf_names
import msgspec
from msgspec import structs

from tensorloupe.engine.probes.catalogue.outline import Outline, patterns_of
from tensorloupe.engine.probes.catalogue.store import MOST_AXES, Architecture, Layout, Option, Spelling

Record = dict[str, Any]
Axis = tuple[str, int]

_FEWEST_PATTERNS = 5  # A layout with fewer would fit by chance, unless its exact sizes are known too.
# An argument of the class decides whether it has these, and no setting does.
_UP_TO_THE_CLASS = re.compile(r"(^|\.)(pooler\.dense\.|mask_token$|masked_spec_embed$)")
# Of what a class passes over as it loads, single tensors and the layers that predict further tokens are leftovers.
_LEFTOVER = re.compile(r"weight|bias|mtp|layers\\?\.\(?\d")
_DIFFUSERS_SUFFIX = re.compile(r"(Transformer)?([123]D)?Model$")


@dataclass
class Build:
    """One sample in one spelling."""

    change: dict[str, Any]
    outline: Outline
    optional: set[str]

    @property
    def required(self) -> set[str]:
        return self.outline.shapes.keys() - self.optional


@dataclass
class Form:
    """The builds that share one set of names by default. The first build is a default one."""

    spelling: Spelling
    head: set[str]
    classes: list[str] = field(default_factory=list)
    builds: list[Build] = field(default_factory=list)
    defaults: dict[str, Outline] = field(default_factory=dict)


class Table:
    """An architecture's patterns, each with its bit."""

    def __init__(self, forms: list[Form]) -> None:
        self.ranks: dict[str, int] = defaultdict(int)
        for build in (build for form in forms for build in form.builds):
            for pattern, shapes in build.outline.shapes.items():
                for shape in shapes:
                    self.ranks[pattern] |= 1 << len(shape)
        self.bits = {pattern: bit for bit, pattern in enumerate(sorted(self.ranks))}

    def mask(self, patterns: Iterable[str]) -> int:
        return sum(1 << self.bits[pattern] for pattern in set(patterns))


def architecture_of(record: Record) -> Architecture:
    """Return the catalogue's entry for what `build.py` recorded."""
    prefixes = [one["prefix"] for one in record["classes"] if one.get("prefix")]
    prefix = f"{prefixes[-1]}." if prefixes else ""
    forms = _forms(record, prefix)
    table = Table(forms)
    has_sizes = record.get("named_sizes", False)
    # Sizes were varied on the first class only. The others hold the same body under a prefix.
    varied = [build for form in forms if record["classes"][0]["name"] in form.classes for build in form.builds]
    layouts = []
    for form in forms:
        relations = _relations(form, form.builds if has_sizes else [*varied, *form.builds], prefix, has_sizes)
        layouts.append(_layout(form, table, relations, has_sizes))
    ignored = {rule for one in record["classes"] for rule in one.get("may_have", ())}
    is_diffusers = record["name"].startswith("diffusers/")
    return Architecture(
        name=record["name"],
        title=(is_diffusers and _DIFFUSERS_SUFFIX.sub("", record["title"])) or record["title"],
        kind=_kind(record),
        prefix=prefix,
        gguf=gguf_names.header_name(record["name"]) if any(form.spelling == "gguf" for form in forms) else "",
        patterns=tuple(table.bits),
        ranks=tuple(table.ranks[pattern] for pattern in table.bits),
        ignored=tuple(sorted(filter(_LEFTOVER.search, ignored))),
        layouts=tuple(layouts),
    )


def _forms(record: Record, prefix: str) -> list[Form]:
    forms: dict[frozenset[str], Form] = {}
    for spelling in ("saved", "published", "memory", "gguf"):
        for one in record["classes"]:
            builds = list(_builds(record["name"], one, spelling))
            if not builds or (len(builds[0].required) < _FEWEST_PATTERNS and not record.get("named_sizes")):
                continue
            patterns = frozenset(builds[0].outline.shapes)
            is_new = patterns not in forms
            form = forms.setdefault(patterns, Form(spelling, _head(one, builds, prefix)))
            if is_new or one["name"] not in form.classes:
                form.classes.append(one["name"])
                form.builds += builds
                form.defaults[one["name"]] = builds[0].outline
    return list(forms.values())


def _builds(name: str, one: Record, spelling: Spelling) -> Iterator[Build]:
    """Yield a class's builds in a spelling, the default first, or nothing if it does not have that spelling."""
    for number, sample in enumerate(one["samples"]):
        if spelling == "gguf":
            spelt = gguf_names.respell(name, one, sample)
        else:
            spelt = sample if spelling == "memory" else sample.get(spelling)
        if spelt is None and number == 0:
            return
        if spelt is not None:
            outline = Outline({name: tuple(shape) for name, shape in spelt["shapes"].items()})
            optional = set(spelt["optional"])
            optional |= {name for rule in one.get("may_lack", ()) for name in spelt["shapes"] if re.search(rule, name)}
            # A pattern is required if any one of its tensors is.
            patterns = outline.shapes.keys() - patterns_of(spelt["shapes"].keys() - optional)
            patterns |= outline.loose | set(filter(_UP_TO_THE_CLASS.search, outline.shapes))
            yield Build(sample["change"], outline, patterns)


def _head(one: Record, builds: list[Build], prefix: str) -> set[str]:
    """Return the patterns of a class's head: those that its library says, or else the few outside its base model."""
    patterns = {pattern for build in builds for pattern in build.outline.shapes}
    if "head" in one:
        modules = tuple(pattern.removesuffix(".#") + "." for pattern in patterns_of(one["head"]))
        return {pattern for pattern in patterns if pattern.startswith(modules)}
    outside = {pattern for pattern in patterns if not pattern.startswith(prefix)}
    default = builds[0].outline.shapes.keys()
    is_beside_a_body = 2 * len(outside & default) < len(default) and not any("#.self_att" in name for name in outside)
    return outside if is_beside_a_body else set()


def _layout(form: Form, table: Table, relations: list[list[Axis]], has_sizes: bool) -> Layout:
    default = form.builds[0]
    everywhere = default.outline.shapes.keys()
    optional = {pattern for build in form.builds for pattern in build.optional}
    optional |= set(filter(_UP_TO_THE_CLASS.search, table.bits))
    required = default.required - optional
    options: dict[tuple[int, int], Option] = {}
    for build in form.builds:
        adds, removes = table.mask(build.required - everywhere), table.mask(required - build.outline.shapes.keys())
        # What is left must still be most of the architecture, or it would fit nearly anything.
        if (adds or removes) and len(build.required) >= max(_FEWEST_PATTERNS, len(required) / 3):
            options.setdefault((adds, removes), Option(json.dumps(build.change), adds, removes))
    fixed = table.mask(required - form.head)
    for option in options.values():
        fixed &= ~option.removes
    axes = [[table.bits[pattern] * MOST_AXES + axis for pattern, axis in relation] for relation in relations]
    layout = Layout(
        classes=tuple(form.classes),
        spelling=form.spelling,
        required=table.mask(required),
        optional=table.mask(optional),
        head=table.mask(form.head & table.bits.keys()),
        fixed=fixed,
        options=tuple(options.values()),
        relations=msgspec.Raw(msgspec.json.encode(axes)),
        sizes={},
    )
    if not has_sizes:
        return layout
    sizes: dict[int, tuple[str, ...]] = defaultdict(tuple)
    for name, outline in form.defaults.items():
        sizes[outline.values([pattern for pattern, bit in table.bits.items() if fixed >> bit & 1])] += (name,)
    return structs.replace(layout, sizes=dict(sizes))


def _relations(form: Form, builds: list[Build], prefix: str, has_sizes: bool) -> list[list[Axis]]:
    """Return the sets of a form's axes that have the same lengths in every build."""
    if form.spelling == "gguf":  # Converters transpose and merge tensors.
        return []

    def spelt_in(build: Build, pattern: str) -> str:
        return pattern if pattern in build.outline.shapes else pattern.removeprefix(prefix)

    varied = [build for build in builds if any(type(value) is int for value in build.change.values())]
    shapes = form.builds[0].outline.shapes
    groups = [
        [
            (pattern, axis)
            for pattern in sorted(shapes.keys() - form.head)
            if has_sizes or any(spelt_in(build, pattern) in build.outline.shapes for build in varied)
            for axis in range(min(*map(len, shapes[pattern]), MOST_AXES))
        ]
    ]
    for build in (form.builds[0], *builds):
        split = []
        for group in groups:
            by_lengths: dict[frozenset[int], list[Axis]] = defaultdict(list)
            for pattern, axis in group:
                by_lengths[frozenset(build.outline.lengths(spelt_in(build, pattern), axis))].append((pattern, axis))
            absent = by_lengths.pop(frozenset(), [])
            parts = sorted(by_lengths.values(), key=len, reverse=True) or [[]]
            split += [part for part in (parts[0] + absent, *parts[1:]) if len(part) > 1]
        groups = split
    return sorted(map(sorted, groups))


def _kind(record: Record) -> str:
    """Return an architecture's kind, from its library and from what its classes take."""
    library, name = record["name"].split("/")
    if library == "diffusers":
        module = record["classes"][0]["module"].lower()
        kinds = {"controlnet": "controlnet", "autoencoder": "vae", "adapter": "t2i-adapter"}
        kinds |= {"unet": "main", "transformer": "main"}
        if name.endswith("Adapter") and name != "T2IAdapter":
            return "unknown"
        return next((kind for word, kind in kinds.items() if word in module), "unknown")
    if library != "transformers":
        return "vision-model"
    first = record["classes"][0]
    generates = any(one["generates"] for one in record["classes"])
    if first["input"] in ("input_values", "input_features") or first["modalities"] == ["audio"]:
        return "audio-model"
    if "time" in first["modalities"] or first["input"] == "past_values":
        return "unknown"
    if not generates and ("pixel" in first["input"] or {"image", "video"} & set(first["modalities"])):
        return "vision-model"
    if not generates and name.endswith(("_text_model", "_text_encoder")):
        return "text-encoder"
    return "language-model"
