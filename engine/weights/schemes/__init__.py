"""The schemes that spread one quantised weight over several tensors. Each is a module that lists its `LAYOUTS`.

A `Layout` says by which names its tensors are known, and has a function that turns them into one lazy tensor, built of
`kernels.packed` and `blocks.affine`. To add a scheme, write such a module and name it in `finding.LAYOUTS`.
"""
