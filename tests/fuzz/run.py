"""Fuzz our parsers, guided by coverage: python run.py [SECONDS for each family] [FAMILY...]

An input that fails is left in `cases/`, where the tests replay it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

HERE = Path(__file__).resolve().parent
WORK = Path(tempfile.gettempdir(), "tensorloupe-fuzz")
RUNTIME_SEEDS = {
    "tflite": ["model.tflite", "custom.tflite", "model.ort"],
    "executorch": ["model.pte", "external.pte", "xnnpack.pte", "_default_external_constant.ptd"],
    "openvino": ["model.xml"],
    "coreml": ["network.mlmodel", *(f"iOS{n}.mlpackage/Data/com.apple.CoreML/model.mlmodel" for n in (16, 18))],
}
FAMILIES = {
    "pickle": ["pickle", "torch-legacy", "torch-tar"],
    "zip": ["torch-zip", "torchscript", "torch-mobile", "torch-export", "npz"],
    "archive": ["nemo", "gzip", "joblib", "torch-package"],
    "flatbuffer": ["torch-mobile-flatbuffer"],
    "onnx": ["onnx"],
    "headers": ["safetensors", "gguf", "npy"],
    "keras": ["keras", "keras-h5"],
    "tensorflow": ["tf-checkpoint", "tf-graph"],
    "flax": ["flax"],
    **{family: [] for family in RUNTIME_SEEDS},
    "distributed": [],
    "differential": [],  # against Python's own unpicklers
}


def write_seeds(family):
    sys.path.insert(0, str(HERE.parent))
    import framework_files
    import samples
    import torch.distributed.checkpoint as distributed

    seeds = WORK / family / "corpus"
    seeds.mkdir(parents=True, exist_ok=True)
    for name in FAMILIES[family]:
        (samples.WRITERS | samples.WRAPPERS)[name](seeds / name)
        if name.startswith("torch") and zipfile.is_zipfile(seeds / name):  # deflated members would not survive a change
            samples.rezip(seeds / name, seeds / f"{name}-stored")
    if family == "tensorflow":  # An index finds its data file, and a SavedModel its variables, beside the input.
        shutil.copytree(
            framework_files.FOLDER / "saved_model/variables", WORK / family / "variables", dirs_exist_ok=True
        )
        shutil.copyfile(
            framework_files.FOLDER / "sliced.ckpt.data-00000-of-00001", WORK / family / "input.data-00000-of-00001"
        )
        for number, name in enumerate(["sliced.ckpt.index", "writes_files/saved_model.pb"]):
            shutil.copyfile(framework_files.FOLDER / name, seeds / f"seed{number}")
    if family in RUNTIME_SEEDS:
        for number, name in enumerate(RUNTIME_SEEDS[family]):
            shutil.copyfile(samples.RUNTIMES / name, seeds / f"seed{number}")
        samples.put_runtime_data(WORK / family / "input")
    if family == "differential":
        import differential

        differential.write_model(WORK / family / "model")
        for number, prefix in enumerate(differential.SHORT_PREFIXES):
            (seeds / f"prefix{number}").write_bytes(prefix + differential.CALL + b".")
    if family == "distributed":
        state = {"model": samples.weights(), "epoch": 1}
        distributed.save(state, checkpoint_id=WORK / family / "model", no_dist=True)
        (seeds / "table").write_bytes((WORK / family / "model/.metadata").read_bytes())


def fuzz(family, seconds):
    import atheris

    with atheris.instrument_imports(include=["tensorloupe"]):
        from tensorloupe.engine import readers, scan

        for package in (readers, scan):
            for module in walk_packages(package.__path__, f"{package.__name__}."):
                if not module.name.endswith("_process"):  # That is a helper's program, which confines its process.
                    import_module(module.name)
        import differential
        from exercise import exercise

    path = WORK / family / ("model/.metadata" if family == "distributed" else "input")

    def one(data):
        if family == "differential":
            differential.check(data, WORK / family / "model")
            return
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        exercise(path)

    options = [
        f"-max_total_time={seconds}",
        "-timeout=25",
        "-rss_limit_mb=2000",
        f"-artifact_prefix={HERE}/cases/{family}-",
    ]
    if family == "differential":  # Python's unpicklers reserve whatever length a pickle declares, and never touch it.
        options.append("-malloc_limit_mb=2000000000")
    atheris.Setup([sys.argv[0], str(WORK / family / "corpus"), "-verbosity=0", "-print_final_stats=1", *options], one)
    atheris.Fuzz()


if __name__ == "__main__":
    if family := os.environ.get("FUZZ_FAMILY"):
        fuzz(family, sys.argv[1])
    seconds, *families = sys.argv[1:] or ["600"]
    (HERE / "cases").mkdir(exist_ok=True)
    failed = []
    for family in families or FAMILIES:
        write_seeds(family)
        print(f"Fuzzing {family} for {seconds} s", flush=True)
        if subprocess.run([sys.executable, __file__, seconds], env=os.environ | {"FUZZ_FAMILY": family}).returncode:
            failed.append(family)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
