"""Proposing steps that would make a checkpoint fit its target. They rest on names and shapes, so they are a guess."""

import re

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.roots import EVERYTHING
from tensorloupe.engine.fitting.matching import LAYER, match_roles, roles_of
from tensorloupe.engine.fitting.renaming import renaming_steps
from tensorloupe.engine.fitting.target import Fit, Target, check_fit, load_target, shapes_of
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.recipes import edits
from tensorloupe.engine.recipes.recipe import VERSION, Recipe, Step
from tensorloupe.engine.recipes.step_descriptions import describe
from tensorloupe.engine.recipes.validation import validate
from tensorloupe.engine.remap.plan import remap_checkpoint
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some


class Proposal(Struct, frozen=True):
    """Steps that bring a checkpoint nearer to its target.

    Attributes:
        alternatives: Other readings of the names that are about as likely.
        fit: The fit after the steps.
    """

    steps: list[Step]
    alternatives: list[str]
    fit: Fit

    def advice(self, steps_text: str) -> str:
        """Return the proposal as a remedy, given its steps in the form that suits the reader."""
        sentences = [f"A guess from names and shapes alone: {steps_text}."]
        if not self.fit.is_exact:
            sentences.append(f"That would still leave {self.fit}.")
        if self.alternatives:
            sentences.append(f"Or perhaps: {some(self.alternatives, 4)}.")
        return " ".join(sentences)


class DoesNotFit(TensorloupeError):
    """A result would not load into its target. `proposal` has steps that would help, if any were found."""

    def __init__(self, cause: str, proposal: Proposal | None, where: object) -> None:
        if proposal:
            remedy = proposal.advice("; ".join(map(describe, proposal.steps)))
        else:
            remedy = "No renaming would close that gap: check the target, or use a recipe."
        super().__init__(cause, remedy, where=where)
        self.proposal = proposal


def require_fit(checkpoint: AnyModel, target: Target | AnyModel, target_name: object = "the target") -> None:
    """Refuse a checkpoint unless it has just the names and shapes of a target.

    Args:
        checkpoint: A model, usually a remapped one, or its path.
        target: The names and shapes, from `load_target`, or the model to load them from.
        target_name: What the message calls the target.

    Raises:
        DoesNotFit: A tensor is missing, unexpected or of the wrong shape.
    """
    checkpoint = as_checkpoint(checkpoint)
    if not isinstance(target, Target):
        target = load_target(target, checkpoint)
    fit = check_fit(shapes_of(checkpoint), target)
    if not fit.is_exact:
        cause = f"the result would not fit {target_name}: {fit}."
        raise DoesNotFit(cause, propose(checkpoint, target), where=checkpoint.path)


def propose(checkpoint: Checkpoint, target: Target) -> Proposal | None:
    """Return steps that rename, renumber, transpose and drop; or None if it fits already or they would not help."""
    shapes = shapes_of(checkpoint)
    before = check_fit(shapes, target)
    if before.is_exact:
        return None
    matches = match_roles(roles_of(shapes), roles_of(target.shapes))
    steps = list(renaming_steps({match.old: match.new for match in matches}))
    shifts = {match.new.partition(LAYER)[0]: match.shift for match in matches if match.shift}
    steps += [edits.shift_layers(prefix, by) for prefix, by in shifts.items()]
    try:
        steps += _transposes_and_drops(_fit_after(steps, checkpoint, target), target)
        after = _fit_after(steps, checkpoint, target)
    except TensorloupeError:
        return None
    if after.fault_count >= before.fault_count:
        return None
    alternatives = [f"{match.old} is {' or '.join(match.rivals)}" for match in matches if match.rivals]
    return Proposal(steps, [text.replace(LAYER, "N") for text in alternatives], after)


def _fit_after(steps: list[Step], checkpoint: Checkpoint, target: Target) -> Fit:
    if steps:
        recipe = Recipe(VERSION, steps=steps, name="that was proposed")
        validate(recipe)
        checkpoint = remap_checkpoint(checkpoint, recipe, root=EVERYTHING)
    return check_fit(shapes_of(checkpoint), target)


def _transposes_and_drops(fit: Fit, target: Target) -> list[Step]:
    """Return the steps that mend what is still wrong once the names are right."""
    transposed = [
        name for name, (actual, expected) in fit.mismatched.items() if len(actual) == 2 and expected == actual[::-1]
    ]
    steps = edits.transform(transposed, "transpose()", every_number=True)
    if fit.unexpected and not fit.missing:  # While something is missing, these may be what it is made of.
        steps += _drops(fit.unexpected, target)
    return steps


def _drops(names: list[str], target: Target) -> list[Step]:
    """Return steps that drop tensors: from every layer at once, unless that would take one that the target has."""
    wanted = set(edits.patterns_for(jobs.paced(target.shapes), every_number=True))
    everywhere, singly = [], []
    for name in names:
        if wanted.isdisjoint(edits.patterns_for([name], every_number=True)):
            everywhere.append(name)
        else:
            singly.append(name)
    steps = edits.drop(everywhere, every_number=True)
    if singly:
        steps.append(Step(drop=f"^({'|'.join(map(re.escape, singly))})$"))
    return steps
