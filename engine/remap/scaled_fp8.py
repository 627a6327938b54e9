"""Quantising a model's linear layers to FP8 with scales. A plain cast would flush their faint weights to zero."""

import re
import threading
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import item_size
from tensorloupe.engine.core.sources.base import Memory, Source
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.packed import dequantised
from tensorloupe.engine.remap.remapped import Made, Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import plural
from tensorloupe.engine.weights import casting, quantisation

if TYPE_CHECKING:
    from numpy.typing import NDArray

LIBRARIES = ("transformers", "comfyui")
RULE = "[scaled FP8]"
_DTYPE, _LARGEST = "float8_e4m3fn", 448
_BLOCKS = (128, 64, 32)  # transformers has a scale for each square block, and ComfyUI one for the tensor.
_SMALLEST_SCALE = 2.0**-120  # Its reciprocal is still a float32.
_VALUES_PER_READ = 1 << 20
_COMFYUI_FORMAT = b'{"format": "float8_e4m3fn"}'
# No library applies a scale to these matrices, which are tables, heads, routers and adapters, and not linear layers.
_NOT_LINEAR = re.compile(
    r"emb(ed\w*)?\.weight$|embed\w*\.weight$|(^|\.)(wte|wpe|shared|\w*head|output|classifier|score|gate|router)\.weight$"
    r"|(bias|codebook|tokens?|queries|query_feat)\.weight$|predictions\.decoder|lora|norm\.weight$"
)
_TRANSPOSED_LAYERS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")  # These use Conv1D in place of Linear.


def to_scaled_fp8(source: Remapped, library: str, kept: Collection[str]) -> Remapped:
    """Return a checkpoint with its linear layers in scaled FP8, spelt as a library loads them.

    Args:
        source: The float model.
        library: One of `LIBRARIES`.
        kept: The names of the tensors to leave as they are.
    """
    _check(source, library)
    main_names, _ = source.split_further_sets()
    matrices = [name for name in main_names if _is_float_matrix(source.tensors[name])]
    linear = {name for name in jobs.paced(matrices) if name not in kept and not _NOT_LINEAR.search(name)}
    side = None
    if library == "transformers":
        side, linear = _block_and_layers([source.tensors[name] for name in linear])
    if not linear:
        raise TensorloupeError("it has no linear layer that can be scaled.", "Choose a plain dtype instead.")
    result = source.replaced(_made(source, linear, side))
    if side:
        others = {name.removesuffix(".weight") for name in matrices if name not in linear} | {"lm_head"}
        described = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic"}
        settings = {**described, "weight_block_size": [side, side], "modules_to_not_convert": sorted(others)}
        result = structs.replace(result, config={**(source.config or {}), "quantization_config": settings})
    return result.noting(f"Quantised {plural(len(linear), 'linear layer')} to scaled FP8.")


def _check(source: Remapped, library: str) -> None:
    if library not in LIBRARIES:
        raise TensorloupeError(f"scaled FP8 cannot be written for {library}.", f"Choose {' or '.join(LIBRARIES)}.")
    if quantisation.find_quantised(source.tensors, quantisation.nodes_of(source)).weights:
        raise TensorloupeError("it is quantised already.", "Dequantise it first.", options=[Option("dequantise")])
    model_type = (source.config or {}).get("model_type")
    if library == "transformers" and not model_type:
        cause = "transformers loads scaled FP8 only with a config, and this model has none of its kind."
        raise TensorloupeError(cause, "Write it for ComfyUI instead.", options=[Option("scaled_fp8", "comfyui")])
    if library == "transformers" and model_type in _TRANSPOSED_LAYERS:
        raise TensorloupeError(
            f"transformers cannot scale the layers of {model_type}.", "Choose a plain dtype instead."
        )


def _block_and_layers(layers: list[Tensor]) -> tuple[int, set[str]]:
    """Return the side of the largest block that divides nearly all the layers, and the names of those that it does.

    transformers works a block out by division when it dequantises, so it would misread a short last one.
    """
    fitting = {side: [layer for layer in layers if not any(n % side for n in layer.shape)] for side in _BLOCKS}
    covered = {side: sum(layer.count for layer in fitting[side]) for side in _BLOCKS}
    side = next(side for side in _BLOCKS if covered[side] >= 0.9 * max(covered.values()))
    return side, {layer.name for layer in fitting[side]}


def _is_float_matrix(tensor: Tensor) -> bool:
    is_weight = tensor.name.endswith(".weight") and len(tensor.shape) == 2 and tensor.count > 0
    return is_weight and casting.is_castable(tensor)


def _made(source: Remapped, linear: Collection[str], side: int | None) -> Iterator[Made]:
    """Yield every tensor, with codes and scales for the linear layers. Without a block's `side`, each has one scale."""
    for name, tensor in source.tensors.items():
        if name not in linear:
            yield tensor, [name], ""
            continue
        layer, values = name.removesuffix("weight"), tensor.values
        block = (side, side) if side else (values.shape[0], values.shape[1])
        grid = tuple(map(ceil_div, values.shape, block))
        scales = Tensor("", "float32", grid, _Scales(values, block, _Once()))
        spread = dequantised(values, ops.elementwise(_reciprocal, [scales], "float32"), block)
        yield casting.cast(spread, _DTYPE), [name], RULE
        if side:
            yield scales.named(layer + "weight_scale_inv"), [name], RULE
        else:
            yield ops.reshape(scales, ()).named(layer + "weight_scale"), [name], RULE
            yield Tensor(layer + "comfy_quant", "uint8", (len(_COMFYUI_FORMAT),), Memory(_COMFYUI_FORMAT)), [name], RULE


def _reciprocal(scales: "NDArray[Any]") -> "NDArray[Any]":
    reciprocals: NDArray[Any] = 1 / scales
    return reciprocals


class _Once:
    """Holds a tensor's scales once they are known. Every piece of its codes needs them, on any thread."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.data = b""


class _Scales(Source, frozen=True, gc=False):
    """For each block of a matrix, the float32 scale that brings its largest finite value to FP8's largest."""

    matrix: Tensor
    block: tuple[int, int]
    known: _Once

    def inputs(self) -> tuple[Source, ...]:
        return (self.matrix.source,)

    def read_into(self, out: memoryview, offset: int) -> None:
        with self.known.lock:
            self.known.data = self.known.data or self._computed().tobytes()
        out[:] = self.known.data[offset : offset + len(out)]

    def _computed(self) -> "NDArray[Any]":
        import numpy as np

        from tensorloupe.engine.kernels.numbers import decoded

        matrix, (height, width) = self.matrix, self.block
        rows, columns = matrix.shape
        largest = np.zeros((ceil_div(rows, height), ceil_div(columns, width)), np.float32)
        step = ceil_div(max(_VALUES_PER_READ, matrix.source.least_read() // item_size(matrix.dtype)), columns)
        for first in range(0, rows, step):
            jobs.breathe()
            stop = min(first + step, rows)
            sizes = np.abs(decoded(matrix.flat(first * columns, stop * columns), matrix.dtype))
            sizes[~np.isfinite(sizes)] = 0
            by_row = np.maximum.reduceat(sizes.reshape(-1, columns), range(0, columns, width), axis=1)
            np.maximum.at(largest, np.arange(first, stop) // height, by_row)
        return np.where(largest > 0, np.maximum(largest / _LARGEST, _SMALLEST_SCALE), 1).astype(np.float32)
