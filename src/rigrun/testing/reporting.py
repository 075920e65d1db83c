"""Passes each unit's reports on to the controlling session, once they are known to count."""

import marshal
from collections.abc import Callable, Mapping

from msgspec import structs

from rigrun.model import events
from rigrun.model.events import Emit, Event, Output
from rigrun.model.work import Cancel
from rigrun.testing.discover.controller import ControllerFailed, ControllerSession
from rigrun.testing.discover.findings import Discovered
from rigrun.testing.session.executor import UnitExecutor
from rigrun.testing.units import Stop, Unit, UnitResult

_MARSHAL_VERSION = 4
_AS_PYTEST = {"flaky": "passed", "too-small": "skipped"}


class Reporter:
    """`on_stop` is told when a test or a hook ends the run, or the controller fails."""

    def __init__(
        self,
        executor: UnitExecutor,
        controller: ControllerSession | None,
        found: Mapping[str, Discovered],
        workers: int,
        on_stop: Callable[[str], None],
    ) -> None:
        self.stop: Stop | None = None
        self.has_lost_output = False  # A session that ran tests has ended without its summary.
        self._executor = executor
        self._controller = controller
        self._found = found
        self._workers = workers
        self._on_stop = on_stop
        self._results: dict[str, list[events.TestEnded]] = {}  # By key, until they are passed on.

    def read(self, event: Event | Output) -> None:
        if (
            isinstance(event, events.TestEnded)
            and not event.superseded
            and event.outcome != "not-run"
        ):
            self._results.setdefault(event.key, []).append(event)

    def execute(self, unit: Unit, cancel: Cancel, emit: Emit) -> UnitResult:
        """See Execute."""
        id, controller = f"gw{unit.worker}", self._controller
        given = self._found[unit.source.environment].workerinput
        count = max(self._workers, unit.worker + 1)
        result = UnitResult()
        try:
            own = controller.add_worker(id, count) if controller else b""
            names = marshal.dumps(
                {"workerid": id, "workercount": count, "testrunuid": unit.rules.id},
                _MARSHAL_VERSION,
            )
            unit = structs.replace(unit, workerinput=tuple(filter(None, (given, names, own))))
            result = self._executor.execute(unit, cancel, emit)
            self._replay(unit.key, id, result)
        except ControllerFailed:
            self._on_stop("the failure of the controlling pytest session")
        stop = (result.summary and result.summary.stop) or (controller and controller.stop)
        if stop and not self.stop:
            self.stop = stop
            self._on_stop(f"pytest.exit: {stop.message}" if stop.kind == "exit" else stop.message)
        return result

    def _replay(self, key: str, id: str, result: UnitResult) -> None:
        summary, results = result.summary, self._results.pop(key, [])
        self.has_lost_output |= result.was_lost or (result.has_run_tests and not summary)
        if not self._controller:
            return
        transcripts = dict(result.transcripts)
        items: list[object] = [summary.transcript] if summary and summary.transcript else []
        items += (transcripts.pop(each.id, b"") or _verdict(each) for each in results)
        has_ended = summary or result.has_run_tests
        output = summary.workeroutput if summary else None
        self._controller.replay(id if has_ended else "", items, output)

    def flush(self) -> None:
        """For the results that no unit has given."""
        left = [_verdict(each) for results in self._results.values() for each in results]
        self._results.clear()
        if self._controller and left:
            self._controller.replay("", left, None)


def _verdict(event: events.TestEnded) -> tuple[object, ...]:
    """What the controller makes reports of, where pytest has made none."""
    ranks = (
        f"rank {each.rank}: {each.text or each.message or each.outcome}" for each in event.ranks
    )
    text = "\n\n".join(filter(None, (event.message, event.text, *ranks)))
    return (
        event.id,
        _AS_PYTEST.get(event.outcome, event.outcome),
        text,
        event.line or 1,
        event.seconds,
        event.properties,
    )
