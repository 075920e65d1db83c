"""One test run, from its plan to its closed record."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from rigrun.execution.run_session import RunSession
from rigrun.model import events
from rigrun.model.errors import RigrunError
from rigrun.model.events import Annotation, Emit, Event, Output
from rigrun.model.files import work_tree_top
from rigrun.model.units import counted
from rigrun.model.work import Cancel, WaitCancelled
from rigrun.testing.affected import reuse
from rigrun.testing.affected.selection import Passes
from rigrun.testing.backend import SuiteBackend
from rigrun.testing.discover.controller import PytestVerdict
from rigrun.testing.planning import SuitePlan
from rigrun.testing.reporting import Reporter
from rigrun.testing.request import Request
from rigrun.testing.run_passes import RunPasses
from rigrun.testing.schedule import durations, history
from rigrun.testing.schedule.scheduler import Done, Scheduler
from rigrun.testing.schedule.time_spent import describe_time
from rigrun.testing.select import last_failed
from rigrun.testing.session.executor import JOB
from rigrun.testing.session.outcomes import ended
from rigrun.testing.units import FAILING, Stop, Unit
from rigrun.workspace.snapshot.fingerprint import EarlyFingerprint

_EVIDENCE = ("passed", "xfailed", "xpassed", "flaky")
_LONGEST_TITLE = 200
_NO_TESTS_COLLECTED = 5  # pytest's exit status.


def _without_repeated_errors(emit: Emit) -> Emit:
    """Several sessions of one file may meet the same error, such as a class that is broken."""
    first: dict[tuple[str, str, str], Event] = {}

    def emit_once(event: Event | Output) -> None:
        if (
            isinstance(event, events.TestEnded)
            and event.outcome == "error"
            and not event.superseded
        ):
            key = (event.id, event.environment, event.message)
            if first.setdefault(key, event) is not event:
                return
        emit(event)

    return emit_once


def run_units(
    backend: SuiteBackend,
    plan: SuitePlan,
    reporter: Reporter,
    cancel: Cancel,
    emit: Emit,
    then: Callable[[], list[Unit]] = list,
) -> list[Done]:
    for unit, result in plan.settled:
        emit(ended(unit, unit.source.file, result))
    for source, count in plan.unselected:
        emit(events.TestsFound("", source.file, 0, count, source.environment))
    refusal, emit = backend.executor.refusal, _without_repeated_errors(emit)
    scheduler = Scheduler(reporter.execute, refusal, plan.limits, plan.lazy_imports, emit)
    scheduler.run(plan.units, cancel, then)
    matched = {pattern for each in scheduler.done for pattern in each.result.matched}
    is_narrowed = backend.request.shard or plan.facts.options.narrows or plan.reused
    if plan.facts.is_whole and not (cancel.reason or is_narrowed):
        for entry in (e for key, each in plan.unproven.items() if key not in matched for e in each):
            emit(Annotation("warning", f"the ignore entry '{entry}' matches no test"))
    return scheduler.done


def _begin(session: RunSession, request: Request, began: float) -> None:
    title = " ".join([JOB, *request.rules.arguments])
    session.begin(
        workflow=JOB,
        title=title if len(title) <= _LONGEST_TITLE else f"{title[: _LONGEST_TITLE - 3]}...",
        file="",
        event=JOB,
        jobs=(events.PlannedJob(JOB, ()),),
        time=began,
    )


def _without_paths(request: Request, named: list[str]) -> list[str]:
    """pytest's arguments for a rerun. Only pytest knows whether a word after a flag is a path.

    A word that is also some flag's value stays, since its uses cannot be told apart.
    """
    paths = {each for each in named if request.rules.arguments.count(each) == named.count(each)}
    return [each for each in request.rerun_pytest if each not in paths]


def report_unchanged(
    run: reuse.UnchangedRun, backend: SuiteBackend, session: RunSession, began: float
) -> None:
    request, unselected = backend.request, run.whole.unselected
    _begin(session, request, began)
    session.emit(
        events.TestsPlanned(
            run.root,
            (*(each.file for each in run.files), *(file for file, _ in unselected)),
            backend.gpus,
            str(request.folder),
            affected=True,
            choices=tuple(events.FileChoice(each.file, passed_in=each.run) for each in run.files),
        )
    )
    for file, count in unselected:
        session.emit(events.TestsFound("", file, 0, count))
    for stored in run.files:
        for event in reuse.events_of(stored):
            session.emit(event)
    session.emit(events.RunEnded("success"))


class SuiteRun:
    def __init__(
        self, backend: SuiteBackend, plan: SuitePlan, session: RunSession, passes: Passes
    ) -> None:
        self.emit = session.emit
        self._backend = backend
        self._plan = plan
        self._session = session
        self._cancel = session.cancel
        self._counts: Counter[str] = Counter()
        self._failed: dict[str, bool] = {}  # By id.
        self._collected: set[str] = set()
        self._deselected: dict[tuple[str, str], int] = {}  # By file and environment.
        self._awaited: dict[tuple[str, str], int] = {}  # Likewise: the tests that were chosen.
        self._ended: Counter[tuple[str, str]] = Counter()
        self._enough = ""  # Why it stopped itself.
        self.exit_code = 1  # If it fails. A hook or `pytest.exit` may choose another.
        self.suite_properties: tuple[tuple[str, str], ...] = ()
        self._reporter = Reporter(
            backend.executor, backend.controller, backend.found, plan.limits.slots, self._stop
        )
        self._passes = RunPasses(backend, plan, session, passes)
        session.add_reader(self._read)

    def _stop(self, reason: str) -> None:
        if not self._cancel.reason:
            self._enough = reason
            self._cancel.request(reason)

    def _read(self, event: Event | Output) -> None:
        self._reporter.read(event)
        if isinstance(event, events.TestEnded) and not event.superseded:
            self._count(event)
        elif isinstance(event, events.TestsFound):
            self._collected.add(event.file)
            self._deselected[event.file, event.environment] = event.deselected
            self._awaited[event.file, event.environment] = event.count

    def _count(self, event: events.TestEnded) -> None:
        self._counts[event.outcome] += 1
        self._ended[event.file, event.environment] += event.outcome != "not-run"
        if event.outcome not in ("not-run", "too-small"):
            self._failed[event.id] = self._failed.get(event.id, False) or event.outcome in FAILING
        most = self._plan.facts.options.most_failures
        if most and self._failures >= most:
            self._stop("-x" if most == 1 else f"--maxfail={most}")

    @property
    def _failures(self) -> int:
        return sum(self._counts[outcome] for outcome in FAILING)

    def begin(self, began: float, fingerprint: EarlyFingerprint) -> None:
        plan, request = self._plan, self._backend.request
        _begin(self._session, request, began)
        self._began = time.monotonic() - (time.time() - began)
        units = (*plan.units, *plan.reused)
        firsts = [unit.source for unit in units if not unit.part or unit.part.is_the_rest]
        sources = (*firsts, *(u.source for u, _ in plan.settled), *(s for s, _ in plan.unselected))
        top = work_tree_top(Path(plan.facts.root))
        self.emit(
            events.TestsPlanned(
                plan.facts.root,
                tuple(source.file for source in sources),
                self._backend.gpus,
                str(request.folder),
                request.rerun,
                (*_without_paths(request, plan.facts.named), *plan.facts.seed),
                self._backend.nodes,
                checkout=str(top or ""),
                source=fingerprint.of(top) if top else "",
                affected=request.affected,
                choices=tuple(plan.choices[each.name].as_event(each) for each in firsts),
            )
        )
        for note in plan.notes:
            self.emit(note)

    def finish(self, environ: Mapping[str, str]) -> None:
        """Run the tests, and whatever comes after them."""
        cancel, facts = self._cancel, self._plan.facts
        self._passes.report_reused()
        done = run_units(
            self._backend,
            self._plan,
            self._reporter,
            cancel,
            self.emit,
            self._passes.settle_awaiting,
        )
        for message in self._backend.last_words():
            self.emit(Annotation("warning", message))
        verdict, fault = None, ""
        try:
            verdict = self._ask_pytest()
        except WaitCancelled:
            pass
        except RigrunError as error:
            if not cancel.reason or self._enough:
                self.emit(Annotation("error", str(error)))
            fault = "pytest could not finish"
        last_failed.update(facts.cache, self._failed, self._collected, facts.options.clear_cache)
        if not cancel.reason:
            self._remember(done, environ)
            if line := describe_time(done, self._plan.limits, self._began, time.monotonic()):
                self.emit(Annotation("notice", line, title=events.TIME_SPENT))
        lost = self._keep_measured(done, environ)
        if any(each.result.abandoned for each in done):
            fault = "infrastructure failure"
        ending = self._verdict(verdict, fault or lost)
        has_passed = ending.result == "success"
        # If a hook has failed the run, any of its files may be the cause.
        is_explained = has_passed or self._failures or self._counts.keys() <= {"skipped"}
        is_trusted = bool(is_explained) and not (fault or cancel.reason)
        self._passes.keep(done, has_passed=has_passed, is_trusted=is_trusted)
        self.emit(ending)

    def _ask_pytest(self) -> PytestVerdict | None:
        """Has the controlling session write its reports, and judge the run."""
        controller, reporter, cancel = self._backend.controller, self._reporter, self._cancel
        if not controller:
            return None
        if cancel.forced:
            controller.cancel.request(cancel.reason, force=True)
            return None
        reporter.flush()
        stop = reporter.stop
        if cancel.reason and not stop:
            stop = Stop("fail" if self._enough else "interrupt", f"stopped by {cancel.reason}")
        has_gaps = reporter.has_lost_output or self._counts["too-small"] or self._counts["not-run"]
        verdict = controller.finish(
            stop,
            self._backend.coverage_folders(),
            is_whole=self._plan.is_everything and not (stop or has_gaps),
            cancel=cancel,
            on_wait=lambda reason: self.emit(events.JobWaiting("", reason, for_gpus=True)),
        )
        self.suite_properties = verdict.summary.suite_properties
        for title, text in (("coverage", verdict.summary.coverage), (events.PYTEST, verdict.text)):
            if text.strip():
                self.emit(Annotation("notice", text.strip("\n"), title=title))
        return verdict

    def _keep_measured(self, done: list[Done], environ: Mapping[str, str]) -> str:
        """Returns why that fails the run, if it does."""
        if not (tests := [test for each in done for test in each.result.measured.values()]):
            return ""
        from rigrun.testing.measured import keep

        request = self._backend.request
        notes = keep(tests, request.settings, request.folder, environ)
        for note in notes:
            self.emit(note)
        return (
            "the measurements were not recorded" if any(n.level == "error" for n in notes) else ""
        )

    def _remember(self, done: list[Done], environ: Mapping[str, str]) -> None:
        request, root = self._backend.request, Path(self._plan.facts.root)
        taken, partial = durations.measure((each.unit, each.result) for each in done)
        own = durations.own_file(request.settings.home_path, root, environ)
        lazy_imports = {name: each.shared for name, each in self._plan.lazy_imports.items()}
        try:
            for path in filter(None, (request.save_durations, own)):
                durations.update(path, taken, partial, root)
            history.update(history.beside(own), done, lazy_imports, root)
        except (RigrunError, OSError) as error:
            self.emit(Annotation("warning", f"the durations are not saved: {error}"))

    def _verdict(self, verdict: PytestVerdict | None, fault: str) -> events.RunEnded:
        if self._cancel.reason and not self._enough:
            return events.RunEnded("cancelled", self._cancel.reason)
        status = verdict.summary.status if verdict else int(bool(self._failures or self._enough))
        reason = f"stopped by {self._enough}" if self._enough else ""
        if verdict and status not in (0, _NO_TESTS_COLLECTED):
            self.exit_code = status
            if not (reason or self._failures):
                reason = f"pytest exited with {status}, though no test failed"
            return events.RunEnded("failure", verdict.summary.shortfall or fault or reason)
        # A hook may forgive failures, but only those that it has been told of.
        is_forgiven = verdict and verdict.summary.failures
        if fault or (status and not verdict) or (self._failures and not is_forgiven):
            return events.RunEnded("failure", fault or reason)
        if self._failures:
            return events.RunEnded("success", "a pytest hook has set its exit status to 0")
        if not self._enough and any(self._ended[key] < n for key, n in self._awaited.items()):
            return events.RunEnded("failure", "some tests have no result")
        if any(self._counts[outcome] for outcome in _EVIDENCE):
            return events.RunEnded("success", reason)
        if self._counts:
            return events.RunEnded("failure", ": ".join(filter(None, ("no test ran", reason))))
        files = len(self._plan.units) + len(self._plan.reused) + len(self._plan.unselected)
        if deselected := sum(self._deselected.values()):
            return events.RunEnded("failure", f"no test was selected, of {deselected}")
        if self._backend.request.shard and self._plan.facts.files and not files:
            return events.RunEnded("failure", "no test file is in this shard; use fewer shards")
        where = f" in {counted(files, 'file')}" if files else ""
        return events.RunEnded("failure", f"no tests were found{where}")
