"""The expressions in recipes. They are parsed and walked here, and never given to `eval`."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Protocol

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_STRUCTURE = (ast.Constant, ast.Name, ast.Load, ast.Attribute, ast.Subscript, ast.Call, ast.List, ast.Tuple, ast.IfExp)
_LOGIC = (ast.BinOp, ast.Compare, ast.UnaryOp, ast.USub, ast.Not, ast.BoolOp, ast.And, ast.Or, ast.Dict)
_ALLOWED = {*_STRUCTURE, *_LOGIC, *_ARITHMETIC, *_COMPARISONS}
CONSTANTS = {"true": True, "false": False, "none": None}
LONGEST_EXPRESSION = 1000
LONGEST_VALUE = 1 << 20  # This counts a string's characters, or a list's items.


class Unavailable(Exception):
    """A value that this model does not have, such as an entry that its config lacks.

    Attributes:
        what: The thing that is absent, worded to follow "there is no".
        field: The field of the recipe that has no value because of it, if any.
    """

    def __init__(self, what: str, field: str | None = None) -> None:
        self.what, self.field = what, field


class Scope(Protocol):
    """What gives an expression's names and functions their meaning."""

    def lookup(self, name: str) -> Any: ...
    def call(self, name: str, arguments: list[Any]) -> Any: ...


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    """Return the tree of an expression. Raises `ValueError` unless it is short and has only the allowed syntax."""
    if len(text) <= LONGEST_EXPRESSION:
        try:
            tree = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise ValueError(f'"{text}" is not an expression') from error
        if all(map(_is_allowed, ast.walk(tree))):
            return tree
    raise ValueError(f'"{text}" may use only arithmetic, comparisons, names and the functions of recipes')


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name)
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | int | float | None)
    if isinstance(node, ast.Dict):
        return None not in node.keys  # That is how `**` is parsed.
    return type(node) in _ALLOWED


def evaluate(text: str, scope: Scope) -> Any:
    """Return an expression's value. Raises `Unavailable` if the model lacks it, and `ValueError` for a mistake."""
    try:
        return value_of(parse(text), scope)
    except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f'"{text}" cannot be worked out: {error}') from error


def value_of(node: ast.expr, scope: Scope) -> Any:
    """Return the value of one node of a parsed expression."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return CONSTANTS[name] if name in CONSTANTS else scope.lookup(name)
        case ast.List(items) | ast.Tuple(items):
            return [value_of(item, scope) for item in items]
        case ast.Dict(keys, values):
            return {value_of(k, scope): value_of(v, scope) for k, v in zip(keys, values, strict=True) if k}
        case ast.Attribute(owner, key):
            return _entry(value_of(owner, scope), key, node)
        case ast.Subscript(owner, index):
            return _entry(value_of(owner, scope), value_of(index, scope), node)
        case ast.Call(ast.Name("given"), [argument]):
            try:
                return value_of(argument, scope) is not None
            except Unavailable:
                return False
        case ast.Call(ast.Name(name), arguments):
            return _bounded(scope.call(name, [value_of(argument, scope) for argument in arguments]))
        case ast.IfExp(test, then, otherwise):
            return value_of(then if value_of(test, scope) else otherwise, scope)
        case ast.UnaryOp(ast.USub(), operand):
            return -value_of(operand, scope)
        case ast.UnaryOp(ast.Not(), operand):
            return not value_of(operand, scope)
        case ast.BoolOp(ast.And(), operands):
            return all(value_of(operand, scope) for operand in operands)
        case ast.BoolOp(ast.Or(), operands):
            return any(value_of(operand, scope) for operand in operands)
        case ast.Compare(first, ops, others):
            sides = [value_of(side, scope) for side in (first, *others)]
            return all(_COMPARISONS[type(op)](a, b) for op, a, b in zip(ops, sides, sides[1:], strict=False))
        case ast.BinOp(left, op, right):
            return _arithmetic(value_of(left, scope), op, value_of(right, scope))
    raise TypeError("this is not a value")


def _arithmetic(left: Any, op: ast.operator, right: Any) -> Any:
    """Apply an operator. Strings and lists can only be added, since repeating one could fill the memory."""
    are_numbers = isinstance(left, int | float) and isinstance(right, int | float)
    if not are_numbers and not isinstance(op, ast.Add):
        raise TypeError(f"{left!r} and {right!r} are not both numbers")
    return _bounded(_ARITHMETIC[type(op)](left, right))


def _bounded(value: Any) -> Any:
    """Return a value unless it is huge. Fields that each double the one before would otherwise fill the memory."""
    if (isinstance(value, str | list) and len(value) > LONGEST_VALUE) or (
        type(value) is int and value.bit_length() > 128
    ):
        raise OverflowError("the result is too large")
    return value


def _entry(owner: Any, key: Any, node: ast.Attribute | ast.Subscript) -> Any:
    """Return `owner.key` or `owner[key]`. Only lists and mappings have entries, so no Python attribute is reached."""
    if isinstance(owner, list | tuple):
        return owner[key]
    if not isinstance(owner, Mapping) or owner.get(key) is None:
        if isinstance(node, ast.Subscript):  # The key says more than the expression that gave it.
            raise Unavailable(f"{ast.unparse(node.value)}[{key!r}]")
        raise Unavailable(ast.unparse(node))
    return owner[key]
