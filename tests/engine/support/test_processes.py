"""Running a function in another process."""

import importlib
import os
import threading
from pathlib import Path

import pytest

from tensorloupe.engine.support import jobs, processes

FUNCTIONS = """
import os, time

def halves(number: int) -> tuple[int, int]:
    print("This is not an answer.", flush=True)
    if number < 0:
        os._exit(1)
    return 100 // number, os.getpid()

def never_ends() -> None:
    time.sleep(600)
"""


@pytest.fixture
def functions(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("site")
    (folder / "elsewhere.py").write_text(FUNCTIONS)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return importlib.import_module("elsewhere")


def test_results_come_in_order_and_a_failure_spoils_only_its_own(functions):
    first, failed, unsent, *others = processes.call_each(functions.halves, [[1], [0], [object()], [2], [4], [5]])
    assert isinstance(failed, processes.NoAnswer) and isinstance(unsent, processes.NoAnswer)
    assert [quotient for quotient, _ in (first, *others)] == [100, 50, 25, 20]
    assert os.getpid() not in [process_id for _, process_id in (first, *others)]


def test_a_process_that_dies_gives_no_answer(functions):
    assert isinstance(processes.call(functions.halves, -1), processes.NoAnswer)


def test_nothing_is_imported_from_the_working_folder(functions):
    Path("msgspec.py").write_text("open('ran', 'w')")
    assert processes.call(functions.halves, 10)[0] == 10
    assert not Path("ran").exists()


def test_a_call_can_be_cancelled(functions):
    job = jobs.Job()
    threading.Timer(0.1, job.cancel).start()
    with pytest.raises(jobs.Cancelled):
        job.run(lambda: processes.call(functions.never_ends))
