"""Carries out a request of `rigrun test`, and shows what comes of it."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import Struct

from rigrun.cli.foreground import ForegroundSession, recording
from rigrun.cli.printing import paint, print_json, table, tell
from rigrun.cli.test.request import Flags
from rigrun.cluster.address import chosen_address
from rigrun.execution.run_session import RunSession
from rigrun.model.events import Annotation, Emit
from rigrun.model.units import counted
from rigrun.model.work import WaitCancelled
from rigrun.process.limits import allow_many_files
from rigrun.report.suites.labels import name_in
from rigrun.report.suites.record import SuiteRecorder
from rigrun.store.runs import JOB_HOME, prepare_home
from rigrun.testing.affected.reuse import unchanged_run
from rigrun.testing.affected.selection import Passes
from rigrun.testing.backend import SuiteBackend
from rigrun.testing.local_backend import LocalSuiteBackend
from rigrun.testing.planning import Planner
from rigrun.testing.request import Request
from rigrun.testing.run import SuiteRun, report_unchanged
from rigrun.workspace.snapshot.fingerprint import EarlyFingerprint

if TYPE_CHECKING:
    from rigrun.testing.listing import Listing

_RECENT_RUNS = 50


def _home(request: Request) -> Path:
    return Path(os.environ.get(JOB_HOME) or request.settings.home_path)


class Notes:
    """Remarks that may come before there is a run to put them in."""

    def __init__(self) -> None:
        self.begin_again()

    def begin_again(self) -> None:
        self.early: list[Annotation] = []
        self.send: Callable[[Annotation], None] = self.early.append

    def add(self, message: str) -> None:
        self.send(Annotation("notice", message))


def _backend(request: Request, flags: Flags, notes: Notes) -> SuiteBackend:
    if not (address := chosen_address(flags.ray, request.settings)):
        return LocalSuiteBackend(request, os.environ, tell, notes.add)
    from rigrun.cluster.access import open_cluster

    cluster = open_cluster(address, request.settings)
    cluster.check()
    # Only now, as it imports Ray.
    from rigrun.cluster.work.suites.backend import ClusterSuiteBackend

    return ClusterSuiteBackend(cluster, request, os.environ, tell, notes.add)


def run_or_list(request: Request, flags: Flags) -> int:
    began, notes = time.time(), Notes()
    foreground = prepare(request, flags)
    with contextlib.ExitStack() as showing, foreground.working(), contextlib.ExitStack() as stack:
        backend = stack.enter_context(_backend(request, flags, notes))
        outcome = run_once(backend, flags, foreground, notes, began, showing)
    return outcome if isinstance(outcome, int) else report(outcome, foreground, flags)


def prepare(request: Request, flags: Flags) -> ForegroundSession:
    prepare_home(_home(request), 0 if flags.listing else request.settings.run.min_free_disk)
    allow_many_files()
    return ForegroundSession(plain=flags.plain, as_json=flags.as_json)


class Outcome(Struct, frozen=True):
    """A run that has ended, and is yet to be reported."""

    recorder: SuiteRecorder
    junit: str
    exit_code: int = 1  # If it has failed.
    properties: tuple[tuple[str, str], ...] = ()


def run_once(
    backend: SuiteBackend,
    flags: Flags,
    foreground: ForegroundSession,
    notes: Notes,
    began: float,
    showing: contextlib.ExitStack,
) -> Outcome | int:
    """An exit code if there is no run to report. The view lasts as long as `showing`."""
    request, cancel = backend.request, foreground.cancel

    def open_run(stack: contextlib.ExitStack, style: _Style) -> tuple[RunSession, SuiteRecorder]:
        session = stack.enter_context(RunSession(_home(request), request.folder, cancel))
        recorder = SuiteRecorder(session.folder)
        session.add_reader(showing.enter_context(_view(foreground, recorder, style)))
        return session, recorder

    with contextlib.ExitStack() as stack:
        passes = stack.enter_context(contextlib.closing(Passes(backend, os.environ)))
        may_skip_pytest = request.affected and not (flags.listing or backend.nodes or request.shard)
        if may_skip_pytest and (unchanged := unchanged_run(passes)):
            whole = unchanged.whole
            session, recorder = open_run(stack, _Style(whole.is_verbose, whole.is_quiet))
            report_unchanged(unchanged, backend, session, began)
            return Outcome(recorder, whole.junit)
        fingerprint = EarlyFingerprint(request.folder, request.settings.home_path)
        backend.record_only_after(fingerprint.wait)
        try:
            backend.discover(cancel)
            plan = Planner(backend, os.environ, passes).plan()
            options = plan.facts.options
            if flags.listing or options.collect_only:
                from rigrun.testing.listing import list_tests

                return _show_listing(list_tests(backend, plan, cancel), flags)
        except WaitCancelled:
            return foreground.exit_code_for(passed=False)
        style = _Style(options.verbose, options.quiet, options.show_output, options.debugs)
        session, recorder = open_run(stack, style)
        run = SuiteRun(backend, plan, session, passes)
        plan.notes[:0], notes.send = notes.early, run.emit
        run.begin(began, fingerprint)
        run.finish(os.environ)
        return Outcome(recorder, options.junit, run.exit_code, run.suite_properties)


class _Style(Struct, frozen=True):
    verbose: bool
    quiet: bool
    show_output: bool = False
    debugs: bool = False


@contextlib.contextmanager
def _view(
    foreground: ForegroundSession, recorder: SuiteRecorder, options: _Style
) -> Iterator[Emit]:
    if foreground.is_live and not (options.verbose or options.show_output or options.debugs):
        from rigrun.report.suites.live import LiveSuiteView

        with LiveSuiteView(recorder) as live:
            yield recording(recorder, live.show)
        return
    from rigrun.report.backlog import Backlog
    from rigrun.report.suites.plain import PlainSuiteView

    plain = PlainSuiteView(
        recorder,
        foreground.write,
        verbose=options.verbose,
        show_output=options.show_output,
        quiet=options.quiet,
    )
    with Backlog(recorder.folder, recording(recorder, plain.show), plain.show_progress) as backlog:
        yield backlog.add
    plain.finish()


def report(outcome: Outcome, foreground: ForegroundSession, flags: Flags) -> int:
    """Returns the exit code."""
    from rigrun.report.suites.summary import summarise

    record = outcome.recorder.record()
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from rigrun.report.suites.annotations import github_annotations

        workspace = Path(os.environ.get("GITHUB_WORKSPACE") or os.getcwd())
        foreground.write(github_annotations(record, workspace).encode(errors="replace"))
    foreground.say(summarise(record, paint))
    if foreground.as_json:
        print_json(record)
    if junit := flags.junit_xml or outcome.junit:
        from rigrun.report.suites.junit import write_junit

        write_junit(record, Path(os.path.expanduser(junit)), outcome.properties)
    if record.state == "failure" and not foreground.signal:
        return outcome.exit_code
    return foreground.exit_code_for(passed=record.state == "success")


def _show_listing(listing: "Listing", flags: Flags) -> int:
    if flags.as_json:
        print_json(listing)
    elif flags.affected and listing.files:
        rows = [
            [name_in(each.path, each.environment), f"runs: {each.reason}"]
            if each.reason
            else [name_in(each.path, each.environment), f"reused from run {each.passed_in}"]
            for each in listing.files
        ]
        affected = sum(bool(each.reason) for each in listing.files)
        click.echo(f"{table(rows)}\n{affected} of {counted(len(rows), 'file')} would run")
    elif listing.tests:
        rows = [
            [
                test.id,
                counted(test.gpus, "GPU") if test.gpus else "CPU",
                counted(test.ranks, "rank") if test.ranks else "",
                test.environment,
            ]
            for test in listing.tests
        ]
        total = f"{counted(len(rows), 'test')} in {counted(len(listing.files), 'file')}"
        click.echo(f"{table(rows)}\n{total}")
    for note in listing.notes:
        tell(note)
    for error in listing.errors:
        tell(f"{error.id}: {error.message}\n{error.text}".rstrip())
    if not (listing.files or listing.errors):
        tell("no tests were found")
    return int(bool(listing.errors) or not listing.files)


def show_trends(request: Request, flags: Flags) -> int:
    from rigrun.report.suites.trends import describe_trends, load_trends

    here = os.path.commonpath([os.path.abspath(path) for path in flags.paths or ["."]])
    trends = load_trends(_home(request), here, _RECENT_RUNS)
    if flags.as_json:
        print_json(trends)
    else:
        click.echo(describe_trends(trends, paint))
    return 0
