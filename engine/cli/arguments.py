"""The command line's grammar: the commands, their options and their help."""

import re
import sys
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import Any, NoReturn

from tensorloupe.engine.support.text import parse_size, printable

EXAMPLES = (
    "scan ~/Downloads",
    "info model.safetensors",
    "stats model/",
    "diff base/ tuned/",
    "graph model.onnx --output model.svg",
    "convert last.ckpt model.safetensors --dtype float16",
    "convert vit-base/ out/ --recipe vit-hf-to-libai",
    "merge base.safetensors lora.safetensors out.safetensors --weight 0.8",
    "merge a/ b/ c/ average/",
    "extract base/ tuned/ lora/ --rank 16",
    "extract lora.safetensors smaller.safetensors --rank 8",
    "recipes vit-base/",
    "copy model.onnx elsewhere/",
)

REPEATABLE: dict[str, Any] = {"action": "append", "default": []}
PATH_HELP = "a file, a shard, an index or a model's folder"
_INPUTS = {"path", "paths", "a", "b", "source", "sources", "base", "others", "model", "tuned", "against", "like"}
_PATHS = _INPUTS | {"config_from", "operators", "target", "folder", "output", "write_operators", "write_recipe"}
# The password and the query of an address, which are what the groups leave out.
_SECRETS = r"(?i)(https?://)(?:[^/\s]*@)?([^?\s]*)(?:\?\S*[^\s'])?"


class _Parser(ArgumentParser):
    """A parser that reports a mistake in one line, without the usage."""

    def error(self, message: str) -> NoReturn:
        message = re.sub(_SECRETS, r"\1\2", message)
        self.exit(2, f"{self.prog}: {printable(message)}. See {self.prog} --help.\n")


class _Version(Action):
    """Prints the version, which is looked up only when it is asked for."""

    def __call__(self, parser: ArgumentParser, *_: Any) -> None:
        from importlib.metadata import version

        sys.stdout.write(f"tensorloupe {version('tensorloupe')}\n")
        parser.exit()


def _formatter(prog: str) -> RawDescriptionHelpFormatter:
    """Return a formatter of fixed width, since asking for the terminal's would import shutil."""
    return RawDescriptionHelpFormatter(prog, max_help_position=32, width=100)


def _epilog(command: str = "") -> str:
    """Return the end of the help: the examples of one command or of all, and the exit statuses."""
    examples = "".join(f"  tensorloupe-cli {line}\n" for line in EXAMPLES if line.startswith(command))
    return f"examples:\n{examples}\nexit status: 0 done and nothing found, 1 done and found something, 2 not done"


def _assignment(text: str) -> tuple[str, str]:
    """Parse `NAME=VALUE`."""
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ArgumentTypeError(f"{text} is not NAME=VALUE")
    return key.strip(), value


def _length(text: str) -> tuple[str, int]:
    """Parse `NAME=NUMBER`."""
    name, value = _assignment(text)
    if not re.fullmatch("[0-9]{1,15}", value):
        raise ArgumentTypeError(f"{value} is not a whole number")
    return name, int(value)


def _count(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,14}", text):
        raise ArgumentTypeError(f"{text} is not a positive whole number")
    return int(text)


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from error


def _add_variant(parser: ArgumentParser) -> None:
    parser.add_argument("--variant", help="in a folder, open the twin of the weights with this tag, such as fp16")


def _add_stored(parser: ArgumentParser) -> None:
    parser.add_argument("--stored", action="store_true", help="take quantised weights as their codes and scales")


