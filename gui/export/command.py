"""The command line that does what the workspace would."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tensorloupe.engine.remap.scope import value_text
from tensorloupe.gui.export.preview import Choices


def command_line(sources: Sequence[Path], choices: Choices, steps_file: Path | None, like: Path | None) -> str:
    options = choices.options
    valued = {
        "--root": [options["root"]],
        "--select": options.get("select", ()),
        "--drop": options.get("drop", ()),
        "--recipe": [*choices.recipes, steps_file],
        "--set": [f"{name}={value_text(value)}" for name, value in options["overrides"].items()],
        "--dtype": [options["dtype"]],
        "--keep-dtype": options.get("keep_dtype", ()),
        "--metadata": [f"{key}={value}" for key, value in options["metadata"].items()],
        "--max-shard-size": [choices.max_shard_size],
        "--like": [like],
    }
    words = ["tensorloupe-cli", "convert", *map(str, sources), str(choices.destination)]
    words += [f"{flag}={value}" for flag, values in valued.items() for value in values if value is not None]
    words += ["--strip-metadata"] * options["strip_metadata"]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
