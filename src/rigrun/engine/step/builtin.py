"""Runs a built-in action as a step."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from rigrun.engine.builtins.checks import unsupported_inputs
from rigrun.engine.builtins.context import Action, ActionContext
from rigrun.engine.builtins.registry import find_task
from rigrun.engine.forks import LOCAL_GIT
from rigrun.engine.job.host_call import call_on_host, open_source, stop_if_asked
from rigrun.engine.step.runner import StepRun
from rigrun.engine.step.script import run_program, script_file
from rigrun.model.errors import RigrunError, suggest
from rigrun.model.events import Artifact, ArtifactDeleted, ArtifactStored
from rigrun.model.plan import ActionCall
from rigrun.workflow.commands import Annotate, Command, RunTask
from rigrun.workspace.snapshot.sources import SourceStore

_HEED_STOP = 0.01  # Seconds.


def built_in_inputs(run: StepRun, call: ActionCall, action: Action) -> dict[str, str]:
    given = run.job.dialect.texts(call.inputs, run.scope()) if call.inputs else {}
    inputs = {name.lower(): value.strip() for name, value in given.items() if value.strip()}
    if refused := unsupported_inputs(call.name, action.unsupported, inputs):
        raise RigrunError("; ".join(refused))
    for name in (name for name, value in inputs.items() if "\0" in value):
        raise RigrunError(f"input '{name}' holds a NUL character", "Remove it.")
    known = action.inputs | action.unsupported.keys()
    for name in inputs.keys() - known:
        # Only a warning on GitHub too.
        run.apply(Annotate("warning", f"{call.name} has no input '{name}'. {suggest(name, known)}"))
    return inputs


def run_built_in(
    run: StepRun, part: Callable[[ActionContext], None], version: str, inputs: Mapping[str, str]
) -> None:
    part(_ActionContext(run, version, inputs))


def run_asked(run: StepRun, asked: RunTask) -> None:
    task = find_task(asked.name)
    if refused := unsupported_inputs(asked.name, task.unsupported, asked.inputs):
        raise RigrunError("; ".join(refused))
    run_built_in(run, task.perform, "", {name: v for name, v in asked.inputs.items() if v})


class _ActionContext:
    """See ActionContext."""

    def __init__(self, step: StepRun, version: str, inputs: Mapping[str, str]) -> None:
        self._step = step
        self._job = job = step.job
        self.version = version
        self.inputs = inputs
        self.state = step.state
        self.env = self._whole_env = step.environment(step.scope())
        if job.fork:  # The host's git builds on these.
            self.env = {name: v for name, v in self.env.items() if not name.startswith("GIT_")}
        self.run = job.spec.scope.run
        self.cache_mode = job.spec.scope.cache_mode
        self.workspace = job.sandbox.outside(job.runner.workspace)
        self.mount_points = job.sandbox.mount_points
        self.private = job.folder.private
        self.scratch = job.folder.scratch
        self.temp = job.runner.temp
        self.home = job.folder.home
        self.settings = job.settings
        self.origin = job.origin
        self._next_look = 0.0

    def source(self) -> SourceStore:
        return open_source(self._job)

    def whole_path(self, path: str) -> str:
        if path == "~" or path.startswith("~/"):
            path = self.env.get("HOME", str(Path.home())) + path[1:]
        return os.path.normpath(os.path.join(self.step_path(self.workspace), path))

    def host_path(self, path: str, *, follow: bool = True, writing: bool = False) -> Path:
        return self._job.sandbox.outside(self.whole_path(path), follow=follow, writing=writing)

    def step_path(self, path: Path) -> str:
        return self._job.sandbox.inside(path)

    def call(
        self,
        argv: Sequence[str],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        check: bool = True,
    ) -> tuple[int, str]:
        job, errors = self._job, self._step.log.errors
        env = self.env if env is None else env
        if job.fork:  # Neither its variables nor its folders may steer a program of the host.
            added = {name: value for name, value in env.items() if self.env.get(name) != value}
            env, cwd = added | LOCAL_GIT, cwd if "GIT_DIR" in added else self.private
        env = job.environment.for_host(env)
        return call_on_host(job, argv, cwd or self.workspace, env, errors, check=check)

    def run_program(self, argv: Sequence[str], cwd: str, *, fails_on_stderr: bool = False) -> None:
        step = self._step
        stop_if_asked(self._job)
        with step.step_files():
            run_program(step, argv, cwd, self._whole_env, fails_on_stderr=fails_on_stderr)
        if step.reason:
            raise RigrunError(step.reason)

    @contextmanager
    def script_file(self, text: str, suffix: str) -> Iterator[str]:
        path = self.private / f"{self._step.label}{suffix}"
        with script_file(self._job, path, text):
            yield self.step_path(path)

    def stop_if_asked(self) -> None:
        # Actions ask at every read of a small file, and a look costs about as much as that read.
        if (now := time.monotonic()) >= self._next_look:
            stop_if_asked(self._job)
            self._next_look = now + _HEED_STOP

    def apply(self, command: Command) -> None:
        self._step.apply(command)

    def obey(self, line: str) -> None:
        for command in self._job.dialect.log_reader(self._step.scope()).read(line) or ():
            self.apply(command)

    def holds_secret(self, text: str) -> bool:
        return self._job.masker.holds_secret(text)

    def announce(self, artifact: Artifact, retention_days: int = 0) -> None:
        self._job.emit(ArtifactStored(self._job.spec.key, artifact, retention_days))

    def announce_deletion(self, artifact: Artifact) -> None:
        self._job.emit(ArtifactDeleted(self._job.spec.key, artifact))
