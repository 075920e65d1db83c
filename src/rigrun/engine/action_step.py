"""Runs a built-in action as a step."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rigrun.engine.actions.checks import unsupported_inputs
from rigrun.engine.actions.registry import find_action
from rigrun.engine.running_job import RunningJob
from rigrun.engine.step_log import StepLog
from rigrun.model.errors import RigrunError, suggest
from rigrun.model.events import Artifact, ArtifactStored
from rigrun.model.plan import ActionCall
from rigrun.model.scope import Scope
from rigrun.workflow.commands import Annotate, Command


def run_action(
    job: RunningJob,
    log: StepLog,
    apply: Callable[[Command], None],
    call: ActionCall,
    scope: Scope,
    env: Mapping[str, str],
) -> None:
    action = find_action(call.name)
    if action is None:
        raise RigrunError(f"the action `{call.name}` is not supported yet")
    given = job.dialect.texts(call.inputs, scope) if call.inputs else {}
    inputs = {name.lower(): value.strip() for name, value in given.items() if value.strip()}
    if refused := unsupported_inputs(call.name, action.unsupported, inputs):
        raise RigrunError("; ".join(refused))
    known = action.inputs | action.unsupported.keys()
    for name in inputs.keys() - known:
        # Only a warning on GitHub too.
        apply(Annotate("warning", f"{call.name} has no input '{name}'. {suggest(name, known)}"))
    action.perform(_Context(job, log, apply, call.version, inputs, env))


class _Captured:
    """A stream that is kept, not logged."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        self.chunks.append(chunk)

    def foresee(self, data: bytes) -> None:
        """It holds no commands."""


class _Context:
    """See ActionContext."""

    def __init__(
        self,
        job: RunningJob,
        log: StepLog,
        apply: Callable[[Command], None],
        version: str,
        inputs: Mapping[str, str],
        env: Mapping[str, str],
    ) -> None:
        self._log = log
        self._apply = apply
        self._job = job
        self.version = version
        self.inputs = inputs
        self.state: dict[str, str] = {}
        self.env = env
        self.run = job.spec.scope.run
        self.workspace = job.folder.workspace
        self.private = job.folder.private
        self.home = job.folder.home
        self.settings = job.settings

    def host_path(self, path: str) -> Path:
        if path == "~" or path.startswith("~/"):
            path = self.env.get("HOME", str(Path.home())) + path[1:]
        whole = os.path.join(self.step_path(self.workspace), path)
        return self._job.sandbox.outside(os.path.normpath(whole))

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
        self.stop_if_asked()
        output = _Captured()
        exit = self._job.sandbox.run(
            argv,
            self.step_path(cwd or self.workspace),
            self.env if env is None else env,
            self._job.watch,
            output,
            self._log.errors,
        )
        self.stop_if_asked()
        if check and exit.code:
            raise RigrunError(exit.trouble or f"`{' '.join(argv)}` failed: {exit}")
        return exit.code, os.fsdecode(b"".join(output.chunks))

    def stop_if_asked(self) -> None:
        if self._job.watch.verdict() != "go on":
            raise RigrunError(self._job.watch.step_stop)

    def apply(self, command: Command) -> None:
        self._apply(command)

    def holds_secret(self, text: str) -> bool:
        return self._job.masker.holds_secret(text)

    def announce(self, artifact: Artifact) -> None:
        self._job.emit(ArtifactStored(self._job.spec.key, artifact))
