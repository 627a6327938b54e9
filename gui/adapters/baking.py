"""Tools ▸ Bake an Adapter: whether an adapter fits a model, what it changes at a strength, and Save."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tensorloupe.engine.api.adapters import AdapterFit, Effect, adapter_fit, bake, effect_of, is_adapter
from tensorloupe.engine.api.browsing import display_name, open_checkpoint
from tensorloupe.engine.api.core import Checkpoint, Location, TensorloupeError
from tensorloupe.engine.api.text import natural, plural
from tensorloupe.gui.adapters.frame import AdapterFrame
from tensorloupe.gui.compare.columns import UPDATE_COLUMNS
from tensorloupe.gui.compare.details import comparison_details, row_details
from tensorloupe.gui.compare.result import ComparisonResult, result_of_effect
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.number_slider import NumberSlider
from tensorloupe.gui.widgets.records import Column
from tensorloupe.gui.workspace import ExportSubject, Shell

_MISFIT_ADVICE = "Every module has to find a weight of its shape.\nChoose the model that the adapter was trained on."
_MISFIT_COLUMNS: list[Column[tuple[str, str]]] = [
    Column("Module", lambda row: row[0], key=lambda row: natural(row[0]), is_name=True),
    Column("Why it does not fit", lambda row: row[1], colour=lambda row: "dangerous"),
]


@dataclass(frozen=True, eq=False)
class _Pairing:
    """A model, an adapter, and how they fit."""

    base: Checkpoint
    adapter: Checkpoint
    fit: AdapterFit


class _Choice(NamedTuple):
    """An adapter to bake, with the strength and the alpha that were given for it."""

    pairing: _Pairing
    strength: float
    alpha: float | None


def _in_words(choices: Sequence[_Choice]) -> str:
    return ", ".join(f"{display_name(each.pairing.adapter.path)} at {each.strength:g}" for each in choices)


def _pair_up(first: Location, second: Location) -> _Pairing:
    """Open a model and an adapter, in either order. This runs on the worker."""
    base, adapter = open_checkpoint(first), open_checkpoint(second)
    if is_adapter(base):
        base, adapter = adapter, base
    if is_adapter(base) or not is_adapter(adapter):
        both = "Both are adapters." if is_adapter(base) else "Neither of these is an adapter."
        raise TensorloupeError(both, "Choose a whole model, and a LoRA or another adapter for it.")
    return _Pairing(base, adapter, adapter_fit(adapter, base))


class BakeWorkspace(AdapterFrame):
    """Shows what one adapter does to a model. Those that were added before it are baked in with it."""

    title = "Bake"

    def __init__(self, shell: Shell, paths: Sequence[Location], is_adapter: bool) -> None:
        """`is_adapter` says that the one path is that of an adapter."""
        super().__init__(shell, ("Model", "Adapter"), NumberSlider("Strength", step=0.05))
        self.pairing: _Pairing | None = None
        self.effect: Effect | None = None  # This is the latest at a strength other than 0.
        self.result: ComparisonResult | None = None
        self.added: list[_Choice] = []
        self.another = button("Add Another", self._add_another)
        self.another.setToolTip("Keep this adapter at this strength, and choose a further one")
        self.top.insertWidget(self.top.indexOf(self.save_button), self.another)
        self.number.present(1, slid=(-1, 2), typed=(-10, 10))
        self.number.changed.connect(self._measure)
        self.first.picked.connect(self._forget_added)
        self.detail.tensor_chosen.connect(self.reveal)
        if is_adapter:
            self.second.choose(paths[0])
        self.take(() if is_adapter else paths)

    def take(self, paths: Sequence[Location]) -> bool:
        self.choose(paths)
        if len(paths) > 1:
            self.added = []
        self.start_again()
        return True

    def paths(self) -> Sequence[Location]:
        return [*super().paths(), *(each.pairing.adapter.path for each in self.added)]

    def load(self) -> None:
        self.channel.drop()
        self.pairing = self.effect = self.result = None
        self.show_rows(UPDATE_COLUMNS, ())
        self.detail.present(None)
        if (first := self.first.path()) and (second := self.second.path()):
            self._say("Matching the modules…")
            work = partial(_pair_up, first, second)
            self.channel.submit(work, self._on_paired, partial(self.fail, "These cannot be combined"))
        elif self.added:
            self._say("Drop a further adapter here, or save", can_save=True)
        else:
            self._say("Drop the other one here, or choose it" if self.paths() else "Drop a model and an adapter here")

    def _on_paired(self, pairing: _Pairing) -> None:
        self.pairing, fit = pairing, pairing.fit
        first, second = self.first.path(), self.second.path()
        if first and second and pairing.adapter.path == first:  # They came in the other order.
            self.second.choose(first)
            self.first.choose(second)
        if fit.fits:
            self._say("Measuring what it changes…", fit.summary, "success", can_save=True)
            self._measure()
        else:
            self._say("The adapter does not fit this model", fit.summary, "error")
            lacking = [(f"{plural(count, 'module')}", f"The model has no {name}") for name, count in fit.absent.items()]
            self.show_rows(_MISFIT_COLUMNS, [*fit.unmatched.items(), *lacking])

    def _measure(self) -> None:
        if not (pairing := self.pairing):
            return
        measure = partial(
            effect_of, pairing.base, pairing.adapter, self.number.value(), self.typed_alpha(), self.effect
        )

        def work() -> tuple[Effect, ComparisonResult]:
            effect = measure()
            return effect, result_of_effect(effect)

        self.channel.submit(work, lambda done: self._on_measured(*done), self._on_failed)

    def _on_measured(self, effect: Effect, result: ComparisonResult) -> None:
        assert self.pairing
        fit = self.pairing.fit
        self.effect, self.result = effect if effect.strength else self.effect, result
        self._say(result.comparison.summary, fit.summary, "muted" if fit.absent else "success", can_save=True)
        self.show_rows(UPDATE_COLUMNS, result.rows)
        if not result.rows:
            self.detail.present(None)

    def _on_failed(self, error: TensorloupeError) -> None:
        self.fail("The adapter cannot be baked yet" if error.options else "The adapter cannot be baked", error)
        self.another.setEnabled(False)

    def _say(self, sentence: str, remark: str = "", role: str = "muted", can_save: bool = False) -> None:
        if self.added:
            remark = f"{remark} Also baked: {_in_words(self.added)}.".strip()
        self.say(sentence, remark, role, can_save)
        self.another.setEnabled(can_save and self.pairing is not None)
        absent = {name for pairing, *_ in self._chosen() if pairing.fit.fits for name in pairing.fit.absent}
        parts = "the " + absent.pop() if len(absent) == 1 else "the absent parts" if absent else ""
        self.save_button.setText(f"Save without {parts}…" if parts else "Save…")

    def _chosen(self) -> list[_Choice]:
        return (
            [*self.added, _Choice(self.pairing, self.number.value(), self.typed_alpha())]
            if self.pairing
            else self.added
        )

    def _add_another(self) -> None:
        self.added = self._chosen()
        self.second.setCurrentIndex(0)
        self.number.present(1, slid=(-1, 2), typed=(-10, 10))
        self.start_again()

    def _forget_added(self) -> None:
        self.added = []
        self.reload()

    def show_details(self) -> None:
        current = self.table.current()
        if self.result is None:
            if self.pairing and not self.pairing.fit.fits:
                self.detail.say(" ".join(current) if current else _MISFIT_ADVICE)
        elif current:
            self.detail.present(row_details(current, self.result))
        else:
            self.detail.present(comparison_details(self.result, str(self.second.path())))

    def own_result(self) -> list[_Choice] | None:
        return self._chosen() if self.save_button.isEnabled() else None

    def export(self) -> None:
        chosen = self._chosen()
        base, adapters = chosen[0].pairing.base, [each.pairing.adapter for each in chosen]
        strengths, alphas = [each.strength for each in chosen], [each.alpha for each in chosen]
        name, paths = f"{display_name(base.path)} with {_in_words(chosen)}", self.paths()

        def work() -> ExportSubject:
            baked = bake(base, adapters, strengths, alpha=alphas, skip_absent=True)
            return ExportSubject(name, baked, source=chosen, made_from=paths, tag="baked")

        self.channel.submit(work, self.shell.export_result, self._on_failed)
