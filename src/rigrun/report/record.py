"""A run's events, folded into its present state. This is also what `--json` prints."""

from typing import Literal

from msgspec import Struct

from rigrun.model import events
from rigrun.model.events import Annotation, Artifact, Event, JobState, LeasedGpu, RunState
from rigrun.model.scope import Result
from rigrun.store.run_reading import EventReader, is_of_this_host
from rigrun.store.runs import RunFolder


class StepRecord(Struct):
    number: int
    name: str
    log: str
    state: Result | Literal["running", "interrupted"] = "running"
    reason: str = ""
    exit_code: int | None = None
    allowed: bool = False
    place: str = ""
    summary: str = ""
    started: float | None = None
    ended: float | None = None


class JobRecord(Struct):
    key: str
    job: str
    name: str
    need: int
    state: JobState | Literal["waiting", "running", "interrupted"] = "waiting"
    reason: str = ""
    allowed: bool = False
    gpus: tuple[LeasedGpu, ...] = ()
    outputs: dict[str, str] = {}
    steps: list[StepRecord] = []
    started: float | None = None
    ended: float | None = None

    def describe_gpus(self) -> str:
        return describe_gpus(self.gpus)


def describe_gpus(gpus: tuple[LeasedGpu, ...]) -> str:
    if not gpus:
        return ""
    indices = ",".join(str(gpu.index) for gpu in gpus)
    return f"{'fake ' if gpus[0].fake else ''}GPU {indices}"


class RunRecord(Struct):
    id: int
    folder: str
    # "unknown" is for an unfinished run of another machine, in a home folder that they share.
    state: RunState | Literal["running", "interrupted", "unknown"] = "running"
    reason: str = ""
    workflow: str = ""
    title: str = ""
    file: str = ""
    event: str = ""
    number: int = 0
    repository: str = ""
    ref: str = ""
    commit: str = ""
    uncommitted: bool = False
    user: str = ""
    host: str = ""
    started: float = 0
    ended: float | None = None
    needs: dict[str, tuple[str, ...]] = {}
    jobs: list[JobRecord] = []
    annotations: list[Annotation] = []
    artifacts: list[Artifact] = []


class Recorder:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.run = RunRecord(folder.id, str(folder.path), started=folder.id / 1000)
        self.jobs: dict[str, JobRecord] = {}
        self._latest = self.run.started
        self._elsewhere = False

    def apply(self, event: Event) -> None:
        run = self.run
        self._latest = event.time
        match event:
            case events.RunStarted():
                self._start(event)
            case events.RunCancelling():
                run.reason = event.reason
            case events.RunEnded():
                run.state, run.reason, run.ended = event.result, event.reason, event.time
            case events.JobQueued():
                self.jobs[event.key] = JobRecord(event.key, event.job, event.name, event.gpus)
                run.jobs.append(self.jobs[event.key])
            case Annotation():
                run.annotations.append(event)
            case events.ArtifactStored():
                others = [each for each in run.artifacts if each.name != event.artifact.name]
                run.artifacts = [*others, event.artifact]
            case events.TestsPlanned():
                pass
            case _ if event.key in self.jobs:
                self._apply_to_job(self.jobs[event.key], event)

    def _start(self, event: events.RunStarted) -> None:
        self._elsewhere = not is_of_this_host(event)
        self.run = RunRecord(
            self.run.id,
            self.run.folder,
            workflow=event.workflow,
            title=event.title,
            file=event.file,
            event=event.event,
            number=event.number,
            repository=event.repository,
            ref=event.ref,
            commit=event.commit,
            uncommitted=event.commit != event.head,
            user=event.user,
            host=event.host,
            started=event.time,
            needs={job.id: job.needs for job in event.jobs},
        )

    def _apply_to_job(self, job: JobRecord, event: Event) -> None:
        match event:
            case events.JobWaiting():
                job.reason = event.reason
            case events.JobStarted():
                job.state, job.reason, job.gpus, job.started = "running", "", event.gpus, event.time
            case events.JobEnded():
                job.state, job.reason, job.allowed = event.result, event.reason, event.allowed
                job.outputs, job.ended = event.outputs, event.time
            case events.StepStarted():
                self._step(job, event.step, event.name).started = event.time
            case events.StepSummary() if job.steps:
                job.steps[-1].summary += event.markdown
            case events.StepEnded():
                step = self._step(job, event.step, event.name)
                step.state, step.reason, step.allowed = event.result, event.reason, event.allowed
                step.exit_code, step.place, step.ended = event.exit_code, event.place, event.time

    def _step(self, job: JobRecord, number: int, name: str) -> StepRecord:
        if not job.steps or job.steps[-1].number != number:
            job.steps.append(StepRecord(number, name, str(self.folder.log(job.key, number))))
        return job.steps[-1]

    def note_abandoned(self) -> None:
        """Call when nobody writes the run any more."""
        run = self.run
        if run.state != "running":
            return
        if self._elsewhere:
            run.state, run.reason = "unknown", f"it was started on {run.host}"
            return
        run.state, run.ended = "interrupted", self._latest
        run.reason = "rigrun was killed, or the machine stopped"
        for job in run.jobs:
            parts: list[JobRecord | StepRecord] = [job, *job.steps[-1:]]
            for part in parts:
                if part.state in ("waiting", "running"):
                    part.state, part.reason, part.ended = "interrupted", "", self._latest

    def read_stored(self) -> None:
        """Apply all that the run's folder holds."""
        # Asked first: a run that ends meanwhile must not look interrupted.
        live = self.folder.is_live()
        for event in EventReader(self.folder).read():
            self.apply(event)
        if not live:
            self.note_abandoned()


def load_record(folder: RunFolder) -> RunRecord:
    recorder = Recorder(folder)
    recorder.read_stored()
    return recorder.run
