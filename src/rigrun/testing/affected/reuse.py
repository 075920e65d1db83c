"""Reports stored passes as results of this run."""

import contextlib
from collections.abc import Iterator

from msgspec import Struct

from rigrun.model import events
from rigrun.model.errors import RigrunError
from rigrun.testing.affected.pass_checker import ReuseVerdict
from rigrun.testing.affected.selection import Passes
from rigrun.testing.inputs.store import Pass, WholeRun


class UnchangedRun(Struct, frozen=True):
    """The last run of the same command, when nothing that it used has changed."""

    whole: WholeRun
    root: str
    files: list[Pass]


def events_of(stored: Pass) -> Iterator[events.TestsFound | events.TestEnded]:
    file, environment = stored.file, stored.environment
    count = sum(test.id != file for test in stored.tests)
    if count or not stored.tests:
        yield events.TestsFound("", file, count, stored.deselected, environment, stored.run)
    for test in stored.tests:
        yield events.TestEnded(
            "",
            test.id,
            file,
            test.outcome,
            seconds=test.seconds,
            message=test.message,
            line=test.line,
            environment=environment,
            properties=test.properties,
            reused=stored.run,
        )


def unchanged_run(passes: Passes) -> UnchangedRun | None:
    """It starts no pytest, so it imports nothing of the project's and needs no GPU."""
    (name, key), store, checker = passes.keys.of_the_command(), passes.store, passes.checker("")
    try:
        for id, run in store.passes(name, passes.project):
            if not run.whole_run or run.key != key:
                continue
            checker.prepare([run])
            if checker.check(run) != ReuseVerdict():
                continue
            names = run.whole_run.passes
            files = list(filter(None, (store.find(*each) for each in names)))
            checker.prepare(files)
            verdicts = list(map(checker.check, files))
            if len(files) < len(names) or any(each.change for each in verdicts):
                continue
            untried = {module for each in verdicts for module in each.untried}
            if all(checker.is_tried(module, files) for module in untried):
                with contextlib.suppress(RigrunError):  # A store may be mounted read-only.
                    store.save(passes.project, {}, {}, [(name, id), *names], [])
                return UnchangedRun(run.whole_run, passes.places.local(run.whole_run.root), files)
    except RigrunError as error:
        passes.trouble = str(error)
    return None
