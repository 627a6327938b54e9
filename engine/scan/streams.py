"""Every pickle in a file that some loader would run, whatever the file is called or looks like."""

import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.core.sources.base import Memory, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.common import damage, file_names
from tensorloupe.engine.readers.containers import zip
from tensorloupe.engine.readers.containers.zip_archive import ZipArchive
from tensorloupe.engine.readers.format import HEAD
from tensorloupe.engine.readers.numpy import npy
from tensorloupe.engine.readers.pickles import machine, marks
from tensorloupe.engine.readers.pickles.legacy import back_to_back
from tensorloupe.engine.readers.pickles.nodes import Pickle
from tensorloupe.engine.readers.torch.archive import Archive
from tensorloupe.engine.readers.torch.formats import PROGRAM_MEMBERS, code_finding
from tensorloupe.engine.scan import compression, effects, second_opinion
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import some

DEPTH = 4  # of archives within archives
MEMBERS = 200_000  # that are looked into, over all of them
PICKLES = 10_000  # in a row
_UNFINISHED = "It is compressed, and could not be looked through to its end."
_BOOKKEEPING = re.compile(
    r"version|byteorder|\.format_version|\.storage_alignment|\.data/(version|serialization_id)|.*/|"
)
_SCRIPT_PARTS = re.compile(r"code/.*\.py|.*\.debug_pkl")
_PLAIN_DTYPE = re.compile(r"[<>|=]?[biufcSUVmM][0-9]+(\[\w+\])?")


class Stream(Struct):
    where: str
    pickle: Pickle
    end: int  # of the bytes that it starts
    counts: bool = True  # if not, we take it for no pickle, and only picklescan's parser sees a call in it
    scripted: bool = False  # its classes are those of the code beside it

    def opinion_end(self) -> int:
        """Return how far picklescan may read. That does not depend on where our machine failed."""
        is_long = self.pickle.end - self.pickle.start > second_opinion.WHOLE_PICKLE
        length = second_opinion.START_OF_PICKLE if is_long else second_opinion.WHOLE_PICKLE
        return min(self.end, self.pickle.start + length)


class Search:
    def __init__(self, file: Blob) -> None:
        self.file, self.members = file, 0

    def whole_file(self, where: str, must_parse: bool) -> Iterator[Stream | ScanFinding]:
        """`must_parse`: a pickle that breaks off is a finding, even if it gets to no name before that."""
        file, head = self.file, self.file.head(HEAD)
        format = registry.by_start(head)
        archive = Archive(ZipArchive(file)) if head.startswith(zip.MAGIC) else None
        if archive:
            yield from self.archive(archive, where, 1)
        else:
            yield from self.content(file, 0, file.size, where, must_parse)
        if format and format.carries_code and not archive:
            yield code_finding(where)
        if _is_tar(head):
            yield from self.tar(where, format is not None and format.container == "tar")
        if not archive or archive.cut or not archive.listed:
            yield from self.zip_at_end(where)

    def content(
        self,
        source: Source,
        start: int,
        end: int,
        where: str,
        must_parse: bool = False,
        depth: int = 0,
        is_whole: bool = True,
    ) -> Iterator[Stream | ScanFinding]:
        """Search the bytes from `start` to `end`. Unless `is_whole`, more follow that are not at hand."""
        head = bytes(source.read(start, min(12, end - start)))
        if head.startswith(zip.MAGIC):
            yield from self.archive(Archive(ZipArchive(self.file, (source, start, end))), where, depth + 1)
            return
        if compression.is_opaque(head):
            yield ScanFinding(
                "unverified", where, "It is compressed in a way that the scan cannot look into.", None, where
            )
        elif unpacked := compression.unpack_start(head, source, start, end):
            unpacked.is_whole &= is_whole
            yield from self.unpacked(unpacked, where, depth + 1)
        if head.startswith(npy.MAGIC):
            start, must_parse = _pickle_in_array(source, start, end)
        yield from _pickles(source, start, end, where, must_parse, is_whole)

    def unpacked(self, unpacked: compression.Unpacked, where: str, depth: int) -> Iterator[Stream | ScanFinding]:
        """joblib, NeMo and others load through compression. Only the start of that is unpacked."""
        data, is_whole = unpacked.data, unpacked.is_whole
        head = data[:HEAD]
        format = registry.by_start(head)
        may_hold_pickles = format is not None and format.may_hold_pickles
        if depth <= DEPTH and (is_whole or not head.startswith(zip.MAGIC)):
            yield from self.content(Memory(data), 0, len(data), where, False, depth, is_whole)
        if _is_tar(head) or depth > DEPTH or (may_hold_pickles and not is_whole):
            yield ScanFinding("unverified", where, _UNFINISHED, None, where)

    def archive(self, archive: Archive, where: str, depth: int) -> Iterator[Stream | ScanFinding]:
        if depth > DEPTH or self.members > MEMBERS:
            yield ScanFinding("unreadable", where, "It has too many archives within archives to look into them all.")
            return
        if archive.cut:
            reason = "The archive's directory is damaged, so a loader may find members that the scan did not."
            yield ScanFinding("unverified", where, reason, None, where)
        scripted = any(name in archive.members for name in PROGRAM_MEMBERS)
        if scripted:
            yield code_finding(where)
        storages, strays = set(), []
        for name, (source, size) in archive.listed:
            if name.lower().endswith(".pkl"):
                for found in self.content(source, 0, size, f"{where} › {name}", True, depth):
                    if isinstance(found, Stream):
                        storages |= {f"{name[:-4]}/{key}".lower() for key in _storage_keys(found.pickle)}
                        found.scripted = scripted
                    yield found
        for name, (source, size) in jobs.paced(archive.listed):
            inner = name.removeprefix(archive.root)
            if scripted and _SCRIPT_PARTS.fullmatch(inner):
                continue
            is_storage = name.lower() in storages
            # torch numbers its storages, and never unpickles one.
            if name.lower().endswith(".pkl") or (is_storage and name.rpartition("/")[2].isdecimal()):
                continue
            if not (is_storage or _BOOKKEEPING.fullmatch(inner)):
                self.members += 1
                strays.append(name)
            yield from self.content(source, 0, size, f"{where} › {name}", False, depth)
        if strays and "data.pkl" in archive.members and not scripted:
            reason = f"The archive has members that the model does not account for: {some(strays)}."
            yield ScanFinding("unverified", strays[0], reason, None, where)

    def tar(self, where: str, as_declared: bool) -> Iterator[Stream | ScanFinding]:
        from tensorloupe.engine.readers.torch import tar_format

        if not as_declared:
            yield ScanFinding(
                "unverified", where, "It is a tar archive as well, which `torch.load` would open.", None, where
            )
        tar = tar_format.Tar(self.file)
        for name, member in tar.members.items():
            place = f"{where} › {name}"
            if member.issparse():
                yield ScanFinding(
                    "unverified", name, "It is stored in pieces, which the scan does not join.", None, place
                )
            elif not member.isdir() and member.size > 0 and member.offset_data < self.file.size:
                end = min(member.offset_data + member.size, self.file.size)
                yield from self.content(self.file, member.offset_data, end, place)
        if "storages" in tar.members:
            yield from (Stream(f"{where} › tables", pickle, self.file.size) for pickle in tar.pickles())

    def zip_at_end(self, where: str) -> Iterator[Stream | ScanFinding]:
        """Zip readers start from the end, so a file can be a zip and something else at once."""
        file, length = self.file, min(self.file.size, 65_557)
        if b"PK\x05\x06" not in file.read(file.size - length, length):
            return
        import zipfile

        starts = [0]
        with (
            suppress(zipfile.BadZipFile, NotImplementedError, OSError, *damage.MALFORMED),
            zipfile.ZipFile(file.stream()) as listing,
        ):
            starts.append(max(0, min(member.header_offset for member in listing.infolist())))
        for start in starts:
            if (archive := Archive(ZipArchive(file, (file, start, file.size)))).listed:
                yield ScanFinding(
                    "unverified", where, "It is two things at once: a zip archive is attached to it.", None, where
                )
                yield from self.archive(archive, where, 1)
                return


