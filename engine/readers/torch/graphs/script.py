"""The graph of a TorchScript module, from the syntax tree of its code. Calls of its own methods are followed."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.graph import Graph
from tensorloupe.engine.core.sections import Text
from tensorloupe.engine.readers.common.module_paths import nested_scope
from tensorloupe.engine.readers.torch.graphs.modules import Module, Operands
from tensorloupe.engine.readers.torch.graphs.recording import Raises, Recorder, Ref
from tensorloupe.engine.readers.torch.graphs.sources import Sources

_DEEPEST_CALL = 48
_RESULT = "return"  # No variable can have this name.
Variables = dict[str, Any]


class _Name(Struct, frozen=True):
    """A dotted name that is no variable, such as `torch.relu`."""

    text: str


class _Method(Struct, frozen=True):
    module: Module
    name: str


def script_graph(root: Module, constants: Sequence[Any], texts: Mapping[str, Text], operands: Operands) -> Graph:
    """Return the graph of a module's `forward` or, if it has none, of its first public method."""
    reader = _Reader(Sources(texts), constants, operands)
    names = [name for name in reader.sources.method_names(root.class_name) if not name.startswith("_")]
    name = "forward" if "forward" in names or not names else names[0]
    function = reader.sources.method(root.class_name, name)
    inputs = [Ref(argument.arg) for argument in function.args.args[1:]] if function else [Ref("input")]
    result = None
    with suppress(Raises):
        result = reader.call(_Method(root, name), inputs, {})
    others = [other for other in names if other != name]
    return reader.recorder.finish(inputs, result, name, others)


