"""The search for every pickle in a file that some loader would run, whatever the file is called or looks like."""

import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct, structs

from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.common import damage, file_names
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.readers.containers import zip
from tensorloupe.engine.readers.containers.zip_archive import ZipArchive
from tensorloupe.engine.readers.format import HEAD
from tensorloupe.engine.readers.formats.torch import PROGRAM_MEMBERS, code_finding
from tensorloupe.engine.readers.numpy import npy
from tensorloupe.engine.readers.pickles import joblib_arrays, machine, marks
from tensorloupe.engine.readers.pickles.legacy import back_to_back
from tensorloupe.engine.readers.pickles.nodes import Pickle
from tensorloupe.engine.readers.torch.archive import Archive
from tensorloupe.engine.scan import compression, effects, second_opinion
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import some

DEEPEST_NESTING = 4  # This counts archives within archives.
MOST_MEMBERS = 200_000  # This counts the unexpected members of all the archives in a file.
MOST_PICKLES = 10_000  # This counts the pickles in a row.
_UNFINISHED = "It is compressed, and could not be looked through to its end."
# torch writes these small members beside the pickle. The pattern also matches folders.
_BOOKKEEPING = re.compile(
    r"version|byteorder|\.format_version|\.storage_alignment|\.data/(version|serialization_id)|.*/|"
)
_SCRIPT_PARTS = re.compile(r"code/.*\.py|.*\.debug_pkl")
_PLAIN_DTYPE = re.compile(r"[<>|=]?[biufcSUVmM][0-9]+(\[\w+\])?")


class Stream(Struct):
    """A pickle that the search has found, and what is known about its surroundings."""

    where: str
    pickle: Pickle
    end: int  # The file or member that holds the pickle ends here.
    is_judged: bool = True  # If not, we take it for no pickle, and only picklescan's parser sees a call in it.
    is_scripted: bool = False  # If so, its classes are those of the TorchScript code beside it.

    def opinion_end(self) -> int:
        """Return how far picklescan may read. That does not depend on where our machine failed."""
        is_long = self.pickle.end - self.pickle.start > second_opinion.WHOLE_PICKLE
        length = second_opinion.START_OF_PICKLE if is_long else second_opinion.WHOLE_PICKLE
        return min(self.end, self.pickle.start + length)


# A search yields the pickles to judge, and findings about the containers that they are in.
Results = Iterator[Stream | ScanFinding]


