"""How each format is inspected for code, beyond the search for pickles that every file gets."""

import re
from collections.abc import Callable, Iterator

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.scan.verdict import Finding
from tensorloupe.engine.support import jobs

CARRIES_CODE = "It carries program code of its own, which PyTorch runs as it loads the model. That code is not judged."
_NO_INSPECTION = "Nothing checks this format for code, so it is not known to be free of any."
_RUNS_PYTHON = "This operator makes the runtime call Python code. That code is not judged."
_ESCAPES = "The template reaches for Python's internals, which runs code in a program that has no sandbox for it."
_PYTHON_OPERATORS = (".PyOp", ".PythonOp", ".PythonOpGrad")
_INTERNALS = re.compile(r"__(class|globals|builtins|import|subclasses|mro|bases?|init|getattribute)__|\|\s*attr\b")


def inspect(checkpoint: Checkpoint) -> Iterator[Finding]:
    """Yield the findings of the inspection of a checkpoint's format. A format that has none is unverified."""
    if inspection := INSPECTIONS.get(checkpoint.format):
        yield from inspection(checkpoint)
    else:
        yield Finding("unverified", checkpoint.format, _NO_INSPECTION, None, checkpoint.path.name)
    for further_set in checkpoint.further_sets.values():
        yield from inspect(further_set)


def _only_data(checkpoint: Checkpoint) -> Iterator[Finding]:
    """The format has no place for code."""
    yield from ()


def _only_pickles(checkpoint: Checkpoint) -> Iterator[Finding]:
    """The format's only place for code is its pickles, which are judged whether or not the file opens."""
    yield from ()


def _torch_program(checkpoint: Checkpoint) -> Iterator[Finding]:
    yield Finding("unverified", "TorchScript code", CARRIES_CODE, None, checkpoint.path.name)


def _chat_templates(checkpoint: Checkpoint) -> Iterator[Finding]:
    for key, value in checkpoint.metadata.items():
        if "chat_template" in key and isinstance(value, str) and _INTERNALS.search(value):
            yield Finding("unverified", key, _ESCAPES, None, checkpoint.path.name)


def _python_operators(checkpoint: Checkpoint) -> Iterator[Finding]:
    for operator in sorted({node.operator for node in jobs.paced(checkpoint.nodes)}):
        if f".{operator}".endswith(_PYTHON_OPERATORS):
            yield Finding("unverified", operator, _RUNS_PYTHON, None, checkpoint.path.name)


def _components(checkpoint: Checkpoint) -> Iterator[Finding]:
    for component in checkpoint.components.values():
        yield from inspect(component)


INSPECTIONS: dict[str, Callable[[Checkpoint], Iterator[Finding]]] = {
    "safetensors": _only_data,
    "gguf": _chat_templates,
    "onnx": _python_operators,
    "npy": _only_pickles,
    "npz": _only_pickles,
    "pickle": _only_pickles,
    "oneflow": _only_pickles,
    "torch-zip": _only_pickles,
    "torch-legacy": _only_pickles,
    "torch-tar": _only_pickles,
    "torch-distributed": _only_pickles,
    "torchscript": _torch_program,
    "torch-mobile": _torch_program,
    "torch-mobile-flatbuffer": _torch_program,
    "torch-export": _torch_program,
    "diffusers": _components,
}
