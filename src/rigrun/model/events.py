"""What happens in a run. These are stored, so a field is only ever added, with a default."""

from collections.abc import Callable
from time import time as now
from typing import Literal, TypeAlias

from msgspec import Struct, field

from rigrun.model.gpu_use import LeaseUse
from rigrun.model.scope import Result

FORMAT = 1
# Fields that readers compare, and that therefore are not masked.
STRUCTURAL = frozenset({"key", "result", "level", "outcome"})

# The titles of a test run's notes that have places of their own in its summary.
PYTEST, TIME_SPENT, DEBUGGER = "pytest", "time", "debugger"
# The reason of a server's run that has passed with nothing to do.
ALL_SKIPPED = "all of its jobs were skipped"

Level: TypeAlias = Literal["error", "warning", "notice"]
# "not-run" is for work that this machine cannot do, such as a Windows leg.
JobState: TypeAlias = Result | Literal["not-run"]
RunState: TypeAlias = Literal["success", "failure", "cancelled"]
# pytest's outcomes, and then: it passed on a retry; this machine is too small for it; the run was
# stopped before it could end.
TestOutcome: TypeAlias = Literal[
    "passed", "failed", "error", "skipped", "xfailed", "xpassed", "flaky", "too-small", "not-run"
]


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
    attempt: int = 1
    repeats: int = 0  # The id of the run that this is another attempt at.
    rerun_by: str = ""
    author: str = ""  # These two are of the commit, or with uncommitted changes of the head.
    message: str = ""
    inputs: dict[str, str] = {}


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
    node: str = ""  # In a cluster: where it has been sent.
    # That node was lost, and with it the attempt, which had got to the step of this number. The
    # steps of the next attempt are numbered on from there.
    lost_after: int | None = None


class LeasedGpu(Struct, frozen=True):
    index: int
    uuid: str
    model: str
    fake: bool


class JobStarted(Stamped, frozen=True, tag="job-started"):
    key: str
    host: str
    gpus: tuple[LeasedGpu, ...] = ()
    node: str = ""  # In a cluster: the host's name there.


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


class Artifact(Struct, frozen=True, omit_defaults=True):
    id: int
    name: str
    digest: str  # The SHA-256 of its list of files.
    files: int
    size: int
    part: str = ""  # After a merge: the digest of the list of the files that the last upload gave.


class ArtifactStored(Stamped, frozen=True, tag="artifact-stored"):
    key: str
    artifact: Artifact
    retention_days: int = 0  # For how long its run must be kept, if the workflow says so.


class ArtifactDeleted(Stamped, frozen=True, tag="artifact-deleted"):
    key: str
    artifact: Artifact


class GpusUsed(Stamped, frozen=True, tag="gpus-used"):
    """What a job's cards did. A job on several machines has one for each."""

    key: str
    use: LeaseUse


class JobEnded(Stamped, frozen=True, tag="job-ended"):
    key: str
    result: JobState
    reason: str = ""
    allowed: bool = False
    outputs: dict[str, str] = {}
    steps_run: int = 0
    has_issues: bool = False  # Something in it failed, and was allowed to.
    secret_outputs: tuple[str, ...] = ()  # Only their names.


class FileChoice(Struct, frozen=True, omit_defaults=True):
    """What earlier passes say of a test file."""

    file: str
    environment: str = ""
    passed_in: int = 0  # The run whose pass still holds, if there is one.
    reason: str = ""  # Or else why it has to run.
    is_provisional: bool = False  # The pass holds only if other files can import what has changed.


class TestsPlanned(Stamped, frozen=True, tag="tests-planned"):
    """What `rigrun test` is about to run. Paths in later events are relative to `root`."""

    root: str
    files: tuple[str, ...]  # One that runs in several environments is here as often.
    machine_gpus: int = 0  # How many this run could lease at once.
    folder: str = ""  # Where the command was run.
    rerun: tuple[str, ...] = ()  # rigrun's own flags that a rerun of one test needs.
    rerun_pytest: tuple[str, ...] = ()  # And pytest's, which follow "--".
    nodes: tuple[str, ...] = ()  # Of its cluster. `machine_gpus` is then of the largest.
    checkout: str = ""  # The top of the git work tree that has `root`, if one does.
    source: str = ""  # The same in two runs only if that work tree was. Empty if it is not known.
    affected: bool = False  # Whether passes that still hold are reused.
    choices: tuple[FileChoice, ...] = ()


class TestsFound(Stamped, frozen=True, tag="tests-found"):
    """A file has been collected. Its `count` tests may be spread over several jobs."""

    key: str
    file: str
    count: int
    deselected: int = 0
    environment: str = ""
    reused: int = 0  # See TestEnded.


class TestStarted(Stamped, frozen=True, tag="test-started"):
    key: str
    id: str


class RankEnded(Struct, frozen=True, omit_defaults=True):
    rank: int
    outcome: TestOutcome  # "not-run" if it was stopped.
    message: str = ""
    text: str = ""
    output: str = ""


class TestEnded(Stamped, frozen=True, tag="test-ended"):
    """One attempt at a test. If `id` is just `file`, it concerns the file as a whole."""

    key: str
    id: str
    file: str
    outcome: TestOutcome
    seconds: float = 0.0
    message: str = ""  # One line: the exception, or why it was skipped.
    text: str = ""  # The traceback, or the stacks.
    output: str = ""  # What it printed and logged. Kept unless it passed.
    line: int | None = None  # In `file`: where it failed, or else where it is defined.
    gpus: tuple[LeasedGpu, ...] = ()
    ranks: tuple[RankEnded, ...] = ()
    environment: str = ""
    properties: tuple[tuple[str, str], ...] = ()  # From pytest's record_property.
    warnings: int = 0
    attempt: int = 1
    # Why this attempt does not count, and another follows: "retry", or what rigrun may have caused:
    # "out-of-memory" or "timeout" on a shared card, a clash on a "port", the tests' "order", or
    # the number of its "worker".
    superseded: str = ""
    reused: int = 0  # The run that this result is from, if the test has not run again.


SuiteEvent: TypeAlias = TestsPlanned | TestsFound | TestStarted | TestEnded


class JobTested(Stamped, frozen=True, tag="job-tested"):
    """The next few events of a `rigrun test` that a workflow's job has run."""

    key: str
    run: int  # The id that it had in the job.
    events: tuple[SuiteEvent, ...]


class RunCancelling(Stamped, frozen=True, tag="run-cancelling"):
    reason: str
    force: bool = False


class RunEnded(Stamped, frozen=True, tag="run-ended"):
    result: RunState
    reason: str = ""
    jobs_tested: bool = False  # So that a list of runs need not read them whole.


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
    | ArtifactDeleted
    | GpusUsed
    | JobEnded
    | TestsPlanned
    | TestsFound
    | TestStarted
    | TestEnded
    | JobTested
    | RunCancelling
    | RunEnded
)


class Output(Struct, frozen=True, tag_field="type", tag="output"):
    """Bytes that a step printed, already masked. They go to its log, not to the event log."""

    key: str
    step: int
    data: bytes


Emit: TypeAlias = Callable[[Event | Output], None]
