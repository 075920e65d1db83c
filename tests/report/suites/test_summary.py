"""The summary of a test run."""

import itertools
import random
import shlex
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigrun.model import events
from rigrun.model.events import RankEnded
from rigrun.report.suites import record as records
from rigrun.report.suites.suspect_cards import CardTally, chance_of_at_least
from tests.support.suite_events import Suite, cards


def failed(message, **fields):
    return {"outcome": "failed", "message": message, **fields}


def skipped(message):
    return {"outcome": "skipped", "message": message}


def test_a_pass_is_one_line(tmp_path):
    suite = Suite(tmp_path, ["a.py"])
    suite.queue("a.py").start(found=1, deselected=2).test("x", "passed", warnings=1).end()
    assert suite.summary() == "1 passed, 2 deselected, 1 warning in 3s. Run 1000 passed"


def test_a_run_of_nothing_says_so(tmp_path):
    summary = Suite(tmp_path).summary("failure", "no tests were found")
    assert summary == "no tests ran in 3s. Run 1000 failed: no tests were found"


def test_a_failure_gives_its_evidence_ranks_and_cards(tmp_path):
    ranks = (
        RankEnded(0, "not-run"),
        RankEnded(1, "failed", "assert 1 == 2", "E  assert 1 == 2", "from one\n"),
        RankEnded(2, "not-run"),
        RankEnded(3, "failed", "OSError", "E  OSError"),
    )
    result = failed("assert 1 == 2", text="E  assert 1 == 2", output="1%\r\x1b[31m9%\n")
    result |= {"ranks": ranks, "line": 7, "seconds": 1.5}
    suite = Suite(tmp_path, ["a.py"]).file("a.py", {"x": result}, gpus=range(4))
    assert suite.summary("failure").splitlines() == [
        "FAILED a.py::x (line 7, 1.5s, GPU 0,1,2,3)",
        "  E  assert 1 == 2",
        "  Captured output:",
        "  | 9%",
        "  rank 1 failed: assert 1 == 2",
        "    Captured output:",
        "    | from one",
        "  rank 3 failed: OSError",
        "    E  OSError",
        "  ranks 0, 2 stopped",
        "  To run it again: rigrun test a.py::x",
        "",
        "1 failed in 3s. Run 1000 failed",
    ]


@pytest.mark.parametrize(
    ("folder", "file", "name", "argument"),
    [
        ("/repo", "t/a.py", "T::x[it's $a::b]", "t/a.py::T::x[it's $a::b]"),
        ("/repo/src", "t/my a.py", "x", "../t/my a.py::x"),
        ("/repo/t", "t/-a.py", "", "./-a.py"),
    ],
)
def test_the_command_names_the_test_from_where_the_run_began(
    tmp_path, folder, file, name, argument
):
    plan = {"folder": folder, "rerun": ("--gpus", "2"), "rerun_pytest": ("-W", "a b")}
    suite = Suite(tmp_path, [file], **plan)
    suite.queue(file, environment="old").start().test(name, "error").end()
    command = suite.summary("failure").partition("To run it again: ")[2].partition("\n")[0]
    flags = ["--gpus", "2", "--environment", "old"]
    assert shlex.split(command) == ["rigrun", "test", *flags, argument, "--", "-W", "a b"]


def test_a_flood_of_output_keeps_its_ends(tmp_path):
    text = "\n".join(f"line {n}" for n in range(100_000))
    result = failed("boom", text=text, output=f"{text}\n{'x' * 10**6}")
    summary = Suite(tmp_path, ["a.py"]).file("a.py", {"x": result}).summary("failure")
    assert len(summary) < 6000
    for part in ("  boom\n", "  line 0\n", "  line 99999\n", "| line 99999\n", "99840 lines left"):
        assert part in summary


def test_many_failures_show_each_cause_in_full_once(tmp_path):
    results = {f"t{n}": failed("same", text="common trace") for n in range(1000)}
    results["odd"] = failed("other", text="rare trace")
    summary = Suite(tmp_path, ["a.py"]).file("a.py", results).summary("failure")
    assert (summary.count("common trace"), summary.count("rare trace")) == (1, 1)
    assert "999 more failures:\n  rigrun test a.py::t1  # same\n" in summary
    assert "(799 more failures in `rigrun runs 1000 --json`)" in summary


def test_flaky_too_small_and_not_run_are_listed_apart(tmp_path):
    suite = Suite(tmp_path, ["a.py", "b.py"])
    job = suite.queue("a.py").start([1], found=7)
    job.test("x", "failed", message="boom", superseded="retry").test("x", "flaky")
    job.test("wide", "too-small", message="needs 16 GPUs")
    for n in range(5):
        job.test(f"big{n}", "too-small", message="needs 8 GPUs")
    suite.queue("b.py").test("", "not-run", message="stopped by -x")
    assert suite.summary("cancelled", "Ctrl-C").split("\n\n") == [
        "1 flaky test passed only on a retry:\n  a.py::x failed once on GPU 1: boom",
        "This machine is too small for 6 tests:\n  a.py::wide: needs 16 GPUs\n"
        "  a.py::big0 and 4 more of that file: needs 8 GPUs",
        "Not run, or not finished: 1 file\n  b.py: stopped by -x",
        "1 flaky, 6 too big for this machine, 1 not run in 3s. Run 1000 cancelled: Ctrl-C",
    ]


