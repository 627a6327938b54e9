"""The matrices that adapters add to weights. Each is kept as its factors, and multiplied out a few rows at a time."""

import math
from collections.abc import Mapping
from typing import Protocol

import numpy as np
from msgspec import Struct

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels import numbers
from tensorloupe.engine.kernels.numbers import Array
from tensorloupe.engine.support.errors import TensorloupeError


class Update(Protocol):
    """A float32 matrix. A convolution's has a row for each output."""

    def fill(self, out: Array, first: int) -> None:
        """Write the rows from `first` on into a matrix."""

    def transposed(self) -> "Update": ...


class Product(Struct, frozen=True, eq=False):
    """The update of LoRA and LoCon."""

    left: Array
    right: Array

    def fill(self, out: Array, first: int) -> None:
        np.matmul(self.left[first : first + len(out)], self.right, out=out)

    def transposed(self) -> "Product":
        return Product(self.right.T, self.left.T)


class Hadamard(Struct, frozen=True, eq=False):
    """The update of LoHa."""

    one: Product
    other: Product

    def fill(self, out: Array, first: int) -> None:
        factor = np.empty_like(out)
        self.one.fill(out, first)
        self.other.fill(factor, first)
        out *= factor

    def transposed(self) -> "Hadamard":
        return Hadamard(self.one.transposed(), self.other.transposed())


class Kronecker(Struct, frozen=True, eq=False):
    """The update of LoKr."""

    outer: Array
    inner: Array

    def fill(self, out: Array, first: int) -> None:
        outer_rows, inner_rows = np.divmod(np.arange(first, first + len(out)), len(self.inner))
        blocks = out.reshape(len(out), self.outer.shape[1], -1)
        np.multiply(self.outer[outer_rows, :, None], self.inner[inner_rows, None, :], out=blocks)

    def transposed(self) -> "Kronecker":
        return Kronecker(self.outer.T, self.inner.T)


class Dense(Struct, frozen=True, eq=False):
    """An update that is stored in full, and stays in its file."""

    matrix: Tensor
    scale: float

    def fill(self, out: Array, first: int) -> None:
        np.multiply(read_rows(self.matrix, first, len(out)), np.float32(self.scale), out=out)

    def transposed(self) -> "Dense":
        return Dense(ops.permute(self.matrix, (1, 0)), self.scale)


def matrix_shape(tensor: Tensor) -> tuple[int, int]:
    """Return the length of a tensor's first axis, and that of all the rest together."""
    return tensor.shape[0] if tensor.shape else 1, math.prod(tensor.shape[1:])


def as_matrix(tensor: Tensor) -> Tensor:
    """Return a tensor with its first axis against the rest."""
    return ops.reshape(tensor, matrix_shape(tensor))


def read_rows(matrix: Tensor, first: int, count: int) -> Array:
    """Read some rows of a matrix as float32."""
    width = matrix.shape[1]
    stored = matrix.flat(first * width, (first + count) * width)
    return numbers.decoded(stored, matrix.values.dtype).reshape(count, width)


def read_factor(tensor: Tensor) -> Array:
    """Read a whole factor as a float32 matrix. One NaN in it would spread over a weight, so that is refused."""
    matrix = as_matrix(tensor)
    values = read_rows(matrix, 0, matrix.shape[0])
    if not np.isfinite(values).all():
        raise TensorloupeError(f"The adapter's {tensor.name} holds NaN or Inf.", "Use an earlier save of the adapter.")
    return values


def load_update(parts: Mapping[str, Tensor], scale: float) -> Update:
    """Read the factors of a module, which go by their names in adapter-parts.toml, and scale their product."""
    factor = np.float32(scale)
    if "diff" in parts:
        return Dense(as_matrix(parts["diff"]), scale)
    if "down" in parts:
        return Product(read_factor(parts["up"]) * factor, _through_core(parts.get("mid"), parts["down"]))
    if "hada_w1_a" in parts:
        one = _pair(parts, "hada_w1", "hada_t1")
        return Hadamard(Product(one.left * factor, one.right), _pair(parts, "hada_w2", "hada_t2"))
    return Kronecker(_whole(parts, "lokr_w1", "") * factor, _whole(parts, "lokr_w2", "lokr_t2"))


def _through_core(core: Tensor | None, right: Tensor) -> Array:
    """Return a right factor as a matrix. A Tucker core gives each of its columns a convolution's kernel."""
    if core is None:
        return read_factor(right)
    kernels = read_factor(core).reshape(*core.shape[:2], -1)
    return np.asarray(np.einsum("ijk,jq->iqk", kernels, read_factor(right), optimize=True)).reshape(len(kernels), -1)


def _pair(parts: Mapping[str, Tensor], name: str, core: str) -> Product:
    """Return a low-rank factor of LoHa or LoKr. With a Tucker core, its left half is stored transposed."""
    left = read_factor(parts[f"{name}_a"])
    return Product(left.T if core in parts else left, _through_core(parts.get(core), parts[f"{name}_b"]))


def _whole(parts: Mapping[str, Tensor], name: str, core: str) -> Array:
    if name in parts:
        return read_factor(parts[name])
    pair = _pair(parts, name, core)
    return np.asarray(pair.left @ pair.right)


def update_shape(parts: Mapping[str, Tensor]) -> tuple[int, int] | None:
    """Return the rows and columns of what `load_update` would give, or None if the factors do not go together."""
    shapes = {part: tensor.shape for part, tensor in parts.items()}
    try:
        if "diff" in parts:
            return shapes["diff"][0], math.prod(shapes["diff"][1:])
        if "down" in parts:
            return _product_shape(shapes["up"], shapes.get("mid"), shapes["down"])
        if "hada_w1_b" in parts:
            [shape] = {_factor_shape(shapes, f"hada_w{number}", f"hada_t{number}") for number in (1, 2)}
            return shape
        outer, inner = _factor_shape(shapes, "lokr_w1", ""), _factor_shape(shapes, "lokr_w2", "lokr_t2")
        return outer[0] * inner[0], outer[1] * inner[1]
    except (KeyError, IndexError, ValueError):
        return None


def _factor_shape(shapes: Mapping[str, tuple[int, ...]], name: str, core: str) -> tuple[int, int]:
    if name in shapes:
        return shapes[name][0], math.prod(shapes[name][1:])
    left = shapes[f"{name}_a"]
    return _product_shape(left[::-1] if core in shapes else left, shapes.get(core), shapes[f"{name}_b"])


def _product_shape(left: tuple[int, ...], core: tuple[int, ...] | None, right: tuple[int, ...]) -> tuple[int, int]:
    core = core or (right[0], right[0])
    if (math.prod(left[1:]), right[0]) != core[:2] or 0 in (*left, *core, *right):
        raise ValueError("The ranks differ.")
    return left[0], math.prod(right[1:]) * math.prod(core[2:])
