"""Which nodes were added, removed or changed between two graphs, whatever an exporter has numbered them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Literal

from msgspec import Struct

from tensorloupe.engine.core.graph import Graph, Node
from tensorloupe.engine.graph.captions import setting_text
from tensorloupe.engine.support import jobs

_FURTHEST = 4  # A node's partner is looked for behind at most this many new nodes.


class Change(Struct, frozen=True):
    """A node that differs. `place` is the node itself or, for a removed one, the new graph's node nearest to it."""

    kind: Literal["added", "removed", "changed"]
    node: Node
    place: Node | None
    what: str = ""


class _Side:
    """One graph's operations by number. A constant is no operation, but a setting or a weight of those that use it."""

    def __init__(self, graph: Graph, weights: Mapping[str, str]) -> None:
        self.graph, self.weights = graph, weights
        self.nodes = [node for node in graph.all_nodes() if not self._is_constant(node)]
        # The graph's inputs count as nodes too, with negative numbers.
        self.makers = {name: -1 - number for number, name in enumerate(graph.inputs)}
        self.makers |= {name: at for at, node in jobs.paced(enumerate(self.nodes)) for name in node.outputs if name}
        self.feeders = [[self.makers[name] for name in node.inputs if name in self.makers] for node in self.nodes]
        self.users = defaultdict(list)
        for number, feeders in jobs.paced(enumerate(self.feeders)):
            for feeder in feeders:
                self.users[feeder].append(number)

    def _is_constant(self, node: Node) -> bool:
        is_stored = (name in self.weights or name in self.graph.literals for name in node.outputs)
        return not node.inputs and any(is_stored)

    def settings(self, number: int) -> dict[str, Any]:
        """Return a node's attributes and constant inputs. The name of a tensor among them says nothing."""
        node, literals = self.nodes[number], self.graph.literals
        settings = {f"input {at + 1}": literals[name] for at, name in enumerate(node.inputs) if name in literals}
        for key, value in node.attributes.items():
            settings[key] = literals.get(value, self.weights.get(value, value)) if type(value) is str else value
        return settings

    def weights_of(self, number: int) -> list[str]:
        """Return the weights that a node takes, by the names that both graphs know them by."""
        inputs = self.nodes[number].inputs
        return [self.weights[name] for name in inputs if name in self.weights and name not in self.graph.literals]

    def by_weights(self, number: int) -> Hashable:
        weights = self.weights_of(number)
        return (self.nodes[number].operator, *weights) if weights else None

    def by_scoped_name(self, number: int) -> Hashable:
        """A name such as `Relu_12` may have passed to another node, but one that has a module in it has not."""
        return self.by_name(number) if "/" in self.nodes[number].name.lstrip("/") else None

    def by_name(self, number: int) -> Hashable:
        return self.nodes[number].operator, self.nodes[number].name

    def by_sourceless_settings(self, number: int) -> Hashable:
        return None if self.feeders[number] else (self.nodes[number].operator, repr(self.settings(number)))


