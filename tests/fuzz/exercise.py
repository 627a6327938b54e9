"""Everything that a file from a stranger goes through. The only outcomes allowed are a result or our own error."""

from contextlib import suppress

import msgspec

from tensorloupe.engine import Diagram, TensorloupeError, as_svg, export_checkpoint
from tensorloupe.engine.library.entries import describe
from tensorloupe.engine.locate.searching import locate
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.scan.scanning import try_open
from tensorloupe.engine.weights import structure
from tensorloupe.engine.weights.recovery import places_of


def exercise(path):
    model = locate(DiskPath(path))
    opened = try_open(model)
    msgspec.json.encode(describe(model, opened), enc_hook=str)
    if isinstance(opened, TensorloupeError):
        return
    msgspec.json.encode([opened.metadata, opened.values, opened.details, opened.problems], enc_hook=str)
    structure.build_tree(structure.in_reading_order(opened.tensors.values()))
    with suppress(TensorloupeError):
        as_svg(Diagram(opened).draw())
        places_of(opened)
    opened.graph()
    for tensor in list(opened.tensors.values())[:20]:
        with suppress(TensorloupeError):
            tensor.flat(0, min(tensor.count, 1000))
    with suppress(TensorloupeError):
        export_checkpoint(opened, "never-written.safetensors", dry_run=True)
