"""The parts of the summary that name what a run did not test."""

import re
from collections.abc import Iterator

from rigrun.model.units import counted
from rigrun.report.labels import Paint, grouped
from rigrun.report.suites.labels import and_the_rest, name_of, one_line, with_message
from rigrun.report.suites.record import SuiteRecord, TestRecord
from rigrun.settings.tables import toml_key

_MOST_LINES = 20
_MOST_NAMED = 3  # More tests of a file than this, with one reason, share a line.
_MOST_SKIPPING_FILES = 5
_MOST_SKIP_REASONS = 3
# A topology decorator, and pytest's own words for a bare skip mark and for importorskip.
_NEVER_ABOUT_GPUS = ("only under topology", "unconditional skip", "could not import")
_ABOUT_GPUS = r"(?i)gpu|cuda|rocm|nccl|device|accelerator|world.?size"
_ABOUT_ANOTHER_PLATFORM = r"(?i)\b(mps|xla|tpu|xpu|hpu|npu|horovod|windows|macos|multi.?node)\b"
_FINDS_NO_GPU = r"(?i)\bno (gpu|cuda)|\b(gpu|cuda) (is )?(not |un)available"


def too_small(record: SuiteRecord, paint: Paint) -> Iterator[str]:
    if tests := [test for test in record.tests if test.outcome == "too-small"]:
        whole = "The cluster" if record.nodes else "This machine"
        yield paint(f"{whole} is too small for {_amount(tests)}:", "yellow")
        yield from _listed(record, tests)


def not_run(record: SuiteRecord, paint: Paint) -> Iterator[str]:
    if tests := [test for test in record.tests if test.outcome == "not-run"]:
        yield paint(f"Not run, or not finished: {_amount(tests)}", "yellow")
        # One that was cut off may be why the run was stopped.
        yield from _listed(record, sorted(tests, key=lambda test: test.is_whole_file))


def skipped_under_small_leases(record: SuiteRecord, paint: Paint) -> Iterator[str]:
    tests = [
        test
        for test in record.tests
        if test.outcome == "skipped"
        and len(test.gpus) < record.machine_gpus
        and not test.reused  # It has no GPUs in this run, whatever it had when it ran.
        and _may_want_more_gpus(test)
    ]
    if not tests:
        return
    # Most skips have nothing to do with GPUs, and must not crowd out those that say they do.
    about_gpus = re.compile(_ABOUT_GPUS).search
    tests.sort(key=lambda test: not about_gpus(test.message))
    files = grouped(tests, lambda test: test.file)
    shown = files[:_MOST_SKIPPING_FILES]
    machine = counted(record.machine_gpus, "GPU")
    whose = "the largest node's" if record.nodes else "this machine's"
    yield paint(f"Skipped with less than {whose} {machine}: {_amount(tests)}", "yellow")
    for skipped in shown:
        sizes = " or ".join(map(str, sorted({len(test.gpus) for test in skipped})))
        yield f"  {one_line(skipped[0].file)}, with {sizes} GPU{'' if sizes == '1' else 's'}"
        reasons = grouped(skipped, lambda test: test.message)
        for alike in reasons[:_MOST_SKIP_REASONS]:
            name = one_line(alike[0].id.partition("::")[2]) or "the whole file"
            others = f" and {len(alike) - 1} more" if alike[1:] else ""
            yield with_message(f"    {name}{others}", alike[0].message)
        if rest := sum(map(len, reasons[_MOST_SKIP_REASONS:])):
            yield f"    and {rest} more, for other reasons"
    if rest := len(files) - len(shown):
        yield f"  ({counted(rest, 'more file')} in `rigrun runs {record.id} --json`)"
    yield "  If they skip for lack of GPUs, give the file more in rigrun.toml:"
    for skipped in [each for each in shown if about_gpus(each[0].message)] or shown[:1]:
        yield f"    [test.files.{toml_key(skipped[0].file)}]"
        yield f"    gpus = {record.machine_gpus}"


def _may_want_more_gpus(test: TestRecord) -> bool:
    reason = test.message
    if reason.startswith(_NEVER_ABOUT_GPUS):
        return False
    if not re.search(_ABOUT_GPUS, reason):
        # A file runs without a lease once it is known not to look for GPUs.
        return bool(test.gpus) and not re.search(_ABOUT_ANOTHER_PLATFORM, reason)
    # A test that cannot use the GPU that it has will not use a second one.
    return not (test.gpus and re.search(_FINDS_NO_GPU, reason))


def _amount(tests: list[TestRecord]) -> str:
    files = sum(test.is_whole_file for test in tests)
    amounts = ((len(tests) - files, "test"), (files, "file"))
    return " and ".join(counted(count, noun) for count, noun in amounts if count)


def _listed(record: SuiteRecord, tests: list[TestRecord]) -> Iterator[str]:
    rows: list[list[TestRecord]] = []
    for alike in grouped(tests, lambda test: (test.file, test.environment, test.message)):
        rows += [alike] if len(alike) > _MOST_NAMED else ([test] for test in alike)
    lines = [_row(alike) for alike in rows[:_MOST_LINES]]
    return and_the_rest(lines, len(lines) + sum(map(len, rows[_MOST_LINES:])), "result", record.id)


def _row(alike: list[TestRecord]) -> str:
    test = alike[0]
    others = f" and {len(alike) - 1} more of that file" if alike[1:] else ""
    line = with_message(f"  {name_of(test)}{others}", test.message)
    if test.retried and not others:
        return with_message(f"{line}; it had failed", test.retried[-1].message)
    return line
