"""`rigrun logs`."""

import sys
from pathlib import Path

import click

from rigrun.cli.options import config_option, json_option, settings_here
from rigrun.cli.printing import print_json
from rigrun.model.errors import InputError, suggest
from rigrun.model.events import Emit, Event, Output
from rigrun.process.pipes import write_all
from rigrun.report.plain import PlainView
from rigrun.report.record import Recorder, load_record
from rigrun.report.replay import replay
from rigrun.report.words import state_word
from rigrun.store.run_reading import find_run, list_runs


@click.command("logs")
@click.argument("run", default="last")
@click.argument("job", required=False)
@click.option(
    "-f", "--follow", is_flag=True, help="Go on until the run ends; exit 1 unless it passed."
)
@json_option
@config_option
def command(run: str, job: str | None, follow: bool, as_json: bool, config: Path | None) -> int:
    """Print what a run's steps printed.

    RUN is a run's id, the last digits of it, or "last" (the default). JOB is a job's id or name, or
    one leg of a matrix such as "test.2". With --json, each event and piece of output is one line.
    """
    folder = find_run(list_runs(settings_here(config).home_path), run)
    if job:
        record = load_record(folder)
        known = [*record.needs, *(name for each in record.jobs for name in (each.key, each.name))]
        if job not in known:
            raise InputError(f"run {folder.id} has no job '{job}'", suggest(job, known))
    recorder = Recorder(folder)

    def wanted(key: str) -> bool:
        each = recorder.jobs.get(key)
        return not job or (each is not None and job in (each.key, each.job, each.name))

    view = PlainView(recorder, lambda data: write_all(sys.stdout.fileno(), data))
    show = _json_lines() if as_json else view.show
    replay(folder, recorder, show, wanted, follow=follow, idle=view.show_progress)
    if not as_json:
        view.finish()
        click.echo(f"[rigrun] run {folder.id}: {state_word(recorder.run.state)}")
    return int(follow and recorder.run.state != "success")


def _json_lines() -> Emit:
    import codecs

    decoders: dict[str, codecs.IncrementalDecoder] = {}

    def show(event: Event | Output) -> None:
        if not isinstance(event, Output):
            print_json(event)
            return
        # A chunk may end in the middle of a character.
        decoder = decoders.setdefault(event.key, codecs.getincrementaldecoder("utf-8")("replace"))
        text = decoder.decode(event.data)
        print_json({"type": "output", "key": event.key, "step": event.step, "text": text})

    return show
