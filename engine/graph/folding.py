"""Folding a program into a tree of blocks, few enough at each level to be read at a glance."""

import re
from collections import Counter
from itertools import accumulate, groupby, pairwise

from tensorloupe.engine.graph import repeats
from tensorloupe.engine.graph.blocks import Block, group_by_scope, joined
from tensorloupe.engine.graph.scopes import fill_scopes
from tensorloupe.engine.graph.steps import Program
from tensorloupe.engine.support import jobs

MOST_CHILDREN = 28
_MOST_PARTS = 8
_CHILDREN_IN_A_PART = 12
_LONGEST_CHAIN = 5
_BRANCH = re.compile(r"(then|else|true|false)(_branch|_graph_[0-9]+)?")
_CROWDED = 14
_SHORTEST_GLUE = 4


def fold(program: Program, is_wired: bool = True) -> Block:
    """Return the root of a program's folded tree. Unless it `is_wired`, its steps are modules without edges."""
    fill_scopes(program.steps)
    root = group_by_scope(program.steps)
    while len(root.children) == 1 and root.children[0].kind == "scope":
        root = root.children[0]  # A frame around everything says nothing.
    folder = _Folder(program, is_wired)
    root.children = folder.fold_siblings([folder.fold_scope(child) for child in root.children])
    return root


def unfolded(program: Program) -> Block:
    """Return a root whose children are all the steps."""
    for place, step in enumerate(program.steps):
        step.place = place
    return Block("scope", "", program.steps, [Block("step", "", [step]) for step in jobs.paced(program.steps)])


class _Folder:
    def __init__(self, program: Program, is_wired: bool) -> None:
        self.is_wired = is_wired
        self.likeness = repeats.Likeness()
        feeders = ({value.producer for value in step.inputs} for step in jobs.paced(program.steps))
        self.users = Counter(feeder for own in feeders for feeder in own)
        self.users.update(value.producer for _, value in program.outputs)

    def fold_scope(self, block: Block) -> Block:
        """Fold everything inside a block. A scope with one child becomes that child, under both their names."""
        if block.kind == "step":
            return block
        block.children = self.fold_siblings([self.fold_scope(child) for child in block.children])
        if len(block.children) > 1:
            return block
        (child,) = block.children
        if _is_bare(child) and not _BRANCH.fullmatch(block.name):
            return child  # Its operator says more than `act` or `relu_1` does.
        separator = "." if child.name[:1].isdecimal() else " / "
        child.name = block.name + separator + child.name if child.name else block.name
        child.scope = child.scope or block.scope
        return child

    def fold_siblings(self, blocks: list[Block]) -> list[Block]:
        folded, done = [], 0
        for start, period, count in repeats.find_runs(blocks, self.likeness, self.is_wired) if blocks[1:] else ():
            folded += blocks[done:start]
            done = start + period * count
            copies = [self._copy(blocks[at : at + period]) for at in range(start, done, period)]
            folded.append(joined("repeat", repeats.repeat_name(blocks[start : start + period]), copies))
        return _in_parts(_with_glue_gathered(self._chained(folded + blocks[done:])))

    def _copy(self, period: list[Block]) -> Block:
        """Return one copy of a repeat. An open repeat shows its copy's children, so a copy is never itself a repeat."""
        if len(period) == 1 and period[0].kind != "repeat":
            return period[0]
        return joined("scope", "", self.fold_siblings(period))

    def _chained(self, blocks: list[Block]) -> list[Block]:
        """Merge each straight run of steps without weights into one block."""
        merged: list[Block] = []
        for block in jobs.paced(blocks):
            if merged and self._continues(merged[-1], block):
                last = merged.pop()
                block = joined("chain", "", (last.children or [last]) + (block.children or [block]))
            merged.append(block)
        return merged

    def _continues(self, first: Block, second: Block) -> bool:
        if not (_is_bare(first) and _is_bare(second)):
            return False
        last = first.steps[-1]
        feeders = {value.producer for value in second.steps[0].inputs}
        return feeders == {last} and self.users[last] == 1 and len(first.steps + second.steps) <= _LONGEST_CHAIN


def _is_bare(block: Block) -> bool:
    """Return whether a block is a step, or a chain of them, without weights."""
    return block.kind == "chain" or (block.kind == "step" and not block.steps[0].weights)


def _with_glue_gathered(blocks: list[Block]) -> list[Block]:
    """In a crowded scope, make one part of each long run of bare operations, so that the modules stand out."""
    if len(blocks) <= _CROWDED or not any(block.name for block in blocks):
        return blocks
    gathered = []
    for is_glue, group in groupby(blocks, lambda block: not block.name):
        run = list(group)
        gathered += [joined("part", "", _in_parts(run))] if is_glue and len(run) >= _SHORTEST_GLUE else run
    return gathered


def _in_parts(blocks: list[Block]) -> list[Block]:
    """Return siblings as they are or, if they are too many, in a few parts, cut where the fewest edges cross."""
    if len(blocks) <= MOST_CHILDREN:
        return blocks
    crossing = _edges_before_each(blocks)
    parts = min(_MOST_PARTS, -(-len(blocks) // _CHILDREN_IN_A_PART))
    size = len(blocks) / parts
    cuts = [0]
    for number in range(1, parts):
        even = round(number * size)
        nearby = range(even - int(size / 3), even + int(size / 3) + 1)
        cuts.append(min((crossing[cut], abs(cut - even), cut) for cut in nearby)[-1])
    return [joined("part", "", _in_parts(blocks[start:stop])) for start, stop in pairwise([*cuts, len(blocks)])]


def _edges_before_each(blocks: list[Block]) -> list[int]:
    """Return, for each of some siblings, how many earlier ones feed it or a later one."""
    positions = {step: position for position, block in enumerate(blocks) for step in block.steps}
    last_uses = {}
    for position, block in jobs.paced(enumerate(blocks)):
        for value in block.inputs:
            if value.producer in positions:
                last_uses[positions[value.producer]] = position
    changes = [0] * (len(blocks) + 1)
    for position, last_use in last_uses.items():
        changes[position + 1] += 1
        changes[last_use + 1] -= 1
    return list(accumulate(changes))
