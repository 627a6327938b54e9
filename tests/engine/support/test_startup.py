"""What makes imports cheaper changes nothing that can be imported."""

import subprocess
import sys

PROGRAM = """
import importlib.resources, inspect, pkgutil, sys
from tensorloupe.engine.support import startup

startup.prepare()
assert not {"msgspec.inspect", "typing_extensions"} & set(sys.modules)
import msgspec, typing_extensions
from tensorloupe.engine import Tensor, kernels

class Point(msgspec.Struct):
    "A point."
    x: int

assert msgspec.json.schema(Point)["$defs"]["Point"]["description"] == "A point."
assert msgspec.inspect.type_info(int) == msgspec.inspect.IntType()
assert "class Tensor" in inspect.getsource(Tensor)
assert "moments" in [module.name for module in pkgutil.iter_modules(kernels.__path__)]
assert importlib.util.find_spec("tensorloupe.engine.core.absent") is None
"""


def test_everything_can_still_be_imported():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
