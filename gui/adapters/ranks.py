"""Tools ▸ Extract a LoRA: from a fine-tune or from a larger LoRA, with what each rank keeps shown beforehand."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensorloupe.engine.api.adapters import Decomposition, decompose, is_adapter
from tensorloupe.engine.api.browsing import open_checkpoint
from tensorloupe.engine.api.core import Location, jobs
from tensorloupe.engine.api.text import natural, plural, shape_text, size_text
from tensorloupe.gui.adapters.frame import AdapterFrame
from tensorloupe.gui.adapters.views import LeftOutView, Shares, SharesView
from tensorloupe.gui.detail.details import Details, Tab
from tensorloupe.gui.detail.view import ViewFactory
from tensorloupe.gui.services.worker import Channel
from tensorloupe.gui.widgets.number_slider import NumberSlider
from tensorloupe.gui.widgets.records import Column, muted
from tensorloupe.gui.workspace import ExportSubject, Shell

MOST_RANK = 64  # Typing a higher one works the fine-tune out again.
USUAL_RANK = 16


@dataclass(frozen=True)
class _Module:
    """A row of the table. `part` is its share of the whole update, and `kept` what the chosen rank keeps of it."""

    name: str
    shape: tuple[int, int]
    part: float
    kept: float


@dataclass(frozen=True)
class _AtRank:
    """What one rank makes of a decomposition."""

    rank: int
    shares: list[float]
    rows: list[_Module]
    values: int


_COLUMNS: list[Column[_Module]] = [
    Column("Module", lambda row: row.name, key=lambda row: natural(row.name), is_name=True, is_key=True),
    Column("Shape", lambda row: shape_text(row.shape), width="88888×88888", numeric=True, colour=muted),
    Column("Of the update", lambda row: f"{row.part:.2%}", lambda row: row.part, width="Of the update", numeric=True),
    Column(
        "Kept",
        lambda row: f"{row.kept:.1%}",
        lambda row: row.kept,
        width="888.8%",
        numeric=True,
        colour=lambda row: None if row.kept >= 0.5 else "unverified",
    ),
]


def _decomposed(
    first: Location, second: Location | None, most_rank: int, alpha: float | None
) -> tuple[Decomposition | None, bool]:
    """Return the decomposition, or None if a fine-tune is still to be chosen, and whether it is an adapter's."""
    model = open_checkpoint(first)
    if is_adapter(model):
        return decompose(model, alpha=alpha), True
    return (decompose(model, second, most_rank=most_rank) if second else None), False


def _at_rank(parts: Decomposition, rank: int) -> _AtRank:
    energy = sum(module.energy for module in parts.modules.values()) or 1
    rows = [
        _Module(name, module.shape, module.energy / energy, module.kept(rank))
        for name, module in jobs.paced(sorted(parts.modules.items(), key=lambda entry: natural(entry[0])))
    ]
    return _AtRank(rank, parts.shares(), rows, rank * sum(sum(row.shape) for row in rows))


class ExtractWorkspace(AdapterFrame):
    """Takes a fine-tune's or an adapter's updates apart once. Moving the rank then reads nothing."""

    title = "Extract"

    def __init__(self, shell: Shell, paths: Sequence[Location]) -> None:
        super().__init__(shell, ("Base or LoRA", "Fine-tune"), NumberSlider("Rank", step=1))
        self.quick = Channel(shell.worker, "view", self)
        self.parts: Decomposition | None = None
        self.shown: _AtRank | None = None
        self.number.present(USUAL_RANK, slid=(1, MOST_RANK), typed=(1, 1024))
        self.number.changed.connect(self._on_rank)
        self.take(paths)

    def take(self, paths: Sequence[Location]) -> bool:
        self.choose(paths)
        self.start_again()
        return True

    def load(self) -> None:
        self.channel.drop()
        self.quick.drop()
        self.parts = self.shown = None
        self.show_rows(_COLUMNS, ())
        self.detail.present(None)
        if not (first := self.first.path()):
            self.say("Drop a base and its fine-tune here", "Or drop a LoRA, to lower its rank.")
            return
        self.say("Finding what each rank keeps…")
        most_rank = max(MOST_RANK, int(self.number.value()))
        work = partial(_decomposed, first, self.second.path(), most_rank, self.typed_alpha())
        self.channel.submit(work, lambda done: self._on_decomposed(*done), partial(self.fail, "No LoRA can be made"))

    def _on_decomposed(self, parts: Decomposition | None, is_lowering: bool) -> None:
        self.parts = parts
        self.first_label.setText("LoRA" if is_lowering else "Base")
        for widget in (self.second_label, self.second):
            widget.setVisible(not is_lowering)
        if parts is None:
            self.say("Drop its fine-tune here")
            return
        rank = min(self.number.value(), max(1, parts.most_rank // 2)) if is_lowering else self.number.value()
        self.number.present(rank, slid=(1, parts.most_rank), typed=None if is_lowering else (1, 1024))
        self._on_rank()

    def _on_rank(self) -> None:
        rank = int(self.number.value())
        if self.parts and rank > self.parts.most_rank:
            self.load()
        elif self.parts:
            self.quick.submit(partial(_at_rank, self.parts, rank), self._show)

    def _show(self, shown: _AtRank) -> None:
        assert self.parts
        self.shown = shown
        remark = f"{plural(len(shown.rows), 'module')}, {size_text(4 * shown.values)} as float32."
        if left_out := len(self.parts.left_out):
            remark += f" A LoRA cannot hold the change to {plural(left_out, 'other tensor')}."
        self.say(f"Rank {shown.rank} keeps {shown.shares[shown.rank - 1]:.1%} of the update", remark, can_save=True)
        self.show_rows(_COLUMNS, shown.rows)

    def show_details(self) -> None:
        if not (self.parts and self.shown):
            return
        current = self.table.current()
        subject = Shares(self.shown.rank, self.shown.shares, current and self.parts.modules[current.name].kept)
        tabs: list[Tab[Any]] = [Tab("Kept by Rank", _shares_view, subject)]
        if self.parts.left_out:
            tabs.append(Tab("Left Out", _left_out_view, self.parts.left_out))
        title = current.name if current else "The whole update"
        self.detail.present(Details(self.parts, title, tabs, copied_text=title))

    def own_result(self) -> tuple[Decomposition, int] | None:
        return (self.parts, int(self.number.value())) if self.parts and self.save_button.isEnabled() else None

    def export(self) -> None:
        assert self.parts
        parts, rank, paths = self.parts, int(self.number.value()), self.paths()

        def work() -> ExportSubject:
            name = f"a LoRA of rank {rank}"
            return ExportSubject(name, parts.adapter(rank), source=(parts, rank), made_from=paths, tag=f"rank-{rank}")

        self.channel.submit(work, self.shell.export_result, partial(self.fail, "No LoRA can be made"))


def _shares_view() -> ViewFactory[Shares]:
    return SharesView


def _left_out_view() -> ViewFactory[Any]:
    return LeftOutView
