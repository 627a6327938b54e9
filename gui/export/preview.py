"""What an export would give, row by row. It is worked out on the worker, again after every change."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from tensorloupe.engine import jobs, structure
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.export.exporting import Export, export_checkpoint
from tensorloupe.engine.fitting.proposal import Proposal, propose
from tensorloupe.engine.fitting.target import Fit, Target, check_fit, shapes_of
from tensorloupe.engine.remap import edits
from tensorloupe.engine.remap.edits import Edit
from tensorloupe.engine.remap.plan import Step, remap_checkpoint
from tensorloupe.engine.remap.recipe import parse_recipe
from tensorloupe.engine.remap.remapped import Collision, Remapped
from tensorloupe.engine.tensor import Tensor
from tensorloupe.gui.document import Document

STEPS = "your steps"
STATUSES = ("colliding", "unmatched", "dropped", "missing", "unexpected", "wrong shape")


@dataclass(frozen=True)
class Choices:
    recipes: Sequence[str]
    steps_text: str
    options: dict[str, Any]  # as `remap_checkpoint` takes them
    destination: Path | None
    max_shard_size: int | None

    @property
    def has_steps(self) -> bool:
        lines = {line.partition("#")[0].replace(" ", "").strip() for line in self.steps_text.splitlines()}
        return bool(lines - {"", "version=1"})

    def as_recipe(self) -> str:
        """The selection, the chosen recipe with its typed fields, and the user's own steps, in that order."""
        fields = self.options["overrides"]
        earlier = [Edit(kind, {kind: text}) for kind in ("select", "drop") for text in self.options.get(kind, ())]
        earlier += [edits.use_recipe(name, fields) for name in self.recipes]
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
        return [*self.recipes, *([parse_recipe(self.steps_text, STEPS)] if self.has_steps else [])]


class Row(Struct, gc=False):
    name: str
    new: Tensor | None
    old: tuple[Tensor, ...]
    rule: str = ""
    status: str = ""


@dataclass
class Preview:
    rows: list[Row] = field(default_factory=list)
    error: TensorloupeError | None = None
    plan: Remapped | None = None
    export: Export | None = None
    document: Document | None = None  # the result, for the tree and the detail pane
    fit: Fit | None = None
    proposal: Proposal | None = None
    counts: Counter[str] = field(default_factory=Counter)


def work_out(source: Document, choices: Choices, target: Target | None) -> Preview:
    checkpoint, preview = source.checkpoint, Preview()
    assert checkpoint
    try:
        preview.plan = plan = remap_checkpoint(checkpoint, *choices.steps(), **choices.options)
        tensors = structure.in_reading_order(plan.tensors.values())
        preview.document = Document(
            source.model, structs.replace(plan, nodes=()), tensors, structure.build_tree(tensors)
        )
        if target:
            preview.fit, preview.proposal = check_fit(shapes_of(plan), target), propose(plan, target)
        preview.rows = _rows(
            source, plan, tensors, preview.fit, bool(choices.recipes) or choices.has_steps, choices.options["root"]
        )
        if not choices.destination:
            raise TensorloupeError("Say where to save it.")
        preview.export = export_checkpoint(
            plan, choices.destination, max_shard_size=choices.max_shard_size, force=True, dry_run=True
        )
    except Collision as error:
        claims = ((name, old) for name, claimants in error.claims.items() for old in claimants)
        preview.rows = [
            Row(name, None, (checkpoint.tensors[old],), status="colliding")
            for name, old in jobs.paced(claims)
            if old in checkpoint.tensors
        ]
        preview.error = error.with_traceback(None)
    except TensorloupeError as error:
        preview.error = error.with_traceback(None)
    preview.counts = Counter(row.status for row in preview.rows)
    return preview


def _rows(
    source: Document, plan: Remapped, tensors: Sequence[Tensor], fit: Fit | None, has_rules: bool, root: str | None
) -> list[Row]:
    assert source.checkpoint
    opened = source.checkpoint.components.get(root or "", source.checkpoint).tensors
    statuses = dict.fromkeys(fit.unexpected, "unexpected") | dict.fromkeys(fit.mismatched, "wrong shape") if fit else {}
    rows = []
    used: set[str] = set()
    for tensor in jobs.paced(tensors):
        origin = plan.origin(tensor.name)
        used.update(origin.sources)
        status = statuses.get(tensor.name) or ("unmatched" if has_rules and not origin.rule else "")
        rows.append(
            Row(
                tensor.name,
                tensor,
                tuple(opened[name] for name in origin.sources if name in opened),
                origin.rule,
                status,
            )
        )
    rows += [
        Row("", None, (tensor,), status="dropped") for name, tensor in jobs.paced(opened.items()) if name not in used
    ]
    return rows + [Row(name, None, (), status="missing") for name in jobs.paced(fit.missing if fit else ())]
