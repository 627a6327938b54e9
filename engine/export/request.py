"""All that a user can choose of an export, and the recipe that does the same."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tensorloupe.engine.core.conversion import Conversion
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.recipes import edits
from tensorloupe.engine.recipes.edits import Edit
from tensorloupe.engine.recipes.loading import parse_recipe
from tensorloupe.engine.remap.plan import Step
from tensorloupe.engine.support.errors import TensorloupeError

STEPS = "your steps"


@dataclass(frozen=True)
class Choices:
    """What the export workspace shows."""

    conversion: Conversion  # Its steps are the names or paths of the chosen recipes.
    steps_text: str  # The user's own steps, which run after those.
    destination: Path | None
    batch: Sequence[Location] = ()  # several models to export alike

    @property
    def has_steps(self) -> bool:
        lines = {line.partition("#")[0].replace(" ", "").strip() for line in self.steps_text.splitlines()}
        return bool(lines - {"", "version=1"})

    def as_recipe(self) -> str:
        """The selection, the chosen recipe with its typed fields, and the user's own steps, in that order."""
        fields = self.conversion.overrides
        earlier = [Edit(kind, {kind: text}) for kind in ("select", "drop") for text in getattr(self.conversion, kind)]
        earlier += [edits.use_recipe(name, fields) for name in self.conversion.steps]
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
        return [*self.conversion.steps, *([parse_recipe(self.steps_text, STEPS)] if self.has_steps else [])]
