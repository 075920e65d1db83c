"""The interpreters that one machine has for a run: the active one, and each group's."""

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from rigrun.gpus.pool import Pool
from rigrun.model.scope import Source
from rigrun.model.work import Cancel
from rigrun.testing.forkserver.interpreter import Preloading, SuiteInterpreter
from rigrun.testing.inputs.machine import MachineInputs
from rigrun.testing.request import Request
from rigrun.workspace.kernel_caches import KernelCaches

if TYPE_CHECKING:
    from rigrun.testing.environments.preparing import Environments

Say = Callable[[str], None]

_GROW_ON_DEMAND = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


class Interpreters:
    """Threads may share it, each with an environment of its own. `python` is the active one."""

    def __init__(
        self,
        request: Request,
        python: str,
        environ: Mapping[str, str],
        note: Say,
        pool: Pool | None,
        source: Source | None = None,
    ) -> None:
        """`pool` is where the tests will run, if they run on this machine.

        `source` says whose compiled kernels to use, where the checkout is only a copy.
        """
        self.opened: dict[str, SuiteInterpreter] = {}  # By group, and for "" the active one.
        self._request = request
        self._python = python
        self._environ = environ
        self._note = note
        self._stack = contextlib.ExitStack()
        self._kernels = self._stack.enter_context(
            KernelCaches(request.settings, source or request.base)
        )
        home = request.settings.home_path
        self.machine = MachineInputs(home, request.base, environ, pool) if pool else None
        if self.machine:
            self._stack.callback(self.machine.close)
            self.machine.add_environment("", python, environ)
        self._lock = threading.Lock()
        self._environments: Environments | None = None

    def open(self, name: str, cancel: Cancel, say: Say) -> SuiteInterpreter:
        """It is started, and a group's environment is built, when it is first asked for."""
        if name not in self.opened:
            request, python, environ = self._request, self._python, dict(self._environ)
            settings, rules = request.settings, request.rules
            if name:
                group = settings.test.environments[name]
                prepared = self._groups(say).prepare(name, group, cancel, say)
                python, environ = prepared.python, environ | prepared.variables
                if self.machine:
                    self.machine.add_environment(name, python, environ)
            machine = self.machine if settings.test.record and not rules.listing else None
            with self._lock:
                environ |= self._kernels.variables(environ, python)
            if rules.share:  # Or the first process on a card would take most of its memory.
                environ = _GROW_ON_DEMAND | environ
            preloading = Preloading(
                rules.arguments, settings.test.no_preload, rules.setup_limit, request.is_watching
            )
            self.opened[name] = SuiteInterpreter(
                python,
                environ,
                request.folder,
                settings.stop_grace,
                None if settings.test.fresh else preloading,
                self._note,
                next((each.sessions for each in list(self.opened.values())), None),
                functools.partial(machine.recording, name) if machine else None,
            )
            self.opened[name].after_kill = self._kernels.clear_killed_builds
            self._stack.callback(self.opened[name].close)
            if machine:
                machine.get_ready(name)  # While the interpreter starts.
        return self.opened[name]

    def begin_again(self) -> bool:
        """Keeps the fork servers whose imports still hold. False if it cannot serve another run."""
        active = self.opened.get("")
        if not self.machine or self.opened.keys() - {""}:  # A group's wheel may need building.
            return False
        self.machine.look_again()
        if not active:
            return True
        if not (active.recording and active.servers and active.recording.begin_again()):
            return False
        return active.servers.close_stale(active.recording.is_stale)

    def close(self) -> None:
        self._stack.close()

    def _groups(self, say: Say) -> "Environments":
        from rigrun.testing.environments.preparing import Environments

        base, settings = self._request.base, self._request.settings
        with self._lock:
            if not self._environments:
                self._environments = Environments(
                    base, settings.home_path, self._environ, settings.stop_grace, say
                )
                self._stack.callback(self._environments.close)
            return self._environments
