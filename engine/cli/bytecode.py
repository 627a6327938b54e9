"""What `info` adds for a mobile model: whether a runtime could load it."""

from argparse import Namespace
from pathlib import Path

from msgspec import structs

from tensorloupe.engine.analysis import operators
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.export import staging
from tensorloupe.engine.support.errors import Problem

NO_TORCH = "not checked, since this installation has no torch; give a list with --operators"


def with_operator_check(checkpoint: Checkpoint, options: Namespace) -> Checkpoint:
    """Return the checkpoint with the check's result in its details and problems, and save its operators if asked."""
    is_for_torch = operators.bytecode_of(checkpoint).is_for_torch
    can_check = options.operators or (is_for_torch and operators.is_torch_installed())
    check = operators.check_operators(checkpoint, options.operators) if can_check else None
    if options.write_operators:
        listing = operators.operators_yaml(checkpoint).encode()
        staging.save(Path(options.write_operators), [listing], options.force, checkpoint.outer_files)
    if check is None:
        unchecked = {"runtime": NO_TORCH} if is_for_torch else {}
        return structs.replace(checkpoint, details={**checkpoint.details, **unchecked})
    problems = list(checkpoint.problems)
    if check.missing_operators:
        cause = f"{check.runtime} lacks {', '.join(check.missing_operators)}."
        problems.append(Problem(cause, "Build the runtime with them.", where=str(checkpoint.path)))
    details = {**checkpoint.details, **structs.asdict(check)}
    return structs.replace(checkpoint, details=details, problems=tuple(problems))
