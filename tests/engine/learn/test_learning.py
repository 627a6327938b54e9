"""Each layout is made with torch. A recipe is learnt on one model, and has to convert others exactly."""

import tomllib
from random import Random

import numpy as np
import pytest
import torch
from helpers import assert_same, convert, refusal, small_vit
from learning_helpers import grouped, learn, paired, saved

from tensorloupe.engine import Cancelled, Job, open_checkpoint, remap_checkpoint
from tensorloupe.engine.learn import sketches
from tensorloupe.engine.learn.learning import learn_recipe

rand = torch.randn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_converts(a, b, config=None, **options):
    assert_same(convert(saved(a, "other", config), "learnt.toml", **options), b)


def named(prefix, names, tensors):
    return {prefix + name: tensor for name, tensor in zip(names.split(), tensors, strict=True)}


# Each takes q, k and v, and the counts of query and of key heads, and gives the tensors of the other layout.
LAYOUTS = {
    "transposed": lambda q, k, v, h, kv: [q.t(), k.t(), v],
    "reshaped": lambda q, k, v, h, kv: [q[:, :, None, None], k.flatten(), v[None]],
    "by head": lambda q, k, v, h, kv: [q.t().unflatten(1, (h, -1)), k.unflatten(0, (kv, -1)).permute(1, 0, 2), v],
    "joined": lambda q, k, v, h, kv: [torch.cat([q, k, v])],
    "joined in another order": lambda q, k, v, h, kv: [torch.cat([v, q, k]).t()],
    "joined sideways": lambda q, k, v, h, kv: [q, torch.cat([v, k], 1)],
    "stacked": lambda q, k, v, h, kv: [q, torch.stack([k, v])],
    "interleaved": lambda q, k, v, h, kv: [q, grouped([k, v], kv).t()],
    "row by row": lambda q, k, v, h, kv: [q, grouped([k, v], len(k))],
    "grouped": lambda q, k, v, h, kv: [grouped([q, k, v], kv)],
    "grouped and transposed": lambda q, k, v, h, kv: [grouped([q, k, v], kv).t()],
    "rotary": lambda q, k, v, h, kv: [paired(q, h), paired(k, kv), v],
    "rotary and transposed": lambda q, k, v, h, kv: [paired(q, h).t(), paired(k, kv).t(), v.t()],
}


