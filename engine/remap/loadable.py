"""Making a bare state dict loadable: stripping its wrappers, and giving it the config that its shapes show."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from tensorloupe.engine.configs.given import Given
from tensorloupe.engine.configs.recovery import Recovery, known_rules, recover
from tensorloupe.engine.configs.rules import LIBRARY, ConfigRules
from tensorloupe.engine.configs.settings import Setting
from tensorloupe.engine.configs.writing import config_of
from tensorloupe.engine.core.conversion import Conversion
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.places.disk import as_location
from tensorloupe.engine.readers.common.json_files import read_json
from tensorloupe.engine.recipes.scope import value_text
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import some


class ConfigIncomplete(TensorloupeError):
    """A config needs values that no shape shows. `settings` has every field as far as it is known."""

    def __init__(self, cause: str, remedy: str, options: Sequence[Option], settings: Sequence[Setting]) -> None:
        super().__init__(cause, remedy, options=options)
        self.settings = settings


def made_loadable(source: Remapped, conversion: Conversion, other_fields: Sequence[str]) -> Remapped:
    """Return a state dict under the names, and with the config, that transformers loads.

    Args:
        source: The tensors.
        conversion: Its `architecture`, `config_from`, `assume_defaults` and `overrides` decide.
        other_fields: The overrides that are meant for earlier steps.

    Raises:
        ConfigIncomplete: A value has to be given, or the defaults have to be accepted.
    """
    config, config_name = _config_at(conversion.config_from) if conversion.config_from else (None, "")
    rules = known_rules(conversion.architecture or str((config or {}).get("model_type")))
    if config is None and source.config and source.config.get("model_type") == rules.model_type:
        config, config_name = source.config, "the model's config"
    _check_model_type(config, rules, conversion.config_from and str(as_location(conversion.config_from)))
    overrides = {
        field: value
        for field, value in conversion.overrides.items()
        if field not in other_fields or field in rules.defaults
    }
    given = Given(rules, overrides, config, config_name)
    recovery = recover(rules, source.tensors, given)
    _require_complete(recovery, are_defaults_accepted=conversion.assume_defaults or config is not None)
    made = (
        (source.tensors[old].named(new), [old], "" if new == old else "[architecture]")
        for new, old in recovery.names.items()
    )
    result = structs.replace(
        source.replaced(made), config=config_of(recovery, given), config_file=None, settings=recovery.settings
    )
    return result.noting(*_notes(recovery, source))


def _config_at(path: str) -> tuple[Mapping[str, Any], str]:
    """Return the config in a JSON file, or that of a model, and what to call it."""
    place = as_location(path)
    if (place / "config.json").is_file():
        place = place / "config.json"
    config = read_json(place.open_blob()) if place.suffix.lower() == ".json" else open_checkpoint(place).config
    if not (config and config.get("model_type")):
        remedy = "Choose the config.json of a transformers model, or its folder."
        raise TensorloupeError("there is no config with a model_type here.", remedy, where=place)
    return config, f"{place.normalised().parent.name}/{place.name}"


def _check_model_type(config: Mapping[str, Any] | None, rules: ConfigRules, where: str | None) -> None:
    if config and config["model_type"] != rules.model_type:
        cause = f"this is the config of {config['model_type']}, and not of {rules.model_type}."
        other = Option("architecture", f"{LIBRARY}/{config['model_type']}")
        raise TensorloupeError(cause, "Choose that architecture, or another config.", where=where, options=[other])


def _require_complete(recovery: Recovery, are_defaults_accepted: bool) -> None:
    """Refuse while a setting is needed, or while there are defaults that the user has not accepted."""
    if needed := recovery.with_status("needed"):
        asked = [
            f"{each.name} (perhaps {' or '.join(map(value_text, each.choices))})" if each.choices else each.name
            for each in needed
        ]
        raise ConfigIncomplete(
            f"no shape shows {some(asked, 8)}.",
            "Give the true value, or the config of the model that this one came from.",
            [Option("overrides", f"{needed[0].name}=VALUE"), Option("config_from")],
            recovery.settings,
        )
    assumed = [f"{each.name} = {value_text(each.value) or 'null'}" for each in recovery.with_status("assumed")]
    if assumed and not are_defaults_accepted:
        raise ConfigIncomplete(
            f"no shape shows these settings, which can change the outputs. The defaults are {some(assumed, 60)}.",
            "Set those that differ and accept the rest, or give the config of the model that this one came from.",
            [Option("assume_defaults"), Option("config_from")],
            recovery.settings,
        )


def _notes(recovery: Recovery, source: Remapped) -> list[str]:
    first, *others = recovery.classes
    notes = [f"The config is for {first}." + (f" The tensors also fit {some(others)}." if others else "")]
    kept = set(recovery.names.values())
    if tied := [name for name in source.tensors if name not in kept]:
        notes.append(f"Left out {some(tied)}, which the config ties.")
    if recovery.unused:
        notes.append(f"{first} does not use {some(recovery.unused)}.")
    if absent := [name for name in recovery.absent if not name.endswith("num_batches_tracked")]:
        notes.append(f"There is no {some(absent)}, so transformers will initialise that itself.")
    return notes
