"""`rigrun run`."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

import click
from msgspec import structs

from rigrun.cli.attending import Attendant
from rigrun.cli.options import config_option, json_option
from rigrun.cli.printing import SECRETS
from rigrun.cli.run_showing import attend
from rigrun.cli.signals import allow_many_files
from rigrun.cli.workflow_files import idle_job_settings, load_plans, root_of, with_jobs
from rigrun.engine.local import LocalExecutor
from rigrun.engine.runs import Request, Run
from rigrun.model.errors import InputError
from rigrun.model.scope import Source
from rigrun.model.settings import Settings, load_settings
from rigrun.store.runs import prepare_home
from rigrun.workspace.snapshot import take_snapshot

_SLOW_SNAPSHOT = 3.0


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
@click.option("--offline", is_flag=True, help="Fetch no action or workflow; use the cache.")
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
    offline: bool,
    strict: bool,
    plain: bool,
    as_json: bool,
    config: Path | None,
) -> int:
    """Run GitHub workflow files on this machine's GPUs."""
    request = Request(
        event=event,
        secrets=_secrets(secrets),
        inputs=_pairs("--input", inputs),
        env=_pairs("--env", env),
        vars=_pairs("--var", variables),
        most_without_lease=jobs,
        allow_sudo=allow_sudo,
        strict=strict,
        containers=not no_containers,
        offline=offline,
    )
    projects = {root: _open_project(root, config) for root in dict.fromkeys(map(root_of, files))}
    plans = load_plans(files)
    chosen = with_jobs(plans, job_ids)
    runs = []
    for root, settings in projects.items():
        for warning in idle_job_settings(settings.jobs, plans, root):
            click.echo(SECRETS.text(f"rigrun: warning: {warning}"), err=True)
        prepare_home(settings.home_path, 0 if dry_run else settings.run.min_free_disk)
        source = _snapshot(root, settings)
        source = structs.replace(source, server_url=settings.run.server_url or source.server_url)
        executor = LocalExecutor(settings, os.environ)
        runs += [
            (Run(plan, structs.replace(request, jobs=ids), source, root, settings), executor)
            for plan, ids in chosen
            if root_of(Path(plan.file)) == root
        ]
    if dry_run:
        from rigrun.cli.dry_run import show_preview

        for run, executor in runs:
            show_preview(run, executor, as_json)
        return 0
    for run, executor in runs:
        run.check(executor)
    allow_many_files()
    return attend(Attendant(plain=plain, as_json=as_json), runs)


def _snapshot(root: Path, settings: Settings) -> Source:
    message = f"rigrun: still taking a snapshot of {root}; .gitignore keeps large files out of it"
    remark = threading.Timer(_SLOW_SNAPSHOT, click.echo, [message], {"err": True})
    remark.start()
    try:
        return take_snapshot(root, settings.home_path, settings.run.include_ignored)
    finally:
        remark.cancel()


def _open_project(root: Path, config: Path | None) -> Settings:
    settings = load_settings(root, config)
    for secret in settings.secrets.values():
        SECRETS.add(secret)
    return settings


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
