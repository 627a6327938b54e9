"""A config from a state dict. What no shape shows is never guessed: a wrong value loads, and gives wrong outputs."""

import difflib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

from msgspec import Struct

from tensorloupe.engine.configs import fits, rules, stacks
from tensorloupe.engine.configs.fits import ClassFit, Contradiction, Misfit
from tensorloupe.engine.configs.given import CLASS_FIELD, Given
from tensorloupe.engine.configs.rules import TIE_FIELD, ConfigRules
from tensorloupe.engine.configs.settings import Setting, Status
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

MOST_HEADS = 256
_USUAL_HEAD_SIZES = (64, 128, 80, 96, 32, 256, 48, 16)
_WRAPPERS = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")  # These can stand anywhere in a name.
_DEEPEST_PREFIX = 5


class Recovery(Struct, frozen=True):
    """What a state dict shows of its config. It is complete once nothing is needed, and the defaults are accepted.

    Attributes:
        classes: The classes that load it, the likeliest first.
        names: Each tensor's name in the result, with its name in the state dict.
        absent: Tensors of the class that the state dict lacks, and that transformers can do without.
        unused: Tensors of the state dict that the class ignores.
    """

    classes: tuple[str, ...]
    settings: tuple[Setting, ...]
    names: dict[str, str]
    absent: tuple[str, ...]
    unused: tuple[str, ...]

    def with_status(self, status: Status) -> list[Setting]:
        return [setting for setting in self.settings if setting.status == status]


def known_rules(architecture: str) -> ConfigRules:
    """Return the rules for `transformers/NAME`, or for a bare NAME. Any other architecture is refused by name."""
    full_name = architecture if "/" in architecture else f"{rules.LIBRARY}/{architecture}"
    if full_name in rules.recoverable():
        return rules.rules_for(full_name)
    remedy = "Copy the config.json of the model that this one came from into the exported folder."
    if not full_name.startswith(f"{rules.LIBRARY}/"):
        remedy = "Only architectures of transformers have one. Export without it, and build the model in its library."
    elif alike := difflib.get_close_matches(full_name, rules.recoverable(), n=3, cutoff=0.9):
        remedy += f" Or is {' or '.join(alike)} meant?"
    raise TensorloupeError(f"the config of {full_name} cannot be recovered from shapes.", remedy)


def recover(config_rules: ConfigRules, tensors: Mapping[str, Tensor], given: Given) -> Recovery:
    """Work out as much of a config as some tensors show.

    Args:
        config_rules: The rules of the architecture.
        tensors: The state dict, perhaps under a wrapper's prefix.
        given: What the user has set, or has pointed to.

    Raises:
        TensorloupeError: The tensors are not of this architecture, or contradict what is given.
    """
    names, class_fits = _fitting_classes(config_rules, tensors)
    class_fits = [fit for fit in class_fits if given.allows(fit)]
    if not class_fits:
        raise TensorloupeError("the tensors contradict what was set.", "Set only the fields that are asked for.")
    solver = _Solver(config_rules, given)
    solved = solver.solvable(class_fits)
    solved = [fit for fit in solved if given.suggests(fit)] or solved
    solved.sort(key=lambda fit: [fit.model_class.name] != (given.config or {}).get(CLASS_FIELD))
    classes = tuple(dict.fromkeys(fit.model_class.name for fit in solved))
    rivals = [fit for fit in solved if fit.model_class is solved[0].model_class]
    settings = solver.settings(rivals)
    if given.forget_heads_of_other_widths(settings.values()):
        return recover(config_rules, tensors, given)
    fit = rivals[0]
    if fit.model_class.ties:
        names, settings[TIE_FIELD] = _with_ties(names, fit.model_class.ties, tensors, given)
    return Recovery(classes, tuple(settings.values()), names, fit.absent, fit.unused)


def _fitting_classes(config_rules: ConfigRules, tensors: Mapping[str, Tensor]) -> tuple[dict[str, str], list[ClassFit]]:
    """Strip prefixes until some classes have the tensors' names.

    Returns:
        The old name for each new one, and the fits that leave the fewest tensors unused or absent.
    """
    misfits = []
    for names in _without_wrappers(list(tensors)):
        shapes = {stacks.respelt(new): tensors[old].shape for new, old in names.items()}
        results = list(fits.match_classes(config_rules, shapes))
        if class_fits := [result for result in results if isinstance(result, ClassFit)]:
            fewest = min(len(fit.unused) + len(fit.absent) for fit in class_fits)
            return names, [fit for fit in class_fits if len(fit.unused) + len(fit.absent) == fewest]
        misfits += [result for result in results if isinstance(result, Misfit)]
    raise TensorloupeError(
        f"these are not the tensors of {config_rules.model_type}. {min(misfits, key=len)}.",
        "Choose another architecture, or first rename, drop or dequantise tensors.",
    )


