"""All that a user can choose of an export, and the recipe or the command line that does the same."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.remap import edits
from tensorloupe.engine.remap.edits import Edit
from tensorloupe.engine.remap.loading import parse_recipe
from tensorloupe.engine.remap.plan import Step
from tensorloupe.engine.remap.scope import value_text

STEPS = "your steps"


@dataclass(frozen=True)
class Choices:
    recipes: Sequence[str]
    steps_text: str
    options: dict[str, Any]  # as `remap_checkpoint` takes them
    destination: Path | None
    max_shard_size: int | None
    batch: Sequence[Path] = ()  # several models to export alike

    @property
    def has_steps(self) -> bool:
        lines = {line.partition("#")[0].replace(" ", "").strip() for line in self.steps_text.splitlines()}
        return bool(lines - {"", "version=1"})

    def as_recipe(self) -> str:
        """The selection, the chosen recipe with its typed fields, and the user's own steps, in that order."""
        fields = self.options["overrides"]
        earlier = [Edit(kind, {kind: text}) for kind in ("select", "drop") for text in self.options.get(kind, ())]
        earlier += [edits.use_recipe(name, fields) for name in self.recipes]
        if not (earlier or self.has_steps):
            raise TensorloupeError("There is nothing to save yet. Add a step, a selection or a recipe.")
        head, *rest = re.split(r"(?m)^(?=[ \t]*\[\[[ \t]*step\b)", self.steps_text if self.has_steps else edits.HEADER)
        own = parse_recipe(head, STEPS)
        if (earlier or fields) and (own.rules or own.rename or own.config or own.values or own.first or own.steps):
            raise TensorloupeError(
                "In one recipe, what stands above your first [[step]] would run before the selection and the chosen "
                "recipe, and without the typed fields. Write it as [[step]]s, or copy the command line."
            )
        return head + "".join(step.text for step in earlier) + "\n" * bool(rest) + "".join(rest)

    def steps(self) -> list[Step]:
        return [*self.recipes, *([parse_recipe(self.steps_text, STEPS)] if self.has_steps else [])]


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
