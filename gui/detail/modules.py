"""The Modules tab: an adapter's modules, with the rank and alpha of each."""

from typing import Any

from tensorloupe.engine.api.core import Checkpoint
from tensorloupe.engine.api.library import ALGORITHM_TITLES, AdapterModule, adapter_modules
from tensorloupe.engine.api.text import natural, number_text
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import context_menus
from tensorloupe.gui.widgets.layouts import column
from tensorloupe.gui.widgets.records import Column, RecordTable, muted


def _place(module: AdapterModule) -> Any:
    return natural(module.name)


_COLUMNS: list[Column[AdapterModule]] = [
    Column("Module", lambda module: module.name, key=_place, is_key=True),
    Column("Kind", lambda module: ALGORITHM_TITLES[module.algorithm][:5], width="LoCon", colour=muted),
    Column("Rank", lambda module: number_text(module.rank), lambda module: module.rank, width="888", numeric=True),
    Column("Alpha", lambda module: number_text(module.alpha), lambda module: module.alpha, width="888", numeric=True),
]


class ModulesView(View[Checkpoint]):
    """A table of modules. Activating one selects its largest tensor."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.table = RecordTable("Modules", _COLUMNS, worker)
        context_menus.attach_copy(self.table, "Name", self.table.copy)
        self.table.activated.connect(self._go_to_module)
        self.setLayout(column(self.table))

    def present(self, subject: Checkpoint) -> None:
        self.table.present(())
        self.channel.submit(lambda: sorted(adapter_modules(subject), key=_place), self.table.present, self.fail)

    def _go_to_module(self) -> None:
        if module := self.table.current():
            largest = max(module.parts.values(), key=lambda tensor: tensor.count)
            self.tensor_chosen.emit(largest.name, None)