class Search:
    """A search through one file. Each method's `where` names the place that it searches, for the findings."""

    def __init__(self, file: Blob) -> None:
        self.file = file
        self._stray_members = 0

    def in_file(self, where: str, must_parse: bool) -> Results:
        """Search the whole file as each of the formats that a loader could take it for. See `in_span`."""
        file = self.file
        head = file.head(HEAD)
        format = registry.by_start(head)
        is_sound_zip = False
        if head.startswith(zip.MAGIC):
            archive = Archive(ZipArchive(file))
            is_sound_zip = bool(archive.listed) and not archive.is_cut
            yield from self._in_archive(archive, where, depth=1)
        else:
            yield from self.in_span(Span(file, 0, file.size), where, must_parse)
            if format and format.carries_code:
                yield code_finding(where)
        if _is_tar(head):
            if format is None or format.container != "tar":
                yield _unverified(where, "It is a tar archive as well, which `torch.load` would open.")
            yield from self._in_tar(where)
        if not is_sound_zip:
            yield from self._in_attached_zip(where, is_suspect=not (format and format.may_end_in_zip))

    def around_members(self, where: str) -> Results:
        """Search an archive or a compressed file whose members are searched on their own, for what else it is."""
        if not self.file.head(4).startswith(zip.MAGIC):
            yield from _pickles(Span(self.file, 0, self.file.size), where, must_parse=False, is_whole=True)
            yield from self._in_attached_zip(where, is_suspect=not marks.is_tar(self.file.head(HEAD)))

    def in_span(
        self, span: Span, where: str, must_parse: bool = False, depth: int = 0, is_whole: bool = True
    ) -> Results:
        """Search some bytes, which may be an archive, compressed data, an array or pickles.

        Args:
            span: The bytes.
            where: Their place, for the findings.
            must_parse: Whether they are meant to be a pickle, so that it is a finding if they do not read as one.
            depth: The number of archives and compressions around them.
            is_whole: False if more bytes follow that are not at hand.
        """
        head = span.head(12)
        if head.startswith(zip.MAGIC):
            yield from self._in_archive(Archive(ZipArchive(self.file, span)), where, depth + 1)
            return
        if compression.is_opaque(head):
            yield _unverified(where, "It is compressed in a way that the scan cannot look into.")
        elif unpacked := compression.unpack_start(head, span):
            yield from self._in_unpacked(unpacked.data, where, depth + 1, is_whole and unpacked.is_whole)
        if head.startswith(npy.MAGIC):
            start, must_parse = _pickle_in_array(span)
            span = Span(span.source, start, span.end)
        yield from _pickles(span, where, must_parse, is_whole)

    def _in_unpacked(self, data: bytes, where: str, depth: int, is_whole: bool) -> Results:
        """Search the start of what compressed bytes unpack to. joblib, NeMo and others load through compression."""
        head = data[:HEAD]
        format = registry.by_start(head)
        may_hold_pickles = format is not None and format.may_hold_pickles
        is_too_deep = depth > DEEPEST_NESTING
        if not is_too_deep and (is_whole or not head.startswith(zip.MAGIC)):
            yield from self.in_span(Span(Memory(data), 0, len(data)), where, depth=depth, is_whole=is_whole)
        if _is_tar(head) or is_too_deep or (may_hold_pickles and not is_whole):
            yield _unverified(where, _UNFINISHED)

    def _in_archive(self, archive: Archive, where: str, depth: int) -> Results:
        """Search a zip archive's `.pkl` members, and then whichever others a loader might unpickle."""
        if depth > DEEPEST_NESTING or self._stray_members > MOST_MEMBERS:
            yield ScanFinding("unreadable", where, "It has too many archives within archives to look into them all.")
            return
        if archive.is_cut:
            reason = "The archive's directory is damaged, so a loader may find members that the scan did not."
            yield _unverified(where, reason)
        is_scripted = any(name in archive.members for name in PROGRAM_MEMBERS)
        if is_scripted:
            yield code_finding(where)
        storage_names = set()
        for member in archive.listed:
            if not member.name.lower().endswith(".pkl"):
                continue
            folder = member.name.lower().removesuffix(".pkl")
            for result in self.in_span(member.span, f"{where} › {member.name}", must_parse=True, depth=depth):
                if isinstance(result, Stream):
                    storage_names |= {f"{folder}/{key}".lower() for key in _storage_keys(result.pickle)}
                    result.is_scripted = is_scripted
                yield result
        yield from self._in_other_members(archive, storage_names, is_scripted, where, depth)

    def _in_other_members(
        self, archive: Archive, storage_names: set[str], is_scripted: bool, where: str, depth: int
    ) -> Results:
        """Search the members that are not `.pkl` files, and report those that a torch model does not account for."""
        strays = []
        for member in jobs.paced(archive.listed):
            name = member.name
            inner_name = name.removeprefix(archive.root)
            if name.lower().endswith(".pkl") or (is_scripted and _SCRIPT_PARTS.fullmatch(inner_name)):
                continue
            is_storage = name.lower() in storage_names
            if is_storage and name.rpartition("/")[2].isdecimal():
                continue  # torch numbers its storages, and never unpickles one.
            if not (is_storage or _BOOKKEEPING.fullmatch(inner_name)):
                self._stray_members += 1
                strays.append(name)
            yield from self.in_span(member.span, f"{where} › {name}", depth=depth)
        if strays and "data.pkl" in archive.members and not is_scripted:
            reason = f"The archive has members that the model does not account for: {some(strays)}."
            yield ScanFinding("unverified", strays[0], reason, None, where)

    def _in_tar(self, where: str) -> Results:
        """Search each member of the file as a tar archive, and the tables of torch's tar format."""
        from tensorloupe.engine.readers.torch import tar_format

        tar = tar_format.Tar(self.file)
        for name, member in tar.members.items():
            place = f"{where} › {name}"
            if member.issparse():
                reason = "It is stored in pieces, which the scan does not join."
                yield ScanFinding("unverified", name, reason, None, place)
            elif not member.isdir() and member.size > 0 and member.offset_data < self.file.size:
                end = min(member.offset_data + member.size, self.file.size)
                yield from self.in_span(Span(self.file, member.offset_data, end), place)
        if "storages" in tar.members:
            yield from (Stream(f"{where} › tables", pickle, self.file.size) for pickle in tar.pickles())

    def _in_attached_zip(self, where: str, is_suspect: bool = True) -> Results:
        """Search a zip archive at the file's end. Zip readers start there, whatever the file begins with.

        Such an archive is a finding in itself if it `is_suspect`, which the last member of a tar is not.
        """
        file = self.file
        if zip.END_RECORD_MAGIC not in file.tail(zip.LONGEST_END_RECORD):
            return
        import zipfile

        starts = [0]  # An archive's offsets may count from the start of the file, or from its own first member.
        with (
            suppress(zipfile.BadZipFile, NotImplementedError, OSError, *damage.MALFORMED),
            zipfile.ZipFile(file.stream()) as listing,
        ):
            starts.append(max(0, min(member.header_offset for member in listing.infolist())))
        for start in starts:
            archive = Archive(ZipArchive(file, Span(file, start, file.size)))
            if archive.listed:
                if is_suspect:
                    yield _unverified(where, "It is two things at once: a zip archive is attached to it.")
                yield from self._in_archive(archive, where, depth=1)
                return


