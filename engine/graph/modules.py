"""The modules of a checkpoint that has no graph, in the order in which they probably run."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise

from tensorloupe import resources
from tensorloupe.engine.core.graph import Graph, Node, Scope
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.graph.scopes import scope_of_weight
from tensorloupe.engine.support import jobs, toml_files
from tensorloupe.engine.support.text import natural

_NUMBERS = re.compile(r"[._]?[0-9]+")


def graph_of_modules(tensors: Mapping[str, Tensor]) -> Graph:
    """Return a node for each module that holds tensors itself. No values join them, since the file does not say."""
    modules: dict[Scope, list[str]] = defaultdict(list)
    for name in jobs.paced(_in_file_order(tensors)):
        modules[scope_of_weight(name) or (name,)].append(name)
    nodes = []
    for scope in jobs.paced(_in_likely_order(list(modules), 0)):
        names = sorted(modules[scope])
        nodes.append(Node(".".join(scope), "", tuple(names), (), scope=scope))
    return Graph(nodes)


def _in_file_order(tensors: Mapping[str, Tensor]) -> list[str]:
    """Return the names as the file has them. If it has sorted them within each dtype, the dtypes are mixed again."""
    neighbours = jobs.paced(pairwise(tensors.values()))
    names = list(tensors)
    if all(a.dtype != b.dtype or a.name < b.name for a, b in neighbours):
        return [names[row] for row in jobs.sorted_rows(range(len(names)), names.__getitem__)]
    return names


def _in_likely_order(scopes: list[Scope], depth: int) -> Iterator[Scope]:
    """Yield scopes in the file's order, which is how the model defined them, unless the file has sorted them."""
    children: dict[str, list[Scope]] = defaultdict(list)
    for scope in jobs.paced(scopes):
        if len(scope) == depth:
            yield scope
        else:
            children[scope[depth]].append(scope)
    names = list(children)
    by_number = sorted(names, key=natural)
    if names == by_number or names == sorted(names, key=lambda name: f"{name}."):
        names = sorted(by_number, key=_stage)
    else:  # Shards can put the layers of one list out of order.
        first = {_NUMBERS.sub("", name): number for number, name in reversed(list(enumerate(names)))}
        numbered = {name for name in names if name.rpartition(".")[2].isdecimal()}
        position = {name: first[_NUMBERS.sub("", name)] if name in numbered else at for at, name in enumerate(names)}
        names = sorted(by_number, key=position.__getitem__)
    for name in names:
        yield from _in_likely_order(children[name], depth + 1)


def _stage(name: str) -> int:
    """Return how late a module of this name usually runs among its siblings."""
    patterns = _stages()
    matching = (number for number, pattern in enumerate(patterns) if pattern and pattern.fullmatch(name))
    return next(matching, patterns.index(None))


@cache
def _stages() -> list[re.Pattern[str] | None]:
    stages = toml_files.read(resources.FOLDER / "module-order.toml")["stages"]
    return [re.compile(pattern, re.IGNORECASE) if pattern else None for pattern in stages]
