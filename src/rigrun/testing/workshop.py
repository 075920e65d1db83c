"""The interpreters of a run, and what pytest finds in each."""

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rigrun.gpus.inventory import has_broken_driver
from rigrun.gpus.pool import Pool
from rigrun.gpus.waiting import WaitCancelled
from rigrun.guest.testing import topologies
from rigrun.model.errors import InputError, RigrunError, suggest
from rigrun.model.work import Cancel, Need
from rigrun.testing import naming
from rigrun.testing.discovery import Discovered, Scout
from rigrun.testing.interpreter import Interpreter, Warming
from rigrun.testing.request import Request
from rigrun.testing.unit_run import setup_limit
from rigrun.workspace.python.active import candidates

if TYPE_CHECKING:
    from rigrun.testing.environments import Environments

_CANCEL_LOOK = 0.05
# An outer launch's or pass's. A test that is not on ranks must not take itself for one.
_NOT_INHERITED = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "RIGRUN_RANK_PID",
    "RIGRUN_STACKS",
    "PYTEST_CURRENT_TEST",
    "PYTEST_XDIST_WORKER",
    "PYTEST_XDIST_WORKER_COUNT",
    topologies.DEVICES,
    topologies.NODES,
    topologies.NODE_LIST,
)


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name not in _NOT_INHERITED}


class Workshop:
    """`say` is for progress, and `note` for what belongs in the summary."""

    def __init__(
        self,
        request: Request,
        environ: Mapping[str, str],
        say: Callable[[str], None],
        note: Callable[[str], None],
    ) -> None:
        self.request = request
        self.scouts: dict[str, Scout] = {}
        self.found: dict[str, Discovered] = {}
        self.broken: dict[str, RigrunError] = {}  # Groups that could not be built, or asked.
        self._environ = inherited(environ)
        if request.rules.topology == 1:
            self._environ |= {topologies.DEVICES: "1", topologies.NODES: "1"}
        self._say = say
        self._note = note
        self._stack = contextlib.ExitStack()
        self.pool = Pool(request.settings, environ)
        self.gpus = len(self.pool.candidates(Need(1)))
        self._check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def usual_count(self) -> int:
        """The GPUs of a file that nothing is said of."""
        given = (self.request.gpus, self.request.settings.test.gpus)
        return next((count for count in given if count is not None), min(self.gpus, 1))

    def _check(self) -> None:
        request, pool = self.request, self.pool
        groups = request.settings.test.environments
        for name in request.environments:
            if name not in groups:
                hint = suggest(name, groups) or "Describe it in [test.environments.NAME]."
                raise InputError(f"there is no environment group '{name}'", hint)
        if request.rules.listing:
            return
        if has_broken_driver(pool.inventory) and 0 not in (
            request.gpus,
            request.settings.test.gpus,
        ):
            raise InputError(pool.inventory.driver, "--gpus 0 runs the tests without the GPUs.")
        if refusal := pool.refusal(Need(request.gpus or 0)):
            raise InputError(f"--gpus {request.gpus} {refusal}")
        devices = request.rules.topology
        if self.usual_count and (refusal := pool.refusal(Need(devices))):
            raise InputError(f"--topology 1n{devices}d {refusal}", "--gpus 0 runs it on the CPU.")
        if self.gpus:
            pool.open()

    def discover(self, cancel: Cancel) -> None:
        """Ask the active environment, and then each group that has a file. Raises WaitCancelled."""
        request, groups = self.request, self.request.settings.test.environments
        wanted, failure = list(request.environments), None
        if not wanted:
            try:
                python = next(candidates(self._environ))
                self._ask("", self._open(python, {}), cancel)
                wanted = [name for name in groups if name in self._groups_in_use()]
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

    def _open(self, python: str, variables: Mapping[str, str]) -> Interpreter:
        settings, rules = self.request.settings, self.request.rules
        warming = Warming(rules.arguments, settings.test.no_preload, setup_limit(rules.timeout))
        interpreter = Interpreter(
            python,
            self._environ | dict(variables),
            self.request.folder,
            settings.stop_grace,
            None if settings.test.fresh else warming,
            self._note,
        )
        self._stack.callback(interpreter.close)
        return interpreter

    def _ask(self, name: str, interpreter: Interpreter, cancel: Cancel) -> None:
        rules, test = self.request.rules, self.request.settings.test
        need = Need(0 if rules.listing else min(self.usual_count, self.gpus))
        scout = Scout(interpreter, self.pool, rules, need, self._say)
        self.found[name] = scout.discover(test.preload, test.no_preload, cancel)
        self.scouts[name] = scout

    def _ask_groups(self, names: list[str], cancel: Cancel) -> None:
        from concurrent.futures import ThreadPoolExecutor, wait

        from rigrun.testing.environments import Environments

        request, settings = self.request, self.request.settings
        environments = Environments(
            request.base, settings.home_path, self._environ, settings.stop_grace, self._say
        )
        self._stack.callback(environments.close)
        # A cancel's bell wakes one thread, so each has its own.
        cancels = {name: Cancel() for name in names}
        with ThreadPoolExecutor(len(names)) as threads:
            tasks = [threads.submit(self._prepare, environments, *each) for each in cancels.items()]
            while not all(task.done() for task in tasks):
                for each in cancels.values() if cancel.reason else ():
                    each.request(cancel.reason, force=cancel.forced)
                wait(tasks, _CANCEL_LOOK)
        if cancel.reason:
            raise WaitCancelled
        for task in tasks:
            task.result()

    def _prepare(self, environments: "Environments", name: str, cancel: Cancel) -> None:
        group = self.request.settings.test.environments[name]
        try:
            prepared = environments.prepare(name, group, cancel)
            self._ask(name, self._open(prepared.python, prepared.variables), cancel)
        except RigrunError as error:
            self.broken[name] = error


def path_of(found: Discovered, file: str) -> Path:
    return Path(os.path.normpath(os.path.join(found.root, file)))
