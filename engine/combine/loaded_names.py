"""A model as transformers builds it from a config. PEFT goes by the names there, which need not be the file's."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tensorloupe.engine.combine.transformers_classes import Kind, ModelClass, Part, Renaming, known, pattern_of

TIE_KEY = "tie_word_embeddings"


class LoadedName(NamedTuple):
    """A stored tensor's name once it is loaded, and the `action` of any rule that does more than rename it."""

    name: str
    action: str = "rename"


class Tie(NamedTuple):
    """Tensors that are one parameter. `fields` lead from the model's config to the one that ties them."""

    names: tuple[str, ...]
    fields: tuple[str, ...] = ()
    is_fixed: bool = False


class _Rule(NamedTuple):
    """A renaming, which applies to what follows the first of its `scopes` that a name starts with."""

    scopes: tuple[str, ...]
    renaming: Renaming

    def apply(self, name: str) -> str | None:
        """Return the new name, or None if the rule does not match."""
        scope = next(filter(name.startswith, self.scopes), None)
        if scope is None:
            return None
        match = re.search(self.renaming.pattern, name[len(scope) :])
        if not match:
            return None
        replacement = self.renaming.replacement
        if r"\1" in replacement:
            replacement = replacement.replace(r"\1", match[(match.lastindex or 0) + 1])
        return scope + match.string.replace(match[0], replacement, 1)


class _Inner(NamedTuple):
    """A class at its place in a model.

    Attributes:
        path: Its path with a dot after it, or nothing at the top.
        fields: Those that lead from the model's config to its own.
        applied: The keys of its owners' rules, which already cover it.
    """

    name: str
    config: Mapping[str, Any]
    model_type: str
    path: str = ""
    fields: tuple[str, ...] = ()
    applied: frozenset[str] = frozenset()


class LoadedModel:
    """The class that a config names, with the models inside it.

    Attributes:
        modules: The kind of each module with a matrix, by its pattern. Settings that are not the default may add more.
        ties: The ties that the config asks for.
        unknown_types: The model types of the parts that the record does not have.
    """

    def __init__(self, name: str, config: Mapping[str, Any]) -> None:
        self.modules: dict[str, Kind] = {}
        self.ties: list[Tie] = []
        self.unknown_types: list[str] = []
        self._prefix = known().classes[name].prefix
        self._rules: list[_Rule] = []
        self._add(_Inner(name, config, str(config.get("model_type"))))
        self._rules += [_Rule(("",), renaming) for renaming in known().renamings["legacy"]]  # Every class has these.
        tied = [pattern_of(name.rpartition(".")[0]) for tie in self.ties for name in tie.names]
        # A file has one copy of what the layers share, and a LoRA of that copy would change only one layer.
        self.modules |= {module: "unreachable" for module in tied if "#" in module and module in self.modules}
        self._paths = {path for module in (*self.modules, *tied) for path in _paths_to(module)}

    def _add(self, inner: _Inner) -> None:
        """Add a class's rules, modules and ties, and then those of its parts."""
        model, path = known().classes[inner.name], inner.path
        key = inner.name if inner.name in known().renamings else inner.model_type
        if key not in inner.applied:
            scope = path.removeprefix(self._prefix).removeprefix(".")
            scopes = (f"{self._prefix}.{scope}", scope) if path else ("",)
            self._rules += [_Rule(scopes, renaming) for renaming in known().renamings.get(key, ())]
        self.modules |= {pattern_of(path) + module: kind for module, kind in model.modules.items()}
        if _is_tied(model, inner.config):
            is_fixed = model.tying == "fixed"
            self.ties += [Tie(tuple(path + name for name in names), inner.fields, is_fixed) for names in model.ties]
        for part in model.parts:
            placed = _placed(part, inner._replace(applied=inner.applied | {key}))
            if placed.name in known().classes:
                self._add(placed)
            else:
                self.unknown_types.append(placed.model_type)

    def name_of(self, stored: str) -> LoadedName:
        """Return what becomes of the tensor that a file has under a name."""
        name, action = stored, "rename"
        for rule in self._rules:
            if rule.renaming.action == "rename":
                name = rule.apply(name) or name
            elif rule.renaming.action == "custom" and rule.apply(name):
                plain = self._with_right_prefix(stored)
                return LoadedName(plain, "custom" if self._unknown_words(plain) else "rename")
        for rule in self._rules:
            if rule.renaming.action in ("stack", "convert") and (converted := rule.apply(name)):
                name, action = converted, rule.renaming.action
                break
        name, plain = self._with_right_prefix(name), self._with_right_prefix(stored)
        is_loaded_name = self._unknown_words(name) and not self._unknown_words(plain)
        return LoadedName(plain) if is_loaded_name else LoadedName(name, action)

    def _with_right_prefix(self, name: str) -> str:
        """Return a name with or without the base model's prefix, whichever leads further into this class."""
        return min(name, name.removeprefix(f"{self._prefix}."), f"{self._prefix}.{name}", key=self._unknown_words)

    def _unknown_words(self, name: str) -> int:
        """Return the number of words at the end of a tensor's module that lead to nothing known."""
        return sum(path not in self._paths for path in _paths_to(pattern_of(name.rpartition(".")[0])))


def class_name(config: Mapping[str, Any] | None) -> str:
    """Return the class that a config names, or nothing."""
    classes = (config or {}).get("architectures")
    return str(classes[0]) if classes and isinstance(classes, list) else ""


def is_causal(config: Mapping[str, Any] | None) -> bool:
    """Return whether a config names the class of a causal language model."""
    return class_name(config).endswith(("ForCausalLM", "LMHeadModel"))


def loaded_model(config: Mapping[str, Any] | None) -> LoadedModel | None:
    """Return the model of a config, or None unless it names a class of transformers."""
    name = class_name(config)
    return LoadedModel(name, config) if config and name and name in known().classes else None


def _paths_to(module: str) -> Iterator[str]:
    """Yield a module's path, and that of each of its owners."""
    while module:
        yield module
        module = module.rpartition(".")[0]


def _inner_config(config: Mapping[str, Any], field: str) -> Mapping[str, Any]:
    inner = config.get(field)
    return inner if isinstance(inner, Mapping) else {}


def _placed(part: Part, owner: _Inner) -> _Inner:
    """Return a part in its owner. Its own config may choose another class than the default one."""
    path = f"{owner.path}{part.path}."
    if not part.field:
        return owner._replace(name=part.name, path=path)
    config = _inner_config(owner.config, part.field)
    name, model_type = part.name, part.model_type
    if part.role and "model_type" in config:
        model_type = str(config["model_type"])
        name = known().by_role[part.role].get(model_type, "")
    return _Inner(name, config, model_type, path, (*owner.fields, part.field), owner.applied)


def _is_tied(model: ModelClass, config: Mapping[str, Any]) -> bool:
    """Older configs of multimodal models have the setting with their language model's."""
    stated = [each[TIE_KEY] for each in (config, _inner_config(config, "text_config")) if TIE_KEY in each]
    return model.tying == "fixed" or (any(stated) if stated else model.tying == "on")
