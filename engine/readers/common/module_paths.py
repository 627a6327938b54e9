"""Turning the paths by which torch names nested modules into a graph's scope."""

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
