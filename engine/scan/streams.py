"""Every pickle in a file that some loader would run, whatever the file is called or looks like."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from tensorloupe.engine import jobs
from tensorloupe.engine.readers import damage, formats, npy, zip
from tensorloupe.engine.readers.pickles.legacy import back_to_back
from tensorloupe.engine.readers.pickles.nodes import Pickle
from tensorloupe.engine.readers.torch_archive import Archive
from tensorloupe.engine.scan import compression
from tensorloupe.engine.scan.verdict import Finding
from tensorloupe.engine.sources.base import Memory, Source
from tensorloupe.engine.sources.file import File
from tensorloupe.engine.text import some

DEPTH = 4  # of archives within archives
MEMBERS = 200_000  # that are looked into, over all of them
CARRIES_CODE = "It carries program code of its own, which PyTorch runs as it loads the model. That code is not judged."
_MAY_HOLD_PICKLES = ("archives", "npy", "torch_legacy", "bare_pickle")
_BOOKKEEPING = re.compile(
    r"version|byteorder|\.format_version|\.storage_alignment|\.data/(version|serialization_id)|.*/|"
)
_SCRIPT_PARTS = re.compile(r"code/.*\.py|.*\.debug_pkl")


class Stream(Struct):
    where: str
    pickle: Pickle
    scripted: bool = False  # its classes are those of the code beside it


class Search:
    def __init__(self, file: File) -> None:
        self.file, self.members = file, 0

    def whole_file(self, where: str, must_parse: bool) -> Iterator[Stream | Finding]:
        """`must_parse`: a pickle that breaks off is a finding, even if it gets to no name before that."""
        file, head = self.file, self.file.head(formats.HEAD)
        archive = Archive(file) if head.startswith(zip.MAGIC) else None
        yield from self.archive(archive, where, 1) if archive else self.content(file, 0, file.size, where, must_parse)
        if formats.reader_for(head) == "mobile.flatbuffer":
            yield Finding("unverified", "TorchScript code", CARRIES_CODE, None, where)
        if formats.may_be_tar(head):
            yield from self.tar(where, formats.reader_for(head) == "torch_tar")
        if not archive or archive.cut or not archive.listed:
            yield from self.zip_at_end(where)

    def content(
        self, source: Source, start: int, end: int, where: str, must_parse: bool = False, depth: int = 0
    ) -> Iterator[Stream | Finding]:
        head = bytes(source.read(start, min(8, end - start)))
        if head.startswith(zip.MAGIC):
            yield from self.archive(Archive(self.file, (source, start, end)), where, depth + 1)
            return
        if unpacked := compression.first_bytes(source, start, end):
            yield from self.unpacked(*unpacked, where, depth + 1)
        if head.startswith(npy.MAGIC) and not start:
            with suppress(*damage.MALFORMED):
                header = npy.read_header(source, end)
                start, must_parse = header.end if header.is_pickled else end, True
        # Loaders read one pickle or several in a row. After the fifth of torch's old format come raw bytes.
        for number, pickle in enumerate(
            islice(back_to_back(source, start, end), 5 if _is_legacy(source, start, end) else 50)
        ):
            # Any bytes start like a broken pickle. They matter if they call or return a name that could exist.
            first = next((name.name for name in pickle.globals if name.module != "extension"), "")
            names_something = first.replace(".", "_").isidentifier() and (pickle.calls or not pickle.error)
            if names_something or (must_parse and not (number and pickle.error)):
                yield Stream(where, pickle)

    def unpacked(self, data: bytes, is_whole: bool, where: str, depth: int) -> Iterator[Stream | Finding]:
        """joblib, NeMo and others load through compression. Only the start of that is unpacked."""
        reader = formats.reader_for(data[: formats.HEAD])
        if depth <= DEPTH and (is_whole or reader != "archives"):
            yield from self.content(Memory(data), 0, len(data), where, False, depth)
        if reader == "torch_tar" or depth > DEPTH or (reader in _MAY_HOLD_PICKLES and not is_whole):
            yield Finding(
                "unverified", where, "It is compressed, and could not be looked through to its end.", None, where
            )

    def archive(self, archive: Archive, where: str, depth: int) -> Iterator[Stream | Finding]:
        if depth > DEPTH or self.members > MEMBERS:
            yield Finding("unreadable", where, "It has too many archives within archives to look into them all.")
            return
        scripted = any(
            name in archive.members
            for name in ("constants.pkl", "bytecode.pkl", "archive_format", "serialized_state_dict.pt")
        )
        if scripted:
            yield Finding("unverified", "TorchScript code", CARRIES_CODE, None, where)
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
            known = _BOOKKEEPING.fullmatch(inner) or (scripted and _SCRIPT_PARTS.fullmatch(inner))
            if not (name.lower() in storages or name.lower().endswith(".pkl") or known):
                self.members += 1
                strays.append(name)
                yield from self.content(source, 0, size, f"{where} › {name}", False, depth)
        if strays and "data.pkl" in archive.members and not scripted:
            reason = f"The archive has members that the model does not account for: {some(strays)}."
            yield Finding("unverified", strays[0], reason, None, where)

    def tar(self, where: str, as_declared: bool) -> Iterator[Stream | Finding]:
        from tensorloupe.engine.readers import torch_tar

        if not torch_tar.has_header(self.file):
            return
        if not as_declared:
            yield Finding(
                "unverified", where, "It is a tar archive as well, which `torch.load` would open.", None, where
            )
        tar = torch_tar.Tar(self.file)
        for name, member in tar.members.items():
            if member.isfile() and member.offset_data + member.size <= self.file.size:
                yield from self.content(
                    self.file, member.offset_data, member.offset_data + member.size, f"{where} › {name}"
                )
        if "storages" in tar.members:
            yield from (Stream(f"{where} › tables", pickle) for pickle in tar.pickles())

    def zip_at_end(self, where: str) -> Iterator[Stream | Finding]:
        """Zip readers start from the end, so a file can be a zip and something else at once."""
        file, length = self.file, min(self.file.size, 65_557)
        if b"PK\x05\x06" not in file.read(file.size - length, length):
            return
        import zipfile

        starts = [0]
        with (
            suppress(zipfile.BadZipFile, NotImplementedError, OSError, *damage.MALFORMED),
            zipfile.ZipFile(file.path) as listing,
        ):
            starts.append(max(0, min(member.header_offset for member in listing.infolist())))
        for start in starts:
            if (archive := Archive(file, (file, start, file.size))).listed:
                yield Finding(
                    "unverified", where, "It is two things at once: a zip archive is attached to it.", None, where
                )
                yield from self.archive(archive, where, 1)
                return


def _is_legacy(source: Source, start: int, end: int) -> bool:
    return formats.READERS["torch_legacy"](bytes(source.read(start, min(32, end - start))))


def _storage_keys(pickle: Pickle) -> Iterator[str]:
    ids = (reference.id for reference in jobs.paced(pickle.references))
    return (id[2] for id in ids if type(id) is tuple and len(id) > 2 and isinstance(id[2], str))
