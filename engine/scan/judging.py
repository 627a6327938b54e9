"""Judging the pickles that a search finds, and setting picklescan's opinion of them beside ours."""

from collections.abc import Iterator

from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.scan import second_opinion
from tensorloupe.engine.scan.streams import Stream
from tensorloupe.engine.support.text import some

_ONLY_PICKLESCAN = "picklescan reads this name in the file."


class PickleJudge:
    """Judges the pickles of one model."""

    def __init__(self) -> None:
        self._alarms: set[str] | None = None  # These are the names that picklescan objects to, once there is a pickle.
        self._picklescan_saw_more = False

    def judge(self, stream: Stream) -> Iterator[ScanFinding]:
        """Yield our own findings about a pickle, and those that come from picklescan's reading of it."""
        alarms = _alarms_in(stream)
        if stream.is_judged or alarms:
            self._alarms = alarms | (self._alarms or set())
        if stream.is_judged:
            yield from self._own_findings(stream)
            for name in stream.pickle.globals:
                alarms -= {name.name, f"{name.module}.{name.attribute}"}
        # A name that picklescan saw and we did not judge means that the two read the bytes differently.
        for alarm in sorted(alarms):
            if "unknown" not in alarm:
                self._picklescan_saw_more = True
                yield ScanFinding("unverified", alarm, _ONLY_PICKLESCAN, None, stream.where)

    def _own_findings(self, stream: Stream) -> Iterator[ScanFinding]:
        from tensorloupe.engine.scan import vetting  # A safetensors file does not need it.

        pickle, where = stream.pickle, stream.where
        yield from vetting.vet(pickle, where, stream.is_scripted)
        if pickle.error:
            yield ScanFinding("unreadable", where, f"It breaks off: {pickle.error}.", None, where)
        elif pickle.doubt:
            yield ScanFinding("unverified", where, f"It is ambiguous: {pickle.doubt}.", None, where)

    def second_opinion(self, is_dangerous: bool) -> str | None:
        """Return picklescan's opinion as text, with the reason if it is overruled, or None if there was no pickle."""
        if self._alarms is None:
            return None
        if not self._alarms:
            return "picklescan finds nothing from its denylist."
        objection = f"picklescan objects to {some(sorted(self._alarms))}."
        if is_dangerous or self._picklescan_saw_more:
            return objection
        reason = "it goes by the name alone, and the arguments here are judged on their own"
        if any("unknown" in name for name in self._alarms):
            reason = 'it objects to any name that it cannot resolve or that has "unknown" in it'
        return f"{objection} It is overruled: {reason}."


def _alarms_in(stream: Stream) -> set[str]:
    """Return the names in a pickle that picklescan objects to."""
    pickle = stream.pickle
    alarms = second_opinion.alarms(pickle.source, pickle.start, stream.opinion_end())
    if not stream.is_judged:  # Bytes that are no pickle are bound to have names that it cannot resolve.
        return {name for name in alarms if "unknown" not in name}
    if stream.opinion_end() < pickle.end:  # It has read only the start, so it is asked about the names that we read.
        alarms |= {name.name for name in pickle.globals if second_opinion.is_denied(name.module, name.attribute)}
    return alarms
