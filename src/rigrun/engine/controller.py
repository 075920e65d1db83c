"""Runs a plan's jobs in order, one thread for each leg, and is the only writer of the run."""

import os
import select
import threading
from collections import deque
from collections.abc import Callable, Sequence

from msgspec import Struct, structs

from rigrun.engine import schedule
from rigrun.engine.expansion import Placed, expand
from rigrun.engine.preview import JobPreview
from rigrun.model import events
from rigrun.model.errors import InputError, RigrunError
from rigrun.model.events import Emit, Event, JobState, Output
from rigrun.model.plan import Job
from rigrun.model.scope import JobOutcome, RunFacts, Scope
from rigrun.model.settings import Settings, toml_key
from rigrun.model.work import Cancel, Executor, JobResult, JobSpec
from rigrun.workflow.dialect import Dialect


class Setup(Struct, frozen=True):
    run: RunFacts
    dialect_name: str
    dialect: Dialect
    settings: Settings
    previews: Sequence[JobPreview]  # The selected jobs, each after its needs.
    named: Sequence[str]  # The ids of those that were asked for by name.
    most_without_lease: int
    allow_sudo: bool
    strict: bool
    containers: bool
    shell_on_failure: bool = False


class Controller:
    """All its state belongs to the thread that calls `run`. Other threads post it work."""

    def __init__(self, setup: Setup, executor: Executor[JobSpec, JobResult], emit: Emit) -> None:
        self._setup = setup
        self._executor = executor
        self._emit = emit
        self._jobs = {each.job.id: each.job for each in setup.previews}
        self._unopened = dict(self._jobs)
        self._outcomes: dict[str, JobOutcome] = {}
        self._placed: dict[str, Placed] = {}
        self._slots: dict[str, schedule.Slot] = {}
        self._cancels: dict[str, Cancel] = {}  # Of the legs that have a thread.
        self._waits: dict[str, str] = {}
        self._legs_left: dict[str, int] = {}
        self._states: dict[str, list[JobState]] = {}
        self._outputs: dict[str, dict[str, str]] = {}
        self._told_labels: set[str] = set()
        self._ran: set[str] = set()  # The jobs in which a step ran.
        self._cancelled = ""
        self._forced = False
        self._bug: BaseException | None = None
        self._posted: deque[Callable[[], None]] = deque()
        self._bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._threads: list[threading.Thread] = []

    def run(self, cancel: Cancel, listeners: dict[int, Callable[[], None]]) -> events.RunEnded:
        """`listeners` are called, on this thread, when their descriptors are readable."""
        handlers = {
            self._bell: self._do_posted,
            cancel.fileno(): lambda: self._cancel_run(cancel),
            **listeners,
        }
        poller = select.poll()
        for descriptor in handlers:
            poller.register(descriptor, select.POLLIN)
        try:
            self._fail_hopeless_jobs()
            self._cancel_run(cancel)
            while self._advance():
                for descriptor, _ in poller.poll():
                    handlers[descriptor]()
        finally:
            for each in self._cancels.values():
                each.request("rigrun failed", force=True)
            for thread in self._threads:
                thread.join()
            os.close(self._bell)
        if self._bug:
            raise self._bug
        return self._verdict()

    def _advance(self) -> bool:
        """Open the jobs that are ready and start the legs that may. False when all is done."""
        for job in list(self._unopened.values()):  # In an order that lets skips cascade.
            if all(need in self._outcomes for need in job.needs):
                self._open(job)
        admitted = schedule.admit(list(self._slots.values()), self._setup.most_without_lease)
        for key, reason in admitted.items():
            if not reason:
                self._start(self._placed[key])
            elif key not in self._waits:
                self._waits[key] = reason
                self._emit(events.JobWaiting(key, reason))
        return bool(self._slots)

    def _fail_hopeless_jobs(self) -> None:
        """What is bound to go wrong is reported now, not after an hour of building."""
        for each in self._setup.previews:
            job, legs = each.job, [leg for leg in each.legs if not leg.other_system]
            if each.error:
                message = f"job {job.id} will fail if it runs: {each.error}"
                self._emit(events.Annotation("warning", message))
            if each.open_question or not job.needs:
                continue
            refusals = [leg.explain(why) for leg in legs if (why := self._refusal(leg))]
            if refusals and len(refusals) == len(legs) and not each.conditional:
                del self._unopened[job.id]
                self._queue(job, each.legs)
            elif refusals:
                message = f"job {job.id} will fail if it runs: {refusals[0]}"
                self._emit(events.Annotation("warning", message))

    def _refusal(self, leg: Placed) -> str:
        return "" if leg.other_system else self._executor.refusal(leg.need)

    def _scope_for(self, job: Job) -> Scope:
        above = (self._outcomes[id] for id in schedule.ancestors(job, self._jobs))
        status = schedule.status_after(above, cancelled=bool(self._cancelled))
        needs = {id: self._outcomes[id] for id in job.needs}
        return Scope(self._setup.run, job.id, needs, status)

    def _open(self, job: Job) -> None:
        if not all(id in self._outcomes for id in schedule.ancestors(job, self._jobs)):
            return  # Its need was failed ahead of time, before that need's own needs had ended.
        del self._unopened[job.id]
        scope, dialect = self._scope_for(job), self._setup.dialect
        try:
            if self._forced or not dialect.holds(job.condition, scope):
                self._close_unopened(job, *self._why_not(job, scope))
            else:
                self._queue(job, expand(job, scope, dialect, self._setup.settings))
        except InputError as error:
            self._close_unopened(job, "failure", str(error))

    def _why_not(self, job: Job, scope: Scope) -> tuple[JobState, str]:
        if self._cancelled:
            return "cancelled", "the run was cancelled before it started"
        words = {"failure": "failed", "cancelled": "was cancelled", "skipped": "did not run"}
        for id in schedule.ancestors(job, self._jobs):
            if (result := self._outcomes[id].result) != "success":
                return "skipped", f"{id} {words[result]}"
        return "skipped", f"its condition is false: {job.condition.text if job.condition else ''}"

    def _close_unopened(self, job: Job, state: JobState, reason: str) -> None:
        self._emit(events.JobQueued(job.id, job.id, job.id))
        self._emit(events.JobEnded(job.id, state, reason))
        self._outcomes[job.id] = JobOutcome(schedule.combine([state]))

    def _queue(self, job: Job, legs: list[Placed]) -> None:
        refusals = [self._refusal(leg) for leg in legs]
        self._legs_left[job.id], self._states[job.id], self._outputs[job.id] = len(legs), [], {}
        for leg in legs:
            self._placed[leg.key] = leg
            self._slots[leg.key] = schedule.Slot(leg.key, job.id, leg.need, leg.leg.max_parallel)
            count, reason = leg.demand.count, leg.demand.reason
            self._emit(events.JobQueued(leg.key, job.id, leg.name, count, reason, leg.labels))
        for leg in legs:
            if leg.other_system:
                self._end(leg.key, JobResult("not-run", f"it needs {leg.other_system}"))
            else:
                self._tell_unknown_labels(leg)
        refused = [(leg, why) for leg, why in zip(legs, refusals, strict=True) if why]
        for leg, why in refused:
            self._end(leg.key, JobResult("failure", leg.explain(why)))
        for leg, _ in refused:
            self._fail_fast(leg)

    def _tell_unknown_labels(self, leg: Placed) -> None:
        for label in set(leg.unknown_labels) - self._told_labels:
            self._told_labels.add(label)
            message = (
                f"the label '{label}' is unknown, so its jobs run on this machine;"
                f" [runners.{toml_key(label)}] in rigrun.toml can say how many GPUs it stands for"
            )
            self._emit(events.Annotation("notice", message))

    def _start(self, leg: Placed) -> None:
        self._move(leg.key, leasing=bool(leg.need.count))
        cancel = self._cancels[leg.key] = Cancel()
        spec = JobSpec(
            key=leg.key,
            name=leg.name,
            dialect=self._setup.dialect_name,
            job=leg.job,
            scope=leg.scope,
            need=leg.need,
            allow_sudo=self._setup.allow_sudo,
            labels=leg.labels,
            may_lack_gpus=leg.demand.may_lack_gpus,
            containers=self._setup.containers,
            shell_on_failure=self._setup.shell_on_failure,
        )
        thread = threading.Thread(target=self._execute, args=(spec, cancel), name=leg.key)
        thread.start()
        self._threads.append(thread)

    def _move(self, key: str, *, leasing: bool) -> None:
        phase = "leasing" if leasing else "running"
        self._slots[key] = structs.replace(self._slots[key], phase=phase)

    def _execute(self, spec: JobSpec, cancel: Cancel) -> None:
        def emit(event: Event | Output) -> None:
            self._emit(event)
            if isinstance(event, events.JobStarted) and spec.need.count:
                self._post(lambda: self._move(spec.key, leasing=False))

        try:
            result = self._executor.execute(spec, cancel, emit)
        except (RigrunError, OSError) as error:
            result = JobResult("failure", str(error))
        except BaseException as error:
            self._bug = self._bug or error
            result = JobResult("failure", f"a bug in rigrun: {error!r}")
        self._post(lambda: self._finish(spec.key, result))

    def _post(self, work: Callable[[], None]) -> None:
        self._posted.append(work)
        os.eventfd_write(self._bell, 1)

    def _do_posted(self) -> None:
        os.eventfd_read(self._bell)
        while self._posted:
            self._posted.popleft()()

    def _finish(self, key: str, result: JobResult) -> None:
        del self._cancels[key]
        self._end(key, result)
        if result.state == "failure":
            self._fail_fast(self._placed[key])

    def _end(self, key: str, result: JobResult) -> None:
        leg = self._placed[key]
        id = leg.job.id
        del self._slots[key]
        allowed = result.state == "failure" and leg.may_fail
        self._emit(events.JobEnded(key, result.state, result.reason, allowed, result.outputs))
        if result.steps_run:
            self._ran.add(id)
        self._states[id].append("success" if allowed else result.state)
        for name, value in result.outputs.items():
            # Legs that each set a different output all keep theirs.
            if value or name not in self._outputs[id]:
                self._outputs[id][name] = value
        self._legs_left[id] -= 1
        if not self._legs_left[id]:
            self._outcomes[id] = JobOutcome(schedule.combine(self._states[id]), self._outputs[id])

    def _fail_fast(self, failed: Placed) -> None:
        if failed.leg.fail_fast and not failed.may_fail:
            for key in [key for key, slot in self._slots.items() if slot.job == failed.job.id]:
                self._cancel_leg(key, f"fail-fast, after {failed.name} failed")

    def _cancel_leg(self, key: str, reason: str) -> None:
        if key in self._cancels:
            self._cancels[key].request(reason, force=self._forced)
        else:
            self._end(key, JobResult("cancelled", reason))

    def _cancel_run(self, cancel: Cancel) -> None:
        cancel.acknowledge()
        if (cancel.reason, cancel.forced) == (self._cancelled, self._forced):
            return
        self._cancelled, self._forced = cancel.reason, cancel.forced
        self._emit(events.RunCancelling(self._cancelled, self._forced))
        for key in list(self._slots):
            if self._forced or not self._outlasts_cancel(self._placed[key].job):
                self._cancel_leg(key, self._cancelled)

    def _outlasts_cancel(self, job: Job) -> bool:
        try:
            return self._setup.dialect.holds(job.condition, self._scope_for(job))
        except InputError:
            return False

    def _verdict(self) -> events.RunEnded:
        if self._cancelled:
            return events.RunEnded("cancelled", self._cancelled)
        if any(outcome.result == "failure" for outcome in self._outcomes.values()):
            return events.RunEnded("failure")
        if idle := [id for id in self._setup.named if id not in self._ran]:
            return events.RunEnded("failure", f"nothing ran in {', '.join(idle)}")
        if not self._ran:
            return events.RunEnded("failure", "nothing ran")
        if self._setup.strict and any("not-run" in states for states in self._states.values()):
            return events.RunEnded("failure", "--strict, and some jobs cannot run on this machine")
        return events.RunEnded("success")
