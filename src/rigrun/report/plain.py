"""A run as plain lines, each prefixed by its job: for pipes, files and other CI systems."""

from collections.abc import Callable

from rigrun.model import events
from rigrun.model.events import Event, Output
from rigrun.model.units import format_duration
from rigrun.report.record import Recorder
from rigrun.report.words import job_details, state_word

_LONGEST_LINE = 1 << 16


class PlainView:
    """Show each event after the recorder has had it."""

    def __init__(self, recorder: Recorder, write: Callable[[bytes], None]) -> None:
        self._recorder = recorder
        self._write = write
        self._unfinished: dict[str, bytes] = {}  # By key, so that jobs' lines never mix.
        self._told_of_wait: set[str] = set()

    def show(self, event: Event | Output) -> None:
        run = self._recorder.run
        match event:
            case Output():
                self._output(event.key, event.data)
            case events.RunStarted():
                self._say("", f"run {run.id}: {run.title} ({run.event})")
            case events.RunCancelling():
                self._say("", f"{'killing' if event.force else 'cancelling'}: {event.reason}")
            case events.Annotation(step=None):  # A step's own are in its log.
                self._say(event.key, f"{event.level}: {event.message}")
            case events.JobWaiting(for_gpus=True) if event.key not in self._told_of_wait:
                self._told_of_wait.add(event.key)
                self._say(event.key, event.reason)
            case events.JobStarted(gpus=gpus) if gpus and event.key in self._recorder.jobs:
                self._say(event.key, f"leased {self._recorder.jobs[event.key].describe_gpus()}")
            case events.StepStarted():
                self._say(event.key, f"--- {event.name}")
            case events.StepEnded(result="failure" | "cancelled"):
                self._say(
                    event.key, f"--- {state_word(event.result, event.allowed)}: {event.reason}"
                )
            case events.JobEnded() if job := self._recorder.jobs.get(event.key):
                took = f" in {format_duration(event.time - job.started)}" if job.started else ""
                why = f": {job_details(job)}" if job.reason else ""
                self._say(event.key, f"=== {state_word(job.state, job.allowed)}{took}{why}")

    def finish(self) -> None:
        for key in list(self._unfinished):
            self._end_line(key)

    def _say(self, key: str, text: str) -> None:
        self._end_line(key)
        self._lines(key, text.encode(errors="replace"))

    def _end_line(self, key: str) -> None:
        if rest := self._unfinished.pop(key, b""):
            self._lines(key, rest)

    def _output(self, key: str, data: bytes) -> None:
        whole, newline, rest = (self._unfinished.pop(key, b"") + data).rpartition(b"\n")
        if newline:
            self._lines(key, whole)
        if len(rest) >= _LONGEST_LINE:
            self._lines(key, rest)
        elif rest:
            self._unfinished[key] = rest

    def _lines(self, key: str, text: bytes) -> None:
        job = self._recorder.jobs.get(key)
        prefix = f"[{job.name if job else 'rigrun'}] ".encode(errors="replace")
        self._write(b"".join((prefix, text.replace(b"\n", b"\n" + prefix), b"\n")))
