"""Loading one module of the onnx package. Importing all of it, and NumPy too, takes longer than drawing a model."""

import sys
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType


def load_alone(name: str) -> ModuleType:
    """Return a module of the onnx package without running the package's `__init__`."""
    if module := sys.modules.get(f"onnx.{name}"):
        return module
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec(f"onnx.{name}", package.submodule_search_locations)
    if not (spec and spec.loader):
        raise ModuleNotFoundError(f"No module named 'onnx.{name}'")
    if sys.platform == "win32" and isinstance(spec.loader, ExtensionFileLoader):
        return import_module(spec.name)  # There, only the package's `__init__` says where the extension's DLLs are.
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