def _unverified(where: str, reason: str) -> ScanFinding:
    """Return a finding about a place as a whole."""
    return ScanFinding("unverified", where, reason, None, where)


def holds_pickle(file: Blob) -> bool:
    """Return whether a loader could find a pickle anywhere in a file."""
    return any(isinstance(result, Stream) for result in Search(file).in_file(file.path.name, must_parse=False))


def _pickles(span: Span, where: str, must_parse: bool, is_whole: bool) -> Results:
    """Yield the pickles in a row from the start of a span that are worth judging. Loaders read one or several."""
    for number, pickle in enumerate(back_to_back(span.source, span.start, span.end)):
        if number == MOST_PICKLES:
            yield ScanFinding("unreadable", where, f"It has more than {MOST_PICKLES:,} pickles in a row.", None, where)
            return
        if joblib_arrays.is_joblibs(pickle):
            # Python's unpickler takes an array's bytes for opcodes, so both readings are judged.
            with_arrays = machine.run_as_joblib(span.source, pickle.start, span.end)
            yield Stream(where, with_arrays, span.end)
            if not with_arrays.error:
                pickle = structs.replace(pickle, error=None)
        stream = Stream(where, pickle, span.end)
        is_first = number == 0
        stream.is_judged = (must_parse and is_first) or _passes_for_pickle(stream, follows_another=not is_first)
        if stream.is_judged or second_opinion.sees_a_call(span.source, pickle.start, stream.opinion_end()):
            yield stream
        if pickle.saw_end and not is_whole:
            yield _unverified(where, _UNFINISHED)
    if span.size <= 0 and not is_whole:
        yield _unverified(where, _UNFINISHED)


def _passes_for_pickle(stream: Stream, follows_another: bool) -> bool:
    """Return whether bytes that need not be a pickle are judged as one."""
    pickle = stream.pickle
    if pickle.doubt or effects.has_effect(pickle):
        return True
    is_declared = marks.declares_pickle(Span(pickle.source, pickle.start, stream.end).head(2))
    has_names = any(effects.can_exist(name) and name.module != "extension" for name in pickle.globals)
    if follows_another and pickle.lacks_memo:
        continued = machine.run_with_any_memo(pickle.source, pickle.start, stream.end)
        if continued.doubt or continued.calls or continued.oddities:
            return True
    if pickle.error:
        return is_declared and has_names
    return is_declared or (has_names and file_names.has_model_suffix(stream.where))


def _pickle_in_array(array: Span) -> tuple[int, bool]:
    """Return where NumPy may find a pickle in a `.npy`, and whether the header promises one."""
    data_start = npy.header_range(array).stop
    if array.start == 0:
        with suppress(*damage.MALFORMED):
            header = npy.read_header(array)
            if isinstance(header.descr, str) and _PLAIN_DTYPE.fullmatch(header.descr):
                return array.end, header.is_pickled
            return data_start, header.is_pickled
    return data_start, False  # NumPy accepts headers, and spellings of `object`, that the reader does not.


def _is_tar(head: bytes) -> bool:
    if not marks.may_be_tar(head):
        return False
    import tarfile

    try:
        tarfile.TarInfo.frombuf(head, "utf-8", "surrogateescape")
    except tarfile.TarError:
        return False
    return True


def _storage_keys(pickle: Pickle) -> Iterator[str]:
    """Yield the key of each storage that a pickle refers to, however malformed the rest of the reference is."""
    for reference in jobs.paced(pickle.references):
        match reference.id:
            case tuple([_, _, str(key), *_]):
                yield key
