"""Where a run's tests go, and what pytest finds in each of its environments."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Self

from rigrun.execution.task_pool import TaskPool
from rigrun.guest.inputs import log as input_log
from rigrun.guest.rank_site import rigrun_ports
from rigrun.guest.testing import topologies
from rigrun.model.errors import InputError, RigrunError
from rigrun.model.work import Cancel, Need
from rigrun.testing.discover.controller import ControllerSession
from rigrun.testing.discover.findings import Discovered
from rigrun.testing.inputs.facts import Inputs, Question
from rigrun.testing.request import Request
from rigrun.testing.schedule.policy import Limits
from rigrun.testing.select import naming
from rigrun.testing.session.executor import UnitExecutor
from rigrun.testing.units import PreloadStep
from rigrun.workspace.python.active import candidates

# An outer launch's or pass's. A test that is not on ranks must not take itself for one.
_NOT_INHERITED = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "RIGRUN_RANK_PID",
    "RIGRUN_SHARED_PATH",
    "RIGRUN_STACKS",
    "PYTEST_CURRENT_TEST",
    "PYTEST_XDIST_WORKER",
    "PYTEST_XDIST_WORKER_COUNT",
    "PYTEST_XDIST_TESTRUNUID",
    rigrun_ports.FOLDER,
    input_log.VARIABLE,
    topologies.DEVICES,
    topologies.NODES,
    topologies.NODE_LIST,
)


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name not in _NOT_INHERITED}


class SuiteBackend(ABC):
    """This machine, or a cluster. `say` is for progress."""

    executor: UnitExecutor
    limits: Limits
    gpus: int  # The most that one machine can lease.
    nodes: tuple[str, ...] = ()  # A cluster's.
    # It is on this machine, where the reports are to be.
    controller: ControllerSession | None = None

    def __init__(
        self, request: Request, environ: Mapping[str, str], say: Callable[[str], None]
    ) -> None:
        self.request = request
        self.found: dict[str, Discovered] = {}
        # What an environment's sessions begin with.
        self.steps: dict[str, tuple[PreloadStep, ...]] = {}
        self.broken: dict[str, RigrunError] = {}  # Groups that could not be built, or asked.
        self.environ = inherited(environ)
        if request.rules.topology * request.rules.nodes == 1:
            self.environ |= {topologies.DEVICES: "1", topologies.NODES: "1"}
        self.python = next(candidates(self.environ))
        self._say = say
        for name in request.environments:
            naming.group_named(name, request.settings.test)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def narrow(self, need: Need) -> Need:
        """A file's need, with what its labels mean here."""

    @abstractmethod
    def coverage_folders(self) -> list[str]:
        """Where the sessions' coverage data is, on this machine."""

    @abstractmethod
    def answers(self, environment: str, questions: Sequence[Question]) -> list[list[str]]:
        """The fingerprints of each machine that may get a file. Raises RigrunError."""

    def record_only_after(self, wait: Callable[[], None]) -> None:
        """`wait` returns once rigrun itself has stopped reading this machine's work tree."""
        return

    def inputs_without_tests(self) -> Inputs | None:
        """What the sessions that found and judged the tests have used, if that is known."""
        return None

    @abstractmethod
    def _ask(self, name: str, cancel: Cancel) -> None:
        """Fill in `found` and `steps` for one environment. Threads call it at the same time."""

    def last_words(self) -> list[str]:
        """For the summary, once the last unit has ended."""
        return []

    @property
    def usual_count(self) -> int:
        """The GPUs of a file that nothing is said of."""
        given = (self.request.gpus, self.request.settings.test.gpus)
        return next((count for count in given if count is not None), min(self.gpus, 1))

    @property
    def most_for_one_test(self) -> int:
        """The GPUs that such a file's tests may turn out to need, or 0 if the number was set."""
        is_set = (self.request.gpus, self.request.settings.test.gpus) != (None, None)
        return 0 if is_set or self.request.rules.topology else self.gpus

    @property
    def _count_for_discovery(self) -> int:
        return 0 if self.request.rules.listing else min(self.usual_count, self.gpus)

    def _check_sizes(self) -> None:
        request, rules = self.request, self.request.rules
        if rules.listing:
            return
        if request.gpus and (refusal := self.executor.refusal(Need(request.gpus))):
            raise InputError(f"--gpus {request.gpus} {refusal}")
        need = Need(rules.topology if self.usual_count else 0)
        if rules.topology and (refusal := self.executor.refusal(need, rules.nodes)):
            hint = (
                "" if self.executor.refusal(Need(), rules.nodes) else "--gpus 0 runs it on the CPU."
            )
            raise InputError(f"--topology {rules.nodes}n{rules.topology}d {refusal}", hint)

    def discover(self, cancel: Cancel) -> None:
        """Ask the active environment, and then each group that has a file. Raises WaitCancelled."""
        request, groups = self.request, self.request.settings.test.environments
        wanted, failure = list(request.environments), None
        if not wanted:
            try:
                self._ask("", cancel)
                in_use = self._groups_in_use()
                wanted = [name for name in groups if name in in_use]
            except InputError as error:
                wanted, failure = list(groups), error  # It may be needed for no file.
        if wanted:
            self._ask_groups(wanted, cancel)
        if failure and (not self.found or "" in self._groups_in_use()):
            raise next(iter(self.broken.values()), failure) if not self.found else failure
        if not self.found:
            raise next(iter(self.broken.values()))

    def _groups_in_use(self) -> set[str]:
        test, base = self.request.settings.test, self.request.base
        paths = (path_of(found, each.file) for found in self.found.values() for each in found.files)
        return {name for path in paths for name in naming.groups_of(path, base, test)}

    def _ask_groups(self, names: list[str], cancel: Cancel) -> None:
        with TaskPool() as tasks:
            for name in names:
                tasks.start(name, partial(self._ask_group, name), lambda _: None)
            while tasks.cancels:
                if cancel.reason:
                    tasks.cancel_all(cancel.reason, force=cancel.forced)
                tasks.wait({cancel.fileno(): cancel.acknowledge})
        cancel.check()

    def _ask_group(self, name: str, cancel: Cancel) -> None:
        try:
            self._ask(name, cancel)
        except RigrunError as error:
            self.broken[name] = error


def path_of(found: Discovered, file: str) -> Path:
    return Path(os.path.normpath(os.path.join(found.root, file)))
