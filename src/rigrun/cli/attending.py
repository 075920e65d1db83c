"""Stays with runs in the foreground: shows them, and turns signals into cancels."""

import contextlib
import errno
import os
import signal
import sys
from collections.abc import Iterator, Sequence

import click

from rigrun.cli.printing import SECRETS, paint, print_json
from rigrun.cli.signals import on_stop_signals
from rigrun.engine.runs import Run
from rigrun.model.events import Emit, Event, Output
from rigrun.model.units import counted
from rigrun.model.work import Cancel, Executor, JobResult, JobSpec
from rigrun.process.pipes import write_all
from rigrun.report.backlog import Backlog
from rigrun.report.plain import PlainView
from rigrun.report.record import Recorder, RunRecord
from rigrun.report.summary import summarise
from rigrun.report.words import state_colour, state_word
from rigrun.store.runs import RunFolder


class Attendant:
    """The first signal cancels the runs. A second one kills them."""

    def __init__(self, *, plain: bool, as_json: bool) -> None:
        self._cancel = Cancel()
        self._signal = 0
        self._only_printing = False
        self._closed = False
        self._as_json = as_json
        self._stream = sys.stderr if as_json else sys.stdout
        self._on_terminal = self._stream.isatty()
        self._live = self._on_terminal and not (
            plain or as_json or os.environ.get("TERM") == "dumb"
        )
        on_stop_signals(self._interrupt)

    def attend(self, runs: Sequence[tuple[Run, Executor[JobSpec, JobResult]]]) -> int:
        """Run them one after another. Returns the exit code."""
        states: list[str] = []
        for run, executor in runs:
            states.append("not-run" if self._cancel.reason else self._go(run, executor).state)
        if len(runs) > 1:
            self._say(SECRETS.text(_overall([run.plan.file for run, _ in runs], states)))
        return 128 + self._signal if self._signal else int(set(states) != {"success"})

    def _interrupt(self, number: int, reason: str, insists: bool) -> None:
        if self._only_printing and (insists or not self._signal):
            # Nothing is left to clean up, and whoever reads the output may never read on.
            os._exit(128 + (self._signal or number))
        self._signal = self._signal or number
        self._cancel.request(reason, force=insists)

    def _go(self, run: Run, executor: Executor[JobSpec, JobResult]) -> RunRecord:
        recorders: list[Recorder] = []

        def show(folder: RunFolder) -> Emit:
            recorders.append(Recorder(folder))
            return stack.enter_context(self._view(recorders[0]))

        self._only_printing = False
        with contextlib.ExitStack() as stack:
            try:
                run.go(executor, self._cancel, show)
            finally:
                self._only_printing = True
        record = recorders[0].run
        self._say(summarise(record, paint))
        if self._as_json:
            print_json(record)
        return record

    @contextlib.contextmanager
    def _view(self, recorder: Recorder) -> Iterator[Emit]:
        def recording(view: Emit) -> Emit:
            def read(event: Event | Output) -> None:
                if not isinstance(event, Output):
                    recorder.apply(event)
                view(event)

            return read

        if self._live:
            from rigrun.report.live import LiveView

            with LiveView(recorder) as live:
                yield recording(live.show)
        else:
            plain = PlainView(recorder, self._write)
            with Backlog(recorder.folder, recording(plain.show), plain.show_progress) as backlog:
                yield backlog.add

    def _say(self, paragraph: str) -> None:
        text = paragraph if self._on_terminal else click.unstyle(paragraph)
        self._write(f"\n{text}\n".encode(self._stream.encoding, errors="replace"))

    def _write(self, data: bytes) -> None:
        if self._closed:
            return
        try:
            write_all(self._stream.fileno(), data)
        except OSError as error:
            self._closed = True
            hung_up = self._on_terminal and error.errno == errno.EIO
            self._signal = self._signal or (signal.SIGHUP if hung_up else signal.SIGPIPE)
            self._cancel.request("the terminal was closed" if hung_up else "stdout was closed")


def _overall(files: Sequence[str], states: Sequence[str]) -> str:
    words = [state_word(state) for state in states]
    lines = [
        f"{paint(word.ljust(max(map(len, words))), state_colour(state))}  {file}"
        for file, state, word in zip(files, states, words, strict=True)
    ]
    stopped = not {"cancelled", "not-run"}.isdisjoint(states)
    worst = "failure" if "failure" in states else "cancelled" if stopped else "success"
    passed = f"{states.count('success')} of {counted(len(files), 'file')} passed"
    return "\n".join(
        [*lines, paint(f"Overall: {state_word(worst)} ({passed})", state_colour(worst))]
    )
