"""Blocks, which are the runs of steps that can be drawn as one box, and the tree of them that scopes make."""

from collections import defaultdict
from heapq import heappop, heappush
from itertools import count, groupby
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from tensorloupe.engine.core.graph import Node, Scope
from tensorloupe.engine.graph.steps import Step, Value
from tensorloupe.engine.support import jobs

_PLACE = attrgetter("place")
_FEW_STEPS = 10  # Where a scope has no more steps of its own, the file's order is kept if it can be.

BlockKind = Literal[
    "step",
    "chain",  # This is a straight run of steps without weights.
    "scope",
    "repeat",  # Its children are equal.
    "part",  # This is a stretch of a scope that has too many children to show at once.
]


class Block(Struct, eq=False):
    """Steps that follow one another in the picture's order. No path leaves a block and comes back to it."""

    kind: BlockKind
    name: str
    steps: list[Step]
    children: list["Block"] = []
    scope: Scope = ()
    _inputs: list[Value] | None = None
    _weights: list[str] | None = None

    @property
    def start(self) -> int:
        return self.steps[0].place

    def holds(self, step: Step | None) -> bool:
        return step is not None and 0 <= step.place - self.start < len(self.steps)

    @property
    def inputs(self) -> list[Value]:
        """The values that come from outside it, in the order of their first use."""
        if self._inputs is None:
            start = self.start
            values = (value for step in jobs.paced(self.steps) for value in step.inputs)
            outside = (value for value in values if value.producer is None or value.producer.place < start)
            self._inputs = list(dict.fromkeys(outside))
        return self._inputs

    @property
    def weights(self) -> list[str]:
        """The names of the tensors that it uses, each once."""
        if self._weights is None:
            self._weights = list(dict.fromkeys(name for step in jobs.paced(self.steps) for name in step.weights))
        return self._weights

    @property
    def nodes(self) -> list[Node]:
        """All its nodes, including those that are tucked away."""
        return [node for step in jobs.paced(self.steps) for node in (*step.tucked, step.node)]


def joined(kind: BlockKind, name: str, children: list[Block], scope: Scope = ()) -> Block:
    """Return the block of some neighbouring ones."""
    return Block(kind, name, [step for child in children for step in child.steps], children, scope)


def group_by_scope(steps: list[Step]) -> Block:
    """Return the tree of the steps' scopes, and give each step its place."""
    for place, step in enumerate(steps):
        step.place = place
    root = _scope_block(steps, ())
    for place, step in enumerate(root.steps):
        step.place = place
    return root


def _scope_block(steps: list[Step], scope: Scope) -> Block:
    children = []
    for stay in jobs.paced(_stays(steps, len(scope))):
        inner = stay[0].scope or ()
        if len(inner) > len(scope):
            children.append(_scope_block(stay, inner[: len(scope) + 1]))
        else:
            children.append(Block("step", "", stay))
    return joined("scope", scope[-1] if scope else "", children, scope)


def _stays(steps: list[Step], depth: int) -> list[list[Step]]:
    """Split a scope's steps into its children, in an order in which they could run.

    The order is found backwards, by taking each child whole once nothing else needs it. Where children feed each other
    both ways, one is taken as far as it goes, and so appears more than once.
    """
    if len(steps) == 1:
        return [steps]
    children = {step: step.scope[depth] if step.scope and len(step.scope) > depth else step for step in steps}
    runs = [list(run) for _, run in groupby(steps, children.__getitem__)]
    is_plain = sum(type(child) is Step for child in children.values()) <= _FEW_STEPS
    if is_plain and len(runs) == len(set(children.values())):
        return runs
    feeders: dict[Step, list[Step]] = {}
    uses = dict.fromkeys(steps, 0)
    foreign_uses = dict.fromkeys(children.values(), 0)
    for step in jobs.paced(steps):
        feeders[step] = [value.producer for value in step.inputs if value.producer in children]
        for feeder in feeders[step]:
            uses[feeder] += 1
            if children[feeder] != children[step]:
                foreign_uses[children[feeder]] += 1

    ready: dict[str | Step, list[Step]] = defaultdict(list)
    queue: list[tuple[bool, int, int, str | Step]] = []  # Whole children come first, then the latest.
    only_use = {step for step in steps if uses[step] == 1}
    pushes = count()

    def release(step: Step, place: int) -> None:
        child = children[step]
        ready[child].append(step)
        heappush(queue, (foreign_uses[child] > 0, -place, next(pushes), child))

    for step in steps:
        if not uses[step]:
            release(step, step.place)
    stays = []
    while queue:
        child = heappop(queue)[-1]
        stay, pending = [], ready[child]
        while pending:
            step = pending.pop()
            stay.append(step)
            for feeder in feeders[step]:
                uses[feeder] -= 1
                if children[feeder] == child:
                    if not uses[feeder]:
                        pending.append(feeder)
                    continue
                foreign_uses[children[feeder]] -= 1
                if not uses[feeder]:
                    is_chained = len(feeders[step]) == 1 and feeder in only_use  # A straight run stays together.
                    release(feeder, len(steps) + steps[-1].place if is_chained else feeder.place)
        if stay:
            stays.append(sorted(stay, key=_PLACE))
            jobs.breathe()
    return stays[::-1]
