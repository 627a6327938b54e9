from collections import Counter

import pytest

from tensorloupe.engine.weights.layer_numbers import INDEX, LAYER_NUMBER
from tensorloupe.engine.weights.name_matching import likeness, longest_shared_run, prefix_votes, segment_distance


@pytest.mark.parametrize(
    ("name", "indexes", "layer"),
    [
        ("layers.12.experts.3.fc1.weight", ["12", "3"], "12"),
        ("encoder.4.mask", ["4"], "4"),
        ("head.0.weight", ["0"], None),
        ("lora_unet_down_blocks_2_proj.alpha", ["2"], None),
        ("fc1.weight", [], None),
    ],
)
def test_indexes_and_layer_numbers(name, indexes, layer):
    assert INDEX.findall(name) == indexes
    assert next(iter(LAYER_NUMBER.findall(name)), None) == layer


def test_a_prefix_wins_no_vote_by_a_last_segment_alone():
    votes = prefix_votes(["module.fc.weight", "module.fc.bias", "other.weight"], ["net.fc.weight", "net.fc.bias"])
    assert Counter((old, new) for old, new, _ in votes) == {("module.", "net."): 2}


def test_measures_of_likeness():
    assert likeness("attn.q.weight", "attn.query.weight") > likeness("attn.q.weight", "attn.key.weight")
    assert (longest_shared_run("ln norm", "layernorm"), longest_shared_run("ab", "ab")) == (4, 0)
    assert segment_distance("a.b.c", "a.x.c.d") == 3
