import random
from pathlib import Path

import pytest
import samples
from fuzz.exercise import exercise
from helpers import verdict

from tensorloupe.engine import open_checkpoint

CASES = [case for case in sorted(Path(__file__).parent.glob("cases/*")) if not case.name.startswith("differential")]


@pytest.mark.parametrize("format", [*samples.WRITERS, *samples.WRAPPERS])
def test_cuts_and_changed_bytes_end_in_a_result_or_our_error(format):
    (samples.WRITERS | samples.WRAPPERS)[format](Path("sound"))
    assert (open_checkpoint("sound").format, open_checkpoint("sound").problems) == (
        samples.WRAPPED_FORMATS.get(format, format),
        (),
    )
    sound, chance = Path("sound").read_bytes(), random.Random(0)
    for number in range(30):
        data = bytearray(sound)
        for _ in range(3):
            data[chance.randrange(len(data))] = chance.randrange(256)
        Path(f"changed{number}").write_bytes(data)
        Path(f"cut{number}").write_bytes(sound[: chance.randrange(len(sound.rstrip(b"\0")) - 32)])
        exercise(f"changed{number}")
        exercise(f"cut{number}")
        assert verdict(f"cut{number}").verdict != "safe" or format == "onnx"  # a protobuf may end after any field


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name[:24])
def test_what_the_fuzzer_found(case):
    path = Path(".metadata" if case.name.startswith("distributed") else "input")
    path.write_bytes(case.read_bytes())
    if case.name.startswith(("executorch", "openvino", "coreml")):
        samples.put_runtime_data(path)
    exercise(path)
    assert verdict(path).verdict != "safe" or not open_checkpoint(path).problems