class _Matching:
    """Pairs the old graph's nodes with the new one's: by weights, then by name, then by what feeds them."""

    def __init__(self, old: _Side, new: _Side) -> None:
        self.old, self.new = old, new
        self.partners: dict[int, int] = {}
        self.taken: set[int] = set()
        # Renamed weights with equal values may have been paired in any order, so they prove nothing.
        self._shared_weights = {name for name, known in old.weights.items() if name == known and name in new.weights}
        self.anchors: dict[int, list[int]] = {}  # These are the new nodes at which each unpaired old one would start.
        for number, name in enumerate(old.graph.inputs):
            by_position = -1 - number if number < len(new.graph.inputs) else None
            if (partner := new.makers[name] if name in new.graph.inputs else by_position) is not None:
                self.partners[-1 - number] = partner
        for key in (_Side.by_scoped_name, _Side.by_weights, _Side.by_sourceless_settings):
            self._pair_by(key)
        self._pair_by_feeders()
        self._pair_by(_Side.by_name)

    def _pair(self, number: int, partner: int) -> None:
        self.partners[number] = partner
        self.taken.add(partner)

    def _pair_by(self, key: Callable[[_Side, int], Hashable]) -> None:
        """Pair the nodes that have the same key, in order, where both graphs have as many with it."""
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for which, (side, paired) in enumerate(((self.old, self.partners), (self.new, self.taken))):
            for number in jobs.paced(range(len(side.nodes))):
                if number not in paired and (found := key(side, number)) is not None:
                    groups[found][which].append(number)
        for numbers, partners in jobs.paced(groups.values()):
            for number, partner in zip(numbers, partners, strict=True) if len(numbers) == len(partners) else ():
                self._pair(number, partner)

    def _pair_by_feeders(self) -> None:
        for number in jobs.paced(range(len(self.old.nodes))):
            if number in self.partners:
                continue
            anchors = []
            for feeder in self.old.feeders[number]:
                anchors += [self.partners[feeder]] if feeder in self.partners else self.anchors.get(feeder, [])
            if (partner := self._likeliest(number, anchors)) is None:
                self.anchors[number] = anchors[:_FURTHEST]
            else:
                self._pair(number, partner)

    def _likeliest(self, number: int, anchors: list[int]) -> int | None:
        """Return the nearest unpaired node after the anchors that has an old node's operator."""
        node, settings, reached = self.old.nodes[number], self.old.settings(number), anchors

        def unlikeness(other: int) -> tuple[bool, bool, bool, int]:
            is_renamed = self.new.nodes[other].name != node.name
            return self.new.feeders[other] != anchors, self.new.settings(other) != settings, is_renamed, other

        for _ in range(_FURTHEST):
            reached = list({user for at in reached for user in self.new.users[at] if user not in self.taken})
            if alike := [other for other in reached if self.new.nodes[other].operator == node.operator]:
                return min(alike, key=unlikeness)
        return None

    def differences(self, number: int) -> Iterator[str]:
        """Yield what differs between an old node and its partner."""
        partner = self.partners[number]
        before, after = self.old.settings(number), self.new.settings(partner)
        keys = [key for key in before | after if repr(before.get(key)) != repr(after.get(key))]
        for key in keys:
            yield f"{key} was {setting_text(before[key]) if key in before else 'not set'}"
        if not keys and self.old.nodes[number].other_settings != self.new.nodes[partner].other_settings:
            yield "it has other settings"
        if self._takes_other_weights(number, partner):
            yield "it takes other weights"
        feeders, own = [self.partners.get(feeder) for feeder in self.old.feeders[number]], self.new.feeders[partner]
        # A node that is merely fed by an added one, or was by a removed one, has not changed itself.
        kept = [(a, b) for a, b in zip(feeders, own, strict=False) if a is not None and (b < 0 or b in self.taken)]
        if len(feeders) != len(own) or any(a != b for a, b in kept):
            yield "it takes other inputs"

    def _takes_other_weights(self, number: int, partner: int) -> bool:
        """Return whether a weight that both models have took the place of another. A new weight is reported itself."""
        old, new = set(self.old.weights_of(number)), set(self.new.weights_of(partner))
        return bool((old - new) & self._shared_weights and (new - old) & self._shared_weights)

    def place_of_removed(self, number: int) -> Node | None:
        """Return the new node that is next to where an old one was, in the same module if there is one."""
        before = [anchor for anchor in self.anchors.get(number, ()) if anchor >= 0]
        after = [self.partners[user] for user in self.old.users[number] if user in self.partners]
        neighbours = (self.new.nodes[place] for place in before + after)
        return min(neighbours, key=lambda node: node.scope != self.old.nodes[number].scope, default=None)


def changes_between(
    old: Graph, new: Graph, old_weights: Mapping[str, str], new_weights: Mapping[str, str]
) -> list[Change]:
    """Return the nodes that differ between two graphs. The values of weights are not looked at.

    Args:
        old: The earlier graph.
        new: The later one.
        old_weights: For each tensor that `old` names, a name that it shares with its partner in `new`.
        new_weights: The same for `new`.
    """
    matching = _Matching(_Side(old, old_weights), _Side(new, new_weights))
    nodes = matching.new.nodes
    changes = [Change("added", node, node) for number, node in enumerate(nodes) if number not in matching.taken]
    for number, node in jobs.paced(enumerate(matching.old.nodes)):
        if number not in matching.partners:
            changes.append(Change("removed", node, matching.place_of_removed(number)))
        elif what := ", ".join(matching.differences(number)):
            partner = nodes[matching.partners[number]]
            changes.append(Change("changed", partner, partner, what))
    return changes
