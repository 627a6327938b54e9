"""Proving an architecture's rules: save a small random model, recover its config, and get the same outputs."""

import inspect
import json
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import building
import learning
import torch
import transformers
from building import Values
from safetensors.torch import save_file
from transformers import PreTrainedModel
from varying import split_lists

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.configs import formulas, rules
from tensorloupe.engine.configs.given import Given
from tensorloupe.engine.configs.recovery import recover
from tensorloupe.engine.configs.rules import ConfigRules
from tensorloupe.engine.configs.writing import config_of

VOCABULARY = 120
MOST_PARAMETERS = 30_000_000


class NotProven(Exception):
    """The recovered config does not give the model back."""


def prove(config_rules: ConfigRules) -> None:
    """Prove the rules for the first class, at sizes other than those that they were learnt from."""
    model_class = getattr(transformers, config_rules.classes[0].name)
    failure: Exception | None = None
    for values in _small_values(config_rules):
        try:
            model = _random_model(model_class, values)
            inputs = _inputs(model)
            expected = _outputs(model, inputs)
        except Exception as error:
            failure = failure or error
            continue
        with tempfile.TemporaryDirectory() as folder:
            loaded = _saved_and_recovered(model, values, config_rules, Path(folder))
            if not all(map(partial(torch.allclose, atol=1e-4), _outputs(loaded, inputs), expected)):
                raise NotProven("the outputs differ")
        return
    raise NotProven(f"no small model of it runs: {failure!r}")


def _small_values(config_rules: ConfigRules) -> Iterator[Values]:
    """Yield values for a small model. Each shrinks less than the one before, in case the library refuses that."""
    model_class = config_rules.classes[0]
    sizes = {field for axes in model_class.shapes.values() for formula in axes for field in formulas.fields_of(formula)}
    depths = {field for formula in model_class.lengths.values() for field in formulas.fields_of(formula)}
    _, start = learning.starting_values(config_rules.model_type)
    start |= split_lists(start)
    values = {}
    for field, default in config_rules.defaults.items():
        values[field] = start[field] if field in sizes | depths or "per_tok" in field else default
        if field in depths and "experts" not in field:
            values[field] = 3
        elif field.endswith("vocab_size") and field in sizes:
            values[field] = VOCABULARY
        elif re.search(r"token_(id|index)$", field) and default is not None:
            values[field] = default if type(default) is int and default < VOCABULARY else 2
    for head_size, keeps in ((16, "image|patch|position"), (32, "image|patch|position|dim|rank"), (None, "")):
        yield values | dict(_narrowed(values, sizes, head_size, keeps)) if head_size else values


def _narrowed(values: Values, sizes: set[str], head_size: int, keeps: str) -> Iterator[tuple[str, Any]]:
    """Yield narrow widths. Those that were equal stay so, and those that differed still do."""
    narrow: dict[int, int] = {}
    for field, value in values.items():
        if field.endswith(("hidden_size", "d_model", "n_embd")) and type(value) is int:
            narrow[value] = 4 * head_size
    for field, value in values.items():
        if type(value) is not int or "vocab" in field:
            continue
        if rules.is_head_count(field):
            yield field, 2 if rules.is_key_value_heads(field) else 4
        elif field.endswith((".head_dim", "d_kv")) or field == "head_dim":
            yield field, head_size
        elif field.endswith("rotary_dim"):
            yield field, head_size // 2
        elif field in sizes and value > 64 and not re.search(keeps, field):
            yield field, narrow.setdefault(value, 4 * head_size + 32 * (len(narrow) + 1))


def _random_model(model_class: type[PreTrainedModel], values: Values) -> PreTrainedModel:
    if building.on_meta(model_class, values).num_parameters() > MOST_PARAMETERS:
        raise MemoryError("it is too large")
    torch.manual_seed(0)
    model = model_class(building.make_config(model_class, values)).eval()
    for parameter in model.parameters():
        if parameter.requires_grad and parameter.ndim > 1:
            parameter.data.normal_(0, 1.5 / parameter[0].numel() ** 0.5)  # A wrong head count then shows.
    return model


def _inputs(model: PreTrainedModel) -> dict[str, torch.Tensor]:
    config = model.config
    accepted = inspect.signature(model.forward).parameters
    tokens = torch.tensor([[3, 1, 4, 1, 5, 9, 2]])
    inputs = {}
    if model.main_input_name == "input_ids":
        inputs["input_ids"] = tokens
    if "pixel_values" in accepted and (model.main_input_name == "pixel_values" or hasattr(config, "vision_config")):
        vision = getattr(config, "vision_config", config)
        size = getattr(vision, "image_size", 64)
        height, width = size if isinstance(size, list | tuple) else (size, size)
        frames = [vision.num_frames] if hasattr(vision, "num_frames") else []
        inputs["pixel_values"] = torch.rand(1, *frames, getattr(vision, "num_channels", 3), height, width)
    if model.main_input_name == "input_values":
        is_spectrogram = hasattr(config, "num_mel_bins")
        inputs["input_values"] = (
            torch.rand(1, config.max_length, config.num_mel_bins) if is_spectrogram else torch.rand(1, 4000)
        )
    if model.main_input_name == "input_features":
        inputs["input_features"] = torch.rand(1, config.num_mel_bins, 2 * config.max_source_positions)
    if "decoder_input_ids" in accepted:
        inputs["decoder_input_ids"] = tokens
    return inputs


def _outputs(model: PreTrainedModel, inputs: dict[str, torch.Tensor]) -> list[torch.Tensor]:
    torch.manual_seed(0)
    with torch.no_grad():
        outputs = [value for value in model(**inputs).values() if torch.is_tensor(value) and value.is_floating_point()]
    if not outputs or not all(output.isfinite().all() for output in outputs):
        raise ValueError("its outputs are not finite")
    return outputs


def _saved_and_recovered(model: PreTrainedModel, values: Values, config_rules: ConfigRules, folder: Path) -> Any:
    """Save a model, and load it again with the config that is recovered from its weights alone."""
    model.save_pretrained(folder / "saved")
    bare = (folder / "saved" / "model.safetensors").rename(folder / "bare.safetensors")
    tensors = open_checkpoint(bare).tensors

    # The user answers what is asked, and sets whatever is shown as a default and is not one.
    answers: Values = {"architectures": type(model).__name__}
    while True:
        given = Given(config_rules, answers, None)
        recovery = recover(config_rules, tensors, given)
        open_settings = recovery.with_status("needed")
        open_settings += [each for each in recovery.with_status("assumed") if each.value != values[each.name]]
        if not open_settings:
            break
        for setting in open_settings:
            is_derived = values[setting.name] is None
            answers[setting.name] = getattr(model.config, setting.name) if is_derived else values[setting.name]

    (folder / "out").mkdir()
    state = {new: tensors[old].torch() for new, old in recovery.names.items()}
    save_file(state, folder / "out" / "model.safetensors", {"format": "pt"})
    (folder / "out" / "config.json").write_text(json.dumps(config_of(recovery, given)))
    loaded, report = type(model).from_pretrained(folder / "out", output_loading_info=True)
    if any(report.values()):
        raise NotProven(f"it does not load cleanly: {report}")
    return loaded