def _without_wrappers(names: list[str]) -> Iterator[dict[str, str]]:
    """Yield the old name for each new one: first with no prefix stripped, then with more of the one that all share."""
    segments = [[part for part in name.split(".") if part not in _WRAPPERS] for name in names]
    for depth in range(_DEEPEST_PREFIX):
        stripped = {".".join(parts[depth:]): name for parts, name in zip(segments, names, strict=True)}
        if len(stripped) < len(names) and not depth:
            raise TensorloupeError("two tensors have one name once wrappers are stripped.", "Drop one of them.")
        yield stripped
        if len({parts[depth] for parts in segments}) != 1 or min(map(len, segments)) == depth + 1:
            return


def _with_ties(
    names: dict[str, str], ties: Mapping[str, str], tensors: Mapping[str, Tensor], given: Given
) -> tuple[dict[str, str], Setting]:
    """Return the names to write and the setting for tying. Tied tensors are written once, and untied ones all."""
    present = [alias for alias in ties if alias in names]
    names = {ties[alias]: names[alias] for alias in present} | names
    different = [alias for alias in present if not _has_same_values(tensors[names[alias]], tensors[names[ties[alias]]])]
    wanted = given.own.get(TIE_FIELD, not different and given.borrowed.get(TIE_FIELD, True))
    if wanted and different:
        cause = f"{different[0]} differs from {ties[different[0]]}, so they are not tied."
        raise TensorloupeError(cause, f"Do not set {TIE_FIELD}.")
    if wanted:
        alias, saved = next(iter(ties.items()))
        origin = f"{alias} equals {saved}" if alias in present else f"there is no {alias}"
        kept = {new: old for new, old in names.items() if new not in ties}
        return kept, Setting(TIE_FIELD, True, "shown", origin)
    if not present:
        cause = f"the config unties the embeddings, but {some(ties)} is missing."
        raise TensorloupeError(cause, f"Get the whole model, or set {TIE_FIELD} if they really are tied.")
    filled = {alias: names[saved] for alias, saved in ties.items()} | names
    if different:
        return filled, Setting(TIE_FIELD, False, "shown", f"{different[0]} differs from {ties[different[0]]}")
    return filled, Setting(TIE_FIELD, False, "given", given.origin_of(TIE_FIELD))


def _has_same_values(a: Tensor, b: Tensor) -> bool:
    if a.storage == b.storage and a.source == b.source:
        return True
    sample = min(a.nbytes, 4096)
    if a.dtype != b.dtype or a.source.read(a.offset, sample) != b.source.read(b.offset, sample):
        return False
    return a.sha256() == b.sha256()


