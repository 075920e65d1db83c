"""Runs units on this machine."""

import functools
import os
from collections.abc import Mapping, Sequence

from rigrun.gpus.leases import Lease
from rigrun.gpus.pool import Pool
from rigrun.gpus.waiting import WaitCancelled
from rigrun.model import events
from rigrun.model.errors import RigrunError
from rigrun.model.events import Emit, Output
from rigrun.model.scope import Result as JobResult
from rigrun.model.units import counted
from rigrun.model.work import Cancel, Need
from rigrun.testing import placing
from rigrun.testing.interpreter import Interpreter
from rigrun.testing.outcomes import ended
from rigrun.testing.sessions import Observer, Session, open_session
from rigrun.testing.unit_run import UnitRun
from rigrun.testing.units import Result, Unit, UnitResult

JOB = "test"
_STEP = (1, "pytest")


def title_of(unit: Unit) -> str:
    placement, tests = unit.placement, unit.tests or ()
    details = [
        tests[0].partition("::")[2] if placement.is_for_one_test else "",
        counted(placement.ranks, "rank") * placement.topology,
        counted(len(tests), "test") * (bool(tests) and not placement.is_for_one_test),
        f"attempt {unit.attempt}" * (unit.attempt > 1),
    ]
    said = ", ".join(filter(None, details))
    return unit.source.name + f" ({said})" * bool(said)


class LocalExecutor:
    """`interpreters` has one for each environment group, and for "" the active one."""

    def __init__(self, pool: Pool, interpreters: Mapping[str, Interpreter]) -> None:
        self._pool = pool
        self._interpreters = interpreters
        self._refusal = functools.cache(pool.refusal)

    def refusal(self, need: Need) -> str:
        return self._refusal(need)

    def execute(self, spec: Unit, cancel: Cancel, emit: Emit) -> UnitResult:
        key, failures, has_started = spec.key, 0, False

        def started(lease: Lease | None) -> None:
            nonlocal has_started
            has_started = True
            gpus = tuple(gpu.for_event() for gpu in lease.gpus) if lease else ()
            emit(events.JobStarted(key, os.uname().nodename, gpus))
            emit(events.StepStarted(key, *_STEP))

        def survivors(names: Sequence[str]) -> None:
            fault = Result("error", f"could not end {', '.join(names)}")
            emit(ended(spec, spec.source.file, fault))

        observer = Observer(
            waiting=lambda reason: emit(events.JobWaiting(key, reason, for_gpus=True)),
            started=started,
            output=lambda data: emit(Output(key, _STEP[0], data)) if data else None,
            survivors=survivors,
        )
        interpreter, result = self._interpreters[spec.source.environment], UnitResult()
        try:
            with open_session(
                self._session(spec), interpreter, self._pool, cancel, observer
            ) as crew:
                run = UnitRun(spec, crew, self.refusal, emit)
                result, failures = run.run(), run.outcomes.failures
        except WaitCancelled:
            result = UnitResult(follow_ups=(spec,))
        except RigrunError as error:
            failures = 1
            for id in spec.tests or (spec.source.file,):
                emit(ended(spec, id, Result("error", error.problems[0].message, str(error))))
        state: JobResult = "failure" if failures else "cancelled" if cancel.reason else "success"
        if has_started:
            emit(events.StepEnded(key, *_STEP, state))
        emit(events.JobEnded(key, state))
        return result

    def _session(self, unit: Unit) -> Session:
        source, rules = unit.source, unit.rules
        order = {
            "task": "run",
            "arguments": list(rules.arguments),
            "file": source.file,
            "selectors": list(source.selectors),
            "kinds": list(source.kinds),
            # Or a file's distributed tests would take time with the square of their number.
            "only": list(unit.tests) if unit.tests and unit.known is None else None,
            "lenient": rules.for_plain_pytest,
            # With -x it stops by itself, unless its failure may yet be taken back.
            "keep_going": bool(rules.retries or rules.share or rules.listing),
        }
        return Session(
            title=f"test {title_of(unit)}",
            order=order,
            steps=source.steps,
            import_order=source.import_order,
            placement=unit.placement,
            need=placing.lease_for(unit, self.refusal),
            basetemp=rules.basetemp,
        )
