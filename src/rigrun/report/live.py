"""A run on a terminal: its jobs, their GPUs and what they wait for."""

import time
from collections.abc import Iterator
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rigrun.model import events
from rigrun.model.events import Event, Output
from rigrun.model.units import format_duration
from rigrun.report.record import JobRecord, Recorder
from rigrun.report.words import job_details, state_colour, state_word, without_controls

_URGENCY = {"running": 0, "failure": 1, "waiting": 2}
_MOST_LOG_LINES = 6


class LiveView:
    """Show each event after the recorder has had it. Drawing happens on rich's own thread."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._tails: dict[str, bytes] = {}
        self._console = Console(highlight=False)
        self._live = Live(
            console=self._console, get_renderable=self._draw, transient=True, refresh_per_second=5
        )

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def show(self, event: Event | Output) -> None:
        if isinstance(event, Output):
            self._tails[event.key] = (self._tails.get(event.key, b"") + event.data[-4096:])[-4096:]
        elif isinstance(event, events.StepStarted | events.JobEnded):
            self._tails.pop(event.key, None)

    def _draw(self) -> RenderableType:
        run = self._recorder.run
        jobs = list(run.jobs)
        reached = {job.job for job in jobs}
        unfinished = {job.job for job in jobs if job.ended is None} | (run.needs.keys() - reached)
        for id, needs in run.needs.items():
            if id not in reached:
                reason = "waiting for " + ", ".join(each for each in needs if each in unfinished)
                jobs.append(JobRecord(id, id, id, 0, reason=reason))
        room = max(self._console.height - 4, 1)
        hidden = sorted(jobs, key=lambda job: _URGENCY.get(job.state, 3))[room:]
        hidden_keys = {job.key for job in hidden}
        shown = [job for job in jobs if job.key not in hidden_keys]
        running = sum(job.state == "running" for job in shown)
        log_lines = min((room - len(shown)) // max(running, 1), _MOST_LOG_LINES)
        heading = f"{run.title}  run {run.id}  {format_duration(int(time.time() - run.started))}"
        parts: list[RenderableType] = [_line(heading, "bold")]
        widths = (
            min(max((len(job.name) for job in shown), default=0), self._console.width // 3),
            max((len(job.describe_gpus()) for job in shown), default=0),
        )
        for job in shown:
            parts.append(_row(job, *widths))
            parts += self._log(job, log_lines)
        if hidden:
            parts.append(_line(f"and {len(hidden)} more", "dim"))
        if run.reason:
            parts.append(_line(f"Cancelling ({run.reason}). Ctrl-C again to kill.", "yellow"))
        return Group(*parts)

    def _log(self, job: JobRecord, count: int) -> Iterator[Text]:
        text = self._tails.get(job.key, b"").decode(errors="replace").rstrip()
        for line in text.split("\n")[-count:] if text and count else ():
            yield _line("  | " + line.rstrip("\r").rpartition("\r")[2], "dim")


def _row(job: JobRecord, name_width: int, gpus_width: int) -> Table:
    took = (job.ended or time.time()) - job.started if job.started else None
    doing = job.steps[-1].name if job.state == "running" and job.steps else job_details(job)
    row = Table.grid(padding=(0, 2), expand=True)
    for width in (9, name_width, 6, gpus_width):
        row.add_column(width=width)
    row.add_column(ratio=1)
    row.add_row(
        _line(state_word(job.state), state_colour(job.state, job.allowed)),
        _line(job.name),
        _line("" if took is None else format_duration(int(took))),
        _line(job.describe_gpus(), "magenta"),
        _line(doing),
    )
    return row


def _line(text: str, style: str = "") -> Text:
    clean = without_controls(text).replace("\n", " ").expandtabs()
    return Text(clean, style, no_wrap=True, overflow="ellipsis")
