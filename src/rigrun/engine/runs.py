"""One run of a workflow file, from the request to the closed record."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from rigrun import __version__
from rigrun.engine.controller import Controller, Setup
from rigrun.engine.preview import find_unsupported, preview, refuse_certain_errors
from rigrun.engine.schedule import select_jobs
from rigrun.gpus.records import user_name
from rigrun.model import events
from rigrun.model.errors import InputError, suggest
from rigrun.model.events import Emit, Event, Output
from rigrun.model.masking import Masker
from rigrun.model.plan import Plan
from rigrun.model.scope import RunFacts, Scope, Source
from rigrun.model.settings import Settings
from rigrun.model.work import Cancel, Executor, JobResult, JobSpec
from rigrun.process import beacons
from rigrun.store.run_reading import sweep_dead_beacons
from rigrun.store.runs import FORCE, RunFolder, RunWriter, host_mark, new_run_id, next_run_number
from rigrun.workflow.loading import dialect_named


class Request(Struct, frozen=True, kw_only=True):
    """What the user asked for, besides the file."""

    event: str = ""
    jobs: tuple[str, ...] = ()
    inputs: dict[str, str] = {}
    env: dict[str, str] = {}
    vars: dict[str, str] = {}
    secrets: dict[str, str] = {}
    most_without_lease: int | None = None
    allow_sudo: bool = False
    strict: bool = False
    containers: bool = True
    offline: bool = False
    event_data: dict[str, Any] = {}
    shell_on_failure: bool = False


class Run:
    """Raises InputError for a request that does not fit its plan, and leaves no trace till `go`."""

    def __init__(
        self, plan: Plan, request: Request, source: Source, root: Path, settings: Settings
    ) -> None:
        self.plan = plan
        self._home = settings.home_path
        dialect = dialect_named(plan.dialect)
        event = request.event or dialect.default_event(plan)
        file = Path(plan.file).absolute().parent.resolve() / Path(plan.file).name
        facts = RunFacts(
            id=0,  # Both are claimed only when it starts.
            number=0,
            workflow=plan.name,
            file=str(file.relative_to(root) if file.is_relative_to(root) else file),
            event=event,
            actor=user_name(os.geteuid()),
            source=source,
            inputs=dialect.inputs(plan, event, request.inputs),
            vars=settings.vars | request.vars,
            secrets=settings.secrets | request.secrets,
            env=settings.env | request.env,
            event_data=request.event_data,
            offline=request.offline,
        )
        previews = preview(select_jobs(plan, request.jobs), facts, dialect, settings)
        refuse_certain_errors(plan, previews)
        cores = len(os.sched_getaffinity(0))
        self.setup = Setup(
            run=facts,
            dialect_name=plan.dialect,
            dialect=dialect,
            settings=settings,
            previews=previews,
            named=tuple(dict.fromkeys(request.jobs)),
            most_without_lease=request.most_without_lease or settings.run.jobs or max(cores, 4),
            allow_sudo=request.allow_sudo or settings.run.allow_sudo,
            strict=request.strict,
            containers=request.containers,
            shell_on_failure=request.shell_on_failure,
        )
        self.unsupported = find_unsupported(plan, previews, settings, containers=request.containers)
        self.masker = Masker(facts.secrets.values())

    def check(self, executor: Executor[JobSpec, JobResult]) -> None:
        """Refuse what is not supported, and a GPU pool that cannot be used."""
        if self.unsupported:
            raise InputError.of(self.unsupported)
        for need in {leg.need for each in self.setup.previews for leg in each.legs}:
            executor.refusal(need)

    def go(
        self,
        executor: Executor[JobSpec, JobResult],
        cancel: Cancel,
        show: Callable[[RunFolder], Emit],
    ) -> None:
        """Run it. `show` gives the reader of its events, which is called one event at a time.

        An event is in the run's folder before the reader gets it. The reader must never block:
        every job, and so every deadline and lease, would wait with it.
        """
        sweep_dead_beacons(self._home)
        facts = self.setup.run
        number = next_run_number(self._home, facts.source.repository, facts.file)
        facts = structs.replace(facts, id=new_run_id(), number=number)
        writer = RunWriter(RunFolder(self._home, facts.id))
        reader = show(writer.folder)
        lock = threading.Lock()

        def emit(event: Event | Output) -> None:
            if not isinstance(event, Output):
                event = self.masker.fields(event, keep=events.STRUCTURAL)
            with lock:
                writer.write(event)
                reader(event)
            if writer.failure and not cancel.forced:
                cancel.request(writer.failure.problems[0].message, force=True)

        def obey_beacon() -> None:
            if message := beacons.hear(writer.beacon):
                cancel.request("`rigrun cancel`", force=FORCE in message)

        try:
            emit(self._started(facts))
            self._remark_on_event(emit)
            controller = Controller(structs.replace(self.setup, run=facts), executor, emit)
            emit(controller.run(cancel, {writer.beacon: obey_beacon}))
        finally:
            writer.close()
        if writer.failure:
            raise writer.failure

    def _started(self, facts: RunFacts) -> events.RunStarted:
        try:
            title = self.plan.title and self.setup.dialect.text(self.plan.title, Scope(facts))
        except InputError:
            title = ""  # As on GitHub, a run is not failed for its name.
        jobs = [each.job for each in self.setup.previews]
        return events.RunStarted(
            format=events.FORMAT,
            rigrun=__version__,
            run=facts.id,
            number=facts.number,
            workflow=facts.workflow,
            title=(title or "").strip() or facts.workflow,
            file=facts.file,
            event=facts.event,
            repository=facts.source.repository,
            ref=facts.source.ref,
            commit=facts.source.commit,
            head=facts.source.head,
            user=facts.actor,
            host=os.uname().nodename,
            host_mark=host_mark(facts.id),
            jobs=tuple(events.PlannedJob(job.id, job.needs) for job in jobs),
        )

    def _remark_on_event(self, emit: Emit) -> None:
        event, listed = self.setup.run.event, [trigger.event for trigger in self.plan.triggers]
        if event not in listed:
            message = (
                f"{self.plan.file} does not list the event '{event}'. {suggest(event, listed)}"
            )
            emit(events.Annotation("warning", message))
