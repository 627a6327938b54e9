"""An adapter's modules, with the rank and alpha of each."""

from tensorloupe.engine.api.library import ALGORITHM_TITLES, AdapterModule, adapter_modules
from tensorloupe.engine.api.text import natural, number_text
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import context_menus
from tensorloupe.gui.widgets.layouts import column
from tensorloupe.gui.widgets.records import Column, RecordTable

COLUMNS = [
    Column[AdapterModule]("Module", lambda module: module.name, lambda module: natural(module.name)),
    Column[AdapterModule](
        "Kind", lambda module: ALGORITHM_TITLES[module.algorithm][:5], width="LoCon", colour=lambda _: "muted"
    ),
    Column[AdapterModule]("Rank", lambda module: number_text(module.rank), lambda module: module.rank, "888", True),
    Column[AdapterModule]("Alpha", lambda module: number_text(module.alpha), lambda module: module.alpha, "888", True),
]


class Modules(View):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.table = RecordTable("Modules", COLUMNS, worker)
        context_menus.for_copying(self.table, "Name", self.table.copy)
        self.table.activated.connect(self._go_to_module)
        self.setLayout(column(self.table))

    def present(self, subject: Subject) -> None:
        checkpoint = subject.document.checkpoint
        assert checkpoint
        self.table.present(())
        self.channel.submit(lambda: adapter_modules(checkpoint), self.table.present, self.fail)

    def _go_to_module(self) -> None:
        if module := self.table.current():
            self.asked_for.emit(max(module.parts.values(), key=lambda tensor: tensor.count).name, None)
