"""The names and types of operators' options, for the formats whose files only number them."""

from functools import lru_cache
from typing import Any

from msgspec import Struct, convert

from tensorloupe.engine.support import own_tables


class NodeOption(Struct, frozen=True):
    """One field of an operator's options.

    Attributes:
        kind: A `struct` code, `text` or `message`. It is empty for a field that is no setting.
        values: The names of an enumeration's values.
        fields: What a message holds.
    """

    number: int
    name: str
    kind: str
    is_list: bool = False
    default: int = 0
    values: tuple[str, ...] = ()
    fields: tuple["NodeOption", ...] = ()

    def named(self, value: Any) -> Any:
        """Return the name of a value if this is an enumeration that has it, and otherwise the value."""
        return self.values[value] if self.values and 0 <= value < len(self.values) else value


@lru_cache(maxsize=512)
def options_of(table: str, key: str) -> tuple[NodeOption, ...]:
    """Return the options that a file of `resources/` lists under a key."""
    return convert(own_tables.read(table).get(key, ()), tuple[NodeOption, ...])