def holds_pickle(file: Blob) -> bool:
    """Return whether a loader could find a pickle anywhere in a file."""
    return any(isinstance(found, Stream) for found in Search(file).whole_file(file.path.name, must_parse=False))


def _pickles(
    source: Source, start: int, end: int, where: str, must_parse: bool, is_whole: bool
) -> Iterator[Stream | ScanFinding]:
    """Yield the pickles that count, of those in a row from `start`: loaders read one or several."""
    for number, pickle in enumerate(back_to_back(source, start, end)):
        if number == PICKLES:
            yield ScanFinding("unreadable", where, f"It has more than {PICKLES:,} pickles in a row.", None, where)
            return
        stream = Stream(where, pickle, end)
        stream.counts = (must_parse and number == 0) or _counts(stream, follows_another=number > 0)
        if stream.counts or second_opinion.sees_a_call(source, pickle.start, stream.opinion_end()):
            yield stream
        if pickle.saw_end and not is_whole:
            yield ScanFinding("unverified", where, _UNFINISHED, None, where)
    if start >= end and not is_whole:
        yield ScanFinding("unverified", where, _UNFINISHED, None, where)


def _counts(stream: Stream, follows_another: bool) -> bool:
    """Return whether bytes that need not be a pickle are judged as one."""
    pickle = stream.pickle
    if pickle.doubt or effects.has_effect(pickle):
        return True
    is_declared = marks.declares_pickle(bytes(pickle.source.read(pickle.start, min(2, stream.end - pickle.start))))
    has_names = any(effects.can_exist(name) and name.module != "extension" for name in pickle.globals)
    if follows_another and pickle.lacks_memo:
        continued = machine.run_with_any_memo(pickle.source, pickle.start, stream.end)
        if continued.doubt or continued.calls or continued.oddities:
            return True
    if pickle.error:
        return is_declared and has_names
    return is_declared or (has_names and file_names.has_model_suffix(stream.where))


def _pickle_in_array(source: Source, start: int, end: int) -> tuple[int, bool]:
    """Return where NumPy may find a pickle in a `.npy`, and whether the header promises one."""
    head = bytes(source.read(start, min(12, end - start)))
    width = 2 if head[6:7] == b"\1" else 4
    data_start = start + 8 + width + int.from_bytes(head[8 : 8 + width], "little")
    if start == 0:
        with suppress(*damage.MALFORMED):
            header = npy.read_header(source, end)
            is_plain = isinstance(header.descr, str) and _PLAIN_DTYPE.fullmatch(header.descr)
            return end if is_plain else data_start, header.is_pickled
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
    ids = (reference.id for reference in jobs.paced(pickle.references))
    return (id[2] for id in ids if type(id) is tuple and len(id) > 2 and isinstance(id[2], str))
