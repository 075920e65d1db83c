"""Takes one unit through its session: collection, each test, the exit, and what has to follow."""

import math
import time

from msgspec import structs

from rigrun.model import events
from rigrun.model.events import Emit
from rigrun.model.units import format_duration
from rigrun.testing.select import more_gpus
from rigrun.testing.select.assignment import Assignment, assign_first, assign_later, is_chosen
from rigrun.testing.select.placement import Refusal
from rigrun.testing.session.collecting import Collected, await_collection, restarted
from rigrun.testing.session.outcomes import Keep, Outcomes
from rigrun.testing.session.postmortem import unless_cancelled
from rigrun.testing.session.running import Preempted, RunningSession
from rigrun.testing.session.second_tries import lacking_predecessors
from rigrun.testing.session.waiting import TestWait, await_exit, await_start
from rigrun.testing.units import FAILING, Listed, Result, Unit, UnitResult

_NO_TESTS_COLLECTED = 5  # pytest's exit status.
# Waking for each message costs more than such a test does, so their messages are left to gather.
_QUICK_TEST = 0.002
_GATHERING = 0.005


class UnitRun:
    def __init__(
        self, unit: Unit, session: RunningSession, refusal: Refusal, emit: Emit, keep: Keep | None
    ) -> None:
        self.outcomes = Outcomes(unit, session, emit, keep)
        self._file = unit.source.file
        self._session = session
        self._refusal = refusal
        self._emit = emit
        self._follow_ups: list[Unit] = []
        self._known: frozenset[str] | None = None  # What it has collected, if a probe must know.
        self._ran: list[str] = []
        self._heard: list[bytes] = []  # Every transcript, whether or not its result counts.
        self._timed = ""  # The test whose time limit the keeper has.
        self._is_explained = False  # Whether there is a known reason for a status other than 0.
        self._has_ruined_cuda = False

    @property
    def _unit(self) -> Unit:
        return self.outcomes.unit

    def _update(self, **changes: object) -> None:
        """Every unit that follows from this one inherits the change."""
        self.outcomes.unit = structs.replace(self._unit, **changes)

    def run(self) -> UnitResult:
        began, session, outcomes = time.monotonic(), self._session, self.outcomes
        collected = await_collection(self._unit, session)
        start_up = time.monotonic() - began
        if isinstance(collected, Unit):
            assignment = Assignment(follow_ups=[collected])
        elif self._tries_the_file_again(collected):
            assignment = Assignment()
        else:
            assignment = self._assign(collected)
            self._carry_out(assignment, collected)
        follow_ups = (*assignment.follow_ups, *self._follow_ups)
        summary = session.workers[0].summary
        return UnitResult(
            follow_ups=(*follow_ups, *outcomes.follow_ups(self._ran, self._refusal)),
            seconds=time.monotonic() - began,
            start_up=start_up,
            peak=session.peak if self._ran and not self._unit.placement.ranks else None,
            count=assignment.count,
            left_out=assignment.left_out,
            found=tuple(assignment.found),
            matched=frozenset(assignment.matched),
            measured=outcomes.measured,
            transcripts=outcomes.transcripts,
            passed=tuple(outcomes.passed),
            summary=summary and structs.replace(summary, stop=session.wish_to_stop),
            has_run_tests=bool(self._ran),
            lessons=outcomes.lessons,
        )

    def _tries_the_file_again(self, collected: Collected) -> bool:
        """Whether its imports lacked memory or a port because of the files beside it."""
        fault = next(iter(collected.failures), collected.faults.get(self._file))
        why = self.outcomes.why_again(Listed(self._file), fault) if fault else ""
        if not fault or why not in ("out-of-memory", "port"):
            return False
        self.outcomes.report(self._file, fault, superseded=why)
        return True

    def _assign(self, collected: Collected) -> Assignment:
        unit, collection = self._unit, self._session.workers[0].collection
        deselected = collection.deselected if collection else 0
        self._is_explained = bool(collected.failures or unit.rules.listing)
        if unit.probe:
            assignment = more_gpus.after_probe(
                unit, collected.tests, collected.faults, self._refusal
            )
            is_whole = not deselected and all(is_chosen(t.id, unit.source) for t in collected.tests)
            self.outcomes.lessons.is_probed = assignment.is_conclusive and is_whole
            self.outcomes.lessons.gpus |= assignment.sizes
            return assignment
        if unit.objection:
            unanswered = [] if collected.is_complete else [(Listed(self._file), unit.objection[1])]
            return Assignment(settled=unanswered)
        if unit.tests is not None:
            self._expect_probe()
            return assign_later(unit, collected.tests, collected.faults, self._refusal)
        if not self._suits_its_tests(collected.tests):
            return Assignment(follow_ups=[structs.replace(self._unit, is_unleased=False)])
        assignment = self._assign_first(collected)
        assignment.left_out += deselected
        if collected.is_complete and unit.speaks_for_file:
            counts = (assignment.count, assignment.left_out)
            self._emit(events.TestsFound(unit.key, self._file, *counts, unit.source.environment))
        return assignment

    def _suits_its_tests(self, tests: list[Listed]) -> bool:
        """Notes what their marks ask for. False if the session must not go on as it has begun."""
        unit, traits = self._unit, self.outcomes.lessons.traits
        marks = [test.marks for test in tests if is_chosen(test.id, unit.source)]
        if any(each.stays_with_its_file for each in marks):
            traits.add("unsplittable")
        if any(each.is_benchmark for each in marks):
            traits.add("benchmarks")
        locks = unit.locks.union(*(each.groups for each in marks))
        self._update(traits=unit.traits | traits, locks=locks)
        is_new = "benchmarks" in traits - unit.traits or locks != unit.locks
        is_suspect = unit.suite_needs_first_worker and any(each.uses_worker_id for each in marks)
        if is_suspect or any(each.takes_worker_for_rank for each in marks):
            # This is no lesson: it must end with the evidence that other files or fixtures give.
            self._update(traits=self._unit.traits | {"first-worker"})
            is_new |= bool(unit.worker)
        return unit.rules.listing or not (is_new and (unit.rules.is_parallel or unit.is_unleased))

    def _assign_first(self, collected: Collected) -> Assignment:
        unit = self._unit
        assignment = assign_first(unit, collected.tests, collected.faults, self._refusal)
        self._update(listed=tuple(assignment.listed), searched=assignment.searched)
        self._expect_probe()
        if not unit.speaks_for_file:
            return assignment
        faults, withheld = dict(collected.faults), self.outcomes.for_probe
        faults |= {id: Result("error", f"not found: {id}") for id in assignment.missing}
        if withheld is not None:
            self._known = frozenset(
                (*faults, *(t.id for t in (*collected.tests, *self._unit.listed)))
            )
            for id in faults.keys() & {self._file, *assignment.missing}:
                withheld[id] = faults.pop(id)
        assignment.settled[:0] = [(Listed(id), fault) for id, fault in faults.items()]
        return assignment

    def _expect_probe(self) -> None:
        if more_gpus.needs_probe(self._unit, self._session.workers[0].counting):
            self.outcomes.lessons.traits.add("unsplittable")
            self.outcomes.for_probe = {}

    def _carry_out(self, assignment: Assignment, collected: Collected) -> None:
        outcomes, reported = self.outcomes, self._unit.reported
        for test, result in assignment.settled:
            if test.id not in reported:
                outcomes.report(test.id, result, test.line)
        if collected.is_complete:
            self._run_tests([test for test in assignment.run if test.id not in reported])
        counting, withheld = self._session.workers[0].counting, outcomes.for_probe
        if withheld or self._known is not None:
            self._follow_ups.append(
                more_gpus.first_probe(self._unit, counting, withheld or {}, self._known)
            )

    def _run_tests(self, tests: list[Listed]) -> None:
        left = {test.id: test for test in tests}
        try:
            self._run_each(left)
        except Preempted:
            # The session takes its fixtures' state, its coverage and its exit status with it, so
            # the tests that have their results run again as a prelude.
            unit = self._unit
            rest = [id for id in left if id not in unit.prelude]
            prelude = unit.prelude.union(self._ran) - unit.crashed
            if rest or prelude:
                self._follow_ups.append(unit.followed_by(rest, prelude))

    def _run_each(self, left: dict[str, Listed]) -> None:
        """It takes each test out of `left` once that has its result."""
        unit, session, count = self._unit, self._session, len(left)
        apart = lacking_predecessors(unit, list(left))
        session.tell("run", list(left), bool(unit.placement.ranks))
        may_exit, fault = True, None
        while left and may_exit:
            id, fault = await_start(session, unit, left)
            if not id:
                may_exit = not fault
                break
            result, may_exit = self._await_test(left[id], is_last=len(left) == 1)
            if session.workers[0].restart or (self._was_ended_early(id) and not may_exit):
                break
            self._take_result(left.pop(id), result, lacks_predecessors=id in apart)
            if left and result.seconds < _QUICK_TEST and not (unit.placement.ranks or self._lags):
                time.sleep(_GATHERING)
        if needs := session.workers[0].restart:
            self._follow_with(restarted(self._unit, needs), left, again=self._ran)
            return
        fault = self._await_exit() if may_exit else fault
        fault = None if self._was_ended_early() else fault and unless_cancelled(session, fault)
        if left and not (self._ran or session.cancel.reason or session.wish_to_stop):
            # It got nowhere, and so would another.
            fault = fault or Result("error", "pytest ended without running it")
            for id in (id for id in left if id not in unit.prelude):
                self.outcomes.report(id, fault)
            return
        if fault and fault.outcome != "not-run":
            self.outcomes.report(self._file, fault)
        rest = structs.replace(self._unit, seconds=unit.seconds * len(left) / max(count, 1))
        # A second try keeps its prelude, unless the session could then end the same way for ever.
        has_advanced = not (unit.prelude - rest.crashed).issuperset(self._ran)
        has_advanced |= self.outcomes.set_apart(rest).traits != unit.traits
        self._follow_with(rest, left, again=self._ran if unit.superseded and has_advanced else [])

    @property
    def _lags(self) -> bool:
        """Whether the session is known to have started a further test."""
        return bool(self._session.workers[0].started)

    def _take_result(self, test: Listed, result: Result, *, lacks_predecessors: bool) -> None:
        self._ran.append(test.id)
        self._heard.append(result.transcript)
        self._is_explained |= result.outcome in FAILING
        self._has_ruined_cuda |= result.has_ruined_cuda
        self.outcomes.take(test, result, lacks_predecessors=lacks_predecessors)

    def _was_ended_early(self, id: str = "") -> bool:
        """While rigrun was suspended, the keeper ended the session at an earlier test's limit."""
        return self._session.group.stop_state.expired and id != self._timed

    def _follow_with(self, unit: Unit, left: dict[str, Listed], again: list[str]) -> None:
        """Gives the tests that are left to a new session, after a prelude of those in `again`."""
        if tests := [id for id in left if id not in unit.prelude]:
            prelude = unit.prelude.intersection(left).union(again) - unit.crashed
            self._follow_ups.append(self.outcomes.set_apart(unit.followed_by(tests, prelude)))

    def _await_test(self, test: Listed, *, is_last: bool) -> tuple[Result, bool]:
        """Its result, and whether the session is left to go on or to exit by itself."""
        unit, session = self._unit, self._session
        limit = unit.rules.timeout if test.marks.limit is None else test.marks.limit
        limit = 0 if unit.is_interactive else limit
        is_past = self._lags and test.id in session.workers[0].results
        if session.allocation and not (is_past or session.group.stop_state.expired):
            self._timed = test.id
            session.allocation.keeper.set_deadlines(
                end_tree_at=time.monotonic() + (limit or math.inf)
            )
        if test.id not in unit.prelude:
            self._emit(events.TestStarted(unit.key, test.id))
        wait = TestWait(session, test.id, self._file, limit)
        result = wait.on_ranks(is_last=is_last) if unit.placement.ranks else wait.on_one_process()
        is_intact = wait.is_intact
        if session.group.stop_state.expired and not is_intact:
            result = Result("failed", f"timed out after {format_duration(limit)}", seconds=limit)
        if unit.placement.ranks and is_intact and is_last:
            # Ranks can abort on their way out, and that is part of the test.
            self._heard.append(result.transcript)
            self._has_ruined_cuda |= result.has_ruined_cuda
            is_intact, unclean = False, self._await_exit()
            if unclean and unclean.outcome != "not-run":
                result = structs.replace(unclean, outcome="failed", ranks=result.ranks)
        return unless_cancelled(session, result), is_intact

    def _await_exit(self) -> Result | None:
        """What was wrong with the session's end, if anything."""
        unit, session = self._unit, self._session
        fault = await_exit(session, unit, may_crash=self._has_ruined_cuda)
        if fault or self._has_ruined_cuda:
            return fault
        objecting = [e for e in session.workers if e.status not in (0, _NO_TESTS_COLLECTED)]
        if unit.objection:
            return None if objecting else unit.objection[1]
        if not objecting or self._is_explained or session.wish_to_stop or not self._heard:
            return None
        message = f"pytest exited with {objecting[0].status}, though no test failed"
        return self._unless_for_the_controller(Result("error", message, objecting[0].printed))

    def _unless_for_the_controller(self, objection: Result) -> Result | None:
        """A hook has failed the session. It may only have missed the other files' reports.

        So a further session gets this one's reports, and runs no test. If the hook objects to that
        one too, it judges by the reports, and the controller has them all.
        """
        if not self._unit.rules.has_controller:
            return objection
        heard = (tuple(filter(None, self._heard)), objection)
        self._follow_ups.append(structs.replace(self._unit.followed_by(()), objection=heard))
        return None
