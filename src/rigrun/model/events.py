"""What happens in a run. These are stored, so a field is only ever added, with a default."""

from collections.abc import Callable
from time import time as now
from typing import Literal, TypeAlias

from msgspec import Struct, field

from rigrun.model.scope import Result

FORMAT = 1
# Fields that readers compare, and that therefore are not masked.
STRUCTURAL = frozenset({"key", "result", "level"})

Level: TypeAlias = Literal["error", "warning", "notice"]
# "not-run" is for work that this machine cannot do, such as a Windows leg.
JobState: TypeAlias = Result | Literal["not-run"]
RunState: TypeAlias = Literal["success", "failure", "cancelled"]


class Stamped(Struct, frozen=True, kw_only=True, tag_field="type", omit_defaults=True):
    time: float = field(default_factory=now)


class PlannedJob(Struct, frozen=True):
    id: str
    needs: tuple[str, ...]


class RunStarted(Stamped, frozen=True, tag="run-started"):
    format: int
    rigrun: str
    run: int
    workflow: str
    title: str
    file: str
    event: str
    user: str
    host: str
    jobs: tuple[PlannedJob, ...]
    # A launch has no source, and so none of these.
    number: int = 0
    repository: str = ""
    ref: str = ""
    commit: str = ""
    head: str = ""
    host_mark: int | None = None  # Tells the host even if a secret has masked its name.


class JobQueued(Stamped, frozen=True, tag="job-queued"):
    """One leg of a job is known. Later events name it by `key`."""

    key: str
    job: str
    name: str
    gpus: int = 0
    gpus_reason: str = ""
    labels: tuple[str, ...] = ()


class JobWaiting(Stamped, frozen=True, tag="job-waiting"):
    key: str
    reason: str
    for_gpus: bool = False  # Otherwise it waits for other jobs of its run.


class LeasedGpu(Struct, frozen=True):
    index: int
    uuid: str
    model: str
    fake: bool


class JobStarted(Stamped, frozen=True, tag="job-started"):
    key: str
    host: str
    gpus: tuple[LeasedGpu, ...] = ()


class StepStarted(Stamped, frozen=True, tag="step-started"):
    key: str
    step: int  # Counts from 1.
    name: str


class StepEnded(Stamped, frozen=True, tag="step-ended"):
    """A step that was skipped has this event alone."""

    key: str
    step: int
    name: str
    result: Result
    reason: str = ""
    exit_code: int | None = None
    allowed: bool = False  # It failed under continue-on-error.
    place: str = ""


class StepSummary(Stamped, frozen=True, tag="step-summary"):
    key: str
    step: int
    markdown: str


class Annotation(Stamped, frozen=True, tag="annotation"):
    """A remark by a step, or by rigrun about a job or, with no key, about the run."""

    level: Level
    message: str
    key: str = ""
    step: int | None = None
    title: str = ""
    file: str = ""
    line: int | None = None


class Artifact(Struct, frozen=True):
    id: int
    name: str
    digest: str  # The SHA-256 of its list of files.
    files: int
    size: int


class ArtifactStored(Stamped, frozen=True, tag="artifact-stored"):
    key: str
    artifact: Artifact


class JobEnded(Stamped, frozen=True, tag="job-ended"):
    key: str
    result: JobState
    reason: str = ""
    allowed: bool = False
    outputs: dict[str, str] = {}


class RunCancelling(Stamped, frozen=True, tag="run-cancelling"):
    reason: str
    force: bool = False


class RunEnded(Stamped, frozen=True, tag="run-ended"):
    result: RunState
    reason: str = ""


Event: TypeAlias = (
    RunStarted
    | JobQueued
    | JobWaiting
    | JobStarted
    | StepStarted
    | StepEnded
    | StepSummary
    | Annotation
    | ArtifactStored
    | JobEnded
    | RunCancelling
    | RunEnded
)


class Output(Struct, frozen=True, tag_field="type", tag="output"):
    """Bytes that a step printed, already masked. They go to its log, not to the event log."""

    key: str
    step: int
    data: bytes


Emit: TypeAlias = Callable[[Event | Output], None]
