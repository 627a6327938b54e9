"""Learning how an architecture's config decides the tensors of each of its classes."""

import building
import transformers
from building import Values
from generalising import rules_of_class
from varying import COUNT, ClassVariations, NotLearnt, split_lists

from tensorloupe.engine.configs import rules
from tensorloupe.engine.configs.rules import ConfigRules

MOST_FIELDS = 90
_WIDTHS = ("hidden_size", "d_model", "embed_dim", "dim")


def starting_values(model_type: str) -> tuple[Values, Values]:
    """Return the library's defaults, and the values to learn from: the same, but shallow."""
    defaults: Values = {"num_labels": 2}
    start: Values = {"num_labels": 3}
    for field, declared, value in building.default_fields(transformers.CONFIG_MAPPING[model_type]()):
        defaults[field] = declared
        start[field] = value if type(value) is int or building.is_list_of_sizes(value) else declared
        if COUNT.search(field) and type(value) is int and value > 3:
            start[field] = 4 if "experts" in field else 2
        elif COUNT.search(field) and building.is_list_of_sizes(value) and declared:
            start[field] = [2] * len(value)
        elif declared is None and isinstance(value, list) and "layer" in field:
            start[field] = None  # The library derives it from the depth.
    for field, value in start.items():
        if "per_tok" in field and type(value) is int:
            start[field] = min(value, 2)
    if len(start) > MOST_FIELDS:
        raise NotLearnt("it has too many fields")
    return defaults, start


def learn(model_type: str) -> ConfigRules:
    """Return an architecture's rules. Classes whose rules cannot be learnt are left out."""
    defaults, start = starting_values(model_type)
    learners = []
    for model_class in building.model_classes(model_type):
        try:
            learners.append(ClassVariations(model_class, start))
        except Exception as error:
            if not learners and model_class is building.model_classes(model_type)[-1]:
                raise NotLearnt(f"it cannot be built: {error}") from error
    if not learners:
        raise NotLearnt("it has no class of its own")
    classes = []
    fixed: set[str] = set()
    failures = []
    for learner in learners:
        try:
            classes += rules_of_class(learner, learners[-1])
            fixed |= learner.fixed
        except NotLearnt as failure:
            failures.append(failure)
    if not classes:
        raise failures[0]

    sizes = {field for learner in learners for field in learner.sizes}
    base = split_lists(start, sizes)
    defaults = split_lists({field: start[field] if f"{field}.0" in base else defaults[field] for field in start}, sizes)
    synonyms = building.synonyms(learners[0].build.model.config)
    synonyms = {name: field for name, field in synonyms.items() if name not in defaults}
    divides = _divisions(learners[0], base, synonyms)
    fixed_fields = tuple(sorted((fixed - sizes) & defaults.keys()))
    version = transformers.__version__
    return ConfigRules(model_type, version, defaults, fixed_fields, synonyms, divides, tuple(classes))


def _divisions(learner: ClassVariations, base: Values, synonyms: dict[str, str]) -> dict[str, str]:
    """Return what each head count must divide: the width, or for key and value heads the number of query heads."""
    divides = {}
    counts = [field for field, value in base.items() if rules.is_head_count(field) and type(value) is int]
    for field in counts:
        scope, dot, _ = field.rpartition(".")
        siblings = [other for other in counts if other.rpartition(".")[0] == scope]
        if rules.is_key_value_heads(field):
            candidates = [other for other in siblings if not rules.is_key_value_heads(other)]
        else:
            candidates = [synonyms.get(scope + dot + name, scope + dot + name) for name in _WIDTHS]
            odd = dict.fromkeys(filter(rules.is_key_value_heads, siblings), 1) | {field: 23}
            if field in learner.sizes and learner.build(learner.base | odd):
                continue
        whole = next((name for name in candidates if type(base.get(name)) is int), None)
        if whole and base[whole] % base[field] == 0:
            divides[field] = whole
    return divides
