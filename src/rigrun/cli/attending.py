"""Stays with a run in the foreground: shows it, and turns signals into cancels."""

import contextlib
import os
import signal
import sys

import click

from rigrun.cli.printing import paint, print_json
from rigrun.cli.signals import on_stop_signals
from rigrun.engine.runs import Run
from rigrun.model.events import Emit, Event, Output
from rigrun.model.work import Cancel, Executor, JobResult, JobSpec
from rigrun.process.pipes import write_all
from rigrun.report.plain import PlainView
from rigrun.report.record import Recorder
from rigrun.report.summary import summarise
from rigrun.store.runs import RunFolder


class Interrupts:
    """The first signal cancels the run. A second one kills it."""

    def __init__(self) -> None:
        self.cancel = Cancel()
        self.signal = 0
        on_stop_signals(self.interrupt)

    def interrupt(self, number: int, reason: str, force: bool = False) -> None:
        self.signal = self.signal or number
        self.cancel.request(reason, force=force)


def attend(
    run: Run,
    executor: Executor[JobSpec, JobResult],
    interrupts: Interrupts,
    *,
    plain: bool,
    as_json: bool,
) -> bool:
    """True if the run passed."""
    recorders: list[Recorder] = []
    descriptor = (sys.stderr if as_json else sys.stdout).fileno()

    def write(data: bytes) -> None:
        try:
            write_all(descriptor, data)
        except OSError:
            interrupts.interrupt(signal.SIGPIPE, "stdout was closed")

    def show(folder: RunFolder) -> Emit:
        recorder = Recorder(folder)
        recorders.append(recorder)
        view: Emit = PlainView(recorder, write).show
        if os.isatty(descriptor) and not (plain or as_json or os.environ.get("TERM") == "dumb"):
            from rigrun.report.live import LiveView

            view = stack.enter_context(LiveView(recorder)).show

        def read(event: Event | Output) -> None:
            if not isinstance(event, Output):
                recorder.apply(event)
            view(event)

        return read

    with contextlib.ExitStack() as stack:
        run.go(executor, interrupts.cancel, show)
    record = recorders[0].run
    if interrupts.signal != signal.SIGPIPE:
        click.echo("\n" + summarise(record, paint), err=as_json)
    if as_json:
        print_json(record)
    return record.state == "success"
