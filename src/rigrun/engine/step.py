"""Runs one step."""

import contextlib
import math
import os

from msgspec import structs

from rigrun.engine.action_step import run_action
from rigrun.engine.environment import after_login
from rigrun.engine.running_job import RunningJob
from rigrun.engine.step_log import StepLog
from rigrun.gpus import masks
from rigrun.model import events
from rigrun.model.errors import InputError, RigrunError
from rigrun.model.plan import Node, Script, Step
from rigrun.model.scope import Result, Scope, StepOutcome
from rigrun.workflow import commands

_MOST_ANNOTATIONS = 50  # For one step. The rest are still in its log.


class StepRun:
    """One step of a running job."""

    def __init__(self, job: RunningJob, number: int, step: Step) -> None:
        self.job = job
        self.number = number
        self.step = step
        self.name = f"step {number}"
        self.reason = ""  # Why it failed, or was cancelled or skipped.
        self.exit_code: int | None = None
        self.outputs: dict[str, str] = {}
        self._output_names: dict[str, str] = {}  # By lower case, as each was first spelled.
        self._annotations = 0
        self._started = False
        self._declared = job.declared
        self._files = {
            variable: job.folder.private / f"{number}-{variable.lower()}"
            for variable in job.dialect.step_files
        }
        key = job.spec.key
        self.log = StepLog(
            job.masker,
            job.dialect.log_reader(self.scope()),
            self.apply,
            lambda data: job.emit_masked(events.Output(key, number, data)),
        )

    def scope(self) -> Scope:
        files = {name: self.job.sandbox.inside(path) for name, path in self._files.items()}
        name = self.step.id or f"__step_{self.number}"
        return structs.replace(self.job.scope(self._declared), step=name, step_files=files)

    def perform(self) -> StepOutcome:
        job, step = self.job, self.step
        result: Result = "success"
        try:
            if not self._is_wanted():
                result = "skipped"
            else:
                self._start()
                job.watch.begin_step(
                    job.seconds(step.timeout_minutes, self.scope(), math.inf), self._outlasts_cancel
                )
                self._work()
        except (RigrunError, OSError) as error:
            self._start()
            self.reason = self.reason or str(error)
        if self._started and job.watch.step_stop:
            self.reason = job.watch.step_stop
        if self._started and self.reason:
            result = "cancelled" if job.watch.step_cancelled else "failure"
        allowed = result == "failure" and self.reason != job.watch.offence and self._may_fail()
        key, place = job.spec.key, str(step.place)
        job.emit(
            events.StepEnded(
                key, self.number, self.name, result, self.reason, self.exit_code, allowed, place
            )
        )
        return StepOutcome(result, "success" if allowed else result, self.outputs)

    def _is_wanted(self) -> bool:
        """As on GitHub, the step's own `env` is visible to its condition and its name."""
        job, step = self.job, self.step
        job.watch.end_step()
        bad_env: RigrunError | None = None
        try:
            if step.env:
                values = job.dialect.texts(step.env, self.scope())
                self._declared = job.declare(job.declared, values, step.env)
        except RigrunError as error:
            bad_env = error  # It matters only if the step runs.
        scope = self.scope()
        with contextlib.suppress(InputError):
            self.name = " ".join(job.masker.text(job.dialect.text(step.name, scope)).split())
        wanted = not job.watch.killed and job.dialect.holds(step.condition, scope)
        if wanted and bad_env:
            raise bad_env
        return wanted

    def _start(self) -> None:
        if not self._started:
            self._started = True
            self.job.emit(events.StepStarted(self.job.spec.key, self.number, self.name))

    def _outlasts_cancel(self) -> bool:
        try:
            return self.job.dialect.holds(self.step.condition, self.scope())
        except InputError:
            return False

    def _may_fail(self) -> bool:
        node = self.step.continue_on_error
        try:
            return bool(node and self.job.dialect.flag(node, self.scope()))
        except InputError as error:
            self.reason += f"\n{error}"
            return False

    def _work(self) -> None:
        job, scope = self.job, self.scope()
        predefined = job.dialect.variables(scope)
        env = job.environment.for_step(self._declared, predefined, job.added_paths, job.dialect)
        if not isinstance(self.step.work, Script):
            run_action(job, self.log, self.apply, self.step.work, scope, env)
            return
        job.refuse_empty_mask(self._declared)
        for path in self._files.values():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o666))
        self._run_script(self.step.work, scope, env)
        for variable, path in self._files.items():
            if path.is_file() and path.stat().st_size:
                for command in job.dialect.read_step_file(variable, path):
                    self.apply(command)

    def _run_script(self, script: Script, scope: Scope, env: dict[str, str]) -> None:
        job, dialect = self.job, self.job.dialect

        def setting(node: Node | None, name: str) -> str:
            return (dialect.text(node, scope) if node else "") or job.defaults.get(name, "")

        shell = dialect.shell(setting(script.shell, "shell") or None)
        text = after_login(shell.argv, env) + shell.before + dialect.text(script.text, scope)
        path = job.folder.private / f"{self.number}{shell.suffix}"
        path.write_bytes(os.fsencode(text + shell.after))
        argv = [word.replace("{0}", job.sandbox.inside(path)) for word in shell.argv]
        cwd = os.path.join(job.runner.workspace, setting(script.directory, "working-directory"))
        env["PWD"] = os.path.normpath(cwd)
        exit = job.sandbox.run(argv, cwd, env, job.watch, self.log.output, self.log.errors)
        self.exit_code = exit.code
        if exit.code:
            self.reason = str(exit)

    def apply(self, command: commands.Command) -> None:
        job = self.job
        match command:
            case commands.Print(line):
                self.log.say(line)
            case commands.SetOutput(name, value):
                self.outputs[self._output_names.setdefault(name.lower(), name)] = value
            case commands.SetVariable(name, value):
                self._set_variable(name, value)
            case commands.AddPath(folder):
                job.added_paths.append(folder)
            case commands.AddMask(secret):
                job.masker.add(secret)
            case commands.AddSummary(markdown):
                job.emit(events.StepSummary(job.spec.key, self.number, markdown))
            case commands.FailStep(message):
                self.log.say(f"##[error]{message}")
                self.reason = self.reason or message
            case commands.Annotate(level, message, title, file, line):
                self.log.say(f"##[{level}]{message}")
                self._annotations += 1
                if self._annotations <= _MOST_ANNOTATIONS:
                    key, message = job.spec.key, job.masker.text(message)[:4096]
                    job.emit(events.Annotation(level, message, key, self.number, title, file, line))

    def _set_variable(self, name: str, value: str) -> None:
        job = self.job
        # A mask is judged against the one that this step was shown, which may be its own.
        shown = self._declared.gpus if name in masks.NAMES else job.declared.gpus
        try:
            declared = job.declare(structs.replace(job.declared, gpus=shown), {name: value})
            if name in masks.NAMES:
                job.refuse_empty_mask(declared)
            job.declared = declared
        except RigrunError as error:
            self.apply(commands.FailStep(str(error)))