class _Reader:
    def __init__(self, sources: Sources, constants: Sequence[Any], operands: Operands) -> None:
        self.sources, self.constants, self.operands = sources, constants, operands
        self.recorder = Recorder(operands.tensors)
        self._paths: list[str] = []  # This has the path of the module of each call that is being followed.
        self._active: set[tuple[ast.FunctionDef, str]] = set()

    def call(self, target: Any, arguments: list[Any], keywords: Variables) -> Any:
        """Return the result of a method, a function or an operator."""
        if type(target) is _Method:
            module = target.module
            function = self.sources.method(module.class_name, target.name)
            label = f"{module.class_name.rpartition('.')[2]}:{target.name}"
            return self._follow(function, label, [module, *arguments], keywords, module)
        if type(target) is not _Name:
            return self.recorder.opaque("A call", [target, *arguments])[0]
        if target.text.startswith("__torch__."):
            label = target.text.rpartition(".")[2]
            if function := self.sources.function(target.text):
                return self._follow(function, label, arguments, keywords, None)
            return tuple(arguments) if label[:1].isupper() else self.recorder.opaque(label, arguments)[0]
        match target.text.split("."), arguments:
            case ["annotate" | "unchecked_cast"], [_, value]:
                return value
            case ["bool" | "int" | "float"], [value]:
                return value
            case ["uninitialized"], _:
                return None
            case ["getattr"], [owner, str(name)]:
                return self._attribute(owner, name)
            case ["ops", domain, name, *_], _:
                return self.recorder.call(name, arguments, keywords, "" if domain in ("aten", "prim") else domain)
        return self.recorder.call(target.text.removeprefix("torch."), arguments, keywords)

    def _follow(
        self,
        function: ast.FunctionDef | None,
        label: str,
        arguments: list[Any],
        keywords: Variables,
        module: Module | None,
    ) -> Any:
        recorder, outer_scope = self.recorder, self.recorder.scope
        path = module.path if module else self._paths[-1]
        self._paths.append(path)
        recorder.scope = nested_scope(self._paths)
        if module:
            recorder.classes[recorder.scope] = module.class_name.rpartition(".")[2]
        try:
            if function is None or len(self._paths) > _DEEPEST_CALL or (function, path) in self._active:
                weights = [Ref(name) for name in self.operands.tensors if module and name.startswith(f"{path}.")]
                return recorder.opaque(label, [*arguments, *weights], 1)[0]
            return self._enter(function, path, arguments, keywords)
        finally:
            self._paths.pop()
            recorder.scope = outer_scope

    def _enter(self, function: ast.FunctionDef, path: str, arguments: list[Any], keywords: Variables) -> Any:
        names = [argument.arg for argument in function.args.args]
        defaults = zip(reversed(names), reversed(function.args.defaults), strict=False)
        variables = {name: self._value(default, {}) for name, default in defaults}
        variables |= dict(zip(names, arguments, strict=False)) | keywords
        self._active.add((function, path))
        try:
            return self._block(function.body, variables).get(_RESULT)
        finally:
            self._active.remove((function, path))

    def _block(self, statements: list[ast.stmt], variables: Variables) -> Variables:
        for statement in statements:
            self._statement(statement, variables)
        return variables

    def _statement(self, statement: ast.stmt, variables: Variables) -> None:
        match statement:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value, variables), variables)
            case ast.Return(value):
                variables[_RESULT] = value and self._value(value, variables)
            case ast.Expr(value):
                self._value(value, variables)
            case ast.If(test, then, otherwise):
                names = _assigned(statement)

                def branch(body: list[ast.stmt]) -> list[Any]:
                    after = self._block(body, dict(variables))
                    return [after.get(name) for name in names]

                decision = self._value(test, variables)
                results = self.recorder.choose(decision, lambda: branch(then), lambda: branch(otherwise))
                variables.update(zip(names, results, strict=True))
            case ast.For(_, ast.Call(ast.Name("range"), limits)):
                self._loop(statement, limits, variables)
            case ast.While(test):
                self._loop(statement, [test], variables)
            case ast.With(_, body):
                self._block(body, variables)
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                names = _assigned(statement)
                results = self.recorder.opaque(type(statement).__name__, _read(statement, variables), len(names))
                variables.update(zip(names, results, strict=True))

    def _loop(self, loop: ast.For | ast.While, limits: list[ast.expr], variables: Variables) -> None:
        names = [name for name in _assigned(loop) if name in variables]

        def follow(counter: Ref, carried: list[Any]) -> list[Any]:
            inner = variables | dict(zip(names, carried, strict=True))
            if isinstance(loop, ast.For):
                self._assign(loop.target, counter, inner)
            self._block(loop.body, inner)
            return [inner[name] for name in names]

        bounds = [self._value(limit, variables) for limit in limits]
        results = self.recorder.loop(bounds, [variables[name] for name in names], follow)
        variables.update(zip(names, results, strict=True))

    def _assign(self, target: ast.expr, value: Any, variables: Variables) -> None:
        match target:
            case ast.Name(name):
                variables[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                for inner, item in zip(targets, self.recorder.unpack(value, len(targets)), strict=True):
                    self._assign(inner, item, variables)
            case ast.Attribute(owner, name) if type(module := self._value(owner, variables)) is Module:
                self.recorder.set_attribute(module.path, name, value)
            case _:
                self.recorder.opaque("An assignment", [*_read(target, variables), value])

    def _value(self, expression: ast.expr, variables: Variables) -> Any:
        self.recorder.step()

        def each(items: Sequence[ast.expr | None]) -> list[Any]:
            return [item and self._value(item, variables) for item in items]

        match expression:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.Name(name):
                return variables[name] if name in variables else _Name(name)
            case ast.Attribute(owner, name):
                return self._attribute(self._value(owner, variables), name)
            case ast.List(items):
                return each(items)
            case ast.Tuple(items):
                return tuple(each(items))
            case ast.Dict(_, items):
                return self.recorder.call("dict", each(items), {"keys": each(expression.keys)})
            case ast.Subscript(owner, ast.Slice(lower, upper, step)):
                return self.recorder.call("slice", each([owner, lower, upper, step]))
            case ast.Subscript(owner, index):
                container = self._value(owner, variables)
                if type(container) is _Name:  # This is a type, such as `List[int]`.
                    return container
                return self.recorder.call("__getitem__", [container, self._value(index, variables)])
            case ast.Call(target, arguments, keywords):
                given = {keyword.arg or "": self._value(keyword.value, variables) for keyword in keywords}
                return self.call(self._value(target, variables), each(arguments), given)
        return self.recorder.opaque(type(expression).__name__, _read(expression, variables))[0]

    def _attribute(self, owner: Any, name: str) -> Any:
        if type(owner) is Module:
            if owner.packed and not self.sources.method(owner.class_name, name):
                return owner.packed if "packed" in name or "weight" in name else _Name(name)
            if name not in owner.attributes:
                return _Method(owner, name)
            return self.recorder.attribute(owner.path, name, self.operands.attribute(owner, name))
        if type(owner) is not _Name:
            return self.recorder.call("getattr", [owner, name])
        if owner.text == "CONSTANTS" and name[1:].isdecimal() and int(name[1:]) < len(self.constants):
            return self.operands.of(self.constants[int(name[1:])], f"CONSTANTS.{name}", is_constant=True)
        return _Name(f"{owner.text}.{name}")


def _assigned(statement: ast.stmt) -> list[str]:
    """Return the variables that a statement sets."""
    names: dict[str, None] = {}
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names[node.id] = None
        elif isinstance(node, ast.Return):
            names[_RESULT] = None
    return list(names)


def _read(tree: ast.AST, variables: Variables) -> list[Any]:
    """Return the operands that a piece of code mentions."""
    return [variables[node.id] for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id in variables]
