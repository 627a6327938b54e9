"""The steps for a head of another size than its target's, such as a classifier that was trained on other classes."""

from tensorloupe.engine.fitting.target import Fit
from tensorloupe.engine.recipes.patterns import as_pattern
from tensorloupe.engine.recipes.recipe import Step

MOST_TENSORS = 12  # With more tensors of the wrong shape, it is another model and not another head.


def _differing_axes(fit: Fit) -> dict[str, int]:
    """Return the axis in which each tensor of the wrong shape differs, or nothing unless each differs in only one."""
    axes = {}
    for name, (actual, expected) in fit.mismatched.items():
        differing = [axis for axis, (a, b) in enumerate(zip(actual, expected, strict=False)) if a != b]
        if len(actual) != len(expected) or len(differing) != 1:
            return {}
        axes[name] = differing[0]
    return axes if len(axes) <= MOST_TENSORS else {}


def steps_to_drop_head(fit: Fit) -> list[Step]:
    """Return the steps that leave out a head of another size, or none if that is not what is wrong."""
    return [Step(sources=as_pattern(name), drop=True) for name in _differing_axes(fit)]


def steps_to_resize_head(fit: Fit) -> list[Step]:
    """Return the steps that cut a head, or pad it with zeros, to the size of the target's."""
    steps = []
    for name, axis in _differing_axes(fit).items():
        _, expected = fit.mismatched[name]
        steps.append(Step(sources=as_pattern(name), do=f"resize({expected[axis]}, {axis})"))
    return steps
