"""`Format`, the one object that says how a kind of model is recognised, read and inspected for code."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import Level, ScanFinding
from tensorloupe.engine.core.location import Listing, Location
from tensorloupe.engine.core.sources.blob import Blob

T = TypeVar("T")

HEAD = 512  # `matches_start` is given this many of a file's first bytes.
_CUSTOM = (
    "This is not one of the runtime's own operators. It names code that the application supplies, not judged here."
)
_NO_INSPECTION = "Nothing checks this format for code, so it is not known to be free of any."


class Candidate:
    """A file whose format is being looked for."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self.head = blob.head(HEAD)
        self._parsed: dict[Callable[..., Any], Any] = {}

    def parsed(self, parse: Callable[["Candidate"], T]) -> T:
        """Return `parse(self)`. It is worked out once, however many formats look at the same container."""
        if parse not in self._parsed:
            self._parsed[parse] = parse(self)
        result: T = self._parsed[parse]
        return result


class ModelFolder(Struct, frozen=True):
    """A folder that a format has recognised as one model."""

    path: Location
    marker: Location  # This is the file that `find_marker` returned.
    open_part: Callable[[Location], Checkpoint]  # This opens a model of any format that lies in a subfolder.


class Format:
    """A way of storing a model. A subclass sets `name`, and overrides the methods for files, for folders or for both.

    Another package adds one by naming its class in the entry point group `tensorloupe.formats`.

    Attributes:
        name: What `Checkpoint.format` says.
        suffixes: The endings of names by which a file is listed as a model even if it is damaged.
        container: What its files are on the outside.
        carries_code: Whether every file of it holds a program.
        may_end_in_zip: Whether its own tools attach a zip archive of side files to it.
        has_external_data: Whether its files can name other files that hold their tensors.
        is_inspected_as_side_file: Whether the scan of another model's folder inspects it, or only lists it.
    """

    name: str
    suffixes: tuple[str, ...] = ()
    container: Literal["zip", "tar", "pickle"] | None = None
    may_hold_pickles = False
    carries_code = False
    may_end_in_zip = False
    has_external_data = False
    is_inspected_as_side_file = False

    def matches_start(self, head: bytes) -> bool:
        """Return whether a file that starts with these bytes may be of this format."""
        return False

    def recognises(self, file: Candidate) -> bool:
        """Return whether a file is of this format. Override this to look at more than its first bytes."""
        return self.matches_start(file.head)

    def read(self, file: Candidate) -> Checkpoint:
        """Describe a file from its headers, and run nothing in it.

        Returns:
            Whatever could be read, with any damage as `problems`.

        Raises:
            TensorloupeError: Nothing can be read.
        """
        raise NotImplementedError

    def entry_for(self, path: Location) -> Location | None:
        """Return the file by which a model is opened, such as its index, if this is one of that model's files."""
        return None

    def find_marker(self, folder: Location, listing: Listing) -> Location | None:
        """Return the file that marks a folder as one model of this format, or None if it is not one."""
        return None

    def stands_for_folder(self, name: str) -> bool:
        """Return whether opening a file of this name means opening the folder that it is in."""
        return False

    def read_folder(self, folder: ModelFolder) -> Checkpoint:
        """Describe a folder for which `find_marker` found a marker, as `read` does a file."""
        raise NotImplementedError

    def inspect(self, checkpoint: Checkpoint) -> Iterable[ScanFinding]:
        """Return the ways in which loading a model could run code, beyond its pickles, which are always judged.

        A format is `unverified` until it overrides this.
        """
        return [ScanFinding("unverified", self.name, _NO_INSPECTION, None, checkpoint.path.name)]

    def embedded_files(self, blob: Blob) -> list[range] | None:
        """Return where one of a folder's files holds whole files for the scan to judge, or None if it does not."""
        return None

    def data_offset(self, head: bytes) -> int | None:
        """Return where a file's tensor data starts, if model sites hash that apart from the header."""
        return None


class GraphFormat(Format):
    """A graph for a runtime. It runs only that runtime's operators, unless `details` lists `custom_operators`."""

    def inspect(self, checkpoint: Checkpoint) -> Iterable[ScanFinding]:
        for operator in checkpoint.details["custom_operators"]:
            level, reason = self.judge(operator)
            yield ScanFinding(level, operator, reason, None, checkpoint.path.name)

    def judge(self, operator: str) -> tuple[Level, str]:
        """Return how bad one of a model's custom operators is, and why."""
        return "unverified", _CUSTOM


class DataFormat(Format):
    """A format that has no place for code, other than in pickles."""

    def inspect(self, checkpoint: Checkpoint) -> Iterable[ScanFinding]:
        return ()
