"""Turning the paths by which torch and converters name nested modules into a graph's scope."""

import re
from collections.abc import Iterable

from tensorloupe.engine.core.graph import Scope


def nested_scope(paths: Iterable[str]) -> Scope:
    """Return the scope for full paths, outermost first: `a`, `a.layers.0` gives `("a", "layers.0")`."""
    scope, outer = [], ""
    for path in paths:
        if path and path != outer:
            scope.append(path.removeprefix(f"{outer}."))
            outer = path
    return tuple(scope)


def scope_in_name(name: str) -> Scope | None:
    """Return the scope that a converter has left in a node's name, such as `model/dense/MatMul`, or None."""
    path, semicolon, rest = name.partition(";")  # The names of fused nodes are joined with semicolons.
    if path.startswith("__module."):  # This is torch's tracer: `__module.layers.0.fc/aten::linear/MatMul`.
        return tuple(re.findall(r"[^.]+(?:\.[0-9]+(?![^.]))*", path.partition("/")[0].removeprefix("__module.")))
    if semicolon and (not rest or rest.isdecimal()):  # This is LiteRT's own: `pkg.Net/torch.nn.Linear_fc;`.
        return tuple(part.rpartition(".")[2].partition("_")[2] or part for part in path.split("/")[1:])
    folder, slash, _ = path.rpartition("/")
    return folder_scope(folder) if slash else None


def folder_scope(folder: str) -> Scope:
    """Parse a path such as `/layer1/layer1.0/conv1`, in which a numbered module repeats the name of its list."""
    names = [name for name in folder.split("/") if name]
    return tuple(name.removeprefix(f"{outer}.") for outer, name in zip(["", *names], names, strict=False))
