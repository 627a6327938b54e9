"""All that a user can choose of an export, and the recipe that does the same as far as a recipe can."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tensorloupe.engine.core.conversion import Conversion
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.recipes import edits, step_text
from tensorloupe.engine.recipes.loading import parse_recipe
from tensorloupe.engine.recipes.recipe import Step
from tensorloupe.engine.remap.plan import PassOrPath
from tensorloupe.engine.support.errors import TensorloupeError

OWN_RECIPE = "in the Steps tab"  # Messages put this after "the recipe", for the user's own.

# The options of a conversion that change its result but have no key in a recipe, as a user knows them.
_NOT_IN_RECIPES = {
    "variant": "the variant",
    "root": "the choice of weights",
    "dequantise": "dequantising",
    "scaled_fp8": "scaled FP8",
    "architecture": "the config",
    "config_from": "the config",
    "assume_defaults": "the config",
    "ties": "writing tied tensors once",
    "dtype": "the dtype",
    "keep_dtype": "the names that keep their dtype",
    "strip_metadata": "the changes to the metadata",
    "keep_settings": "the changes to the metadata",
    "metadata": "the changes to the metadata",
    "max_shard_size": "the shard size",
    "weights_only": "the choice of side files",
    "carry": "the choice of side files",
    "leave": "the choice of side files",
    "ignore_checksums": "ignoring checksums",
}


@dataclass(frozen=True)
class ExportRequest:
    """The state of the export workspace's controls."""

    conversion: Conversion  # Its steps are the names or paths of the chosen recipes.
    steps_text: str  # This is the user's own recipe, which runs after those.
    destination: Path | None
    batch: Sequence[Location] = ()  # These are several models to export alike.

    @property
    def has_steps(self) -> bool:
        """Whether the user's own recipe holds anything."""
        return not step_text.is_blank(self.steps_text)

    def recipes(self) -> list[PassOrPath]:
        """Return the chosen recipes, followed by the user's own."""
        if not self.has_steps:
            return list(self.conversion.steps)
        return [*self.conversion.steps, parse_recipe(self.steps_text, OWN_RECIPE)]

    def left_out_of_recipe(self) -> list[str]:
        """Return, in words, the choices that were made but that `as_recipe` cannot hold."""
        defaults = Conversion()
        left_out = []
        for option, words in _NOT_IN_RECIPES.items():
            value = getattr(self.conversion, option)
            if value and value != getattr(defaults, option) and words not in left_out:
                left_out.append(words)
        return left_out

    def as_recipe(self) -> str:
        """Return one recipe for the selection, the chosen recipe with its typed fields, and the user's own steps.

        The user's text and comments are kept. A first comment lists the choices that a recipe cannot hold.
        """
        earlier = self._steps_from_controls()
        if not (earlier or self.has_steps):
            raise TensorloupeError("There is nothing to save yet.", "Add a step, a selection or a recipe.")
        head, own_steps = step_text.split_at_first_step(self.steps_text if self.has_steps else step_text.HEADER)
        top = parse_recipe(head, OWN_RECIPE)
        does_more_than_steps = top.rules or top.rename or top.formulas or top.first or top.steps
        if does_more_than_steps and (earlier or self.conversion.overrides):
            raise TensorloupeError(
                "In one recipe, what stands above your first [[step]] would run before the selection and the chosen "
                "recipe, and without the typed fields.",
                "Write it as [[step]]s, or copy the command line.",
            )
        text = self.steps_text
        if earlier:
            text = f"{head.rstrip()}\n{step_text.as_tables(earlier)}\n{own_steps}".rstrip() + "\n"
        if left_out := self.left_out_of_recipe():
            text = f"# Chosen when this was saved, but not part of a recipe: {', '.join(left_out)}.\n{text}"
        return text

    def _steps_from_controls(self) -> list[Step]:
        conversion = self.conversion
        return [
            *(Step(select=expression) for expression in conversion.select),
            *(Step(drop=expression) for expression in conversion.drop),
            *(edits.use_recipe(name, conversion.overrides) for name in conversion.steps),
        ]
