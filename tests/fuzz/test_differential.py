import ctypes
import random
import sys
from pathlib import Path

import pytest
from fuzz.differential import CALL, ODD_PREFIXES, check, random_stream, write_model

IS_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")


@pytest.fixture
def model():
    write_model("m")
    return "m"


@pytest.mark.parametrize("oddity", ODD_PREFIXES)
def test_the_scan_follows_python_past(oddity, model):
    assert check(ODD_PREFIXES[oddity] + CALL + b".", model)


def test_a_last_line_needs_no_newline(model):
    assert check(b"(inoted\ncallX", model)


@pytest.mark.skipif(IS_WINE, reason="Python's unpickler asks for terabytes, and Wine runs out of memory granting them.")
@pytest.mark.parametrize("seed", range(4))
def test_random_streams(seed, model):
    chance = random.Random(seed)
    assert sum(check(random_stream(chance), model) for _ in range(1000)) > 150


def test_what_the_fuzzer_found(model):
    for case in Path(__file__).parent.glob("cases/differential-*"):
        check(case.read_bytes(), model)
