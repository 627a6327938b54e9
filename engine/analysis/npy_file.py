"""A tensor as the bytes of a `.npy` file, in pieces."""

import io
from collections.abc import Iterator

import numpy as np

from tensorloupe.engine.analysis import chunks
from tensorloupe.engine.core.tensor import Tensor, announce_reading
from tensorloupe.engine.support import jobs


def npy_pieces(tensor: Tensor) -> Iterator[bytes]:
    """Yield the bytes of a `.npy` file. It has no bfloat16 or 8-bit floats, so those widen to float32, exactly."""
    dtype = np.dtype(getattr(np, tensor.values.dtype, np.float32))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": tensor.shape})
    yield header.getvalue()
    announce_reading([tensor])
    jobs.begin_phase("Saving", tensor.count)
    for _, values in chunks.arrays(tensor, range(tensor.count)):
        yield values.astype(dtype).tobytes()
