"""The library's page of what wastes space, with a tick for each remedy."""

from collections import Counter
from functools import partial

from PySide6.QtCore import QModelIndex, Qt
from PySide6.QtGui import QKeySequence, QShortcut

from tensorloupe.engine.api.core import Location, TensorloupeError
from tensorloupe.engine.api.keeping import Waste, apply_remedies, find_waste
from tensorloupe.engine.api.text import plural, size_text
from tensorloupe.gui.library.actions import Actions
from tensorloupe.gui.services.worker import Channel
from tensorloupe.gui.widgets import context_menus
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import ElidedLabel, Label, capitalised
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.records import Column, RecordTable, muted

_REMEDIES = {"trash": "Trash", "prune": "Prune", "halve": "Halve", None: "Leave"}


class WastePage(Panel):
    """One total, a row for each finding, and a button that carries out the ticked remedies."""

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self.commands = actions
        self.channel = Channel(actions.shell.worker, "long", self)
        self.folder: Location | None = None
        self.is_outdated = False
        self.ticked: dict[int, Waste] = {}  # The ticked findings, by their identities.
        self.total, self.kinds = ElidedLabel("headline"), ElidedLabel("muted")
        self.table = RecordTable("Wasted space", self._columns(), actions.shell.worker)
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.clicked.connect(self._on_clicked)
        self.table.selectionModel().currentChanged.connect(self._explain_current)
        QShortcut(QKeySequence("Space"), self.table, self.toggle, context=Qt.ShortcutContext.WidgetShortcut)
        context_menus.attach(
            self.table, lambda: context_menus.for_file(waste.path) if (waste := self.table.current()) else {}
        )
        self.explanation = Label("", "muted", wrap=True)
        self.apply = button("", self.confirm, "primary")
        texts = column(self.total, self.kinds, spacing=2)
        head = row(texts, button("Look again", self.search), margins=(16, 12, 12, 10), grow=texts)
        foot = Panel(
            "notes", row(self.explanation, self.apply, margins=(16, 10, 12, 10), spacing=16, grow=self.explanation)
        )
        self.setLayout(column(head, self.table, foot, grow=self.table))

    def present(self, folder: Location) -> None:
        """Show a folder's findings, and look for them unless they are here already."""
        if folder != self.folder:
            self.folder = folder
            self.search()

    def forget(self) -> None:
        """Drop the findings, which no longer hold."""
        self.folder = None
        self.channel.drop()

    def mark_outdated(self) -> None:
        """Say that files have changed since the search. A new one would clear the user's ticks."""
        if self.folder and not self.channel.busy:
            self.is_outdated = True
            self.kinds.setText("Files have changed since this search. Look again for what is there now.")

    def search(self) -> None:
        if self.folder:
            self.is_outdated = False
            self._show([])
            self.total.setText("Looking for wasted space…")
            self.kinds.setText("")
            work = partial(find_waste, self.folder, linked_from=self.commands.opened_paths())
            self.channel.submit(work, self._show, self._on_failed)

    def toggle(self) -> None:
        """Tick the selected findings that have a remedy or, if all are ticked, untick them."""
        chosen = {id(waste): waste for waste in self.table.selected() if waste.remedy}
        if chosen.keys() <= self.ticked.keys():
            self.ticked = {key: waste for key, waste in self.ticked.items() if key not in chosen}
        else:
            self.ticked |= chosen
        self._on_ticked()

    def confirm(self) -> None:
        chosen = list(self.ticked.values())
        trashed = [waste for waste in chosen if waste.remedy == "trash"]
        slimmed = {waste.path for waste in chosen if waste.remedy != "trash"}
        lines = []
        if trashed:
            size = size_text(sum(waste.size for waste in trashed))
            lines.append(f"Send {plural(len(trashed), 'item')} ({size}) to the trash. Each is checked again first.")
        if lossy := sum(bool(waste.losses) for waste in trashed):
            lines.append(f"With {lossy:,} of them, something goes that no other file has.")
        if slimmed:
            lines.append(f"Write {plural(len(slimmed), 'smaller model')}. The originals stay until you trash them.")
        self.commands.confirm(
            "\n\n".join(lines), "Go Ahead", partial(apply_remedies, chosen, self.commands.opened_paths())
        )

    def _columns(self) -> list[Column[Waste]]:
        def box(waste: Waste) -> str:
            if not waste.remedy:
                return "blank"
            return "ticked" if id(waste) in self.ticked else "unticked"

        def colour(waste: Waste) -> str | None:
            return "accent" if id(waste) in self.ticked else "muted"

        return [
            Column("Remedy", lambda waste: _REMEDIES[waste.remedy], width="Remedy", icon=box, colour=colour),
            Column("Name", lambda waste: self._name(waste.path), hint=lambda waste: str(waste.path), is_name=True),
            Column("What it is", lambda waste: capitalised(waste.kind), width="Unfinished download"),
            Column("Saves", lambda waste: size_text(waste.size), lambda waste: waste.size, "888.8 MB", numeric=True),
            Column("What would be lost", self._cost, hint=self._explanation, colour=muted),
        ]

    def _name(self, path: Location) -> str:
        return path.name_from(self.folder) if self.folder else path.name

    def _cost(self, waste: Waste) -> str:
        if waste.losses:
            return capitalised("; ".join(waste.losses))
        return waste.note or (f"Nothing: identical to {self._name(waste.kept.path)}" if waste.kept else "")

    def _explanation(self, waste: Waste) -> str:
        sentences = [waste.note]
        if waste.kept:
            likeness = "the same tensor data" if waste.losses else "the same bytes"
            sentences.insert(0, f"{self._name(waste.kept.path)} has {likeness}, and stays.")
        if waste.remedy in ("prune", "halve"):
            sentences.append("A new file is written, and this one stays until you trash it.")
        if waste.losses:
            sentences.append(f"You would lose: {'; '.join(waste.losses)}.")
        return " ".join(filter(None, sentences))

    def _explain_current(self) -> None:
        waste = self.table.current()
        usual = "Only byte-identical duplicates are ticked for you. Nothing is deleted outright."
        self.explanation.setText(self._explanation(waste) if waste else usual)

    def _show(self, found: list[Waste]) -> None:
        self.ticked = {id(waste): waste for waste in found if waste.is_ticked}
        self.table.present(found)
        sizes = Counter[str]()
        for waste in found:
            sizes[waste.kind] += waste.size
        self.total.setText(f"{size_text(sizes.total())} could be saved" if found else "No wasted space was found")
        self.kinds.setText("  ·  ".join(f"{capitalised(kind)} {size_text(size)}" for kind, size in sizes.most_common()))
        self._explain_current()
        self._on_ticked()

    def _on_failed(self, error: TensorloupeError) -> None:
        self.total.setText("The search did not finish")
        self.kinds.setText(str(error))

    def _on_clicked(self, index: QModelIndex) -> None:
        if index.column() == 0:
            self.toggle()

    def _on_ticked(self) -> None:
        size = size_text(sum(waste.size for waste in self.ticked.values()))
        self.apply.setText(f"Apply {len(self.ticked):,} ticked ({size})…" if self.ticked else "Nothing is ticked")
        self.apply.setEnabled(bool(self.ticked))
        self.table.viewport().update()
