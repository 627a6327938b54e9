"""The command line that carries out a conversion."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tensorloupe.engine.core.conversion import Conversion, flag_of
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.recipes import step_text
from tensorloupe.engine.recipes.recipe import Step
from tensorloupe.engine.recipes.scope import value_text
from tensorloupe.engine.support.shell import quote_command


def command_line(sources: Sequence[Location], target: Path | None, conversion: Conversion, like: Path | None) -> str:
    """Return a `convert` command, quoted for this platform's shell.

    Args:
        sources: The models to convert.
        target: Where to write the result.
        conversion: The options. Its steps must be the names or paths of recipes.
        like: A model that the result has to fit, if any.
    """
    words = ["tensorloupe-cli", "convert", *map(str, sources), str(target), *_flags(conversion)]
    if like:
        words.append(f"--like={like}")
    return quote_command(words)


def steps_as_flags(steps: Sequence[Step]) -> str:
    """Return how to run steps from the command line: as renames if they all are, and else as a short recipe file."""
    replacements = [step.replace for step in steps if step.replace]
    if len(replacements) == len(steps):
        return " ".join(quote_command(["--rename", *replacement]) for replacement in replacements)
    return f"--recipe with a file of two lines, {step_text.HEADER.strip()} and {step_text.as_one_line(steps)}"


def _flags(conversion: Conversion) -> Iterator[str]:
    """Yield a flag for each value that is not the default. With an `=`, a value may start with a dash."""
    defaults = Conversion()
    for option in Conversion.__struct_fields__:
        flag, value = flag_of(option), getattr(conversion, option)
        if value is True:
            yield flag
        elif isinstance(value, Mapping):
            yield from (f"{flag}={key}={value_text(entry)}" for key, entry in value.items())
        elif isinstance(value, list | tuple):
            yield from (f"{flag}={entry}" for entry in value)
        elif value != getattr(defaults, option):
            yield f"{flag}={value}"
