"""Runs a unit in its session, and tells of it as a job."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from msgspec import structs

from rigrun.execution.allocation import PREEMPTED, REQUEUED, Allocation
from rigrun.model import events
from rigrun.model.errors import RigrunError
from rigrun.model.events import Emit, LeasedGpu, Output
from rigrun.model.gpu_use import as_hardware_failure
from rigrun.model.scope import Result as JobResult
from rigrun.model.units import counted
from rigrun.model.work import Cancel, Need, WaitCancelled
from rigrun.testing.inputs.facts import Inputs
from rigrun.testing.select import more_gpus
from rigrun.testing.select.assignment import function_of
from rigrun.testing.select.placement import Refusal, lease_for
from rigrun.testing.session.outcomes import Keep, ended
from rigrun.testing.session.running import Preempted, RunningSession
from rigrun.testing.session.start import START_UP, Observer, SessionSpec
from rigrun.testing.session.unit_run import UnitRun
from rigrun.testing.units import Result, Unit, UnitResult

JOB = "test"
_STEP = (1, "pytest")


class UnitExecutor(Protocol):
    """See Executor."""

    def refusal(self, need: Need, nodes: int = 1, /) -> str: ...

    def execute(self, spec: Unit, cancel: Cancel, emit: Emit) -> UnitResult: ...


def title_of(unit: Unit) -> str:
    placement, tests = unit.placement, unit.tests or ()
    details = []
    if unit.probe:
        details.append(f"as if with {counted(unit.probe.gpus, 'GPU')}")
    elif placement.is_for_one_test and tests:
        details.append(tests[0].partition("::")[2])
    if placement.topology:
        details.append(counted(placement.ranks * placement.nodes, "rank"))
    if placement.nodes > 1:
        details.append(counted(placement.nodes, "node"))
    if tests and not placement.is_for_one_test:
        details.append(counted(len(tests), "test"))
    elif unit.part and unit.tests is None:
        details.append("a part")
    if unit.attempt > 1:
        details.append(f"attempt {unit.attempt}")
    return f"{unit.source.name} ({', '.join(details)})" if details else unit.source.name


def run_unit(
    unit: Unit,
    opening: Callable[[Observer], AbstractContextManager[RunningSession]],
    refusal: Refusal,
    cancel: Cancel,
    emit: Emit,
    keep: Keep | None = None,
) -> UnitResult:
    """With `keep`, what tests measure goes there at once, and not into the result."""
    key, failures, superseded, has_started = unit.key, 0, 0, False

    def started(gpus: tuple[LeasedGpu, ...], nodes: str) -> None:
        nonlocal has_started
        has_started = True
        emit(events.JobStarted(key, nodes or os.uname().nodename, gpus, nodes))
        emit(events.StepStarted(key, *_STEP))

    def survivors(names: Sequence[str]) -> None:
        fault = Result("error", f"could not stop {', '.join(names)}")
        emit(ended(unit, unit.source.file, fault))

    observer = Observer(
        waiting=lambda reason: emit(events.JobWaiting(key, reason, for_gpus=True)),
        started=started,
        output=lambda data: emit(Output(key, _STEP[0], data)) if data else None,
        survivors=survivors,
        warning=lambda text: emit(events.Annotation("warning", text, key)),
    )
    result, running = UnitResult(), None
    try:
        with opening(observer) as running:
            run = UnitRun(unit, running, refusal, emit, keep)
            result, failures = run.run(), run.outcomes.failures
            superseded = run.outcomes.superseded_failures
        result = structs.replace(result, inputs=_inputs_of(running, unit))
    except Preempted:  # While it collected, so nothing has been reported.
        result = UnitResult(follow_ups=(unit,))
    except WaitCancelled:
        has_overrun = unit.has_overrun or cancel.reason == PREEMPTED  # Its imports did.
        result = UnitResult(follow_ups=(structs.replace(unit, has_overrun=has_overrun),))
    except RigrunError as error:
        failures, superseded = 1, 0
        for id in unreported(unit):
            emit(ended(unit, id, Result("error", error.problems[0].message, str(error))))
    if running and running.allocation and running.allocation.must_requeue and result.follow_ups:
        emit(events.Annotation("notice", f"{title_of(unit)} was {REQUEUED}"))
        result = _after_preemption(result, running.allocation)
    state: JobResult = "failure" if failures else "cancelled" if cancel.reason else "success"
    # A later job decides about those tests, so this one is no cause of a failed run.
    is_allowed = 0 < failures == superseded
    if has_started:
        emit(events.StepEnded(key, *_STEP, state, allowed=is_allowed))
    uses = running.group.gpu_use() if running else []
    for use in uses:
        emit(events.GpusUsed(key, use))
    fault = "; ".join(use.describe_fault() for use in uses if use.fault)
    reason = as_hardware_failure(fault) if failures else ""
    if is_allowed and not reason:
        reason = f"another attempt follows for {counted(failures, 'test')}"
    emit(events.JobEnded(key, state, reason, allowed=is_allowed))
    return result


def _after_preemption(result: UnitResult, allocation: Allocation) -> UnitResult:
    """A file that has overrun a backfill must not get another on the same estimate."""
    if allocation.is_preemptible:
        return result
    units = (structs.replace(each, has_overrun=True) for each in result.follow_ups)
    return structs.replace(result, follow_ups=tuple(units))


def _inputs_of(session: RunningSession, unit: Unit) -> Inputs | None:
    if any(worker.stale or worker.restart for worker in session.workers):
        return Inputs()  # Another session does all that this one has done.
    if unit.placement.nodes > 1:
        return Inputs(doubt="it runs on several nodes")
    return session.read_inputs() if session.read_inputs else None


def unreported(unit: Unit) -> list[str]:
    """Its tests that have no result yet, or its file if they are not known."""
    return (
        [id for id in unit.tests if id not in unit.reported] if unit.tests else [unit.source.file]
    )


def session_of(unit: Unit, refusal: Refusal) -> SessionSpec:
    source, rules, probe = unit.source, unit.rules, unit.probe
    wanted = [*unit.tests, *unit.prelude] if unit.tests and unit.known is None else []
    functions = set(map(function_of, wanted))
    has_terminal = bool(rules.terminal) and not (unit.placement.ranks or probe or unit.objection)
    order = {
        "task": "run",
        "arguments": list(rules.arguments),
        "file": source.file,
        "selectors": list(source.selectors),
        "kinds": list(source.kinds),
        # Or a file's distributed tests would take time with the square of their number.
        "only": wanted,
        "names": {
            t.position: t.id for t in unit.listed if not wanted or function_of(t.id) in functions
        },
        "cards": unit.placement.need.count,
        "chosen": list(source.chosen),
        "dropped": list(source.dropped),
        "may_grow": more_gpus.may_probe(unit),
        "is_probe": bool(probe),
        "replay": list(unit.objection[0]) if unit.objection else [],
        "workerinput": list(unit.workerinput),
        "passed": [tuple(each) for each in unit.passed],
        "listed": [test.id for test in unit.listed if unit.passed],
        "for_plain_pytest": rules.for_plain_pytest,
        "is_interactive": unit.is_interactive and has_terminal,
        "may_ask_for_terminal": has_terminal and not unit.is_interactive,
        # With -x it stops by itself. If its failure is taken back, another unit runs the rest.
        "keep_going": bool(rules.retries or rules.listing or unit.prelude),
    }
    return SessionSpec(
        title=f"test {title_of(unit)}",
        order=order,
        steps=source.steps,
        import_order=source.import_order,
        placement=unit.placement,
        need=lease_for(unit, refusal),
        basetemp=rules.basetemp,
        key=unit.key,
        threads=unit.threads,
        terminal=rules.terminal if unit.is_interactive and has_terminal else 0,
        pretend=probe.gpus if probe and probe.is_pretended else 0,
        is_unleased=unit.is_unleased,
        variables=source.variables,
        # The estimate is generous, since an overrun can cost the file a new start.
        limit=None if unit.has_overrun or unit.is_interactive else 2 * unit.seconds + START_UP,
        can_requeue=True,
        is_recorded=not (rules.listing or "benchmarks" in unit.traits),
    )
