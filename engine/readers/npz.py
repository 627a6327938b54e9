"""NumPy's `.npz`: a zip of `.npy` files."""

from tensorloupe.engine import jobs
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.readers import damage, npy
from tensorloupe.engine.readers.pickles.contents import Contents
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder, no_storages
from tensorloupe.engine.readers.torch_archive import Archive
from tensorloupe.engine.sources.file import many_reads


def read(archive: Archive) -> Checkpoint:
    file = archive.file
    contents = Contents(file, Rebuilder(str(file.path), no_storages))
    arrays = [(name[:-4], member) for name, member in archive.listed if name.endswith(".npy")]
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
    if archive.cut:
        message = f"{file.path}: the archive is cut short, so arrays after those listed may be lost. {DOWNLOAD_AGAIN} "
        problems.append(
            Problem(message + "Or select the whole ones and export those.", "lost", options=(damage.SELECT,))
        )
    return contents.checkpoint("npz", problems)
