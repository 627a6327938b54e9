"""What `info` adds for a mobile model: whether a runtime could load it."""

from argparse import Namespace
from pathlib import Path

from msgspec import structs

from tensorloupe.engine.analysis import operators
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.export import staging
from tensorloupe.engine.support.errors import Problem


def checked(checkpoint: Checkpoint, options: Namespace) -> Checkpoint:
    support = operators.check_operators(checkpoint, options.operators)
    if options.write_operators:
        staging.save(
            Path(options.write_operators),
            [operators.operators_yaml(checkpoint).encode()],
            options.force,
            checkpoint.files,
        )
    problems = list(checkpoint.problems)
    if missing := support.missing_operators:
        message = f"{checkpoint.path}: {support.runtime} lacks {', '.join(missing)}. Build the runtime with them."
        problems.append(Problem(message))
    return structs.replace(
        checkpoint, details={**checkpoint.details, **structs.asdict(support)}, problems=tuple(problems)
    )
