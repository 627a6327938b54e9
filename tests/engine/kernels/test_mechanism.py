import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tensorloupe.engine.kernels import cache, compiler, helper_process, processor, translations
from tensorloupe.engine.kernels.language import Kernel
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

HERE = Path(__file__).parent


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setenv("PYTHONPATH", _search_path())
    import example_kernels

    return example_kernels


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORLOUPE_KERNEL_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def _search_path():
    return os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))


def doubled(examples):
    """Load the kernel afresh, as a new process would, and run it."""
    out = np.empty(100, np.float32)
    Kernel(examples.scale.function)(np.arange(100, dtype=np.float32), 2.0, out)
    return out.tolist() == list(range(0, 200, 2))


def test_arguments_and_results(examples):
    rows = np.arange(600, dtype=np.uint16).reshape(3, 200)
    assert examples.row_sum(rows, 1, False) == rows[1].sum()
    assert examples.row_sum(rows, 2, True) == -int(rows[2].sum())
    assert doubled(examples)


def test_nothing_is_reached_out_of_bounds(examples):
    rows, values = np.zeros((3, 200), np.uint16), np.zeros(8, np.float32)
    with pytest.raises(IndexError):
        examples.row_sum(rows, 3, False)
    with pytest.raises(IndexError):
        examples.scale(values, 1.0, np.empty(7, np.float32))
    for wrong in (rows.astype(np.uint8), rows[0], rows.T, rows.astype(">u2")):
        with pytest.raises(TypeError):
            examples.row_sum(wrong, 0, False)


def test_a_kernel_that_needs_a_runtime_is_refused(examples):
    with pytest.raises(TensorloupeError, match="could not compile example_kernels:allocate"):
        examples.allocate(3)


def test_the_caller_never_imports_numba(examples):
    script = "import sys, numpy, example_kernels as e; print(e.row_sum(numpy.ones((1, 5), 'u2'), 0, False), "
    script += "'numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["5.0", "False"]


def test_only_a_missing_or_damaged_file_is_compiled_again(examples, own_cache, monkeypatch):
    compiled = []
    compile_kernel = helper_process.compile_kernel
    monkeypatch.setattr(helper_process, "compile_kernel", lambda name: compiled.append(name) or compile_kernel(name))
    assert doubled(examples) and doubled(examples) and len(compiled) == 1
    [file] = own_cache.iterdir()
    intact = file.read_bytes()
    file.write_bytes(intact[:200] + bytes([intact[200] ^ 1]) + intact[201:])
    assert doubled(examples) and doubled(examples) and len(compiled) == 2


def test_processes_that_start_at_once_share_the_cache(examples, own_cache):
    script = "import numpy, example_kernels as e; print(e.row_sum(numpy.ones((1, 5), 'u2'), 0, False))"
    started = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [process.communicate()[0].strip() for process in started] == ["5.0"] * 3
    assert len(list(own_cache.iterdir())) == 1 and cache.read(examples.row_sum.name)


def test_numbas_settings_beside_a_model_are_ignored(examples, own_cache):
    Path(".numba_config.yaml").write_text("disable_jit: 1")
    assert doubled(examples)


def test_an_unwritable_cache_costs_only_time(examples, own_cache):
    own_cache.write_text("A file is in the folder's place.")
    assert doubled(examples)


def test_compiling_can_be_cancelled(examples, own_cache):
    breaths = []

    def cancel_once_waiting():
        breaths.append(1)
        job.cancelled = len(breaths) > 1

    job = jobs.Job(cancel_once_waiting)
    with pytest.raises(jobs.Cancelled):
        job.run(lambda: doubled(examples))
    assert not own_cache.exists()


@pytest.mark.skipif(not processor.host().converts_float16, reason="Such a processor has no use for them.")
def test_every_kernel_comes_translated_for_any_processor():
    with zipfile.ZipFile(translations.PATH) as archive:
        assert archive.comment == translations.source_digest(), "Run `make kernels`."
        assert set(archive.namelist()) == {kernel.name for kernel in compiler.all_kernels()}
        modules = [translations.read(name) for name in archive.namelist()]
    if None in modules:
        pytest.skip("This LLVM is older than the one that wrote them.")
    assert not any(re.search(r"llvm\.x86|target-cpu|target-features|pickle", str(module)) for module in modules)


@pytest.mark.parametrize("fault", ["absent", "damaged", "outdated", "unreadable"])
def test_an_unusable_translation_is_passed_over(fault, monkeypatch):
    name = "tensorloupe.engine.kernels.bins:count_into_bins"
    with zipfile.ZipFile(translations.PATH) as own, zipfile.ZipFile("other.zip", "w") as other:
        other.comment = b"0" if fault == "outdated" else own.comment
        other.writestr(name, own.read(name)[: 100 if fault == "unreadable" else None])
    if fault == "damaged":
        Path("other.zip").write_bytes(Path("other.zip").read_bytes().replace(b"run_kernel", b"ran_kernel"))
    monkeypatch.setattr(translations, "PATH", Path("none.zip" if fault == "absent" else "other.zip"))
    assert translations.read(name) is None


def test_warming_stops_at_once_if_nothing_can_be_kept(own_cache):
    own_cache.write_text("A file is in the folder's place.")
    assert subprocess.check_output([sys.executable, "-m", "tensorloupe.engine.kernels.compiler"]) == b""
