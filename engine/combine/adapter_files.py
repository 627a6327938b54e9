"""The files of a baked model: its base's, with the tokenizer that its adapter was trained with."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.model_files import ModelFile
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support.text import some

_PROCESSOR_CONFIG = re.compile(r"\w*processor_config\.json")
_NO_VOCABULARY = re.compile(r"(tokenizer_config|special_tokens_map|added_tokens|chat_template)\.json|.*\.jinja")


def with_tokenizer_of(baked: Remapped, adapter: Checkpoint) -> Remapped:
    """Return a model with the tokenizer and the processor that lie with an adapter of PEFT, in place of its own."""
    files, home = baked.model_files, adapter.model_files.home
    if "peft_type" not in (adapter.config or {}) or baked.components or home == files.home:
        return baked
    brought = [
        structs.replace(entry, name=PurePosixPath(files.weights_folder, entry.name).as_posix(), home=home)
        for entry in adapter.model_files.entries
        if entry.path.parent == home and (_is_tokenizer_file(entry) or _PROCESSOR_CONFIG.fullmatch(entry.name))
    ]
    if not brought:
        return baked
    replaced = {entry.name for entry in brought}
    if _is_whole_tokenizer(brought):  # A file left from the base's, such as its chat template, would override it.
        folder = files.home / files.weights_folder
        own = (entry for entry in files.entries if entry.path.parent == folder and _is_tokenizer_file(entry))
        replaced |= {entry.name for entry in own if entry.path.name != "chat_template.json"}  # That is a processor's.
    entries = (*(entry for entry in files.entries if entry.name not in replaced), *brought)
    result = structs.replace(baked, model_files=structs.replace(files, entries=entries))
    if _is_whole_tokenizer(brought):
        return result.noting(f"Its tokenizer is the one that was saved with {adapter.path.name}.")
    return result.noting(f"Took only {some(entry.path.name for entry in brought)} from {adapter.path.name}.")


def has_adapters_tokenizer(baked: Remapped) -> bool:
    """Return whether a baked model has a whole tokenizer from an adapter."""
    return _is_whole_tokenizer([entry for entry in baked.model_files.entries if entry.home])


def without_adapters(base: Remapped, adapters: Sequence[Checkpoint]) -> Remapped:
    """Return a base without those of the adapters that lie in its own folder. A loader would apply them once more."""
    taken = {path for adapter in adapters for path in (*adapter.files, adapter.config_file)} - {base.config_file}
    prefixes = tuple(f"{prefix}/" for prefix, part in base.further_sets.items() if part.files[0] in taken)
    entries = tuple(entry for entry in base.model_files.entries if entry.path not in taken)
    if len(entries) == len(base.model_files.entries):
        return base
    return structs.replace(
        base,
        tensors={name: tensor for name, tensor in base.tensors.items() if not name.startswith(prefixes)},
        further_sets={prefix: part for prefix, part in base.further_sets.items() if f"{prefix}/" not in prefixes},
        model_files=structs.replace(base.model_files, entries=entries),
    )


def _is_tokenizer_file(entry: ModelFile) -> bool:
    return not entry.is_folder and (entry.role == "tokenizer" or entry.path.name == "tokenizer_config.json")


def _is_whole_tokenizer(entries: Sequence[ModelFile]) -> bool:
    names = [entry.path.name for entry in entries if _is_tokenizer_file(entry)]
    return "tokenizer_config.json" in names and not all(map(_NO_VOCABULARY.fullmatch, names))
