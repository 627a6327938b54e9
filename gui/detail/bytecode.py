"""The Bytecode tab of a mobile model: whether a runtime could load it, and each method's disassembly."""

from functools import partial
from typing import NamedTuple

from PySide6.QtWidgets import QFileDialog

from tensorloupe.engine.api.analysis import OperatorCheck, check_operators, operators_yaml
from tensorloupe.engine.api.core import BytecodeSection, Instruction, Method, TensorloupeError
from tensorloupe.engine.api.text import plural, size_text
from tensorloupe.gui.detail.page import Markup, Page, styled
from tensorloupe.gui.detail.subjects import BytecodeSubject
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import dialogs, saving
from tensorloupe.gui.widgets.controls import combo_box
from tensorloupe.gui.widgets.labels import capitalised, cell_text
from tensorloupe.gui.widgets.layouts import column, row, splitter
from tensorloupe.gui.widgets.records import Column, RecordTable, muted

MOST_METHODS = 5000
MOST_OPERATORS = 1000


class _Numbered(NamedTuple):
    """An instruction and its place in its method."""

    number: int
    instruction: Instruction

    @property
    def code(self) -> str:
        return f"{self.instruction.opcode} {self.instruction.x} {self.instruction.n}"


class BytecodeView(View[BytecodeSubject]):
    """Shows the part that is chosen in a combo box: first the runtime and operators, then each method."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.subject: BytecodeSubject | None = None
        self.support: OperatorCheck | None = None
        self.error: TensorloupeError | None = None  # Why the operators could not be checked.
        self.part = combo_box("Part of the model")
        self.page = Page("Bytecode")
        columns: list[Column[_Numbered]] = [
            Column("#", lambda line: str(line.number), lambda line: line.number, "888", numeric=True, colour=muted),
            Column("Instruction", lambda line: line.code, width="GET_ATTR 88 8"),
            Column("Meaning", lambda line: line.instruction.meaning, width="aten::add.Tensor ", colour=self._colour),
            Column("Module", lambda line: line.instruction.module, colour=muted),
        ]
        self.table = RecordTable("Disassembly", columns, worker)
        self.part.currentIndexChanged.connect(self._show)
        parts = splitter("", (self.page, 260), (self.table, 400), vertical=True)
        self.setLayout(column(row(self.part, margins=(12, 8, 12, 0)), parts, grow=parts))

    def present(self, subject: BytecodeSubject) -> None:
        if not self.subject or self.subject.bytecode is not subject.bytecode:
            self.subject = subject
            self.support = self.error = None
            methods = [cell_text(f"Method {method.name}") for method in subject.bytecode.methods[:MOST_METHODS]]
            self.part.clear()
            self.part.addItems(["Runtime and operators", *methods])
        if subject.bytecode.is_for_torch and not (self.support or self.error):
            self.check()

    def check(self, operator_list: str | None = None) -> None:
        """Check the model's operators against the list in a file, or by default against the installed torch."""
        assert self.subject
        self.channel.submit(
            partial(check_operators, self.subject.checkpoint, operator_list),
            lambda support: self._on_checked(support, None),
            lambda error: self._on_checked(None, error),
        )

    def _on_checked(self, support: OperatorCheck | None, error: TensorloupeError | None) -> None:
        self.support, self.error = support, error
        self._show()

    def _colour(self, line: _Numbered) -> str | None:
        if self.support and line.instruction.meaning in self.support.missing_operators:
            return "dangerous"
        return None

    def _show(self) -> None:
        assert self.subject
        method_number = self.part.currentIndex() - 1
        self.table.setVisible(method_number >= 0)
        self.page.start()
        if method_number >= 0:
            self._write_method(self.subject.bytecode.methods[method_number])
        else:
            self._write_model(self.subject)
            self._write_operators(self.subject.bytecode)
        self.page.finish()

    def _write_method(self, method: Method) -> None:
        self.table.present([_Numbered(*numbered) for numbered in enumerate(method.instructions)])
        _, _, short_name = method.name.rpartition(".")
        self.page.code(short_name + (method.schema or "(…)"))
        constants = [(f"Constant {number}", text) for number, text in enumerate(method.constants)]
        self.page.facts([("Registers", str(method.register_size)), *constants])
        self.page.facts((f"Type {number}", text) for number, text in enumerate(method.types))

    def _write_model(self, subject: BytecodeSubject) -> None:
        answers = {True: styled("yes", "safe"), False: styled("no", "dangerous"), None: styled("not known", "muted")}
        rows = [("Bytecode version", str(subject.bytecode.version))]
        if self.support and subject.bytecode.is_for_torch:
            rows.append(("Installed torch reads it", answers[self.support.version_supported]))
        rows += subject.checkpoint.metadata.items()
        rows += [("Extra file", f"{name} ({size_text(size)})") for name, size in subject.bytecode.extra_files.items()]
        self.page.heading("Model")
        self.page.facts(rows)

    def _write_operators(self, bytecode: BytecodeSection) -> None:
        page = self.page
        page.heading(plural(len(bytecode.operators), "operator"))
        page.paragraph(self._support_sentence())
        check = page.link("Check against a list…", self._choose_list)
        page.paragraph(check, "  ·  ", page.link("Save as YAML…", self._save))
        missing = self.support.missing_operators if self.support else []
        present = [name for name in bytecode.operators if name not in missing]
        for name in [*missing, *present][:MOST_OPERATORS]:
            page.paragraph(styled(f"{name}  (missing)", "dangerous") if name in missing else name)

    def _support_sentence(self) -> Markup:
        if self.error:
            return styled(str(self.error), "unverified")
        if self.support is None:
            is_checking = self.subject and self.subject.bytecode.is_for_torch
            return styled("Checking…" if is_checking else "Only a list can say which of them a runtime has.", "muted")
        runtime = capitalised(self.support.runtime)
        if missing := self.support.missing_operators:
            return styled(f"{runtime} lacks {plural(len(missing), 'operator')}.", "dangerous")
        return styled(f"{runtime} has them all.", "safe")

    def _choose_list(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "Open a List of Operators", dialogs.last_folder())
        if path:
            self.check(path)

    def _save(self) -> None:
        assert self.subject
        checkpoint = self.subject.checkpoint
        name = f"{checkpoint.path.stem}.yaml"
        saving.ask_and_save(self, self.worker, name, "YAML (*.yaml)", lambda _: [operators_yaml(checkpoint).encode()])
