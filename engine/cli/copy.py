"""`copy`: a model with every file that it needs."""

from argparse import Namespace

from tensorloupe.engine.cli import DONE, output
from tensorloupe.engine.export.copying import copy_checkpoint
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.support.text import plural


def run(options: Namespace) -> int:
    files = copy_checkpoint(open_checkpoint(options.source, options.variant), options.folder, force=options.force)
    if options.json:
        output.json({"files": list(files), "notes": files.notes})
    else:
        output.say(
            *(f"  {path}" for path in files), *files.notes, f"Copied {plural(len(files), 'file')} to {options.folder}"
        )
    return DONE
