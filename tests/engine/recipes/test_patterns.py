"""Which patterns are matched without a clock, and that those which could take long still have one."""

import pytest

from tensorloupe.engine import TensorloupeError
from tensorloupe.engine.recipes import patterns


@pytest.mark.parametrize("text", ["model.layers.{i}.experts.{j}.w{k=#}.weight", "[vit.]*.(q|k|v).{kind=weight|bias}"])
def test_an_ordinary_pattern_needs_no_clock(text):
    assert patterns._backtracks_little(patterns.pattern(text).tokens)


@pytest.mark.parametrize("text", ["{a=*}.{b=*}.x", "{a}{b}{c}x", "(#)(#)(#)x", "[a]" * 40 + "x", "{a}_{b}_x"])
def test_an_ambiguous_pattern_is_timed(text):
    assert not patterns._backtracks_little(patterns.pattern(text).tokens)


def test_a_match_that_takes_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.01)
    with pytest.raises(TensorloupeError, match="too long"):
        patterns.pattern("(a|aa)" * 60 + "(b|c)").match("a" * 100)


def test_a_template_keeps_its_percent_signs():
    assert patterns.fill("%s.{i}%.*", {"i": 1, "rest": "%d"}.get) == "%s.1%.%d"


@pytest.mark.parametrize("name", ["vit.x.3.q.weight", "a.b.12.k.bias", "x.0..bias"])
def test_a_name_that_matches_has_the_required_texts(name):
    pattern = patterns.pattern("[vit.]*.{i=#}.(q|k|).{kind=weight|bias}")
    assert pattern.match(name) is not None
    assert ["weight", "bias"] in pattern.required_texts()
    assert all(any(text in name for text in texts) for texts in pattern.required_texts())


def test_a_capture_without_a_proper_name_is_refused_before_any_match():
    with pytest.raises(ValueError, match="no proper name"):
        patterns.pattern("layers.{1st}.weight")
