"""A draft: a rule of the learnt recipe, with the links that it was learnt from."""

from collections.abc import Iterable

from msgspec import Struct

from tensorloupe.engine.learn.links import Link


class Draft(Struct, frozen=True):
    """A rule whose texts are final, but which may still be merged with others. Its fields are those of a `Rule`."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    do: tuple[str, ...]
    links: list[Link]
    when: str = ""
    copy: bool = False

    @property
    def taken(self) -> set[str]:
        """The names of the example's source tensors that it matches."""
        return {name for link in self.links for name in link.sources}

    @property
    def is_rename(self) -> bool:
        """Whether it can be an entry of `[rename]`."""
        return len(self.sources) == len(self.targets) == 1 and not (self.do or self.when or self.copy)


def links_of(drafts: Iterable[Draft]) -> list[Link]:
    return [link for draft in drafts for link in draft.links]


def rules_and_renames(drafts: list[Draft]) -> tuple[list[Draft], list[Draft]]:
    """Return the drafts that need a `[[rule]]`, and those that fit in `[rename]`."""
    return [draft for draft in drafts if not draft.is_rename], [draft for draft in drafts if draft.is_rename]
