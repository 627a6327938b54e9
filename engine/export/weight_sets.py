"""The sets of weights that an export to a folder writes, each where its library looks for it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support import jobs

# Libraries load weights from a folder under these names.
MODEL_STEMS = ("model", "diffusion_pytorch_model")
ADAPTER_STEMS = ("adapter_model", "pytorch_lora_weights")
_DIFFUSERS_LORA = re.compile(r"(unet|transformer|text_encoder)(_\d)?\..*[._]lora[._]")


class WeightSet(Struct, frozen=True):
    """The tensors that go into one file, or into one set of shards."""

    checkpoint: Checkpoint  # It gives their config, their metadata and the files that they came from.
    tensors: list[Tensor]  # They have the names that are written.
    folder: Path  # Where they go, relative to the target.
    stem: str
    is_further: bool = False


def is_adapter_config(config: Mapping[str, Any] | None) -> bool:
    """Return whether a config is PEFT's."""
    return config is not None and "peft_type" in config


def is_whole_pipeline(plan: Remapped) -> bool:
    """Return whether every component of a pipeline is still there, under its own prefix."""
    if not plan.components:
        return False
    main, _ = plan.split_further_sets()
    return {name.partition(".")[0] for name in jobs.paced(main)} == plan.components.keys()


def weight_sets(plan: Remapped, tensors: Mapping[str, Tensor]) -> list[WeightSet]:
    """Return the further sets and then the main weights, or a pipeline's components. `tensors` are the plan's."""
    main_names, further_names = plan.split_further_sets()
    sets = []
    for prefix, names in further_names.items():
        part = plan.further_sets[prefix]
        own = [tensors[name].named(name.removeprefix(f"{prefix}/")) for name in jobs.paced(names)]
        source = part.files[0]
        has_library_name = file_names.is_librarys_own(source.name)
        stem = _library_stem(part.config, own) if has_library_name else file_names.stem_of(source.name)
        if source.parent == plan.model_files.home and not is_adapter_config(part.config):
            part = structs.replace(part, config=None, config_file=None)  # The config there is the main weights'.
        sets.append(WeightSet(part, own, Path(source.parent.name_from(plan.model_files.home)), stem, is_further=True))
    main = [tensors[name] for name in main_names]
    if not is_whole_pipeline(plan):
        further_files = {path for part in plan.further_sets.values() for path in part.files}
        files = tuple(path for path in plan.files if path not in further_files)
        stem = plan.file_name or _library_stem(plan.config, main)
        return [*sets, WeightSet(structs.replace(plan, files=files), main, Path(plan.model_files.weights_folder), stem)]
    for name, component in plan.components.items():
        prefix = f"{name}."
        own = [tensor.named(tensor.name.removeprefix(prefix)) for tensor in main if tensor.name.startswith(prefix)]
        component = structs.replace(component, metadata={**component.metadata, **plan.metadata})
        sets.append(WeightSet(component, own, Path(name), _library_stem(component.config, own)))
    return sets


def _library_stem(config: Mapping[str, Any] | None, tensors: list[Tensor]) -> str:
    """Return what the library that loads these weights expects their file to be called, without the suffix."""
    if is_adapter_config(config):
        return "adapter_model"
    if all(_DIFFUSERS_LORA.match(tensor.name) for tensor in tensors):
        return "pytorch_lora_weights"
    if config and ("_diffusers_version" in config or "_class_name" in config):
        return "diffusion_pytorch_model"
    return "model"
