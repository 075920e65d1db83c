"""Takes one unit through its session: collection, each test, the exit, and what has to follow."""

import re
import time

from msgspec import structs

from rigrun.model import events
from rigrun.model.events import Emit
from rigrun.testing import placing, preload_plan
from rigrun.testing.awaiting import Awaited
from rigrun.testing.crew import Crew, Trouble
from rigrun.testing.postmortem import explain_death, explain_trouble
from rigrun.testing.units import FAILING, Listed, Result, Unit, UnitResult

_LEAST_SETUP_LIMIT = 30.0  # A short --timeout is meant for tests, and imports take longer.
_EXIT_PATIENCE = 30.0
_OUT_OF_MEMORY = re.compile(
    r"(?i)out of memory|OutOfMemory|Resource_?Exhausted|ALLOC_FAILED|cudaErrorMemoryAllocation"
)


def setup_limit(timeout: float) -> float:
    """For all that is not a test."""
    return timeout and max(timeout, _LEAST_SETUP_LIMIT)


class UnitRun:
    def __init__(self, unit: Unit, crew: Crew, refusal: placing.Refusal, emit: Emit) -> None:
        self.failures = 0
        self._unit = unit
        self._file = unit.source.file
        self._crew = crew
        self._refusal = refusal
        self._emit = emit
        self._limit = setup_limit(unit.rules.timeout)
        self._gpus = tuple(gpu.for_event() for gpu in crew.lease.gpus) if crew.lease else ()
        self._is_sharing = bool(crew.lease and crew.lease.claim.need.memory)
        self._follow_ups: list[Unit] = []
        self._again: dict[str, list[str]] = {"retry": [], "out-of-memory": []}
        self._saw_failure = False  # In any attempt, as pytest does.

    def run(self) -> UnitResult:
        began, unit, crew = time.monotonic(), self._unit, self._crew
        sorting = self._collect()
        if sorting:
            self._follow_ups += sorting.follow_ups
            for test, result in sorting.settled:
                self._report(test.id, result, test.line)
            self._run_tests(sorting.run)
        sorting = sorting or placing.Sorting()
        again = structs.replace(unit, known=(), attempt=unit.attempt + 1)
        if ids := self._again["retry"]:
            retry = structs.replace(again, retries_used=unit.retries_used + 1)
            self._follow_ups.append(structs.replace(retry, tests=tuple(ids)))
        if ids := self._again["out-of-memory"]:
            tests = None if ids == [self._file] else tuple(ids)
            self._follow_ups.append(structs.replace(again, tests=tests, alone=True))
        peak = max(crew.peak, *(worker.peak for worker in crew.workers))
        return UnitResult(
            tuple(self._follow_ups),
            time.monotonic() - began,
            peak if crew.lease and sorting.run and not unit.placement.ranks else None,
            tuple(sorting.found),
            frozenset(sorting.matched),
        )

    def _collect(self) -> placing.Sorting | None:
        unit, workers = self._unit, self._crew.workers

        def is_collected() -> bool:
            return all(worker.listed is not None for worker in workers)

        trouble = self._crew.wait(
            lambda: is_collected() or any(worker.is_over for worker in workers), self._limit
        )
        if stale := next(filter(None, (worker.stale for worker in workers)), None):
            steps = preload_plan.corrected(unit.source.steps, *stale, unit.restarts)
            source = structs.replace(unit.source, steps=steps)
            self._follow_ups.append(
                structs.replace(unit, source=source, restarts=unit.restarts + 1)
            )
            return None
        faults = dict(fault for worker in reversed(workers) for fault in worker.faults)
        if not is_collected() and (trouble or not faults):
            faults = {self._file: self._outside_tests(trouble, "While collecting")}
        fault = next(iter(faults.values()), None)
        if fault and self._why_again(fault) == "out-of-memory":
            for id in unit.tests or (self._file,):
                self._report(id, fault, may_repeat=True)
            return None
        everywhere = set.intersection(*({test.id for test in w.listed or ()} for w in workers))
        listed = [test for test in workers[0].listed or () if test.id in everywhere]
        if unit.tests is None and is_collected():
            return self._sort_first(listed, faults)
        if unit.tests is None:
            self._report_faults(faults)
            return None
        sorting = placing.sort_later(unit, listed, fault, self._refusal)
        if is_collected():
            return sorting
        for test, result in sorting.settled:
            self._report(test.id, result)
        return None

    def _report_faults(self, faults: dict[str, Result]) -> None:
        for id, result in faults.items():
            self._report(id, result)

    def _sort_first(self, listed: list[Listed], faults: dict[str, Result]) -> placing.Sorting:
        unit, workers = self._unit, self._crew.workers
        sorting = placing.sort_first(unit, listed, self._refusal)
        count, left_out = len(listed) - sorting.left_out, workers[0].deselected + sorting.left_out
        self._emit(
            events.TestsFound(unit.key, self._file, count, left_out, unit.source.environment)
        )
        if any(len(worker.listed or ()) > len(listed) for worker in workers):
            faults.setdefault(self._file, Result("error", "its ranks collected different tests"))
        self._saw_failure = any(fault.outcome in FAILING for fault in faults.values())
        self._report_faults(faults)
        return sorting

    def _run_tests(self, tests: list[Listed]) -> None:
        unit, crew = self._unit, self._crew
        left, in_lockstep = {test.id: test for test in tests}, bool(unit.placement.ranks)
        crew.tell("run", list(left), in_lockstep)
        may_exit, fault = True, None
        while left and may_exit:
            id, fault = self._await_start(left)
            if not id:
                may_exit = not fault
                break
            test = left.pop(id)
            self._emit(events.TestStarted(unit.key, id))
            limit = unit.rules.timeout if test.wish.limit is None else test.wish.limit
            awaited = Awaited(crew, id, self._file, limit)
            result = awaited.on_ranks(is_last=not left) if in_lockstep else awaited.on_one_process()
            may_exit = awaited.is_intact
            self._saw_failure |= result.outcome in FAILING
            if in_lockstep and may_exit and not left:
                # Ranks can abort on their way out, and that is part of the test.
                may_exit, unclean = False, self._await_exit()
                if unclean and unclean.outcome != "not-run":
                    result = structs.replace(unclean, outcome="failed", ranks=result.ranks)
            self._report(id, result, test.line, may_repeat=True)
        fault = self._await_exit() if may_exit else fault
        if left and len(left) == len(tests) and not crew.cancel.reason:
            # It got nowhere, and so would another.
            for id in left:
                self._report(id, fault or Result("error", "pytest ended without running it"))
            return
        if fault and fault.outcome != "not-run":
            self._report(self._file, fault)
        if left:
            seconds = unit.seconds * len(left) / len(tests)
            rest = structs.replace(unit, tests=tuple(left), known=(), seconds=seconds)
            self._follow_ups.append(rest)

    def _await_start(self, left: dict[str, Listed]) -> tuple[str, Result | None]:
        """The next test; or none, and then why if that is not pytest's own wish."""
        workers = self._crew.workers
        if self._unit.placement.ranks:
            self._crew.tell("go")

        def has_started() -> bool:
            return all(worker.started for worker in workers)

        trouble = self._crew.wait(
            lambda: has_started() or any(w.is_over and not w.started for w in workers), self._limit
        )
        if trouble or not has_started():
            if not trouble and all(worker.status is not None for worker in workers):
                return "", None
            return "", self._outside_tests(trouble, "Between its tests")
        ids = {worker.started.popleft() for worker in workers}
        if len(ids) > 1 or not ids <= left.keys():
            return "", Result("error", f"a plugin ran {' and '.join(sorted(ids))} out of turn")
        return ids.pop(), None

    def _await_exit(self) -> Result | None:
        """What was wrong with the session's end, if anything."""
        crew, workers = self._crew, self._crew.workers
        trouble = crew.wait(lambda: all(worker.is_over for worker in workers), self._limit)
        limit = self._limit
        if not trouble:
            crew.look_at_gpus()
            crew.tell("go")
            limit = min(self._unit.rules.timeout or _EXIT_PATIENCE, _EXIT_PATIENCE)
            trouble = crew.wait(lambda: all(worker.has_exited for worker in workers), limit)
        if trouble:
            return self._outside_tests(trouble, "After its tests", limit)
        for worker in workers:
            prefix = f"rank {worker.rank}: " * (len(workers) > 1)
            if worker.status is None or (worker.command.exit and worker.command.exit.code):
                death = explain_death(worker, self._file)
                message = f"After its tests: {prefix}{death.message}"
                return structs.replace(death, outcome="error", message=message)
            explained = self._saw_failure or worker.faults or self._unit.rules.listing
            if worker.status not in (0, 5) and not explained:
                message = f"{prefix}pytest exited with {worker.status}, though no test failed"
                return Result("error", message, worker.printed)
        return None

    def _outside_tests(self, trouble: Trouble, when: str, limit: float = 0) -> Result:
        result = explain_trouble(self._crew, trouble, limit or self._limit, self._file)
        if result.outcome == "not-run":
            return result
        return structs.replace(result, outcome="error", message=f"{when}: {result.message}")

    def _why_again(self, result: Result) -> str:
        if result.outcome not in FAILING or self._crew.cancel.reason:
            return ""
        parts: list[Result | events.RankEnded] = [result, *result.ranks]
        said = (text for part in parts for text in (part.message, part.text, part.output))
        if self._is_sharing and any(map(_OUT_OF_MEMORY.search, said)):
            return "out-of-memory"
        return "retry" if self._unit.retries_used < self._unit.rules.retries else ""

    def _report(
        self, id: str, result: Result, line: int | None = None, *, may_repeat: bool = False
    ) -> None:
        unit = self._unit
        superseded = self._why_again(result) if may_repeat else ""
        if superseded:
            self._again[superseded].append(id)
        self.failures += result.outcome in FAILING
        if result.outcome == "passed" and unit.retries_used:
            result = structs.replace(result, outcome="flaky")
        self._emit(ended(unit, id, result, line=line, gpus=self._gpus, superseded=superseded))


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
        **structs.asdict(structs.replace(result, line=result.line or line)),
        gpus=gpus,
        environment=unit.source.environment,
        attempt=unit.attempt,
        superseded=superseded,
    )
