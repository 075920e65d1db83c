"""`rigrun run`."""

import contextlib
import os
import resource
import signal
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import click
from msgspec import structs

from rigrun.cli.options import config_option, json_option
from rigrun.cli.printing import SECRETS, paint, print_json, write_all
from rigrun.engine.local import LocalExecutor
from rigrun.engine.runs import Request, Run
from rigrun.model.errors import InputError, Problem
from rigrun.model.events import Emit, Event, Output
from rigrun.model.plan import Plan
from rigrun.model.settings import load_settings
from rigrun.model.work import Cancel
from rigrun.report.plain import PlainView
from rigrun.report.record import Recorder
from rigrun.report.summary import summarise
from rigrun.store.runs import RunFolder, prepare_home
from rigrun.workflow.loading import load_plan
from rigrun.workspace.snapshot import find_root, take_snapshot

_SAME_SIGNAL = 0.3  # `timeout` and `uv run` pass on a signal that has reached us already.


@click.command("run")
@click.argument("files", metavar="FILE...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--event", default="", help="Default: push, workflow_dispatch, or the file's first.")
@click.option("--job", "job_ids", metavar="ID", multiple=True, help="Only this job and its needs.")
@click.option("--input", "inputs", metavar="K=V", multiple=True, help="A dispatch input.")
@click.option("--env", metavar="K=V", multiple=True, help="A variable for every step.")
@click.option("--var", "variables", metavar="K=V", multiple=True, help="A value for `vars`.")
@click.option(
    "--secret",
    "secrets",
    metavar="K[=V]",
    multiple=True,
    help="A secret. Without a value, it is taken from the variable of that name.",
)
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="The most jobs at once that hold no GPU. Default: the cores, at least 4.",
)
@click.option("--dry-run", is_flag=True, help="Show the jobs and their GPU needs; run nothing.")
@click.option("--allow-sudo", is_flag=True, help="Let steps call sudo on this machine.")
@click.option("--no-containers", is_flag=True, help="Run container jobs on the host.")
@click.option("--strict", is_flag=True, help="Fail if a macOS or Windows job cannot be run.")
@click.option("--plain", is_flag=True, help="Print every line, also on a terminal.")
@json_option
@config_option
def command(
    files: tuple[Path, ...],
    event: str,
    job_ids: tuple[str, ...],
    inputs: tuple[str, ...],
    env: tuple[str, ...],
    variables: tuple[str, ...],
    secrets: tuple[str, ...],
    jobs: int | None,
    dry_run: bool,
    allow_sudo: bool,
    no_containers: bool,
    strict: bool,
    plain: bool,
    as_json: bool,
    config: Path | None,
) -> int:
    """Run GitHub workflow files on this machine's GPUs."""
    request = Request(
        event=event,
        jobs=job_ids,
        secrets=_secrets(secrets),
        inputs=_pairs("--input", inputs),
        env=_pairs("--env", env),
        vars=_pairs("--var", variables),
        most_without_lease=jobs,
        allow_sudo=allow_sudo,
        strict=strict,
        containers=not no_containers,
    )
    root = find_root(Path.cwd())
    settings = load_settings(root, config)
    for secret in settings.secrets.values():
        SECRETS.add(secret)
    plans = _load(files, root)
    prepare_home(settings.home_path, 0 if dry_run else settings.run.min_free_disk)
    source = take_snapshot(root, settings.home_path, settings.run.include_ignored)
    source = structs.replace(source, server_url=settings.run.server_url or source.server_url)
    runs = [Run(plan, request, source, root, settings) for plan in plans]
    executor = LocalExecutor(settings, os.environ)
    if dry_run:
        from rigrun.cli.dry_run import show_preview

        for run in runs:
            show_preview(run, executor, as_json)
        return 0
    for run in runs:
        run.check(executor)
    _allow_many_files()
    interrupts = _Interrupts()
    passed = True
    for run in runs:
        if not interrupts.cancel.reason:
            passed &= _go(run, executor, interrupts, plain, as_json)
    return 128 + interrupts.signal if interrupts.signal else int(not passed)


def _pairs(option: str, given: Iterable[str]) -> dict[str, str]:
    pairs = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise InputError(f"{option} takes NAME=VALUE, not '{text}'")
        pairs[name] = value
    return pairs


def _secrets(given: Iterable[str]) -> dict[str, str]:
    secrets = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not name:
            raise InputError("--secret takes NAME or NAME=VALUE")
        if not equals and name not in os.environ:
            hint = f"Export it, or give its value: --secret {name}=VALUE"
            raise InputError(f"--secret {name}: there is no variable of that name", hint)
        secrets[name] = value if equals else os.environ[name]
        SECRETS.add(secrets[name])
    return secrets


def _load(files: tuple[Path, ...], root: Path) -> list[Plan]:
    if not files:
        found = sorted(os.path.relpath(path) for path in root.glob(".github/workflows/*.y*ml"))
        hint = "This checkout has: " + ", ".join(found) if found else "Usage: rigrun run FILE..."
        raise InputError("name the workflow file to run", hint)
    plans: list[Plan] = []
    problems: list[Problem] = []
    for file in files:
        try:
            plans.append(load_plan(file))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError.of(problems)
    return plans


def _allow_many_files() -> None:
    """Each running job takes several descriptors, and the usual limit is 1024."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    soft = max(resource.getrlimit(resource.RLIMIT_NOFILE)[0], min(hard, 65536))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


class _Interrupts:
    """The first signal cancels the run. A second one kills it."""

    def __init__(self) -> None:
        self.cancel = Cancel()
        self.signal = 0
        self._first_at = 0.0
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # It is, under nohup.
            numbers.append(signal.SIGHUP)
        for number in numbers:
            signal.signal(number, lambda number, _: self.interrupt(number))

    def interrupt(self, number: int) -> None:
        again = bool(self.signal) and number in (signal.SIGINT, signal.SIGTERM)
        if not self.signal:
            self.signal, self._first_at = number, time.monotonic()
        names: dict[int, str] = {signal.SIGINT: "Ctrl-C", signal.SIGPIPE: "stdout was closed"}
        force = again and time.monotonic() - self._first_at > _SAME_SIGNAL
        self.cancel.request(names.get(number) or signal.Signals(number).name, force=force)


def _go(
    run: Run, executor: LocalExecutor, interrupts: _Interrupts, plain: bool, as_json: bool
) -> bool:
    recorders: list[Recorder] = []
    descriptor = (sys.stderr if as_json else sys.stdout).fileno()

    def write(data: bytes) -> None:
        try:
            write_all(descriptor, data)
        except OSError:
            interrupts.interrupt(signal.SIGPIPE)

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
