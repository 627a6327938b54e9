"""The values that a user gives for a config: set one by one, or borrowed from the config of a related model."""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any

from tensorloupe.engine.configs.fits import ClassFit
from tensorloupe.engine.configs.rules import TIE_FIELD, ConfigRules, is_head_count
from tensorloupe.engine.configs.settings import Setting
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

CLASS_FIELD = "architectures"
ROPE = "rope_parameters"
_WIDTHS = ("hidden_size", "d_model", "n_embd", "dim", "embed_dim")


class Given:
    """Values by their fields' full names.

    Args:
        rules: The architecture's rules.
        overrides: What the user set. A field may go by a synonym, or by the end of its name if that is unique.
        config: The config of the model that this one came from, if any.
        config_name: What to call that config.

    Raises:
        TensorloupeError: An override names no field, or has a value of the wrong type.
    """

    def __init__(
        self, rules: ConfigRules, overrides: Mapping[str, Any], config: Mapping[str, Any] | None, config_name: str = ""
    ) -> None:
        self.rules, self.config, self.config_name = rules, config, config_name
        self.own: dict[str, Any] = {}
        for name, value in overrides.items():
            self._set(name, value)
        self.borrowed = dict(self._flattened(config or {}))
        for field, value in (self.borrowed | self.own).items():
            self._check_type(field, value)

    def __bool__(self) -> bool:
        return bool(self.own or self.borrowed)

    def _set(self, name: str, value: Any) -> None:
        if name in (CLASS_FIELD, TIE_FIELD):
            self.own[name] = value
        elif fields := dict(self._flattened({name: value}, keep_unknown=True)):
            for field, item in fields.items():
                self.own[self._full_name(field)] = item

    def _full_name(self, name: str) -> str:
        """Return the field that a user means. Any key of the rotary embedding's parameters will do."""
        name = self.rules.synonyms.get(name, name)
        scope, _, _ = name.rpartition(".")
        if name in self.rules.defaults or (scope.endswith(ROPE) and f"{scope}.rope_theta" in self.rules.defaults):
            return name
        endings = [field for field in self.rules.defaults if field.endswith(f".{name}")]
        if len(endings) == 1:
            return endings[0]
        if endings:
            raise TensorloupeError(f"{name} could be {' or '.join(endings)}.", "Give the whole name.")
        remedy = f"The fields are {some(self.rules.defaults, 60)}."
        raise TensorloupeError(f"{self.rules.model_type} has no field {name} to set.", remedy)

    def _flattened(
        self, config: Mapping[str, Any], prefix: str = "", keep_unknown: bool = False
    ) -> Iterator[tuple[str, Any]]:
        """Yield the entries of a config under the names of the fields, whichever release of transformers wrote it."""
        for key, value in config.items():
            field = self.rules.synonyms.get(prefix + key, prefix + key)
            if key == "rope_scaling" and field not in self.rules.defaults:
                field = prefix + ROPE
            elif f"{prefix}{ROPE}.{key}" in self.rules.defaults:
                field = f"{prefix}{ROPE}.{key}"
            elif key == "type" and prefix.endswith(f"{ROPE}."):
                field = f"{prefix}rope_type"
            has_parts = any(known.startswith(f"{field}.") for known in self.rules.defaults)
            if has_parts and isinstance(value, Mapping):
                yield from self._flattened(value, f"{field}.", keep_unknown or field.endswith(ROPE))
            elif has_parts and isinstance(value, list):
                yield from ((f"{field}.{index}", item) for index, item in enumerate(value))
            elif field in self.rules.defaults or field == TIE_FIELD or (keep_unknown and value is not None):
                yield field, value

    def _check_type(self, field: str, value: Any) -> None:
        default = True if field == TIE_FIELD else self.rules.defaults.get(field)
        if value is None or field.endswith("_token_id"):  # A token's id may be a list.
            return
        kinds: dict[type, tuple[tuple[type, ...], str]] = {
            bool: ((bool,), "true or false"),
            int: ((int, float), "a number"),
            float: ((int, float), "a number"),
            str: ((str,), "a word"),
        }
        allowed, wanted = kinds.get(type(default), ((type(value),), ""))
        if type(value) not in allowed:
            raise TensorloupeError(f"{field} is {value!r}.", f"Give {wanted}, such as {str(default).lower()}.")

    def has(self, field: str) -> bool:
        """Return whether a field's value is given."""
        return field in self.own or field in self.borrowed

    def value_of(self, field: str) -> Any:
        """Return a field's value, as a float if the library insists on one."""
        value = (self.borrowed | self.own)[field]
        return float(value) if type(value) is int and type(self.rules.defaults.get(field)) is float else value

    def origin_of(self, field: str) -> str:
        return "set by you" if field in self.own else f"from {self.config_name}"

    def own_sizes(self, fields: Iterable[str]) -> dict[str, Fraction]:
        """Return those of some sizes that the user set."""
        for field in fields:
            is_whole = type(self.rules.defaults.get(field)) is not float
            value = self.own.get(field, 1)
            if type(value) not in ((int,) if is_whole else (int, float)) or value <= 0:
                raise TensorloupeError(f"{field} is {value!r}.", "Give a positive whole number.")
        return _positive_numbers(self.own, fields)

    def borrowed_sizes(self, fields: Iterable[str]) -> dict[str, Fraction]:
        """Return those of some sizes that the borrowed config has."""
        return _positive_numbers(self.borrowed, fields)

    def forget_heads_of_other_widths(self, settings: Iterable[Setting]) -> bool:
        """Stop borrowing heads where the shapes show another width, and return whether there were any.

        The heads of another size of a model may well divide this one's width, and would give wrong outputs.
        """
        differing = (s.name for s in settings if s.status == "shown" and self.borrowed.get(s.name, s.value) != s.value)
        scopes = {scope for scope, _, word in (name.rpartition(".") for name in differing) if word in _WIDTHS}
        heads = [field for field in self.borrowed if is_head_count(field) or field.endswith("head_dim")]
        forgotten = [field for field in heads if field.rpartition(".")[0] in scopes]
        for field in forgotten:
            del self.borrowed[field]
        return bool(forgotten)

    def allows(self, fit: ClassFit) -> bool:
        """Return whether a fit has the class and the switches that the user set.

        A borrowed flag yields to the tensors. A borrowed word does not, since no tensor says which word to use instead.
        """
        words = {field: value for field, value in self.borrowed.items() if isinstance(value, str)}
        return self._agrees(fit, words | self.own)

    def suggests(self, fit: ClassFit) -> bool:
        """Return whether a fit has the switches of the borrowed config."""
        return self._agrees(fit, self.borrowed)

    def _agrees(self, fit: ClassFit, values: Mapping[str, Any]) -> bool:
        name = fit.model_class.name
        if self.own.get(CLASS_FIELD, name) not in (name, [name]):
            return False
        thrown = {switch.field: switch.value for switch in fit.switches if not switch.equal_to}
        for switch in fit.model_class.switches:
            if not switch.equal_to and switch.field in values:
                value, default = values[switch.field], self.rules.defaults[switch.field]
                if value in (default, switch.value) and value != thrown.get(switch.field, default):
                    return False
        return True


def _positive_numbers(values: Mapping[str, Any], fields: Iterable[str]) -> dict[str, Fraction]:
    numbers = {field: values.get(field) for field in fields}
    return {field: Fraction(value) for field, value in numbers.items() if isinstance(value, int | float) and value > 0}