def attention(layout, layers, width, heads, kv_heads, dtype=torch.float32):
    a, b = {}, {}
    for i in range(layers):
        qkv = [rand(rows, width).to(dtype) for rows in (width, *[width // heads * kv_heads] * 2)]
        a |= named(f"enc.{i}.", "q.weight k.weight v.weight", qkv)
        b |= {f"h_{i + 1}/{n}/w": t for n, t in zip("qkv", LAYOUTS[layout](*qkv, heads, kv_heads), strict=False)}
    return a, b, {"num_attention_heads": heads, "num_key_value_heads": kv_heads}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_learnt_for_deeper_and_wider_models(layout, backwards, dtype):
    def example(*sizes):
        a, b, config = attention(layout, *sizes, dtype)
        return (b, a, config) if backwards else (a, b, config)

    learnt = learn(*example(2, 60, 6, 3))
    assert (learnt.unexplained, learnt.unused, learnt.comparison.differs) == ([], [], False)
    assert_converts(*example(11, 60, 6, 3))
    if (layout, backwards) != ("reshaped", True):  # nothing says how to fold a flat vector of another length
        assert_converts(*example(3, 96, 8, 2))


def test_without_a_config_the_head_count_can_be_set():
    learn(*attention("interleaved", 2, 32, 4, 4)[:2])
    assert_converts(*attention("interleaved", 3, 32, 4, 4)[:2])
    assert "so it is 4" in remap_checkpoint(open_checkpoint("other"), "learnt.toml").notes[0]
    for a, b, config in (attention("interleaved", 3, 32, 8, 8), (*attention("interleaved", 3, 48, 8, 8)[:2], None)):
        assert "needs kv_heads" in refusal(assert_converts, a, b, config)
        assert_converts(a, b, config, overrides={"kv_heads": 8})


def test_one_layer_is_enough():
    learn({"enc.0.fc1.weight": (w := rand(4, 6))}, {"blocks.1.up.weight": w.t()})
    deep = [rand(4, 6) for _ in range(3)]
    assert_converts(
        {f"enc.{i}.fc1.weight": w for i, w in enumerate(deep)},
        {f"blocks.{i + 1}.up.weight": w.t() for i, w in enumerate(deep)},
    )


def block(layers, trained, norms=("ln_1", "ln_2", "input_layernorm", "post_attention_layernorm")):
    def vector(value):
        return rand(24) if trained else torch.full((24,), value)

    a, b = {"ln_f.weight": vector(1.0)}, {}
    b["norm.weight"] = a["ln_f.weight"]
    for i in range(layers):
        for kind, make in (("weight", lambda: rand(24, 24)), ("bias", lambda: vector(0.0))):
            q, k, v, out = (make() for _ in range(4))
            a |= named(f"h.{i}.", f"q.{kind} k.{kind} v.{kind} out.{kind}", [t.t() for t in (q, k, v, out)])
            b |= named(f"blocks.{i + 1}.", f"qkv.{kind} proj.{kind}", [grouped([q, k, v], 4), out])
            for old, new in zip(norms[:2], norms[2:], strict=True):
                a[f"h.{i}.{old}.{kind}"] = b[f"blocks.{i + 1}.{new}.{kind}"] = vector(float(kind == "weight"))
    return a, b


@pytest.mark.parametrize(
    "norms",
    [
        "ln_1 ln_2 input_layernorm post_attention_layernorm",
        "input_layernorm post_attention_layernorm attention_norm ffn_norm",
        "layernorm_before layernorm_after norm1 norm2",
        "norms.0 norms.1 ln_1 ln_2",
    ],
)
def test_zero_biases_and_unit_norms_are_settled_by_names(norms):
    learnt = learn(*block(2, False, norms.split()))
    assert (learnt.unexplained, learnt.unused) == ([], [])
    assert "Paired by their names alone" in learnt.text
    assert_converts(*block(5, True, norms.split()))


def test_equal_tensors_that_names_cannot_tell_apart_are_listed():
    learnt = learn(*block(1, False, ["red", "blue", "cat", "dog"]))
    assert set(learnt.unexplained) == {f"blocks.1.{n}.{kind}" for n in ("cat", "dog") for kind in ("weight", "bias")}


def test_the_last_layer_may_go_elsewhere():
    def shifted(layers):
        norms = [rand(8) for _ in range(layers + 1)]
        old = ["embed.norm.weight", *(f"enc.{i}.norm.weight" for i in range(layers))]
        new = [*(f"enc.{i}.pre.weight" for i in range(layers)), "final.weight"]
        return dict(zip(old, norms, strict=True)), dict(zip(new, norms, strict=True))

    learn(*shifted(2))
    assert_converts(*shifted(12))


def test_layers_of_two_kinds_and_numbers_within_numbers():
    def staged(stages, depth):
        a = {f"s.{s}.b.{n}.mlp.{m}.w": rand(4, 5) for s in range(stages) for n in range(depth) for m in (0, 2)}
        b = {}
        for name, tensor in a.items():
            s, n, m = map(int, name.split(".")[1::2])
            b[f"layer{s + 1}.{2 * n}.fc{m // 2 + 1}.w"] = tensor.t() if s % 2 else tensor
        return a, b

    learn(*staged(4, 3))
    assert_converts(*staged(7, 5))


@pytest.mark.parametrize("old", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("new", [torch.float32, torch.bfloat16, torch.float16])
def test_across_a_cast(old, new):
    def cast(layers):
        a, b = block(layers, True)
        a = {name: tensor.to(old) for name, tensor in a.items()}
        return a, {name: t.to(old).to(torch.float32 if "norm" in name else new) for name, t in b.items()}

    assert not learn(*cast(2)).comparison.differs
    assert_converts(*cast(3))


def test_a_source_that_would_overflow_is_only_unused():
    learnt = learn({"w": (w := rand(4, 4)), "big": rand(4) * 1e30}, {"x": w.half()})
    assert (learnt.unexplained, learnt.unused) == ([], ["big"])


def test_ties_drops_constants_and_missing_biases():
    def model(layers, width):
        a = {"embed.weight": rand(10, width), "steps": torch.arange(5)}
        b = {"tok.weight": a["embed.weight"], "output.weight": a["embed.weight"]}
        for i in range(layers):
            q, k, v, fc = rand(4, width, width)
            x, y = rand(2, width)
            a |= named(f"l.{i}.", "q.weight k.weight v.weight fc.weight q.bias v.bias", [q, k, v, fc, x, y])
            a[f"l.{i}.mask"] = torch.ones(6, 6).tril()
            made = [torch.cat([q, k, v]), torch.cat([x, torch.zeros(width), y]), fc, torch.zeros(width)]
            b |= named(f"m.{i}.", "qkv.weight qkv.bias out.weight out.bias", made)
        return a, b

    learnt = learn(*model(2, 8))
    assert (learnt.unexplained, sorted(learnt.unused)) == ([], ["l.0.mask", "l.1.mask", "steps"])
    assert_converts(*model(4, 12))


def test_pieces_and_padding():
    def model(layers):
        a = {"embed": rand(13, 16), "head": rand(20, 16)}
        b = {"tok": torch.cat([a["embed"], torch.zeros(3, 16)]), "out": a["head"][:17]}
        for i in range(layers):
            q, k, v = (fused := rand(48, 16)).chunk(3)
            a[f"l.{i}.qkv"] = fused
            b |= named(f"m.{i}.", "q k v", [paired(q, 2), paired(k, 2), v])
        return a, b

    assert learn(*model(2)).unexplained == []
    assert_converts(*model(3))


def test_experts_are_stacked():
    def model(layers):
        a, b = {}, {}
        for i in range(layers):
            b[f"l.{i}.gate_up"] = both = rand(12, 8, 6)
            for e, expert in enumerate(both):
                a |= named(f"l.{i}.experts.{e}.", "w1 w3", expert.chunk(2))
        return a, b

    learn(*model(2))
    assert_converts(*model(3))


def test_what_is_not_explained_is_listed_and_not_produced():
    a = {name: rand(64, 64) for name in ("kept", "nudged", "shuffled", "swapped")}
    b = {"w": a["kept"], "x": a["nudged"].clone(), "y": a["shuffled"][torch.randperm(64)], "z": a["swapped"].clone()}
    b["x"][40, 7] += 1e-3
    b["z"][30, [5, 6]] = b["z"][30, [6, 5]]
    learnt = learn(a, b)
    assert sorted(learnt.unexplained) == sorted(learnt.comparison.only_b) == ["x", "y", "z"]
    assert sorted(learnt.unused) == ["nudged", "shuffled", "swapped"]
    assert "#   y\n" in learnt.text
    assert_converts(a, {"w": a["kept"]})


def test_unrelated_models_are_refused():
    a, b = ({"w": rand(4, 4), "bias": torch.zeros(3)} for _ in range(2))
    assert "no recipe to learn" in refusal(learn, a, {"x": b["w"]})


def test_names_stay_text():
    odd = ['"\n[[rule]]', "{1/0}", "a*b", "(x|y)", "[z]", "back\\slash", "\x7f\u202e", "é.007.12345678901", "'", "]("]
    a = {f"{name}.{i}.w": rand(3, 4) for name in odd for i in range(2)}
    b = {f"to{name[::-1]}": tensor.t() if "*" in name else tensor for name, tensor in a.items()}
    learnt = learn(a | {"\nversion = 2": rand(2)}, b | {"\rdrop = true": rand(2)})
    assert tomllib.loads(learnt.text)["version"] == 1
    assert_converts(a, b)


def test_a_changed_prefix_is_one_line():
    a, _ = block(3, False)
    learnt = learn({f"module.{name}": tensor for name, tensor in a.items()}, a)
    assert tomllib.loads(learnt.text)["rename"] == {"module.*": "*"}


def test_wrappers_and_other_formats():
    a, b = block(2, True)
    stale = {name: tensor + 1 for name, tensor in a.items()}
    torch.save({"model": stale, "model_ema": a, "epoch": 3}, "a.pt")
    np.savez("b.npz", **{name: tensor.numpy() for name, tensor in b.items()})
    learnt = learn_recipe(open_checkpoint("a.pt"), open_checkpoint("b.npz"))
    assert "--root model_ema" in learnt.text
    assert not learnt.comparison.differs


@pytest.mark.parametrize("recipe", ["vit-hf-to-libai", "vit-hf-to-timm"])
def test_a_built_in_conversion_is_learnt(recipe):
    small_vit().save_pretrained("vit")
    source = open_checkpoint("vit")
    learnt = learn_recipe(source, remap_checkpoint(source, recipe))
    assert not learnt.comparison.differs
    assert learnt.text.count("\n") < 40


def test_hashes_do_not_depend_on_how_a_tensor_is_read(monkeypatch):
    tensor = open_checkpoint(saved({"w": rand(3, 5, 7)}, "a")).tensors["w"]
    whole = sketches.sketch(tensor)
    monkeypatch.setattr(sketches, "CHUNK", 4)
    pieced = sketches.sketch(tensor)
    assert [each.tolist() for each in pieced.anchors] == [each.tolist() for each in whole.anchors]


def test_it_can_be_cancelled():
    job = Job(give_way=lambda: job.cancel() if job.label == "Matching tensors" else None)
    with pytest.raises(Cancelled):
        job.run(lambda: learn(*block(2, True)))


def test_numbers_with_leading_zeros():
    def padded(layers):
        a = {f"layer_{i:02}.w": rand(3, 4) for i in range(layers)}
        return a, {f"h.{i + 1}.w": tensor for i, tensor in enumerate(a.values())}

    learn(*padded(3))
    assert_converts(*padded(12))


def test_pruned_weights():
    a = {name: torch.where(torch.rand(64, 64) < 0.05, rand(64, 64), 0) for name in "qkv"}
    learn(a, {"qkv": grouped(a.values(), 4).t()})
    dense = {name: rand(64, 64) for name in "qkv"}
    assert_converts(dense, {"qkv": grouped(dense.values(), 4).t()})


def test_a_quantised_weight_is_not_parted():
    def packed(*shape):
        return torch.randint(1 << 30, shape, dtype=torch.int32)

    a = {"fc.qweight": packed(4, 32), "fc.qzeros": packed(1, 4), "fc.scales": rand(1, 32).half(), "w": rand(4)}
    assert learn(a, {"x": a["w"], "y": a["fc.qweight"].t()}).unexplained == ["y"]


@pytest.mark.parametrize("seed", range(20))
def test_rules_take_only_their_own_tensors_however_the_names_overlap(seed):
    random = Random(seed)

    def name():
        return ".".join(random.choices(["a", "b", "0", "1", "2", "x1", "x2", "01"], k=random.randint(1, 4)))

    a = {name(): rand(4, 4) for _ in range(30)}
    b = {
        random.choice([old, f"p.{old}", old.replace("1", "2"), name()]): tensor.t() if random.random() < 0.2 else tensor
        for old, tensor in random.choices(list(a.items()), k=30)
    }
    assert learn(a, b).unexplained == []
    assert_converts(a, b)