def _add_force(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace what is there")


def _add_info_options(parser: ArgumentParser) -> None:
    parser.add_argument("path", help=PATH_HELP)
    parser.add_argument("--sha256", action="store_true", help="hash each tensor's stored bytes")
    parser.add_argument("--hashes", action="store_true", help="give each file's SHA-256, AutoV1, AutoV2 and AutoV3")
    parser.add_argument("--operators", metavar="FILE", help="check a mobile model against this list, not against torch")
    parser.add_argument("--write-operators", metavar="FILE", help="save a mobile model's root operators as YAML")
    _add_force(parser)
    _add_variant(parser)


def _add_scan_options(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="path", help="a model, or a folder to search")


def _add_remapping_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_variant(parser)
    add("--root", metavar="KEY", help="the container whose tensors to take; . is everything")
    add("--select", metavar="REGEX", help="take only the tensors whose names match", **REPEATABLE)
    add("--drop", metavar="REGEX", help="leave out the tensors whose names match", **REPEATABLE)
    add("--dequantise", "--dequantize", action="store_true", help="turn quantised weights into floats")
    add(
        "--recipe",
        dest="steps",
        metavar="NAME_OR_FILE",
        help="recipes and renames apply in the order given",
        **REPEATABLE,
    )
    add(
        "--rename", dest="steps", nargs=2, metavar=("REGEX", "REPLACEMENT"), help="as re.sub on each name", **REPEATABLE
    )
    add("--set", type=_assignment, metavar="FIELD=VALUE", help="set a field of a recipe or a config", **REPEATABLE)


def _add_stats_options(parser: ArgumentParser) -> None:
    parser.add_argument("path", help=PATH_HELP)
    parser.add_argument("--histogram", action="store_true", help="add each tensor's histogram")
    _add_stored(parser)
    _add_variant(parser)


def _add_diff_options(parser: ArgumentParser) -> None:
    parser.add_argument("a", help=f"{PATH_HELP}; the options that choose and rename apply to this one")
    parser.add_argument("b", help="the model to compare it with, which may be the same file")
    parser.add_argument("--root-b", metavar="KEY", help="the set of weights to take from b, as --root does from a")
    parser.add_argument("--sort", choices=("relative", "max-abs"), help="put the pairs that changed most first")
    parser.add_argument("--top", type=_count, metavar="N", help="show only the N pairs that changed most")
    _add_remapping_options(parser)
    _add_stored(parser)
    parser.add_argument("--write-recipe", metavar="FILE", help="work out the recipe that turns a into b, and save it")
    _add_force(parser)


def _add_track_options(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="path", help="the run's folder, or its checkpoints in order")
    parser.add_argument("--root", metavar="KEY", help="the set of weights to follow, if there are several")


def _add_graph_options(parser: ArgumentParser) -> None:
    colourings = ("parameters", "bytes", "multiply-adds", "largest", "std", "zeros", "health")
    add = parser.add_argument
    add("path", help=PATH_HELP)
    add("--output", metavar="FILE.svg", help="save the picture")
    add("--flat", action="store_true", help="draw every node, with nothing folded")
    add("--dark", action="store_true", help="draw on a dark background")
    colour = parser.add_mutually_exclusive_group().add_argument
    colour("--colour", "--color", choices=colourings, metavar="BY", help=f"colour the boxes by {', '.join(colourings)}")
    colour("--against", metavar="PATH", help="colour the boxes by their difference from this earlier model")
    add("--length", type=_length, metavar="NAME=NUMBER", help="infer shapes for this length of an input", **REPEATABLE)
    _add_variant(parser)
    _add_force(parser)


def _add_convert_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="source", help=PATH_HELP)
    add("target", help="a .safetensors file, or else a folder; for several sources, the folder to hold them")
    _add_export_options(parser)
    add("--like", metavar="TARGET", help="write only if the result fits this model, or this saved PyTorch error")
    add("--cost", action="store_true", help="print what the cast would lose, worst tensors first, and write nothing")


def _add_merge_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("base", help=PATH_HELP)
    add("others", nargs="+", metavar="other", help="an adapter to bake in, or a model to average in")
    add("target", help="a .safetensors file, or else a folder")
    add("--weight", type=float, metavar="X", help="one for each other: its strength, or its share", **REPEATABLE)
    add("--skip-absent", action="store_true", help="leave out an adapter's modules for components that base lacks")
    _add_export_options(parser)


def _add_extract_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="the base, or else a LoRA whose rank is to be lowered")
    add("tuned", nargs="?", help="the base's fine-tune")
    add("target", help="a .safetensors file, or else a folder")
    add("--rank", type=int, required=True, metavar="N", help="with --dry-run, see what each rank up to this keeps")
    _add_export_options(parser)


