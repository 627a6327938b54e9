"""A learnt recipe converts another model of its architecture exactly, or refuses it."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import pytest
import torch
import transformers
from helpers import assert_same, convert, load, refusal
from learning_helpers import grouped, learn, paired, saved

from tensorloupe.engine import TensorloupeError, open_checkpoint, remap_checkpoint

rand = torch.randn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def converted(a, config=None):
    return convert(saved(a, "other", config), "learnt.toml")


@dataclass(frozen=True)
class Size:
    layers: int
    heads: int
    kv_heads: int
    head: int
    width: int
    inner: int
    experts: int

    @property
    def config(self):
        return {
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "hidden_size": self.width,
            "intermediate_size": self.inner,
            "num_local_experts": self.experts,
            "num_experts_per_tok": 2,
        }


def by_head(weight, heads):
    return weight.t().unflatten(1, (heads, -1))


ATTENTION = {
    "renamed": lambda q, k, v, s: {"wq": q, "wk": k, "wv": v},
    "joined": lambda q, k, v, s: {"qkv": torch.cat([q, k, v])},
    "grouped": lambda q, k, v, s: {"qkv": grouped([q, k, v], s.kv_heads)},
    "kv by head": lambda q, k, v, s: {"wq": q, "kv": grouped([k, v], s.kv_heads).t()},
    "kv on an axis": lambda q, k, v, s: {"wq": q, "kv": grouped([k, v], s.kv_heads).view(s.kv_heads, 2, s.head, -1)},
    "rotary": lambda q, k, v, s: {"wq": paired(q, s.heads), "wk": paired(k, s.kv_heads), "wv": v},
    "by head": lambda q, k, v, s: {"wq": by_head(q, s.heads), "wk": by_head(k, s.kv_heads), "wv": v},
}
# Each takes the gate, up and down weights of all experts, stacked.
EXPERTS = {
    "stacked": lambda g, u, d: {"gate": g, "up": u, "down": d},
    "fused": lambda g, u, d: {"gate_up": torch.cat([g, u], 1), "down": d},
    "fused and transposed": lambda g, u, d: {"gate_up": torch.cat([u, g], 1).mT, "down": d.mT},
    "alternating": lambda g, u, d: {"gate_up": torch.stack([g, u], 2).flatten(1, 2).mT, "down": d.mT},
    "flat": lambda g, u, d: {"gate": g.flatten(0, 1), "up": u.flatten(0, 1), "down": d.mT.flatten(0, 1)},
    "experts last": lambda g, u, d: {"gate": g.permute(1, 2, 0), "up": u.transpose(0, 1), "down": torch.cat([*d], 1)},
}


def model(size, attention, experts, backwards):
    a = {"embed.weight": rand(9, size.width)}
    b = {"embed.weight": a["embed.weight"]}
    for i in range(size.layers):
        q, k, v = (rand(heads * size.head, size.width) for heads in (size.heads, size.kv_heads, size.kv_heads))
        gate, up = rand(2, size.experts, size.inner, size.width)
        down = rand(size.experts, size.width, size.inner)
        same = {"attn.o.weight": rand(size.width, len(q)), "mlp.router.weight": rand(size.experts, size.width)}
        apart = {f"attn.{name}.weight": tensor for name, tensor in zip("qkv", (q, k, v), strict=True)}
        for e in range(size.experts):
            apart |= {f"mlp.experts.{e}.w{n}.weight": w[e] for n, w in ((1, gate), (2, down), (3, up))}
        fused = {f"attn.{name}.weight": tensor for name, tensor in ATTENTION[attention](q, k, v, size).items()}
        fused |= {f"mlp.experts.{name}": tensor for name, tensor in EXPERTS[experts](gate, up, down).items()}
        a |= {f"layers.{i}.{name}": tensor for name, tensor in (same | apart).items()}
        b |= {f"layers.{i}.{name}": tensor for name, tensor in (same | fused).items()}
    return (b, a) if backwards else (a, b)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("experts", EXPERTS)
def test_four_experts_teach_any_number(experts, backwards):
    example = Size(layers=2, heads=4, kv_heads=4, head=6, width=24, inner=10, experts=4)
    assert learn(*model(example, "joined", experts, backwards), example.config).unexplained == []
    for other in (replace(example, experts=8), replace(example, experts=1), Size(3, 6, 2, 8, 20, 14, 12)):
        a, b = model(other, "joined", experts, backwards)
        assert_same(converted(a, other.config), b)


def test_two_heads_are_not_taken_for_the_two_parts_of_a_join():
    example, other = Size(1, 4, 2, 6, 12, 5, 2), Size(1, 8, 4, 6, 12, 5, 2)
    learn(*model(example, "kv on an axis", "fused", False), example.config)
    a, b = model(other, "kv on an axis", "fused", False)
    assert_same(converted(a, other.config), b)


def test_an_axis_of_one_may_be_a_single_head_even_without_a_config():
    learn(*model(Size(1, 1, 1, 6, 12, 5, 2), "by head", "fused", False))
    assert "other sizes" in refusal(converted, model(Size(1, 2, 2, 6, 12, 5, 2), "by head", "fused", False)[0])


def random_size(random):
    """Return sizes from so few values that many of them coincide."""
    kv_heads, head = random.choice([1, 2, 3, 4]), random.choice([4, 6, 8])
    heads = kv_heads * random.choice([1, 1, 2, 3])
    width = random.choice([heads * head, heads * head, 4, 8, 12])
    inner = random.choice([width, 2 * width, 3, 4, 8])
    return Size(random.randint(1, 3), heads, kv_heads, head, width, inner, random.choice([1, 2, 3, 4, 4, 8]))


@pytest.mark.parametrize("seed", range(48))
def test_right_or_refused_whatever_sizes_coincide(seed):
    random = Random(seed)
    layout = random.choice([*ATTENTION]), random.choice([*EXPERTS]), random.random() < 0.5
    example = random_size(random)
    assert learn(*model(example, *layout), example.config).unexplained == []
    deeper = replace(example, layers=4)
    a, b = model(deeper, *layout)
    assert_same(converted(a, deeper.config), b)
    for _ in range(6):
        other = random_size(random)
        changes = random.choice([["experts"], ["inner"], ["width"], ["head"], ["heads", "kv_heads"], [*vars(other)]])
        other = replace(example, **{name: getattr(other, name) for name in changes})
        a, b = model(other, *layout)
        try:
            result = converted(a, other.config)
        except TensorloupeError:
            continue
        assert_same(result, b)


def transformers_model(family, folder, layers, experts, inner):
    """Save a model as transformers does, and return its tensors as they are in memory, and its config."""
    sizes = {"num_hidden_layers": layers, "hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2}
    if family == "mixtral":
        sizes |= {"num_local_experts": experts, "intermediate_size": inner}
    else:
        sizes |= {"num_experts": experts, "moe_intermediate_size": inner, "intermediate_size": 8}
    if family == "qwen2_moe":
        sizes |= {"shared_expert_intermediate_size": 8}
    config = transformers.AutoConfig.for_model(family, vocab_size=20, num_experts_per_tok=2, **sizes)
    network = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in network.parameters() if layers > 2 else ():  # The example is fresh, and the others are trained.
        parameter.data.normal_()
    network.save_pretrained(folder)
    return network.state_dict(), json.loads(Path(folder, "config.json").read_text())


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("family", ["mixtral", "qwen2_moe", "qwen3_moe"])
def test_transformers_experts_in_memory_and_on_disk(family, backwards):
    def pair(*sizes):
        in_memory, config = transformers_model(family, "disk", *sizes)
        return (load("disk"), in_memory, config) if backwards else (in_memory, load("disk"), config)

    learnt = learn(*pair(2, 4, 16))
    assert (learnt.unexplained, learnt.unused) == ([], []) and "stack('e')" in learnt.text
    for sizes in ((3, 8, 16), (3, 12, 6)):
        a, b, config = pair(*sizes)
        assert_same(converted(a, config), b)


@pytest.mark.parametrize("backwards", [False, True])
def test_stacked_layers(backwards):
    def pair(layers):
        stacked = {"blocks.kernel": rand(layers, 6, 4), "blocks.scale": rand(layers, 4)}
        apart = {f"h_{i}.weight": kernel.t() for i, kernel in enumerate(stacked["blocks.kernel"])}
        apart |= {f"h_{i}.norm": scale for i, scale in enumerate(stacked["blocks.scale"])}
        return (apart, stacked) if backwards else (stacked, apart)

    learn(*pair(4))
    a, b = pair(11)
    assert_same(converted(a), b)


def test_a_count_of_experts_that_nothing_gives_is_asked_for():
    def pair(experts):
        weights = rand(experts, 6, 10)
        return {"experts.w": weights.flatten(0, 1)}, {f"experts.{e}.w": weight for e, weight in enumerate(weights)}

    learn(*pair(4), {"num_attention_heads": 4})
    a, b = pair(8)
    assert "needs experts" in refusal(converted, a, {"num_attention_heads": 4})
    assert_same(convert("other", "learnt.toml", overrides={"experts": 8}), b)


@pytest.mark.parametrize("unused", [{}, {"layers.0.mask": rand(2)}])
def test_a_tensor_that_the_example_lacked_is_refused(unused):
    a, b = model(Size(1, 2, 2, 6, 12, 5, 2), "rotary", "fused", False)
    learn(a | unused, b)
    assert "no rule for layers.0.attn.q.bias" in refusal(converted, a | {"layers.0.attn.q.bias": rand(12)})


def layered(layers, name):
    """Return a model of this depth, and its tensors as `name(i, layers)` calls them; one without a name is left out."""
    a = {f"layers.{i}.w": rand(3, 4) for i in range(layers)} | {"head.w": rand(4)}
    return a, {name(i, layers): tensor for i, tensor in enumerate(a.values()) if name(i, layers)}


@pytest.mark.parametrize(
    "name",
    [
        lambda i, depth: f"net.{i}.w" if i < depth else f"net.{depth}.out",
        lambda i, depth: "out" if i == depth else f"{'down' if i < depth // 2 else 'up'}.{i}.w",
        lambda i, depth: f"net.{depth - 1 - i}.w" if i < depth else "out",
        lambda i, depth: f"net.{i}.w" if i < depth // 2 else None,
    ],
)
@pytest.mark.parametrize("depth", [2, 6])
def test_numbering_that_depends_on_the_depth_is_refused(name, depth):
    learn(*layered(4, name))
    a, b = layered(depth, name)
    try:
        result = converted(a)
    except TensorloupeError:
        return
    assert_same(result, b)


def test_padding_and_slices_fit_only_the_length_of_the_example():
    def pair(rows, width):
        a = {"embed": rand(rows, width), "head": rand(2 * rows, width)}
        return a, {"tok": torch.cat([a["embed"], torch.zeros(16 - rows, width)]), "out": a["head"][:17]}

    learn(*pair(13, 6))
    a, b = pair(13, 8)
    assert_same(converted(a), b)
    assert "only for a length of" in refusal(converted, pair(11, 6)[0])


def test_the_config_is_kept_only_for_the_same_architecture_and_gaps_are_said():
    a = {"w": rand(4, 4)}
    learn(a, {"x": a["w"]}, {"model_type": "one"}, {"model_type": "one"})
    assert remap_checkpoint(open_checkpoint("a"), "learnt.toml").config == {"model_type": "one"}
    learn(a, {"x": a["w"], "new": rand(3)}, {"model_type": "one"}, {"model_type": "another"})
    result = remap_checkpoint(open_checkpoint("a"), "learnt.toml")
    assert result.config is None and "does not make 1 tensor" in result.notes[0] and "config" in result.notes[1]
