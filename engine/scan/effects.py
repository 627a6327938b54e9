"""Whether bytes that merely parse as a pickle would do anything in Python's unpickler.

Almost any bytes start like a pickle: the lines "cat" and "dog" name `at.dog`. They count only if they do more.
"""

import sys

from tensorloupe.engine.readers.pickles.nodes import Call, Global, Oddity, Persistent, Pickle

_LIBRARIES = sys.stdlib_module_names | {"__main__", "__builtin__", "copy_reg", "torch", "numpy", "transformers"}


def has_effect(pickle: Pickle) -> bool:
    """Return whether a pickle calls or changes something that it imports, or imports a program."""
    names = [name for name in pickle.globals if can_exist(name)]
    if not names:
        return False
    return (
        any(_is_callable(call) for call in pickle.calls)
        or any(_changes_an_import(oddity) for oddity in pickle.oddities)
        or any(name.module.endswith(".__main__") for name in names)
    )


def can_exist(name: Global) -> bool:
    """Return whether a module could have this name. Any file's name will do, with hyphens or spaces."""
    return "\0" not in name.module


def _is_callable(call: Call) -> bool:
    # The result of a call is left out, since that earlier call counts already.
    return type(call.function) is Persistent or (type(call.function) is Global and can_exist(call.function))


def _changes_an_import(oddity: Oddity) -> bool:
    """Return whether an oddity changes an imported object.

    A state can install a method that the next state then calls, so such a change may run code with no call in sight.
    """
    if type(oddity.target) is not Global or not can_exist(oddity.target):
        return False
    # The labels "cat", "dog", "car", "bus" and "bird" set the state of `at.dog` to `ar.bus`.
    return not all(_is_stray_word(node) for node in (oddity.target, *oddity.values))


def _is_stray_word(node: object) -> bool:
    """Return whether a node is a name that two lines of ordinary words could spell by chance."""
    return type(node) is Global and "." not in node.module and node.module not in _LIBRARIES
