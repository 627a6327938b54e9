"""The arithmetic in recipes. It is parsed and walked here, never given to `eval`."""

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
_CONSTANTS = {"true": True, "false": False, "none": None}
LONGEST = 1000
LARGEST = 1 << 20  # the length of a value


class Unavailable(Exception):
    """A value that this model does not have, such as a field that its config lacks."""

    def __init__(self, what: str, field: str | None = None) -> None:
        self.what, self.field = what, field


class Scope(Protocol):
    def lookup(self, name: str) -> Any: ...
    def call(self, name: str, arguments: list[Any]) -> Any: ...


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    try:
        tree = ast.parse(text.strip(), mode="eval").body if len(text) <= LONGEST else None
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(f'"{text}" is not an expression') from error
    for node in ast.walk(tree) if tree else [None]:
        if type(node) not in _ALLOWED or (isinstance(node, ast.Call) and not isinstance(node.func, ast.Name)):
            raise ValueError(f'"{text}" may use only arithmetic, comparisons, names and the functions of recipes')
    return tree  # type: ignore[return-value]


def evaluate(text: str, scope: Scope) -> Any:
    try:
        return value_of(parse(text), scope)
    except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f'"{text}" cannot be worked out: {error}') from error


def value_of(node: ast.expr, scope: Scope) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return _CONSTANTS[name] if name in _CONSTANTS else scope.lookup(name)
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
        case ast.UnaryOp(op, operand):
            return -value_of(operand, scope) if isinstance(op, ast.USub) else not value_of(operand, scope)
        case ast.BoolOp(op, operands):
            return (all if isinstance(op, ast.And) else any)(value_of(operand, scope) for operand in operands)
        case ast.Compare(first, ops, others):
            sides = [value_of(side, scope) for side in (first, *others)]
            return all(_COMPARISONS[type(op)](a, b) for op, a, b in zip(ops, sides, sides[1:], strict=False))
        case ast.BinOp(left, op, right):
            sides = [value_of(left, scope), value_of(right, scope)]
            if not all(isinstance(side, int | float) for side in sides) and not isinstance(op, ast.Add):
                raise TypeError(f"{sides[0]!r} and {sides[1]!r} are not both numbers")
            return _bounded(_ARITHMETIC[type(op)](*sides))
    raise TypeError("this is not a value")


def _bounded(value: Any) -> Any:
    """Fields that each double the one before would otherwise fill the memory."""
    if (isinstance(value, str | list) and len(value) > LARGEST) or (type(value) is int and value.bit_length() > 128):
        raise OverflowError("the result is too large")
    return value


def _entry(owner: Any, key: Any, node: ast.Attribute | ast.Subscript) -> Any:
    if isinstance(owner, list | tuple):
        return owner[key]
    if not isinstance(owner, Mapping) or owner.get(key) is None:
        computed = isinstance(node, ast.Subscript)  # then the key says more than its formula does
        raise Unavailable(f"{ast.unparse(node.value)}[{key!r}]" if computed else ast.unparse(node))
    return owner[key]
