import gguf
import pytest
import torch
from helpers import write_files

from tensorloupe.engine import compare, open_checkpoint
from tensorloupe.engine.analysis.side_by_side import rows_of

Q8 = gguf.GGMLQuantizationType.Q8_0


def write_gguf(architecture, tensors):
    writer = gguf.GGUFWriter("m.gguf", architecture)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    for name, tensor in tensors.items():
        values = tensor.contiguous().numpy()
        if values.ndim > 1:
            writer.add_tensor(name, gguf.quantize(values, Q8), raw_dtype=Q8)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()


def interleaved(weight, heads):
    return weight.reshape(heads, 2, -1, 32).swapaxes(1, 2).reshape(weight.shape)


def families():
    torch.manual_seed(0)
    q, k, gain, experts = torch.randn(32, 32), torch.randn(16, 32), torch.randn(32) / 9, torch.randn(3, 8, 32)
    attention = {"model.layers.0.self_attn.q_proj.weight": q, "model.layers.0.self_attn.k_proj.weight": k}
    as_it_is = {"blk.0.attn_q.weight": q, "blk.0.attn_k.weight": k}
    apart = {f"model.layers.0.mlp.experts.{n}.up_proj.weight": expert.clone() for n, expert in enumerate(experts)}
    yield "llama", attention, {"blk.0.attn_q.weight": interleaved(q, 4), "blk.0.attn_k.weight": interleaved(k, 2)}
    yield "qwen2moe", attention | apart, as_it_is | {"blk.0.ffn_up_exps.weight": experts}
    yield "gemma", attention | {"model.norm.weight": gain}, as_it_is | {"output_norm.weight": gain + 1}
    yield "gpt2", {"h.0.attn.c_proj.weight": q}, {"blk.0.attn_output.weight": q.T}


@pytest.mark.parametrize(("architecture", "original", "converted"), families())
def test_a_gguf_pairs_with_its_original(architecture, original, converted):
    write_files(".", {"m.safetensors": original})
    write_gguf(architecture, converted)
    sides = open_checkpoint("m.safetensors"), open_checkpoint("m.gguf")
    for a, b in (sides, sides[::-1]):
        comparison = compare(a, b)
        assert len(comparison.pairs) == len(converted) and not (comparison.only_a or comparison.only_b)
        assert comparison.bits == 8.5 and 0 < comparison.worst_first[0].relative_norm < 0.01
        assert all(abs(row.shown.numpy()).max() < 0.05 for row in rows_of(a, b, comparison))
