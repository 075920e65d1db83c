"""The work of a test run, as serialisable values. A unit is one session of one file."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec import Struct, structs

from rigrun.model.events import RankEnded, TestOutcome
from rigrun.model.measurements import Direction, Hardware
from rigrun.model.work import Need
from rigrun.testing.inputs.facts import Inputs

Variables: TypeAlias = tuple[tuple[str, str | None], ...]  # None unsets one.
# Units run stage by stage, in this order, and those of one stage at the same time.
Stage: TypeAlias = tuple[int, str]
# What a file has been found to be or to need. See FileHistory.
Trait: TypeAlias = Literal[
    "ordered", "whole-card", "solo", "first-worker", "benchmarks", "unsplittable"
]
# Whether a file counts the GPUs, and so whether a pretended count would be believed.
Counting: TypeAlias = Literal["", "python", "driver"]

FAILING = ("failed", "error")
DEFERRED_STAGE = 1 << 30  # For tests that depend on others. Each file's turn comes by its name.
SOLO_STAGE = DEFERRED_STAGE + 1  # For files that can have nothing beside them.
_LEAST_SETUP_LIMIT = 30.0  # A short --timeout is meant for tests, and imports take longer.


class PreloadStep(Struct, frozen=True):
    """An import for a fork server: a package, and dotted names inside it."""

    package: str
    variables: Variables = ()
    names: tuple[str, ...] = ()  # One that ends in "?" is only an attribute, and is not imported.
    learned: bool = False  # Its variables are those that one session had, and may never recur.
    observed: bool = False  # Its names were seen together, and most depend on each other.
    folder: str = ""  # Where the project's own package is, if sys.path may not lead there.
    is_lazy: bool = False  # The package imports its names only once it is used.


class ParsedMarks(Struct, frozen=True):
    """What a test's marks, decorators and fixtures say."""

    gpus: int | None = None
    memory: str | int | None = None
    ranks: int = 0
    nodes: int = 1
    backend: str = ""
    topology: tuple[int, int] | None = None
    limit: float | None = None
    error: str = ""
    groups: tuple[str, ...] = ()  # Of xdist_group.
    is_benchmark: bool = False
    stays_with_its_file: bool = False
    uses_worker_id: bool = False
    takes_worker_for_rank: bool = False  # It also has a fixture such as `local_rank`.

    @property
    def has_explicit_need(self) -> bool:
        return self.gpus is not None or bool(self.ranks or self.topology)


class Listed(Struct, frozen=True, array_like=True):
    id: str
    line: int | None = None
    marks: ParsedMarks = ParsedMarks()
    position: str = ""  # Such as "test_add#2". It stays the same even if the id is random.
    is_skipped: bool = False  # By a decorator. Only a probe looks at that.


class Collection(Struct, frozen=True):
    tests: list[Listed]
    deselected: int
    counting: Counting


class Reading(Struct, frozen=True):
    metric: str
    samples: tuple[float, ...]
    unit: str
    direction: Direction | None


class Measured(Struct, frozen=True):
    """What one test gave to the `perf` fixture."""

    benchmark: str
    parameters: dict[str, str]
    readings: tuple[Reading, ...]
    versions: dict[str, str]
    time: float
    hardware: Hardware | None = None  # Its lease's. A test that pytest itself ran has none.


class Result(Struct, frozen=True):
    outcome: TestOutcome
    message: str = ""
    text: str = ""
    output: str = ""
    seconds: float = 0.0
    line: int | None = None
    properties: tuple[tuple[str, str], ...] = ()
    warnings: int = 0
    ranks: tuple[RankEnded, ...] = ()
    # The fields above are those of its event, and the ones below are for rigrun alone.
    measured: Measured | None = None
    transcript: bytes = b""  # pytest's reports, for the controller. A crash leaves none.
    skip: Literal["", "decorator", "dependency", "count", "other"] = ""
    asks_for_more: bool = False  # Its skip seems to be for want of more GPUs.
    dependency: str | None = None  # Its name for pytest-dependency, with "" for its id.
    has_ruined_cuda: bool = False


class Stop(Struct, frozen=True, array_like=True):
    """A test's or a hook's request that the whole run end."""

    kind: Literal["exit", "fail", "interrupt"]
    message: str
    code: int | None = None


class LazyImport(Struct, frozen=True, array_like=True):
    package: str  # The preloaded one that made the import.
    name: str
    modules: int  # How many that brought in.
    is_by_installed: bool  # Otherwise the project's code made it, and may not after an edit.


