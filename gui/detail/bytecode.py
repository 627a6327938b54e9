"""A mobile model: whether a runtime could load it, and each method's disassembly."""

from collections.abc import Sequence

from PySide6.QtWidgets import QFileDialog

from tensorloupe.engine.api.analysis import OperatorCheck, check_operators, operators_yaml
from tensorloupe.engine.api.core import BytecodeSection, Checkpoint, Instruction, Method, TensorloupeError
from tensorloupe.engine.api.text import plural, size_text
from tensorloupe.gui.detail.page import Page, styled
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import dialogs, saving
from tensorloupe.gui.widgets.controls import combo_box
from tensorloupe.gui.widgets.labels import cell_text
from tensorloupe.gui.widgets.layouts import column, row, splitter
from tensorloupe.gui.widgets.records import Column, RecordTable

Line = tuple[int, Instruction]


class Bytecode(View):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.checkpoint: Checkpoint | None = None
        self.bytecode: BytecodeSection | None = None
        self.support: OperatorCheck | TensorloupeError | None = None
        self.methods: Sequence[Method] = ()
        self.part, self.page = combo_box("Part of the model"), Page("Bytecode")
        columns = [
            Column[Line]("#", lambda line: str(line[0]), lambda line: line[0], "888", True, lambda _: "muted"),
            Column[Line](
                "Instruction", lambda line: f"{line[1].opcode} {line[1].x} {line[1].n}", width="GET_ATTR 88 8"
            ),
            Column[Line]("Meaning", lambda line: line[1].meaning, width="aten::add.Tensor ", colour=self._colour),
            Column[Line]("Module", lambda line: line[1].module, colour=lambda _: "muted"),
        ]
        self.table = RecordTable("Disassembly", columns, worker)
        self.part.currentIndexChanged.connect(self._show)
        parts = splitter("", (self.page, 260), (self.table, 400), vertical=True)
        self.setLayout(column(row(self.part, margins=(12, 8, 12, 0)), parts, grow=parts))

    def present(self, subject: Subject) -> None:
        assert isinstance(subject.section, BytecodeSection)
        if self.bytecode is not subject.section:
            self.checkpoint, self.bytecode, self.support = subject.document.checkpoint, subject.section, None
            self.methods = self.bytecode.methods[:5000]
            self.part.clear()
            self.part.addItems(
                ["Runtime and operators", *(cell_text(f"Method {method.name}") for method in self.methods)]
            )
        if self.support is None:
            self.check()

    def check(self, listing: str | None = None) -> None:
        def checked(support: OperatorCheck | TensorloupeError) -> None:
            self.support = support
            self._show()

        checkpoint = self.checkpoint
        assert checkpoint
        self.channel.submit(lambda: check_operators(checkpoint, listing), checked, checked)

    def _colour(self, line: Line) -> str | None:
        return (
            "dangerous"
            if isinstance(self.support, OperatorCheck) and line[1].meaning in self.support.missing_operators
            else None
        )

    def _show(self) -> None:
        number = self.part.currentIndex() - 1
        self.table.setVisible(number >= 0)
        self.page.start()
        self._write_method(self.methods[number]) if number >= 0 else self._write_runtime()
        self.page.finish()

    def _write_method(self, method: Method) -> None:
        self.table.present(list(enumerate(method.instructions)))
        self.page.code(method.name.rpartition(".")[2] + (method.schema or "(…)"))
        rows = [("Registers", str(method.register_size))]
        rows += [(f"Constant {number}", text) for number, text in enumerate(method.constants)]
        self.page.facts(rows)
        self.page.facts((f"Type {number}", text) for number, text in enumerate(method.types))

    def _write_runtime(self) -> None:
        assert self.checkpoint and self.bytecode
        page, bytecode, support = self.page, self.bytecode, self.support
        loads = {True: styled("yes", "safe"), False: styled("no", "dangerous"), None: styled("not known", "muted")}
        page.heading("Model")
        rows = [("Bytecode version", str(bytecode.version))]
        rows += (
            [("Installed torch reads it", loads[support.version_supported])]
            if isinstance(support, OperatorCheck)
            else []
        )
        extra = [("Extra file", f"{name} ({size_text(size)})") for name, size in bytecode.extra_files.items()]
        page.facts([*rows, *self.checkpoint.metadata.items(), *extra])
        page.heading(plural(len(bytecode.operators), "operator"))
        missing = support.missing_operators if isinstance(support, OperatorCheck) else []
        if isinstance(support, OperatorCheck):
            lacks = f"lacks {plural(len(missing), 'operator')}." if missing else "has them all."
            page.paragraph(
                styled(
                    f"{support.runtime[:1].upper()}{support.runtime[1:]} {lacks}", "dangerous" if missing else "safe"
                )
            )
        else:
            page.paragraph(styled(str(support), "dangerous") if support else styled("Checking…", "muted"))
        page.paragraph(
            page.link("Check against a list…", self._choose_list), "  ·  ", page.link("Save as YAML…", self._save)
        )
        for name in [*missing, *(name for name in bytecode.operators if name not in missing)][:1000]:
            page.paragraph(styled(f"{name}  (missing)", "dangerous") if name in missing else name)

    def _choose_list(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a List of Operators", dialogs.last_folder())[0]:
            self.check(path)

    def _save(self) -> None:
        checkpoint = self.checkpoint
        assert checkpoint
        name = f"{checkpoint.path.stem}.yaml"
        saving.ask_and_save(self, self.worker, name, "YAML (*.yaml)", lambda _: [operators_yaml(checkpoint).encode()])
