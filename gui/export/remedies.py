"""The buttons under an export's error, each of which sets an option that gets past it."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

from PySide6.QtWidgets import QLineEdit, QWidget

from tensorloupe.engine.api.core import EVERYTHING, Option
from tensorloupe.engine.api.export import exactly
from tensorloupe.engine.api.text import shorten
from tensorloupe.gui.export.config import ConfigPane
from tensorloupe.gui.export.form import SCALED_FP8, ExportForm
from tensorloupe.gui.export.metadata import MetadataPane
from tensorloupe.gui.export.side_files import SideFilesPane
from tensorloupe.gui.widgets.labels import cell_text

Remedy = Callable[[], None]
MOST_BUTTONS = 4


def _extend_pattern(box: QLineEdit, pattern: str) -> None:
    """Make a box's regular expression match what another does, too."""
    joined = f"{box.text()}|{pattern}" if box.text() else pattern
    box.setMaxLength(max(box.maxLength(), len(joined)))
    box.setText(joined)
    box.setCursorPosition(0)


class Remedies:
    """Turns the options of an error into changes to the export's controls."""

    def __init__(
        self,
        form: ExportForm,
        side_files: SideFilesPane,
        config: ConfigPane,
        metadata: MetadataPane,
        show_tab: Callable[[str], None],
    ) -> None:
        self.form = form
        self.side_files = side_files
        self.config = config
        self.metadata = metadata
        self.show_tab = show_tab

    def offer(self, options: Iterable[Option]) -> dict[str, Remedy]:
        """Return a button's label and its action for each option that the workspace has a control for."""
        remedies = dict(filter(None, map(self._remedy, options)))
        return dict(islice(remedies.items(), MOST_BUTTONS))

    def _remedy(self, option: Option) -> tuple[str, Remedy] | None:
        """Return the label and the action of an option's button, or None if no control sets that option."""
        form, value = self.form, option.value
        shown = cell_text(shorten(value or "", 40))
        match option.name:
            case "keep_dtype" if value:
                return "Keep these as they are", partial(self._add_pattern, form.keep_dtype, value)
            case "drop" if value:
                return "Leave these out", partial(self._add_pattern, form.drop, value)
            case "drop":
                return "Choose what to leave out", partial(self._focus, form.drop)
            case "select" if value:
                return "Export only those", partial(self._select, value)
            case "select":
                return "Choose what to export", partial(self._focus, form.select)
            case "root" if value == EVERYTHING:
                return "Take everything", partial(self._take_root, EVERYTHING)
            case "root" if value:
                return f"Take {shown}", partial(self._take_root, value)
            case "root":
                return "Choose the weights", partial(self._focus, form.root)
            case "max_shard_size":
                return "Choose a shard size", partial(self._focus, form.shards)
            case "overrides" if value:
                field, _, setting = value.partition("=")
                if field in form.editors:
                    return f"Type in {cell_text(field)}", partial(self._focus, form.editors[field].box)
                if field in self.config.boxes:
                    return f"Type in {cell_text(field)}", partial(self._focus, self.config.boxes[field], "Config")
                if form.dequantise.isChecked():
                    return f"Take {shown}", partial(form.settle, field, setting)
            case "dequantise":
                return "Dequantise", self._dequantise
            case "dtype" if value and form.dtype.findData(value) >= 0:
                return f"Use {shown}", partial(form.dtype.setCurrentText, value)
            case "scaled_fp8":
                label = next(label for label, library in SCALED_FP8.items() if library == value)
                return f"Use {label}", partial(form.dtype.setCurrentText, label)
            case "assume_defaults":
                return "Accept the defaults", partial(self.config.accept.setChecked, True)
            case "config_from":
                return "Choose that config…", self.config.ask_for_config
            case "architecture" if value:
                return f"Choose {shown}", partial(self.config.choose, value)
            case "ignore_checksums":
                return "Ignore the checksums", self._ignore_checksums
            case "strip_metadata":
                return "Leave out the metadata", partial(self.metadata.strip.setChecked, True)
            case "leave" if value:
                return f"Leave {shown} behind", partial(self.side_files.leave, value)
        return None

    def _focus(self, control: QWidget, tab: str = "Options") -> None:
        self.show_tab(tab)
        control.setFocus()

    def _add_pattern(self, box: QLineEdit, pattern: str) -> None:
        self.show_tab("Options")
        _extend_pattern(box, pattern)

    def _select(self, pattern: str) -> None:
        """Select tensors by name, in place of a set of weights that the model turns out not to have."""
        self.form.root.setCurrentIndex(0)
        self._add_pattern(self.form.select, pattern)

    def _take_root(self, key: str) -> None:
        self.show_tab("Options")
        menu = self.form.root
        if menu.findData(key) < 0:
            menu.addItem(cell_text(key), key)
        menu.setCurrentIndex(menu.findData(key))

    def keep_dtype(self, names: list[str]) -> None:
        """Spare some tensors from the cast."""
        _extend_pattern(self.form.keep_dtype, exactly(names))

    def _dequantise(self) -> None:
        self.show_tab("Options")
        self.form.dequantise.show()
        self.form.dequantise.setChecked(True)

    def _ignore_checksums(self) -> None:
        self.show_tab("Options")
        self.form.ignore_checksums.show()
        self.form.ignore_checksums.setChecked(True)
