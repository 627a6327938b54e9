"""The model that an export is meant for: another checkpoint, or PyTorch's error on loading this one."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QPlainTextEdit

from tensorloupe.engine.api.core import Checkpoint, TensorloupeError
from tensorloupe.engine.api.export import Fit, Proposal, Target, describe, load_target, target_from_error
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.detail.page import Page, styled
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import dialogs
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row


class TargetPane(Panel):
    changed = Signal()
    accepted = Signal(object)  # a Proposal

    def __init__(self, source: Checkpoint, worker: Worker) -> None:
        super().__init__()
        self.source, self.channel = source, Channel(worker, "view", self)
        self.target: Target | None = None
        self.path: Path | None = None
        self.proposal: Proposal | None = None
        self.error = ""
        self.pasted = QPlainTextEdit(
            placeholderText='Paste a "Missing key(s) in state_dict" error here', tabChangesFocus=True
        )
        self.pasted.setObjectName("editor")
        self.pasted.setAccessibleName("PyTorch's error")
        self.pasted.setFixedHeight(110)
        self.pasted.textChanged.connect(self._on_pasted)
        self.page = Page("The fit")
        self.apply = button("Add these steps", lambda: self.accepted.emit(self.proposal), "primary")
        inputs = column(
            self.pasted,
            row(button("Or choose a checkpoint to match…", self._choose), STRETCH),
            margins=(12, 12, 12, 0),
            spacing=8,
        )
        self.setLayout(column(inputs, self.page, row(self.apply, STRETCH, margins=12), grow=self.page))
        self.present(None, None)

    def use_file(self, path: Path) -> None:
        self.pasted.clear()
        self.path = path
        self._load(lambda: load_target(path, self.source))

    def present(self, fit: Fit | None, proposal: Proposal | None) -> None:
        page, self.proposal = self.page, proposal
        page.start()
        if self.error:
            page.paragraph(styled(self.error, "dangerous"))
        elif not fit:
            page.paragraph(
                styled("With a target, this shows what would be missing, unexpected or the wrong shape.", "muted")
            )
        else:
            page.heading(f"Against {self.path.name if self.path else 'the error'}")
            page.paragraph(styled("It fits.", "safe", bold=True) if fit.is_exact else f"{fit}.")
        if proposal:
            page.heading(f"A guess: {plural(len(proposal.steps), 'step')}", "unverified")
            page.code("\n".join(map(describe, proposal.steps)))
            outcome = "Then it would fit." if proposal.fit.is_exact else f"That would still leave {proposal.fit}."
            page.paragraph(outcome, styled(" This goes by names and shapes alone, so check it.", "muted"))
            if proposal.alternatives:
                page.heading("Or perhaps")
            for alternative in proposal.alternatives[:20]:
                page.paragraph(alternative)
        page.finish()
        self.apply.setVisible(proposal is not None)
        self.apply.setEnabled(not self.channel.busy)

    def withdraw_proposal(self) -> None:
        """Disable the proposed steps until `present` brings those for the new plan or target."""
        self.apply.setEnabled(False)

    def _choose(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Choose a Checkpoint to Match", dialogs.last_folder())[0]:
            self.use_file(Path(name))

    def _on_pasted(self) -> None:
        self.path, text = None, self.pasted.toPlainText()
        self._load(lambda: target_from_error(text, self.source) if text.strip() else None)

    def _load(self, work: Callable[[], Target | None]) -> None:
        def loaded(result: Target | TensorloupeError | None) -> None:
            self.target, self.error = (None, str(result)) if isinstance(result, TensorloupeError) else (result, "")
            self.changed.emit()

        self.withdraw_proposal()
        self.channel.submit(work, loaded, loaded)
