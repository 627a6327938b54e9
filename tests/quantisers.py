"""Quantised layers, packed here one field at a time from each format's description, with the values that they mean."""

import json
import math

import torch

OUTPUTS, INPUTS, GROUP = 32, 128, 32
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def pack(fields, bits, dtype=torch.int32):
    """Pack the last axis as a little-endian stream of bits."""
    size = math.ceil(fields.shape[-1] * bits / 8 / dtype.itemsize) * dtype.itemsize
    rows = (sum(field << bits * i for i, field in enumerate(row)) for row in fields.flatten(0, -2).tolist())
    data = bytearray(b"".join(row.to_bytes(size, "little") for row in rows))
    return torch.frombuffer(data, dtype=dtype).reshape(*fields.shape[:-1], -1)


def as_bytes(value):
    return torch.tensor(list(json.dumps(value).encode()), dtype=torch.uint8)


def _grouped(bits, group=GROUP):
    codes = torch.randint(2**bits, (OUTPUTS, INPUTS))
    zeros = torch.randint(2**bits, (OUTPUTS, INPUTS // group))
    return codes, zeros, (torch.rand(zeros.shape) + 0.5).half()


def _spread(per_group):
    return per_group.float().repeat_interleave(INPUTS // per_group.shape[-1], -1)


def gptq(bits=4, version="gptq"):
    codes, zeros, scales = _grouped(bits)
    order = torch.randperm(INPUTS) // GROUP
    stored = pack(zeros.T, bits)
    if version == "gptq":
        stored = pack((zeros.T - 1) % 8, 3) if bits == 3 else stored - pack(torch.ones_like(zeros.T), bits)
    parts = {"qweight": pack(codes, bits).T, "qzeros": stored, "scales": scales.T, "g_idx": order.int()}
    config = {"quant_method": "gptq", "bits": bits, "group_size": GROUP, "checkpoint_format": version}
    return parts, (codes - zeros[:, order]) * scales[:, order].float(), config


def awq():
    codes, zeros, scales = _grouped(4)
    order = torch.arange(OUTPUTS).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
    parts = {"qweight": pack(codes[order].T, 4), "qzeros": pack(zeros[order].T, 4), "scales": scales.T}
    return parts, (codes - _spread(zeros)) * _spread(scales), {"quant_method": "awq", "version": "gemm"}


def nf4(nested=False):
    codes, table, absmax = torch.randint(16, (OUTPUTS * INPUTS,)), torch.randn(16), torch.rand(OUTPUTS * INPUTS // 64)
    state = {"shape": [OUTPUTS, INPUTS], "blocksize": 64}
    parts = {"weight": (codes[::2] << 4 | codes[1::2]).to(torch.uint8)[:, None], "weight.quant_map": table}
    parts["weight.absmax"] = absmax
    if nested:
        levels, outer, inner = torch.rand(256), torch.rand(2), torch.randint(256, absmax.shape)
        parts |= {"weight.absmax": inner.byte(), "weight.nested_quant_map": levels, "weight.nested_absmax": outer}
        state |= {"nested_blocksize": 48, "nested_offset": 0.25}
        absmax = levels[inner] * outer[torch.arange(len(inner)) // 48] + 0.25
    parts["weight.quant_state.bitsandbytes__nf4"] = as_bytes(state)
    return parts, (table[codes] * absmax.repeat_interleave(64)).reshape(OUTPUTS, INPUTS), None


def llm_int8():
    codes, largest = torch.randint(-127, 128, (OUTPUTS, INPUTS), dtype=torch.int8), torch.rand(OUTPUTS)
    parts = {"weight": codes, "SCB": largest, "weight_format": torch.tensor(0, dtype=torch.uint8)}
    return parts, codes * largest[:, None] / 127, None


def fp8(name="weight_scale", grid=()):
    codes, scales = torch.randn(OUTPUTS, INPUTS).to(torch.float8_e4m3fn), torch.rand(grid) + 0.5
    return {"weight": codes, name: scales, "input_scale": torch.tensor(2.0)}, codes.float() * scales, None


def fp8_blocks():
    codes, scales = torch.randn(OUTPUTS, INPUTS).to(torch.float8_e4m3fn), torch.rand(2, 6) + 0.5
    spread = scales.repeat_interleave(24, 0).repeat_interleave(24, 1)[:OUTPUTS, :INPUTS]
    config = {"quant_method": "fp8", "weight_block_size": [24, 24]}
    return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread, config


def compressed(bits=4):
    codes, zeros, scales = _grouped(bits)
    parts = {"weight_packed": pack(codes, bits), "weight_zero_point": pack(zeros.T, bits).T, "weight_scale": scales}
    return parts | {"weight_shape": torch.tensor(codes.shape)}, (codes - _spread(zeros)) * _spread(scales), None


def nvfp4():
    codes, _, scales = _grouped(4, group=16)
    scales = scales.to(torch.float8_e4m3fn)
    parts = {"weight_packed": pack(codes, 4, torch.uint8), "weight_scale": scales}
    return parts | {"weight_global_scale": torch.tensor([3.0])}, E2M1[codes] * _spread(scales) / 3, None


def mlx(bits=4):
    codes, biases, scales = _grouped(bits)
    parts = {"weight": pack(codes, bits, torch.uint32), "scales": -scales, "biases": biases.half()}
    return parts, codes * _spread(-scales) + _spread(biases), {"bits": bits, "group_size": GROUP}


def torchao():
    codes, zeros, scales = _grouped(7)
    parts = {"_weight_qdata": codes.char(), "_weight_zero_point": zeros.char(), "_weight_scale": scales}
    return parts, (codes - _spread(zeros)) * _spread(scales), None


def layer(parts, prefix="fc."):
    return {prefix + ending: part.clone(memory_format=torch.contiguous_format) for ending, part in parts.items()}