def _add_export_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_remapping_options(parser)
    add(
        "--scaled-fp8",
        choices=("transformers", "comfyui"),
        help="quantise the linear layers as this library loads them",
    )
    add("--dtype", help="cast the floats: float16, bfloat16, float32, float8_e4m3fn, ...")
    add("--keep-dtype", metavar="REGEX", help="do not cast the tensors whose new names match", **REPEATABLE)
    add("--architecture", metavar="LIBRARY/NAME", help="write the config that loads these weights: transformers/llama")
    add("--config-from", metavar="PATH", help="take what no shape shows from the config of a related model")
    add("--assume-defaults", action="store_true", help="accept the library's defaults for what no shape shows")
    add("--ties", choices=("each", "once"), default="each", help="write tied tensors under each name, or once")
    add("--metadata", type=_assignment, metavar="KEY=VALUE", help="add or change an entry", **REPEATABLE)
    add("--keep-settings", action="store_true", help="keep a pickle's plain values, such as the epoch, as metadata")
    add("--strip-metadata", action="store_true", help="leave out the source's metadata")
    add("--max-shard-size", type=_size, metavar="SIZE", help="write shards of at most this size, such as 5GB")
    add("--weights-only", action="store_true", help="carry none of the model's code")
    add("--carry", metavar="FILE", help="take this file or subfolder of the model's too", **REPEATABLE)
    add("--leave", metavar="FILE", help="leave this file or subfolder of the model's behind", **REPEATABLE)
    add("--verify", action="store_true", help="read the result back and compare every value")
    add("--ignore-checksums", action="store_true", help="export data that does not match its checksum")
    add("--dry-run", action="store_true", help="print the plan and write nothing")
    _add_force(parser)


def _add_recipes_options(parser: ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help=f"list only those that suit this model: {PATH_HELP}")
    _add_variant(parser)


def _add_copy_options(parser: ArgumentParser) -> None:
    parser.add_argument("source", help=PATH_HELP)
    parser.add_argument("folder")
    _add_variant(parser)
    _add_force(parser)


# Each command has a summary, and a function that adds its options to a parser.
COMMANDS: dict[str, tuple[str, Callable[[ArgumentParser], None]]] = {
    "info": ("say what a model is, and list its tensors", _add_info_options),
    "scan": ("say whether models are safe to load", _add_scan_options),
    "stats": ("measure every tensor, and say what looks wrong", _add_stats_options),
    "diff": ("compare two models", _add_diff_options),
    "graph": ("describe or draw a model's graph", _add_graph_options),
    "convert": ("export a model as safetensors", _add_convert_options),
    "merge": ("bake adapters into a model, or average models", _add_merge_options),
    "track": ("follow a training run, and say where it goes wrong", _add_track_options),
    "extract": ("make a LoRA from a fine-tune, or lower the rank of one", _add_extract_options),
    "recipes": ("list the recipes that convert can apply", _add_recipes_options),
    "copy": ("copy a model with every file that belongs to it", _add_copy_options),
}


def parse(arguments: list[str]) -> Namespace:
    """Return the options of a command line. Raises `SystemExit` for a mistake, and after printing help."""
    about = "Look inside model checkpoints without running anything in them."
    parser = _Parser(prog="tensorloupe-cli", description=about, epilog=_epilog(), formatter_class=_formatter)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    # Building a command's parser takes a millisecond, so only the one that is named is built.
    named = [name for name in COMMANDS if name in arguments[:1]]
    for name in named or COMMANDS:
        summary, add_options = COMMANDS[name]
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=_epilog(name), formatter_class=_formatter
        )
        add_options(command)
        command.add_argument("--json", action="store_true", help="print JSON for programs")
    options = parser.parse_args(arguments)
    if sys.platform == "win32":
        _expand_paths(options, parser)
    return options


def _expand_paths(options: Namespace, parser: ArgumentParser) -> None:
    """Expand `~` and `*` in the options that are paths. Other options hold regular expressions, and must stay."""
    from tensorloupe.engine.support.wildcards import expand

    def only_match(pattern: str) -> str:
        first, *more = expand([pattern])
        if more:
            parser.error(f"{pattern} matches {len(more) + 1} files, and one is wanted")
        return first

    for name in _PATHS & vars(options).keys():
        value = getattr(options, name)
        if isinstance(value, list):
            setattr(options, name, expand(value))
        elif value:
            setattr(options, name, only_match(value))
    if "steps" in options:
        options.steps = [only_match(step) if isinstance(step, str) else step for step in options.steps]