class _Solver:
    """Settles each field of a config from a fit's shapes, from what is given, and from the library's defaults."""

    def __init__(self, config_rules: ConfigRules, given: Given) -> None:
        self.rules, self.given = config_rules, given
        self.fractional = {field for field, value in config_rules.defaults.items() if isinstance(value, float)}

    def solvable(self, class_fits: list[ClassFit]) -> list[ClassFit]:
        """Return the fits whose shapes some sizes give. If there are none, refuse with the first one's reason."""
        solved, reasons = [], []
        for fit in class_fits:
            try:
                self._sizes(fit)
                solved.append(fit)
            except Contradiction as reason:
                reasons.append(str(reason))
        if not solved:
            remedy = "Check what was set, and the architecture." if self.given else "Choose another architecture."
            raise TensorloupeError(f"no {self.rules.model_type} has these shapes: {reasons[0]}.", remedy)
        return solved

    def _sizes(self, fit: ClassFit, trial: Mapping[str, int] = {}) -> tuple[dict[str, Fraction], dict[str, str]]:
        """Return what `fits.solve` does. A borrowed config gives only the sizes that the shapes leave open."""
        wanted = [*sorted(fit.sizes_used(), key=_asking_order), *self.rules.divides]
        known = self.given.own_sizes(wanted) | {field: Fraction(value) for field, value in trial.items()}
        sizes, sources = fits.solve(fit, known, self.fractional)
        for field, value in self.given.borrowed_sizes(wanted).items():
            if field not in sizes:
                known[field] = value
                sizes, sources = fits.solve(fit, known, self.fractional)
        self._check_heads(sizes)
        return sizes, sources

    def _check_heads(self, sizes: Mapping[str, Fraction]) -> None:
        for heads, width in self.rules.divides.items():
            if heads in sizes and width in sizes and sizes[width] % sizes[heads]:
                raise Contradiction(f"{heads} {sizes[heads]} does not divide {width} {sizes[width]}")

    def settings(self, rivals: list[ClassFit]) -> dict[str, Setting]:
        """Return every setting. `rivals` are the choices of switches that fit one class equally well."""
        fit = rivals[0]
        sizes, sources = self._sizes(fit)
        open_sizes = sorted((field for field in fit.sizes_used() if field not in sizes), key=_asking_order)
        switched = self._switched(rivals)
        settings = {}
        for field, default in self.rules.defaults.items():
            if field in sources:
                value = float(sizes[field]) if field in self.fractional else int(sizes[field])
                settings[field] = Setting(field, value, "shown", f"from {sources[field]}")
            elif field in switched:
                settings[field] = switched[field]
            elif self.given.has(field):
                settings[field] = Setting(field, self.given.value_of(field), "given", self.given.origin_of(field))
            elif field in open_sizes[1:]:
                continue  # It may follow from the first, which is asked for.
            elif field in open_sizes or (rules.is_head_count(field) and default is not None):
                settings[field] = Setting(field, None, "needed", "no shape shows it", self._likely(fit, field))
            elif field != "num_labels" and not self.given.config:  # A borrowed config has the same defaults.
                settings[field] = self._default(field, default, sizes)
        for field in self.rules.fixed:
            if self.given.has(field) and self.given.value_of(field) != self.rules.defaults[field]:
                cause = f"{field} changes the tensors in a way that cannot be checked here."
                raise TensorloupeError(cause, "Export without an architecture, and copy the config into the folder.")
        return settings

    def _switched(self, rivals: list[ClassFit]) -> dict[str, Setting]:
        """Return the settings that add or remove tensors. One on which rival fits disagree is needed."""
        settings = {}
        for field in dict.fromkeys(switch.field for switch in rivals[0].model_class.switches if not switch.equal_to):
            values = list(dict.fromkeys(self._switch_value(fit, field) for fit in rivals))
            if isinstance(values[0], str) and self.given.has(field):
                settings[field] = Setting(field, self.given.value_of(field), "given", self.given.origin_of(field))
            elif len(values) > 1:
                settings[field] = Setting(field, None, "needed", "the shapes allow several values", tuple(values))
            elif isinstance(values[0], str):  # Other words, such as another activation, may give the same tensors.
                settings[field] = Setting(field, values[0], "assumed", "the usual value with these tensors")
            else:
                settings[field] = Setting(field, values[0], "shown", "from the tensors that are there")
        return settings

    def _switch_value(self, fit: ClassFit, field: str) -> Any:
        thrown = (switch.value for switch in fit.switches if switch.field == field and not switch.equal_to)
        return next(thrown, self.rules.defaults[field])

    def _default(self, field: str, default: Any, sizes: Mapping[str, Fraction]) -> Setting:
        scope, _, word = field.rpartition(".")
        vocabulary = sizes.get(f"{scope}.vocab_size" if scope else "vocab_size")
        if word == "pad_token_id" and vocabulary and isinstance(default, int) and default >= vocabulary:
            return Setting(field, None, "needed", f"the default, {default}, is outside the vocabulary")
        return Setting(field, default, "assumed", "the library's default")

    def _likely(self, fit: ClassFit, field: str) -> tuple[int, ...]:
        """Return the head counts that the shapes allow, those with a usual head size first."""
        if not rules.is_head_count(field) or not isinstance(self.rules.defaults[field], int):
            return ()
        ranked = []
        for heads in range(1, MOST_HEADS + 1):
            with suppress(Contradiction):
                sizes, _ = self._sizes(fit, {field: heads})
                scope, dot, _ = field.rpartition(".")
                width = sizes.get(self.rules.divides.get(field, ""), 0)
                head_size = sizes.get(f"{scope}{dot}head_dim", Fraction(width) / heads)
                rank = _USUAL_HEAD_SIZES.index(head_size) if head_size in _USUAL_HEAD_SIZES else len(_USUAL_HEAD_SIZES)
                ranked.append((rank, abs(head_size - 64), heads))
        return tuple(heads for _, _, heads in sorted(ranked)[:4])


def _asking_order(field: str) -> tuple[bool, bool]:
    """A sort key that puts first the field that people know best: the number of query heads."""
    return not rules.is_head_count(field), rules.is_key_value_heads(field)
