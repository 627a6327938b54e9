"""Making imports cheaper in our own processes. They are most of a listing, and half of the window's launch."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any


def prepare() -> None:
    """Call this once, before the rest of the engine is imported."""
    sys.meta_path.insert(0, _OwnModules)
    _import_msgspec_alone()


class _OwnModules:
    """Finds our modules where they are known to be, which spares the search of each package's folder."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not (path and name.startswith(("tensorloupe.engine.", "tensorloupe.gui."))):
            return None
        stem = path[0] + os.sep + name.rpartition(".")[2]
        for file, folders in ((f"{stem}.py", None), (f"{stem}{os.sep}__init__.py", [stem])):
            if os.access(file, os.F_OK):
                spec = ModuleSpec(name, _Loader(name, file), origin=file)
                spec.has_location, spec.submodule_search_locations = True, folders
                return spec
        return None


class _Loader(SourceFileLoader):
    """Loads a module as usual, but reads it without a buffer, which takes half as many calls to the system."""

    def get_data(self, path: str) -> bytes:
        with open(path, "rb", buffering=0) as file:
            return file.readall()


def _import_msgspec_alone() -> None:
    """Import msgspec without what it takes for JSON schemas and for older Pythons, which is half of its import."""
    stand_ins = {name: _Deferred(name) for name in ("msgspec.inspect", "textwrap")} | {"typing_extensions": None}
    held_back: dict[str, Any] = {name: module for name, module in stand_ins.items() if name not in sys.modules}
    sys.modules.update(held_back)
    try:
        import msgspec  # noqa: F401
    finally:
        for name, module in held_back.items():
            if sys.modules.get(name, module) is module:
                sys.modules.pop(name, None)


class _Deferred(ModuleType):
    """Stands in for a module, and imports it if anything of it is used after all."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)
