"""How tests and their outcomes are named and coloured, in every view."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence

from rigrun.model import events
from rigrun.model.units import counted
from rigrun.report.labels import WIDEST_LINE, without_controls
from rigrun.report.record import describe_gpus
from rigrun.report.suites.record import FAILING, FileRecord, SuiteRecord, TestRecord

# In the order in which counts are given.
_WORDS = {
    "failed": "failed",
    "error": "error",
    "passed": "passed",
    "flaky": "flaky",
    "skipped": "skipped",
    "xfailed": "xfailed",
    "xpassed": "xpassed",
    "too-small": "too big for this machine",
    "not-run": "not run",
}


def outcome_word(outcome: str) -> str:
    return _WORDS[outcome]


def outcome_colour(outcome: str) -> str:
    return "red" if outcome in FAILING else "green" if outcome == "passed" else "yellow"


def counted_outcomes(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Each outcome that occurred, and words such as "3 passed"."""
    for outcome, word in _WORDS.items():
        if count := counts.get(outcome):
            yield outcome, counted(count, word) if outcome == "error" else f"{count} {word}"


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(words for _, words in counted_outcomes(counts))


def name_of(subject: TestRecord | events.TestEnded | FileRecord) -> str:
    name = subject.file if isinstance(subject, FileRecord) else subject.id
    return name_in(name, subject.environment)


def name_in(name: str, environment: str) -> str:
    return one_line(f"{name} (in {environment})" if environment else name)


def one_line(text: str, most: int = WIDEST_LINE) -> str:
    line = without_controls(text.strip()[: 4 * most]).replace("\n", " ").replace("\t", " ")
    return line if len(line) <= most else f"{line[: most - 3]}..."


def with_message(label: str, message: str) -> str:
    return f"{label}: {one_line(message, 300)}" if message.strip() else label


_WHY_AGAIN = {
    "out-of-memory": "out of memory on a shared GPU, will run again alone:",
    "timeout": "out of time on a shared GPU, will run again alone:",
    "port": "its port was taken, will run again alone:",
    "worker": "uses worker_id, will run again as gw0:",
    "order": "will run again after the tests before it:",
}


def announcement(event: events.TestEnded, node: str) -> str:
    """A result, as a view gives it the moment that it is known."""
    word = outcome_word(event.outcome)
    if event.superseded:
        word = _WHY_AGAIN.get(event.superseded, "retrying")
    elif event.outcome in FAILING:
        word = word.upper()
    elif event.reused:
        word = f"{word} in run {event.reused}:"
    where = "".join(f" on {each}" for each in (describe_gpus(event.gpus), node) if each)
    return with_message(f"{word} {name_of(event)}{where}", event.message)


def is_news(event: events.TestEnded) -> bool:
    """Whether a result is shown at once even by a view that leaves out the rest."""
    return event.outcome in (*FAILING, "flaky") or bool(event.superseded)


def and_the_rest(lines: Sequence[str], total: int, noun: str, run: int) -> Iterator[str]:
    yield from lines
    if total > len(lines):
        yield f"  ({counted(total - len(lines), f'more {noun}')} in `rigrun runs {run} --json`)"


def rerun_command(record: SuiteRecord, test: TestRecord) -> str:
    """To be run in the folder in which the run was started."""
    path = test.file
    if record.root:
        path = os.path.relpath(os.path.join(record.root, path), record.working_folder)
    if path.startswith("-"):
        path = f"./{path}"
    _, separator, name = test.id.partition("::")
    words = ["rigrun", "test", *record.rerun]
    if test.environment:
        words += ["--environment", test.environment]
    words.append(path + separator + name)
    if record.rerun_pytest:
        words += ["--", *record.rerun_pytest]
    return shlex.join(words)
