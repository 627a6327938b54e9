"""The Target tab: the model that an export is meant for, given as a checkpoint or as PyTorch's error on loading."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QPlainTextEdit

from tensorloupe.engine.api.core import Checkpoint
from tensorloupe.engine.api.export import (
    Fit,
    Proposal,
    Step,
    Target,
    describe,
    load_target,
    steps_to_drop_head,
    steps_to_resize_head,
    target_from_error,
)
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.detail.page import Page, styled
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import dialogs
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row

ALTERNATIVES_SHOWN = 20
_ABOUT_HEADS = (
    "Drop it to train a new one, and load with strict=False. Or keep what both sizes share: "
    "the end of the axis is cut off, or padded with zeros."
)


class TargetPane(Panel):
    """Loads a target, and shows how the plan fits it and which steps would make it fit."""

    changed = Signal()
    accepted = Signal(object)  # The list of `Step`s that the user wants added.

    def __init__(self, source: Checkpoint, worker: Worker) -> None:
        super().__init__()
        self.source = source
        self.channel = Channel(worker, "view", self)
        self.target: Target | None = None
        self.path: Path | None = None
        self.proposed: list[Step] = []
        self.dropping: list[Step] = []
        self.resizing: list[Step] = []
        self.error = ""  # Why the target could not be loaded.
        self.pasted = QPlainTextEdit(
            placeholderText='Paste a "Missing key(s) in state_dict" error here', tabChangesFocus=True
        )
        self.pasted.setObjectName("editor")
        self.pasted.setAccessibleName("PyTorch's error")
        self.pasted.setFixedHeight(110)
        self.pasted.textChanged.connect(self._on_pasted)
        self.page = Page("The fit")
        self.apply = button("Add these steps", lambda: self.accepted.emit(self.proposed), "primary")
        self.drop_head = button("Drop the head", lambda: self.accepted.emit(self.dropping))
        self.resize_head = button("Cut or pad it", lambda: self.accepted.emit(self.resizing))
        self.buttons = (self.apply, self.drop_head, self.resize_head)
        inputs = column(
            self.pasted,
            row(button("Or choose a checkpoint to match…", self._choose), STRETCH),
            margins=(12, 12, 12, 0),
            spacing=8,
        )
        self.setLayout(column(inputs, self.page, row(*self.buttons, STRETCH, margins=12, spacing=8), grow=self.page))
        self.present(None, None)

    def use_file(self, path: Path) -> None:
        """Take the checkpoint at a path as the target."""
        self.pasted.clear()
        self.path = path
        self._load(lambda: load_target(path, self.source))

    def present(self, fit: Fit | None, proposal: Proposal | None) -> None:
        self.proposed = proposal.steps if proposal else []
        self.dropping = steps_to_drop_head(fit) if fit and not proposal else []
        self.resizing = steps_to_resize_head(fit) if fit and not proposal else []
        self.page.start()
        self._write_fit(fit)
        if proposal:
            self._write_proposal(proposal)
        elif self.resizing:
            self.page.heading("A head of another size")
            self.page.paragraph(_ABOUT_HEADS)
        self.page.finish()
        for control, steps in zip(self.buttons, (self.proposed, self.dropping, self.resizing), strict=True):
            control.setVisible(bool(steps))
            control.setEnabled(not self.channel.busy)

    def _write_fit(self, fit: Fit | None) -> None:
        page = self.page
        if self.error:
            page.paragraph(styled(self.error, "dangerous"))
        elif not fit:
            hint = "With a target, this shows what would be missing, unexpected or the wrong shape."
            page.paragraph(styled(hint, "muted"))
        else:
            page.heading(f"Against {self.path.name if self.path else 'the error'}")
            page.paragraph(styled("It fits.", "safe", bold=True) if fit.is_exact else f"{fit}.")

    def _write_proposal(self, proposal: Proposal) -> None:
        page = self.page
        page.heading(f"A guess: {plural(len(proposal.steps), 'step')}", "unverified")
        page.code("\n".join(map(describe, proposal.steps)))
        outcome = "Then it would fit." if proposal.fit.is_exact else f"That would still leave {proposal.fit}."
        page.paragraph(outcome, styled(" This goes by names and shapes alone, so check it.", "muted"))
        if proposal.alternatives:
            page.heading("Or perhaps")
        for alternative in proposal.alternatives[:ALTERNATIVES_SHOWN]:
            page.paragraph(alternative)

    def withdraw_proposal(self) -> None:
        """Disable the proposed steps until `present` brings those for the new plan or target."""
        for control in self.buttons:
            control.setEnabled(False)

    def _choose(self) -> None:
        name, _ = QFileDialog.getOpenFileName(self, "Choose a Checkpoint to Match", dialogs.last_folder())
        if name:
            self.use_file(Path(name))

    def _on_pasted(self) -> None:
        self.path = None
        text = self.pasted.toPlainText()
        self._load(lambda: target_from_error(text, self.source) if text.strip() else None)

    def _load(self, work: Callable[[], Target | None]) -> None:
        self.withdraw_proposal()
        self.channel.submit(work, self._on_loaded, lambda error: self._on_loaded(None, str(error)))

    def _on_loaded(self, target: Target | None, error: str = "") -> None:
        self.target = target
        self.error = error
        self.changed.emit()
