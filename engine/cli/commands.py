"""Handing the parsed options to their command. Only that command's module is imported, which keeps the start short."""

from argparse import Namespace


def run_command(options: Namespace) -> int:
    """Run the command that the options name, and return its exit status."""
    match options.command:
        case "info":
            from tensorloupe.engine.cli.info import run
        case "scan":
            from tensorloupe.engine.cli.scan import run
        case "stats":
            from tensorloupe.engine.cli.stats import run
        case "diff":
            from tensorloupe.engine.cli.diff import run
        case "graph":
            from tensorloupe.engine.cli.graph import run
        case "convert":
            from tensorloupe.engine.cli.convert import run
        case "merge":
            from tensorloupe.engine.cli.merge import run
        case "track":
            from tensorloupe.engine.cli.track import run
        case "extract":
            from tensorloupe.engine.cli.extract import run
        case "recipes":
            from tensorloupe.engine.cli.recipes import run
        case "copy":
            from tensorloupe.engine.cli.copy import run
        case unknown:
            raise NotImplementedError(f"The command {unknown} has options, but no module.")
    return run(options)
