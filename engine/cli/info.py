"""`info`: what a model is and what is in it."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from tensorloupe.engine.cli import DONE, FOUND, output
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sections import BytecodeSection, FactsSection, Section, TextsSection
from tensorloupe.engine.core.tensor import announce_reading
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.probes import model_size
from tensorloupe.engine.probes.identifying import identify
from tensorloupe.engine.probes.identity import Identity
from tensorloupe.engine.probes.model_size import ModelSize
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import plural, shape_text, shorten, size_text, some

_never_freed: list[Checkpoint] = []  # The process is about to end, and need not free its tensors one by one.


class _TensorRow(Struct, gc=False):
    """A tensor as the JSON output gives it."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    sha256: str | UnsetType | None = UNSET


def run(options: Namespace) -> int:
    checkpoint = open_checkpoint(options.path, options.variant)
    _never_freed.append(checkpoint)
    has_bytecode = any(isinstance(part, BytecodeSection) and part.is_for_torch for part in checkpoint.sections)
    if has_bytecode or options.operators or options.write_operators:
        from tensorloupe.engine.cli import bytecode

        checkpoint = bytecode.with_operator_check(checkpoint, options)
    identity, counts = identify(checkpoint), model_size.count(checkpoint)
    tensor_hashes = _tensor_hashes(checkpoint) if options.sha256 else {}
    file_hashes = _file_hashes(checkpoint) if options.hashes else {}
    if options.json:
        fields = _as_json(checkpoint, identity, counts, tensor_hashes)
        if file_hashes:
            fields["hashes"] = [{"file": path, **hashes} for path, hashes in file_hashes.items()]
        output.json(fields)
    else:
        _print(checkpoint, identity, counts, tensor_hashes)
        for path, hashes in file_hashes.items():
            _print_entries(f"Hashes of {path.name}", hashes)
    return FOUND if checkpoint.problems else DONE


def _as_json(
    checkpoint: Checkpoint, identity: Identity, counts: ModelSize, hashes: Mapping[str, str | None]
) -> dict[str, Any]:
    return {
        "path": checkpoint.path,
        "format": checkpoint.format,
        "files": checkpoint.outer_files,
        "metadata": checkpoint.metadata,
        "values": checkpoint.values,
        "config": checkpoint.config,
        "details": checkpoint.details,
        "model_files": [{"name": file.name, "role": file.role} for file in checkpoint.model_files.entries],
        "problems": [problem.as_dict() for problem in checkpoint.problems],
        "identity": identity,
        "counts": counts,
        "tensors": [
            _TensorRow(name, tensor.dtype, tensor.shape, hashes.get(name, UNSET))
            for name, tensor in checkpoint.tensors.items()
        ],
    }


def _file_hashes(checkpoint: Checkpoint) -> dict[Location, dict[str, str]]:
    from tensorloupe.engine.library.hashes import file_hashes

    return {path: file_hashes(path) for path in checkpoint.outer_files if path.is_file()}


def _tensor_hashes(checkpoint: Checkpoint) -> dict[str, str | None]:
    tensors = list(checkpoint.tensors.values())
    announce_reading(tensors)
    jobs.begin_phase("Hashing", sum(tensor.nbytes for tensor in tensors))
    digests = jobs.parallel(lambda tensor: None if tensor.missing else tensor.sha256(), tensors)
    return dict(zip(checkpoint.tensors, digests, strict=True))


def _print(checkpoint: Checkpoint, identity: Identity, counts: ModelSize, hashes: Mapping[str, str | None]) -> None:
    from tensorloupe.engine.probes.summary import headline, identity_rows

    output.say(str(checkpoint.path), " · ".join(headline(identity, counts)), "")
    evidence = [("Evidence", f"{clue.tensor} is {shape_text(clue.shape)}: {clue.shows}") for clue in identity.evidence]
    conflicts = [("Conflict", conflict) for conflict in identity.conflicts]
    others = [("Also fits", some(identity.architectures[1:], 8))] if identity.architectures[1:] else []
    output.table([("Format", checkpoint.format), *identity_rows(identity, counts), *others, *evidence, *conflicts])
    files = [file for file in checkpoint.model_files.entries if file.role not in ("hidden", "unrelated")]
    if len(files) > 1:
        output.say("", "Files")
        output.table((file.name, file.role) for file in files)
    for title, entries in (
        ("Details", {key: value for key, value in checkpoint.details.items() if isinstance(value, str | int)}),
        ("Metadata", checkpoint.metadata),
        ("Values", checkpoint.values),
    ):
        _print_entries(title, entries)
    for section in checkpoint.sections:
        _print_section(section)
    output.say("", plural(len(checkpoint.tensors), "tensor"))
    rows = (
        (name, shape_text(tensor.shape), tensor.dtype, size_text(tensor.nbytes), hashes.get(name) or "")
        for name, tensor in checkpoint.tensors.items()
    )
    output.table(rows, right={1, 3})
    if checkpoint.problems:
        output.say("", "Problems", *(f"  {problem.message}" for problem in checkpoint.problems))


def _print_section(section: Section) -> None:
    """Print what is particular to the format. Of texts, only the names are printed."""
    if isinstance(section, FactsSection):
        for heading, facts in section.groups.items():
            output.say("", heading)
            output.table((fact.label, fact.value) for fact in facts)
    elif isinstance(section, TextsSection):
        _print_entries(section.title, {name: size_text(text.size) for name, text in section.texts.items()})
    elif isinstance(section, BytecodeSection):
        output.say("", plural(len(section.operators), "operator"), *(f"  {name}" for name in section.operators))
        for method in section.methods:
            output.say("", f"{method.name}{method.schema}  [{plural(method.register_size or 0, 'register')}]")
            rows = (
                (
                    str(number),
                    instruction.opcode,
                    str(instruction.x),
                    str(instruction.n),
                    instruction.meaning,
                    instruction.module,
                )
                for number, instruction in enumerate(method.instructions)
            )
            output.table(rows, right={0, 2, 3})


def _print_entries(title: str, entries: Mapping[str, Any], most: int = 60) -> None:
    """Print the first `most` lines of some entries under a title. A dict takes a line for each of its items."""
    rows = []
    for key, value in entries.items():
        lines = [f"{name}: {item}" for name, item in value.items()] if isinstance(value, dict) else [str(value)]
        for number, line in enumerate(lines):
            rows.append((key if number == 0 else "", shorten(line, 100)))
    if rows:
        output.say("", title)
        output.table(rows[:most])
    if len(rows) > most:
        output.say(f"  and {len(rows) - most:,} more, which --json shows")
