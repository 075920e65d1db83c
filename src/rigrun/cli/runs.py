"""`rigrun runs`."""

import time
from pathlib import Path

import click

from rigrun.cli.options import config_option, json_option, settings_here
from rigrun.cli.printing import paint, print_json, table
from rigrun.model.errors import InputError
from rigrun.model.units import format_duration
from rigrun.report.columns import cut_middle
from rigrun.report.labels import state_colour, state_word
from rigrun.report.record import RunRecord, load_record
from rigrun.report.suites.stored import is_test_run
from rigrun.report.summary import summarise
from rigrun.store.run_reader import find_run, list_runs
from rigrun.store.runs import RunFolder

_WIDEST_TITLE = 60  # A test run's title has all its arguments, and would widen every row.


@click.command("runs")
@click.argument("run", required=False)
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=1),
    default=20,
    metavar="N",
    help="List at most N runs. Default: 20.",
)
@json_option
@config_option
def command(run: str | None, limit: int, as_json: bool, config: Path | None) -> None:
    """List past and live runs, or show the summary of one.

    RUN is a run's id, the last digits of an id, or "last" for this project's newest run.
    """
    home = settings_here(config).home_path
    if run:
        _show(find_run(home, run), as_json)
        return
    records = [_listed(folder) for folder in list_runs(home)[:limit]]
    if as_json:
        print_json(records)
    elif records:
        heading = ("RUN", "STATE", "STARTED", "TOOK", "WORKFLOW", "SOURCE")
        click.echo(table([heading, *map(_row, records)]))
    else:
        click.echo("No runs yet. Start one: rigrun run FILE")


def _show(folder: RunFolder, as_json: bool) -> None:
    if is_test_run(folder):
        from rigrun.report.suites import summary
        from rigrun.report.suites.record import load_suite

        suite = load_suite(folder)
        print_json(suite) if as_json else click.echo(summary.summarise(suite, paint))
    else:
        record = load_record(folder)
        print_json(record) if as_json else click.echo(summarise(record, paint))


def _listed(folder: RunFolder) -> RunRecord:
    try:
        return load_record(folder)
    except InputError as error:  # One run in a newer format must not hide the others.
        reason = error.problems[0].message
        return RunRecord(folder.id, str(folder.path), "unknown", reason, started=folder.id / 1000)


def _row(run: RunRecord) -> tuple[str, ...]:
    branch = run.ref.removeprefix("refs/heads/").removeprefix("refs/tags/")
    commit = "(uncommitted changes)" if run.uncommitted else run.commit[:7]
    is_queued = run.state == "running" and {job.state for job in run.jobs} == {"waiting"}
    state = "queued" if is_queued else run.state
    return (
        str(run.id),
        paint(state_word(state), state_colour(state)),
        time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)),
        "" if run.state == "unknown" else format_duration((run.ended or time.time()) - run.started),
        cut_middle(run.title, _WIDEST_TITLE) or run.reason,
        f"{run.repository} {branch} {commit}".strip(),
    )
