"""Keeping a PEFT adapter's config true when modules that it saved whole are left out."""

from collections.abc import Iterable

from msgspec import structs

from tensorloupe.engine.probes import peft
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support.text import some

_TASK_HEADS = ("score", "classifier", "qa_outputs")  # PEFT looks for these under a task, whether listed or not.


def with_true_saved_modules(before: Remapped, adapter: Remapped) -> Remapped:
    """Return a model whose config, if it is PEFT's, lists no saved module that has gone. PEFT would not load that."""
    config = adapter.config or {}
    listed = config.get("modules_to_save")
    if not isinstance(listed, list):
        return adapter
    used = {source for name in adapter.tensors for source in adapter.origin(name).sources}
    dropped = {name for name in before.tensors if used.isdisjoint(before.origin(name).sources)}
    saved, lost = [], set()
    for ending in map(str, listed):
        kept = _modules_ending_in(ending, before.tensors.keys() - dropped)
        gone = _modules_ending_in(ending, dropped) - kept
        saved += sorted(kept) if gone else [ending]
        lost |= gone
    if not lost:
        return adapter
    config = {**config, "modules_to_save": list(dict.fromkeys(saved)) or None}
    if any(module.endswith(_TASK_HEADS) for module in lost):
        config["task_type"] = None
    note = f"The adapter's config no longer saves {some(sorted(lost))}, so the base's own will be used."
    return structs.replace(adapter, config=config).noting(note)


def _modules_ending_in(ending: str, tensors: Iterable[str]) -> set[str]:
    """Return the paths of the saved modules that an entry of the list stands for, as PEFT matches it."""
    split = (name.removeprefix(peft.PREFIX).partition(f"{ending}.") for name in tensors if ".lora_" not in name)
    return {start + ending for start, found, _ in split if found}
