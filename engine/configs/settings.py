"""A field of a recovered config, and how its value is known."""

from typing import Any, Literal

from msgspec import Struct

# A setting is shown by the tensors, given by the user, assumed to be the library's default, or still needed.
Status = Literal["shown", "given", "assumed", "needed"]


class Setting(Struct, frozen=True):
    """A field of a recovered config.

    Attributes:
        origin: Where its value comes from, in words.
        choices: The likely values of one that is needed, the likeliest first.
    """

    name: str
    value: Any
    status: Status
    origin: str
    choices: tuple[Any, ...] = ()
