"""The compiled inner loops. They are written in Python, compiled by numba, and kept in the user's cache folder.

To write one, put a function in a module of this package:

    @kernel
    def scale(values: Vector[np.float32], factor: float, out: Vector[np.float32]) -> None:
        require(len(out) == len(values))
        for i in range(len(values)):
            out[i] = values[i] * np.float32(factor)

Call it like any function, from any thread but the window's. It runs without the GIL. The very first call on a machine
waits for a helper process to compile it, so prefer a few general kernels to many special ones. After any change here,
run `make kernels`: without its translations, that wait is some seconds long.

- Arguments are `int`, `float`, `bool`, `NamedTuple`s of those, and C-contiguous `Vector`s and `Matrix`es of exactly the
  annotated dtype. An array that is written must not overlap another. The result is an `int`, a `float` or None.
- `numbers.py` turns any dtype into floats and back, in a kernel (`load`, `store`) or outside (`decoded`, `encoded`).
- A kernel allocates nothing, so the caller passes the output and any scratch space. It can call no library, which rules
  out `exp`, `log` and `**` on floats. It uses only constants and `@inlined` functions from this package, whose source
  is part of the cache's key.
- Every index is checked, and one that is out of bounds raises `IndexError`. A loop is vectorised only if the compiler
  can see that its indexes are safe: take slices outside it, `require` their lengths, and count from 0.
- numba widens integers to 64 bits, and a Python float is a float64. Wrap results in `np.uint32(...)` or
  `np.float32(...)` to stay narrow. Floats round exactly as written, except in a `@summing` function.
- `python -m tensorloupe.engine.kernels.compiler --assembly MODULE:NAME` shows what a kernel became.
"""