class Summary(Struct, frozen=True):
    """What a session says once pytest has returned."""

    status: int
    gpu_memory: int = 0
    host_memory: int = 0
    may_use_gpus: bool = True
    workeroutput: bytes = b""
    transcript: bytes = b""  # Of what happened outside its tests.
    stop: Stop | None = None
    lazy_imports: tuple[LazyImport, ...] = ()
    counting: Counting = ""  # If a node id was not found, so that there was no Collection.
    # These are the controller's.
    failures: int = 0
    coverage: str = ""
    shortfall: str = ""
    suite_properties: tuple[tuple[str, str], ...] = ()


class Placement(Struct, frozen=True):
    """What a session runs on. Tests with the same placement can share one."""

    need: Need = Need()
    ranks: int = 0  # With 0 it is one process, and not a launch.
    backend: str = ""
    topology: bool = False  # The ranks last through the file. Otherwise each test has its own.
    nodes: int = 1  # Each of them has that need, and that many ranks.

    @property
    def is_for_one_test(self) -> bool:
        return bool(self.ranks) and not self.topology


class Rules(Struct, frozen=True, kw_only=True):
    """What holds for a whole run."""

    arguments: tuple[str, ...] = ()  # pytest's.
    id: str = ""
    timeout: float = 0
    retries: int = 0
    share: bool = False
    # The card memory of a file that is not known yet. With 0, there is no need to share cards.
    usual_share: int = 0
    least_share: int = 0
    machine_gpus: int = 0
    require_gpus: bool = False
    topology: int = 0  # The devices of the one pass that was asked for.
    nodes: int = 1  # And its nodes.
    listing: bool = False
    basetemp: str = ""
    terminal: int = 0  # The descriptor that a debugger writes to, if there can be one.
    has_controller: bool = False
    is_parallel: bool = False  # Whether one session may have another beside it.
    for_plain_pytest: bool = False  # Which itself takes care of options such as --stepwise.

    @property
    def setup_limit(self) -> float:
        """The timeout of all that is not a test."""
        return self.timeout and max(self.timeout, _LEAST_SETUP_LIMIT)


