"""The reader of NumPy's `.npz`, which is a zip archive of `.npy` files."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.readers.common import damage
from tensorloupe.engine.readers.containers.zip_archive import ZipArchive
from tensorloupe.engine.readers.numpy import npy
from tensorloupe.engine.readers.pickles.contents import Contents
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError


def read(archive: ZipArchive) -> Checkpoint:
    """Return the checkpoint of an `.npz` file. A member that cannot be read costs only its own array."""
    file = archive.file
    contents = Contents(file)
    members = [member for member in archive.members if member.name.endswith(".npy")]
    names = [member.name.removesuffix(".npy") for member in members]
    with many_reads():
        for name, member in jobs.paced(zip(names, members, strict=True)):
            try:
                end = npy.add_array(contents, name, member.span)
                if end is not None and end > member.size:
                    raise ValueError("its member is cut short")
            except damage.MALFORMED as fault:
                contents.faults[name] = fault
            except TensorloupeError as error:
                contents.faults[name] = damage.TensorFault(error)
    problems = [*damage.repeated_members(file, names), *archive.trailing()]
    if archive.is_cut:
        cause = "the archive is cut short, so arrays after those listed may be lost."
        remedy = f"{DOWNLOAD_AGAIN} Or select the whole ones and export those."
        problems.append(Problem(cause, remedy, str(file.path), "lost", options=(damage.SELECT,)))
    return contents.checkpoint("npz", problems)
