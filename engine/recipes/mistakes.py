"""Errors that belong to one part of a recipe."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tensorloupe.engine.support.errors import Option, TensorloupeError

TOP = "at the top"  # This part holds the keys outside every table.


class RecipeError(TensorloupeError):
    """A recipe has a mistake, or does not fit a model.

    Args:
        cause: As for any error, and likewise `remedy`, `where` and `options`.
        recipe: The recipe's name.
        part: The label of the rule, step, check or field at fault, such as `step 2`, if one is.
        line: The line at fault, from 1, if the text is not valid TOML and so has no parts.
    """

    def __init__(
        self,
        cause: str,
        remedy: str = "",
        *,
        recipe: str,
        part: str | None = None,
        line: int | None = None,
        where: object = None,
        options: Iterable[Option] = (),
    ) -> None:
        super().__init__(cause, remedy, where=where, options=options)
        self.recipe, self.part, self.line = recipe, part, line


def part_label(table: str, number: int) -> str:
    """Return the label of a `[[rule]]`, `[[step]]` or `[[check]]`, which are numbered from 1."""
    return f"{table} {number}"


@contextmanager
def blaming(recipe: str, part: str) -> Iterator[None]:
    """Turn a `ValueError`, or an error that has no place of its own, into a `RecipeError` about one part."""
    place = f"the recipe {recipe}, {part}"
    try:
        yield
    except ValueError as error:
        raise RecipeError(f"{place}: {error}.", recipe=recipe, part=part) from error
    except TensorloupeError as error:
        if error.where or isinstance(error, RecipeError):
            raise
        cause = f"{place}: {error.cause}"
        raise RecipeError(cause, error.remedy, recipe=recipe, part=part, options=error.options) from error
