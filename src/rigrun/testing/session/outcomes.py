"""Announces a unit's results, and keeps back those that another unit may better."""

from collections.abc import Callable, Sequence

from msgspec import structs

from rigrun.model import events
from rigrun.model.events import Emit
from rigrun.model.measurements import Hardware
from rigrun.testing.select import more_gpus
from rigrun.testing.select.placement import Refusal
from rigrun.testing.session.running import RunningSession
from rigrun.testing.session.second_tries import (
    CROWDING,
    Circumstances,
    further_attempts,
    name_skip,
    set_apart,
    why_again,
)
from rigrun.testing.units import (
    DEFERRED_STAGE,
    FAILING,
    Lessons,
    Listed,
    Measured,
    Result,
    Trait,
    Unit,
)

Keep = Callable[[str, Measured], None]  # Gets a test's id, and what it measured.

_PASSING = ("passed", "xpassed", "xfailed")
# What it shows of a file if a second try for one of these reasons ends better.
_TRAITS: dict[str, Trait] = {
    "order": "ordered",
    "out-of-memory": "whole-card",
    "timeout": "whole-card",
    "port": "solo",
    "worker": "first-worker",
}


class Outcomes:
    def __init__(self, unit: Unit, session: RunningSession, emit: Emit, keep: Keep | None) -> None:
        self.unit = unit  # UnitRun adds what the session finds out.
        self.failures = 0  # In any attempt.
        self.superseded_failures = 0  # Those of them that do not count.
        self.measured: dict[str, Measured] = {}
        self.transcripts: dict[str, bytes] = {}
        self.passed: list[tuple[str, str]] = []
        self.lessons = Lessons()
        # If a probe can follow: the results that count unless it does better.
        self.for_probe: dict[str, Result] | None = None
        self._keep = keep or self.measured.__setitem__
        self._session = session
        self._emit = emit
        self._again: dict[str, list[str]] = {}  # Ids, by why they get another attempt.
        self._sizes: dict[str, int] = {}
        self._deferred: list[str] = []

    def why_again(self, test: Listed, result: Result, *, lacks_predecessors: bool = False) -> str:
        session = self._session
        if session.cancel.reason or result.outcome in _PASSING:
            return ""
        facts = Circumstances(
            session.is_sharing,
            session.has_waited_for_port,
            lacks_predecessors,
            test.marks.uses_worker_id,
        )
        return why_again(test.id, result, self.unit, facts)

    def take(self, test: Listed, result: Result, *, lacks_predecessors: bool) -> None:
        """For a test that this session has run."""
        is_in_prelude = test.id in self.unit.prelude
        if result.outcome == "skipped" and not is_in_prelude and self._keep_back(test, result):
            return
        # A test that was crowded out has not left behind what it would under pytest.
        lacks_predecessors |= not CROWDING.isdisjoint(self._again)
        why = self.why_again(test, result, lacks_predecessors=lacks_predecessors)
        has_crashed = not result.transcript and result.outcome != "not-run"
        if why in CROWDING:
            self._again.setdefault(why, [])
        elif has_crashed or result.has_ruined_cuda:
            self.unit = structs.replace(self.unit, crashed=self.unit.crashed | {test.id})
        if is_in_prelude:
            return
        if not why:
            self._learn(test, result)
        self.report(test.id, result, test.line, superseded=why)

    def _keep_back(self, test: Listed, result: Result) -> bool:
        unit = self.unit
        if self._session.cancel.reason:
            return False
        is_free = not test.marks.has_explicit_need
        if result.skip == "dependency" and unit.stage[0] < DEFERRED_STAGE:
            self._deferred.append(test.id)
        elif size := more_gpus.next_size(test, result, unit):
            self._sizes[test.id] = size
        elif result.skip == "decorator" and self.for_probe is not None and is_free:
            if self.why_again(test, result):
                return False
            self._learn(test, result)
            self.for_probe[test.id] = result
        else:
            return False
        return True

    def _learn(self, test: Listed, result: Result) -> None:
        unit, lessons = self.unit, self.lessons
        lessons.seconds[test.position] = round(result.seconds, 3)
        if result.outcome in _PASSING and unit.superseded in _TRAITS:
            lessons.traits.add(_TRAITS[unit.superseded])
        elif result.outcome == "skipped" and unit.superseded in _TRAITS:
            lessons.skips.add(name_skip(test.id, result))
        count, source = unit.placement.need.count, unit.source
        has_grown = source.may_grow and count > source.need.count and "ordered" not in unit.traits
        if has_grown and not test.marks.has_explicit_need and result.outcome != "not-run":
            # Another cause of a skip, such as a missing package, may be gone by the next run.
            lessons.gpus[test.id] = 0 if result.asks_for_more else count

    def report(
        self, id: str, result: Result, line: int | None = None, *, superseded: str = ""
    ) -> None:
        unit = self.unit
        if result.outcome in FAILING:
            self._session.group.confirm()
        if unit.retries_used and result.outcome in ("passed", "xpassed"):
            result = structs.replace(result, outcome="flaky")
        elif unit.retries_used and result.outcome in ("skipped", "xfailed") and not superseded:
            message = f"it failed, and on a retry it was {result.outcome}: {result.message}"
            result = structs.replace(result, outcome="failed", message=message, transcript=b"")
        self.failures += result.outcome in FAILING
        self.lessons.has_failed |= result.outcome in FAILING
        if superseded:
            self.superseded_failures += result.outcome in FAILING
            self._again.setdefault(superseded, []).append(id)
        else:
            self.transcripts[id] = result.transcript
        if result.outcome in ("passed", "flaky"):
            if result.measured:
                self._keep(id, self._placed(result.measured))
            if result.dependency is not None:
                self.passed.append((id, result.dependency))
        gpus = self._session.gpus
        self._emit(ended(unit, id, result, line=line, gpus=gpus, superseded=superseded))

    def _placed(self, measured: Measured) -> Measured:
        group = self.unit.source.environment
        return structs.replace(
            measured,
            parameters=measured.parameters | ({"environment": group} if group else {}),
            hardware=Hardware.of([gpu.model for gpu in self._session.gpus]),
        )

    def set_apart(self, unit: Unit) -> Unit:
        """For a unit that goes on where this one has ended."""
        return set_apart(unit, self._again)

    def follow_ups(self, ran: Sequence[str], refusal: Refusal) -> list[Unit]:
        unit = self.unit
        units = further_attempts(unit, self._again, ran, refusal)
        units += more_gpus.with_more_gpus(unit, self._sizes)
        return units + self._deferred_units(set(ran))

    def _deferred_units(self, ran: set[str]) -> list[Unit]:
        """They take turns with those of the file's other sessions, in the order of the file."""
        unit, first = self.unit, 0
        turns: dict[str, int] = {}
        for at, test in enumerate(unit.listed, 1):
            first = first if test.id in ran else at
            turns[test.id] = first
        groups: dict[int, list[str]] = {}
        for id in self._deferred:
            groups.setdefault(turns.get(id, len(turns)), []).append(id)
        return [
            structs.replace(
                unit.followed_by(ids), stage=(DEFERRED_STAGE, f"{unit.source.name} {turn:09}")
            )
            for turn, ids in groups.items()
        ]


def ended(
    unit: Unit,
    id: str,
    result: Result,
    *,
    line: int | None = None,
    gpus: tuple[events.LeasedGpu, ...] = (),
    superseded: str = "",
) -> events.TestEnded:
    return events.TestEnded(
        unit.key,
        id,
        unit.source.file,
        result.outcome,
        seconds=result.seconds,
        message=result.message,
        text=result.text,
        output=result.output,
        line=result.line or line,
        gpus=gpus,
        ranks=result.ranks,
        environment=unit.source.environment,
        properties=result.properties,
        warnings=result.warnings,
        attempt=unit.attempt,
        superseded=superseded,
    )
