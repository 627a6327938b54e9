import io
import itertools
import random

import numpy as np
import pytest
import torch
from helpers import weights

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.analysis import pictures, spectrum
from tensorloupe.engine.analysis.layers import across_layers
from tensorloupe.engine.analysis.npy_file import npy_pieces
from tensorloupe.engine.analysis.planes import Plane
from tensorloupe.engine.analysis.treemap import tiles
from tensorloupe.engine.probes.identifying import adapter_modules
from tensorloupe.engine.weights import structure


def opened(tensors):
    torch.save(tensors, "m")
    return open_checkpoint("m")


@pytest.mark.parametrize("seed", range(25))
def test_pooling_keeps_each_blocks_extreme(seed, monkeypatch):
    chance, values = random.Random(seed), torch.randn(3, 61, 47)
    monkeypatch.setattr(pictures, "BAND", chance.choice([7, 100, 1000, 1 << 20]))
    values[1, 30, 20] = torch.nan
    axes = chance.choice([(1, 2), (2, 1)])
    matrix = (values[1] if axes == (1, 2) else values[1].T).numpy()[4:45, 2:40]
    found = pictures.pooled(
        Plane(opened({"w": values}).tensors["w"], axes, (1, 0, 0)),
        range(4, 45),
        range(2, 40),
        chance.randint(1, 50),
        chance.randint(1, 50),
    )
    down, across = found.rows.step, found.columns.step
    for row, column in np.ndindex(found.values.shape):
        block = matrix[row * down : (row + 1) * down, column * across : (column + 1) * across].reshape(-1)
        np.testing.assert_equal(found.values[row, column], block[np.abs(block).argmax()])


def test_filters():
    kernels = torch.randn(5, 3, 4, 4)
    tensors = opened({"colour": kernels, "deep": kernels.transpose(0, 1)}).tensors
    second = pictures.filters(tensors["colour"]).picture[:4, 5:9]
    np.testing.assert_allclose(second, 0.5 + kernels[1].permute(1, 2, 0) / kernels[1].abs().max() / 2, atol=1e-6)
    np.testing.assert_array_equal(pictures.filters(tensors["deep"]).picture[5:9, 10:14], kernels[2, 1])


@pytest.mark.parametrize("shape", [(300, 20), (20, 300), (1, 8, 5, 6)])
def test_singular_values(shape, monkeypatch):
    monkeypatch.setattr(spectrum, "BAND", 700)
    values = torch.randn(shape).bfloat16()
    found = spectrum.spectrum(opened({"w": values}).tensors["w"])
    np.testing.assert_allclose(found.values, torch.linalg.svdvals(values.squeeze().flatten(1).double()), rtol=1e-9)
    assert spectrum.Spectrum(np.array([2.0, 2, 2, 0])).effective_rank == pytest.approx(3)


def test_an_adapters_update():
    a, b, c, d = (torch.randn(shape).double() for shape in ((12, 3), (3, 10), (12, 3), (3, 10)))
    parts = {"x.lora_up.weight": a, "x.lora_down.weight": b, "y.lokr_w1": c, "y.lokr_w2_a": a, "y.lokr_w2_b": b}
    parts |= {"z.hada_w1_a": a, "z.hada_w1_b": b, "z.hada_w2_a": c, "z.hada_w2_b": d}
    modules = adapter_modules(opened(parts | {f"{name}.alpha": torch.tensor(6.0) for name in "xyz"}))
    for module, update in zip(modules, (a @ b, torch.kron(c, a @ b), (a @ b) * (c @ d)), strict=True):
        found = spectrum.update_spectrum(module).values
        np.testing.assert_allclose(found, torch.linalg.svdvals(2 * update)[: len(found)], atol=1e-9)


def test_tiles_are_in_proportion_and_do_not_overlap():
    root = structure.build_tree(structure.in_reading_order(opened(weights()).tensors.values()))
    outer = [tile for tile in tiles(root, "parameters", (0, 0, 400, 300), 20) if not tile.depth]
    assert [tile.box[2] * tile.box[3] for tile in outer] == pytest.approx([n / 293 * 120_000 for n in (192, 96, 5)])
    for (x, y, w, h), (u, v, p, q) in itertools.combinations((tile.box for tile in outer), 2):
        assert min(x + w - u, u + p - x, y + h - v, v + q - y) < 1e-9


def test_a_line_for_each_role():
    values = {
        f"net.{n}.{role}.weight": n + shift for n in (10, 2) for role, shift in (("q_proj", 0.0), ("mlp.up", 0.5))
    }
    lines = across_layers(values | {"head.weight": 9.0}, dict.fromkeys([*values, "head.weight"], 1))
    assert [(line.role, line.layers, line.values) for line in lines] == [
        ("mlp.up", [2, 10], [2.5, 10.5]),
        ("q_proj", [2, 10], [2, 10]),
    ]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int64", "bool"])
def test_npy(dtype):
    values = (torch.randn(600, 500) * 9).to(getattr(torch, dtype)).t()
    loaded = np.load(io.BytesIO(b"".join(npy_pieces(opened({"w": values}).tensors["w"]))))
    assert loaded.dtype == dtype.replace("bfloat16", "float32") and np.array_equal(loaded, values.double())


def test_lines_of_several_stacks_all_name_their_stack():
    roles = "encoder.layers.{}.fc1", "decoder.layers.{}.fc1", "decoder.layers.{}.encoder_attn.k_proj"
    values = {f"model.{role.format(number)}.weight": 1.0 for role in roles for number in range(2)}
    labels = [line.role for line in across_layers(values, dict.fromkeys(values, 1))]
    assert labels == ["decoder encoder_attn.k_proj", "decoder fc1", "encoder fc1"]
