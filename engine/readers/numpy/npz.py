"""NumPy's `.npz`: a zip of `.npy` files."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.readers.common import damage
from tensorloupe.engine.readers.containers.zip_archive import ZipArchive
from tensorloupe.engine.readers.numpy import npy
from tensorloupe.engine.readers.pickles.contents import Contents
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder, no_storages
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError


def read(archive: ZipArchive) -> Checkpoint:
    file = archive.file
    contents = Contents(file, Rebuilder(str(file.path), no_storages))
    arrays = [(name[:-4], member) for name, member in archive.members if name.endswith(".npy")]
    with many_reads():
        for name, (source, size) in jobs.paced(arrays):
            try:
                if (npy.add_array(contents, name, source, size) or 0) > size:
                    raise ValueError("its member is cut short")
            except damage.MALFORMED as error:
                contents.faults[name] = error
            except TensorloupeError as error:
                contents.faults[name] = ValueError(str(error).removeprefix(f"{file.path}: ").partition(". ")[0])
    problems = list(damage.repeated_members(file, (name for name, _ in arrays)))
    if archive.is_cut:
        message = f"{file.path}: the archive is cut short, so arrays after those listed may be lost. {DOWNLOAD_AGAIN} "
        problems.append(
            Problem(message + "Or select the whole ones and export those.", kind="lost", options=(damage.SELECT,))
        )
    return contents.checkpoint("npz", problems)
