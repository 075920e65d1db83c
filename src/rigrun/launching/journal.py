"""Records a launch as a run, for `runs`, `logs` and `cancel`: ranks as jobs, attempts as steps."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from rigrun import __version__
from rigrun.gpus.devices import Gpu
from rigrun.gpus.records import user_name
from rigrun.launching.outcome import LaunchResult
from rigrun.model import events
from rigrun.model.errors import RigrunError
from rigrun.model.events import Event, Output
from rigrun.model.masking import Masker
from rigrun.model.scope import Result
from rigrun.store.runs import RunFolder, RunWriter, host_mark, new_run_id, prepare_home

_RESULTS: dict[str, Result] = {"passed": "success", "failed": "failure", "stopped": "cancelled"}
_JOB = "rank"


class Journal:
    """A launch goes on without its record, if that cannot be written."""

    def __init__(self, home: Path, min_free: int, warn: Callable[[str], None]) -> None:
        self.id = new_run_id()
        self.writer: RunWriter | None = None
        self._warn = warn
        self._text = Masker()  # It has no secrets, but makes any bytes valid text.
        try:
            prepare_home(home, min_free)
            self.writer = RunWriter(RunFolder(home, self.id))
        except (RigrunError, OSError) as error:
            warn(f"this launch is not recorded: {str(error).splitlines()[0]}")

    def _write(self, event: Event | Output) -> None:
        if self.writer and not self.writer.failure:
            self.writer.write(event if isinstance(event, Output) else self._text.fields(event))
            if failure := self.writer.failure:
                self._warn(f"{failure.problems[0].message}; the launch goes on")

    def begin(self, title: str, file: str, ranks: Sequence[int], gpus: Sequence[Gpu]) -> None:
        host = os.uname().nodename
        self._write(
            events.RunStarted(
                format=events.FORMAT,
                rigrun=__version__,
                run=self.id,
                workflow="launch",
                title=title,
                file=file,
                event="launch",
                user=user_name(os.geteuid()),
                host=host,
                host_mark=host_mark(self.id),
                jobs=(events.PlannedJob(_JOB, ()),),
            )
        )
        for at, rank in enumerate(ranks):
            own = tuple(gpu.for_event() for gpu in gpus[at : at + 1])
            self._write(events.JobQueued(f"{_JOB}.{rank}", _JOB, f"rank {rank}", len(own)))
            self._write(events.JobStarted(f"{_JOB}.{rank}", host, own))

    def begin_attempt(self, rank: int, attempt: int) -> Callable[[bytes], None]:
        """Returns what records the rank's output."""
        key, step = f"{_JOB}.{rank}", attempt + 1
        self._write(events.StepStarted(key, step, f"attempt {attempt}"))
        return lambda data: self._write(Output(key, step, data))

    def end_attempt(self, attempt: int, result: LaunchResult) -> None:
        for each in result.ranks:
            key, name, state = f"{_JOB}.{each.rank}", f"attempt {attempt}", _RESULTS[each.state]
            cause = each.cause if each.exit_code else ""
            self._write(events.StepEnded(key, attempt + 1, name, state, cause, each.exit_code))
        if result.report:
            self._write(events.Annotation("error", result.report))

    def end(self, result: LaunchResult, *, cancelled: bool) -> None:
        for each in result.ranks:
            cause = each.cause if each.state == "failed" else ""
            self._write(events.JobEnded(f"{_JOB}.{each.rank}", _RESULTS[each.state], cause))
        state: events.RunState = "cancelled" if cancelled else "failure"
        reason = result.report.partition("\n")[0]
        self._write(events.RunEnded(state if result.exit_code else "success", reason))

    def close(self) -> None:
        if self.writer:
            self.writer.close()
