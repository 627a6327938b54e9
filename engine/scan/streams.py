"""Every pickle in a file that some loader would run, whatever the file is called or looks like."""

from collections.abc import Iterator

from tensorloupe.engine.readers import formats, zip
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.nodes import Pickle
from tensorloupe.engine.readers.torch_archive import Archive
from tensorloupe.engine.sources.file import File

_PROTOCOLS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def pickles_in(file: File) -> Iterator[tuple[str, Pickle]]:
    """Each pickle, and the member that it is in."""
    if file.head(4) == zip.MAGIC:
        for name, (source, size) in Archive(file).listed:
            if name.lower().endswith(".pkl"):
                yield name, machine.run(source, 0, size)
    else:
        yield from (("", pickle) for pickle in _back_to_back(file))


def _back_to_back(file: File) -> Iterator[Pickle]:
    """`torch.load` takes whatever is not a zip for a run of up to five pickles."""
    at = 0
    for _ in range(5):
        pickle = machine.run(file, at, file.size)
        declared = (
            at == 0 and file.head(2) in _PROTOCOLS and formats.reader_for(file.head(formats.HEAD)) != "safetensors"
        )
        if pickle.error and not declared:
            # Any bytes start like a broken pickle. They matter only if they get as far as a name that could exist.
            if all(name.name.replace(".", "_").isidentifier() for name in pickle.globals[:1]) and pickle.globals:
                yield pickle
            return
        yield pickle
        if pickle.error or (at := pickle.end) >= file.size:
            return