class FileHistory(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What earlier runs found out about a file. This is stored.

    Its traits say that its tests depend on their order, that it failed on a shared card or beside
    any other file, that it failed as any xdist worker but the first, that it has benchmarks, and
    that it must not be split for some other reason.
    """

    digest: int = 0  # Of its text.
    traits: frozenset[Trait] = frozenset()
    uses_no_gpu: bool = False
    host_memory: int = 0
    seconds: dict[str, float] = {}  # By position, from a run in which all its tests passed.
    machine_gpus: int = 0  # On which `gpus` was found.
    gpus: dict[str, int] = {}  # By id: the smallest lease that lets it run, or 0 if none does.
    is_probed: bool = False  # Whether `gpus` has every test that needs more.
    # Each is an id and the reason for which it skips also alone, and after the tests before it.
    skips: frozenset[str] = frozenset()


class SuiteFile(Struct, frozen=True, kw_only=True):
    file: str  # From pytest's root.
    kinds: tuple[str, ...]  # The classes of the collectors that pytest made for it.
    selectors: tuple[str, ...] = ()  # The node ids that were asked for, unless it is all of it.
    parameters: dict[str, frozenset[str]] = {}  # By function, if only some ids were asked for.
    environment: str = ""
    steps: tuple[PreloadStep, ...] = ()
    import_order: tuple[str, ...] = ()  # Of the packages, in its source.
    is_patching: bool = False  # So that nothing it does not name may be imported ahead of it.
    variables: tuple[str, ...] = ()  # Those that its tests may change.
    need: Need = Need()  # Of tests that do not say.
    may_grow: bool = False  # Nobody has set that need, so a test may turn out to want more.
    peak: int | None = None  # The GPU memory that it took before.
    history: FileHistory = FileHistory()
    only: frozenset[str] | None = None  # The tests that failed last time.
    ignored: tuple[str, ...] = ()  # Globs of what follows "file::" in an id.
    # The positions that a hook chose, in its order, and left out, when it saw the whole suite.
    chosen: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.name_of(self.file, self.environment)

    @staticmethod
    def name_of(file: str, environment: str) -> str:
        return f"{file} [{environment}]" if environment else file


class Part(Struct, frozen=True):
    """One of the first units of a file that has several."""

    positions: frozenset[str]
    is_the_rest: bool = False  # It has every test but those, and speaks for the file.


class Probe(Struct, frozen=True):
    """A collection with more GPUs, to see which tests they would let run."""

    gpus: int
    is_pretended: bool
    fewest: int  # With one less, the tests have skipped themselves or did not exist.
    wanted: tuple[str, ...] | None = None  # Those that all the machine's GPUs let run, once known.


class Unit(Struct, frozen=True, kw_only=True):
    """A file's first unit has no `tests`. It collects them, and leaves others to further units."""

    source: SuiteFile
    rules: Rules
    placement: Placement
    seconds: float = 0  # An estimate.
    urgency: int = 0  # The more likely it is to fail, the sooner it starts.
    stage: Stage = (0, "")
    locks: frozenset[str] = frozenset()  # No two units with one of these run at once.
    part: Part | None = None
    tests: tuple[str, ...] | None = None
    listed: tuple[Listed, ...] = ()  # All the file's chosen tests, as its first unit saw them.
    # What the first unit saw. With other GPUs there may be further tests, which this one is to run.
    known: frozenset[str] | None = None
    searched: frozenset[Placement] = frozenset()  # Where a unit of its file looks for those.
    prelude: frozenset[str] = frozenset()  # Tests that run again only for what they leave behind.
    crashed: frozenset[str] = frozenset()  # These are in no prelude.
    withheld: dict[str, Result] = {}  # Skips that count unless this unit does better.
    probe: Probe | None = None
    is_probed: bool = False  # It is a probe or follows from one, so no further one can help.
    # A session's reports, and the error that it ended with. Do the reports alone explain that?
    objection: tuple[tuple[bytes, ...], Result] | None = None
    attempt: int = 1
    retries_used: int = 0
    superseded: str = ""  # Why the attempt before this one does not count.
    traits: frozenset[Trait] = frozenset()
    is_unleased: bool = False  # It gets its GPUs only if it turns out to want them.
    is_interactive: bool = False
    has_overrun: bool = False  # It was backfilled on its estimate, and then preempted.
    restarts: int = 0  # How often its fork server did not fit.
    reported: frozenset[str] = frozenset()  # Ids that had a result before its node was lost.
    # These are set when it starts.
    key: str = ""
    threads: int = 0
    worker: int = 0  # The number in its worker_id.
    suite_needs_first_worker: bool = False  # For every test that uses worker_id.
    workerinput: tuple[bytes, ...] = ()
    passed: tuple[tuple[str, str], ...] = ()  # The ids and names that pytest-dependency knows.

    @property
    def speaks_for_file(self) -> bool:
        """Of a file's parts, only one reports what concerns the file as a whole."""
        return not self.part or self.part.is_the_rest

    @property
    def setup_limit(self) -> float:
        return 0 if self.is_interactive else self.rules.setup_limit

    def followed_by(self, tests: Iterable[str], prelude: Iterable[str] = ()) -> "Unit":
        """A unit like this one, which only runs these tests."""
        return structs.replace(
            self,
            tests=tuple(tests),
            prelude=frozenset(prelude),
            known=None,
            withheld={},
            probe=None,
        )


class Found(Struct, frozen=True):
    """A test, as `--list` shows it."""

    id: str
    gpus: int
    ranks: int


class Lessons(Struct):
    """What one unit has found out about its file. See FileHistory."""

    traits: set[Trait] = set()
    seconds: dict[str, float] = {}
    gpus: dict[str, int] = {}
    is_probed: bool = False
    skips: set[str] = set()
    has_failed: bool = False


class UnitResult(Struct, frozen=True):
    follow_ups: tuple[Unit, ...] = ()
    seconds: float = 0
    start_up: float = 0  # Of those seconds, the ones until its tests were collected.
    peak: int | None = None
    count: int = 0  # From a file's first unit: the tests that were chosen, and left out.
    left_out: int = 0
    found: tuple[Found, ...] = ()
    matched: frozenset[str] = frozenset()  # Those of the file's `ignored` that matched a test.
    measured: dict[str, Measured] = {}  # By id, of the tests that passed.
    transcripts: dict[str, bytes] = {}  # By id, of the results that count.
    passed: tuple[tuple[str, str], ...] = ()
    summary: Summary | None = None
    has_run_tests: bool = False
    lessons: Lessons | None = None
    inputs: Inputs | None = None
    was_lost: bool = False  # With a node, so `seconds` is not all that it took.
    abandoned: bool = False  # It was given up, for want of nodes.