def test_skips_under_a_small_lease_come_with_their_setting(tmp_path):
    odd = 'z/"odd".py'
    others = [f"a{n:02}.py" for n in range(50)]
    suite = Suite(tmp_path, [odd, "whole.py", "topology.py", *others], machine_gpus=4)
    suite.file(odd, {"x": skipped("needs 2 GPUs"), "y": skipped("needs 2 GPUs")}, gpus=[0])
    suite.file("whole.py", {"x": skipped("needs 8 GPUs")}, gpus=range(4))
    suite.file("topology.py", {"x": skipped("only under topology 1n2d")}, gpus=[0])
    for file in others:
        suite.file(file, {f"t{n}": skipped(f"slow {n}") for n in range(40)}, gpus=[0])
    summary = suite.summary()

    assert summary.splitlines()[:3] == [
        "Skipped with less than this machine's 4 GPUs: 2002 tests",
        f"  {odd}, with 1 GPU",
        "    x and 1 more: needs 2 GPUs",
    ]
    assert "(46 more files in" in summary
    assert len(summary.splitlines()) < 40
    settings = tomllib.loads(summary.partition("rigrun.toml:")[2].partition("\n\n")[0])
    assert settings["test"]["files"] == {odd: {"gpus": 4}}


@pytest.mark.parametrize(
    ("result", "gpus", "is_listed"),
    [
        (skipped("Skip if no MPS support"), [0], False),
        (skipped("Skip if no PyTorch XLA package"), [0], False),
        (skipped("Skip if no GPU"), [0], False),
        (skipped("CUDA is not available"), [0], False),
        (skipped("slow"), [], False),
        (skipped("Skip if no GPU") | {"reused": 999}, [], False),
        (skipped("Skip if no GPU"), [], True),
        (skipped("needs two GPUs or a TPU"), [0], True),
    ],
)
def test_a_skip_is_listed_only_if_more_gpus_may_help(tmp_path, result, gpus, is_listed):
    suite = Suite(tmp_path, ["a.py"], machine_gpus=2).file("a.py", {"x": result}, gpus=gpus)
    assert ("Skipped with less than" in suite.summary()) == is_listed


def test_failures_come_after_the_skips(tmp_path):
    suite = Suite(tmp_path, ["a.py"], machine_gpus=2)
    suite.file("a.py", {"x": skipped("slow"), "y": failed("wrong")}, gpus=[0])
    summary = suite.summary()
    assert summary.index('[test.files."a.py"]') < summary.index("FAILED")


def test_notes_are_said_once_and_coverage_is_verbatim(tmp_path):
    suite = Suite(tmp_path)
    table = "Name   Cover\n----\n  a.py   90%"
    for level, message, title in [
        ("notice", "-n is off", ""),
        ("notice", table, "coverage"),
        ("notice", "-n is off", ""),
        ("warning", "left out\njax", "preload"),
    ]:
        suite.emit(events.Annotation(level, message, title=title))
    assert suite.summary().split("\n\n")[:2] == [
        table,
        "warning: preload: left out\n  jax\nnotice: -n is off",
    ]


@pytest.mark.parametrize(
    ("broken", "blamed"), [({3, 11, 19}, True), ({3}, False), ({1, 2, 3}, False)]
)
def test_only_several_files_failing_on_one_card_blame_it(tmp_path, broken, blamed):
    suite = Suite(tmp_path, [f"{n}.py" for n in range(24)])
    for n in range(24):
        results = {f"t{k}": "failed" if n in broken else "passed" for k in range(20)}
        suite.file(f"{n}.py", results, gpus=[n % 8])
    summary = suite.summary("failure")
    assert ("Failures cluster" in summary) == blamed
    finding = "on GPU 3 (H100, GPU-3): 3 of 3 files failed on it, and 0 of 21 elsewhere."
    assert (finding in summary) == blamed


def clusters(trials):
    tally = CardTally()
    tally.add(
        records.TestRecord(outcome=outcome, id=f"{n}::x", file=str(n), gpus=cards(*gpus))
        for n, (gpus, outcome) in enumerate(trials)
    )
    return tally.clusters()


def test_broken_collectives_do_not_blame_the_cards_that_they_always_get():
    singles = [([n % 8], "passed") for n in range(80)]
    assert clusters([*singles, *[([0, 1], "failed")] * 10]) == []


def test_healthy_cards_are_rarely_blamed():
    chance = random.Random(0).random
    runs = (
        [([n % 4], "failed" if chance() < 0.2 else "passed") for n in range(60)] for _ in range(300)
    )
    assert sum(bool(clusters(run)) for run in runs) <= 6


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=2), st.integers(0, 5))
def test_the_chance_equals_a_count_of_all_draws(sizes, failures):
    strata = [(bad + good, bad, min(drawn, bad + good)) for bad, good, drawn in sizes]
    hits = [
        [sum(n < bad for n in draw) for draw in itertools.combinations(range(ran), drawn)]
        for ran, bad, drawn in strata
    ]
    totals = [sum(each) for each in itertools.product(*hits)]
    expected = sum(total >= failures for total in totals) / len(totals)
    assert chance_of_at_least(failures, strata) == pytest.approx(expected)
