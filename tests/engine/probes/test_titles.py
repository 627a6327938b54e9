import pytest

from tensorloupe.engine.probes.identity import closed


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("YOLOv8 {}", "YOLOv8"),
        ("ESRGAN upscaler, {}", "ESRGAN upscaler"),
        ("ControlNet for {}", "ControlNet"),
        ("{}", "Diffusion model"),
    ],
)
def test_only_a_diffusion_model_is_called_one(title, expected):
    assert closed(title) == expected
