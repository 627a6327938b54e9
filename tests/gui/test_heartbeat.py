"""Work gives way to a window whose heartbeat is late. While a test blocks, no event is handled, so nothing beats."""

import threading

import pytest

from tensorloupe.engine.support import jobs
from tensorloupe.gui.services import heartbeat


@pytest.fixture
def start_work(user, monkeypatch):
    """Submit work that breathes once, and return the event that it sets afterwards."""

    def start(is_late, longest_wait):
        monkeypatch.setattr(heartbeat, "LATE_AFTER", -1 if is_late else 3600)
        monkeypatch.setattr(heartbeat, "LONGEST_WAIT", longest_wait)
        finished = threading.Event()

        def work():
            jobs.breathe()
            finished.set()

        user.window.worker.submit("long", work, lambda _: None)
        return finished

    return start


def test_work_waits_for_a_late_beat_and_goes_on_when_it_comes(user, start_work):
    finished = start_work(is_late=True, longest_wait=3600)
    assert not finished.wait(0.3)
    user.wait()
    assert finished.is_set()


def test_work_does_not_wait_while_the_beat_is_on_time(start_work):
    assert start_work(is_late=False, longest_wait=3600).wait(20)


def test_work_goes_on_if_the_beat_never_comes(start_work):
    assert start_work(is_late=True, longest_wait=0.01).wait(20)


def test_the_heart_beats_only_while_there_is_work(user, start_work):
    start_work(is_late=False, longest_wait=0.01)
    assert user.window.worker.heartbeat.isActive()
    user.wait()
    assert not user.window.worker.heartbeat.isActive()
