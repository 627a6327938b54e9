"""Finding a scope for the steps whose nodes have none."""

import re
from collections import defaultdict
from functools import reduce

from tensorloupe.engine.core.graph import Scope
from tensorloupe.engine.graph.steps import DEEPEST_SCOPE, Step, common_scope
from tensorloupe.engine.support import jobs

# A segment of a name takes the number after it along, as in `layer.0`.
_SEGMENT = re.compile(r"[^./]+(?:\.[0-9]+(?![^./]))?")
_MOST_SHARED_STEPS = 16


def scope_of_weight(name: str) -> Scope:
    """Return the modules that a weight's name spells out."""
    module = name[: max(name.rfind("."), name.rfind("/"), 0)]
    return tuple(_SEGMENT.findall(module)[:DEEPEST_SCOPE])


def fill_scopes(steps: list[Step]) -> None:
    """Give every step a scope: from its neighbours if most have one, and otherwise from the names of the weights."""
    unplaced = [step for step in steps if step.scope is None]
    users = defaultdict(list)
    for step in jobs.paced(steps):
        for value in step.inputs:
            users[value.producer].append(step)
    if len(unplaced) * 2 > len(steps):
        _place_by_weights(unplaced, users)
    for step in jobs.paced(reversed(unplaced)):
        if step.scope is None:
            neighbours = users[step] or [value.producer for value in step.inputs if value.producer]
            step.scope = reduce(common_scope, [other.scope or () for other in neighbours] or [()])
    for step in jobs.paced(steps):
        if len(users[step]) > 2:
            _lift_shared_work(step, users[step])


def _lift_shared_work(step: Step, users: list[Step]) -> None:
    """Move out of the first layer what an exporter left there for all the layers, so that it is like the others."""
    scope = step.scope or ()
    shared = reduce(common_scope, [user.scope or () for user in users], scope)
    layer = scope[: len(shared) + 1]
    layers = {(user.scope or ())[: len(layer)] for user in users}
    if layer == shared or layer not in layers or len(layers) < 3:
        return
    work = [step]
    for member in work:
        if member.weights or len(work) > _MOST_SHARED_STEPS:
            return
        feeders = (value.producer for value in member.inputs if value.producer)
        work += [feeder for feeder in feeders if (feeder.scope or ())[: len(layer)] == layer]
    for member in work:
        member.scope = shared


def _place_by_weights(steps: list[Step], users: dict[Step | None, list[Step]]) -> None:
    """Put a step in its weights' module, and one without weights beside the latest module that feeds it."""
    for step in jobs.paced(reversed(steps)):
        step.scope = next(filter(None, map(scope_of_weight, step.weights)), None)
        if step.scope is None and step.weights and len(users[step]) == 1 and users[step][0].weights:
            step.scope = users[step][0].scope  # A matrix has lost its name, but the bias that follows has not.
    numbers = {step: number for number, step in enumerate(steps)}
    for step in jobs.paced(steps):
        if step.scope is None:
            feeders = [value.producer for value in step.inputs if value.producer in numbers]
            latest = max(feeders, key=numbers.__getitem__, default=None)
            scope = (latest and latest.scope) or ()
            step.scope = scope[:-1] if latest and latest.weights else scope
