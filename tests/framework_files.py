"""The tiny models that scripts/frameworks/keras_samples.py wrote, and the values that their frameworks read."""

import shutil
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "data/keras-tensorflow-flax"


def copy(*patterns, to="."):
    Path(to).mkdir(parents=True, exist_ok=True)
    for path in (path for pattern in patterns for path in FOLDER.glob(pattern)):
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, Path(to, path.name))


def expected(name):
    return dict(np.load(FOLDER / "expected" / f"{name}.npz"))


def assert_values(tensors, name, tolerance=0):
    for key, array in expected(name).items():
        found = tensors[key].numpy()
        assert found.shape == array.shape, key
        np.testing.assert_allclose(found.astype(array.dtype), array, rtol=tolerance, atol=tolerance, err_msg=key)
