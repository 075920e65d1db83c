"""Tests that print, log or raise far more than anybody can read."""

import re

import pytest

from rigrun.guest.testing.excerpts import ends_of

LINES, WIDTH = 2000, 50_000
SIZE = LINES * WIDTH
FLOOD = f"""
    import logging, resource
    def flood(say, lines={LINES}):
        say("the first words")
        for _ in range(lines): say("x" * {WIDTH - 1})
        say("the last words")
"""
# The second one notes how far the first has raised the peak of their process.
MEASURED = """
    def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    before = peak()
    def test_flood(): {}
    def test_after(): note("growth", peak() - before)
"""


def left_out(text):
    return sum(map(int, re.findall(r"(\d+) characters left out", text)))


@pytest.mark.parametrize(
    ("say", "flags"), [("print", []), ("print", ["--capture=sys"]), ("logging.warning", [])]
)
def test_a_failure_keeps_the_ends_of_its_output_in_little_memory(suite, say, flags):
    suite.add(a=FLOOD + MEASURED.format(f"flood({say}); assert False"))
    done = suite.run("--", *flags)
    assert done.outcomes == {"test_flood": "failed", "test_after": "passed"}
    output = done.tests["test_flood"]["output"]
    assert "the first words" in output
    assert "the last words" in output
    assert left_out(output) == pytest.approx(SIZE, rel=0.01)
    assert int(suite.noted("growth")[0]) < SIZE / 2


def test_output_is_kept_while_a_test_fakes_the_file_system(suite):
    """pyfakefs gives each module but pytest's another `os`, which knows no real descriptor."""
    faking = """
    def test_fakes(monkeypatch):
        def unknown(*arguments): raise OSError(9, "Bad file descriptor in the fake filesystem")
        real, fake = os, type(os)("os")
        vars(fake).update(vars(real), fstat=unknown, lseek=unknown, read=unknown, write=unknown)
        for name, module in list(sys.modules.items()):
            if vars(module).get("os") is real and not name.startswith("_pytest"):
                monkeypatch.setattr(module, "os", fake)
        flood(print, 30)
        assert False, "its own failure"
    """
    suite.add(a=FLOOD + faking)
    result = suite.run().tests["test_fakes"]
    assert "its own failure" in result["message"]
    assert "the first words" in result["output"]
    assert "the last words" in result["output"]


def test_many_tests_that_pass_do_not_add_up(suite):
    many = """
    @pytest.mark.parametrize("number", range(100))
    def test_many(number): flood(print, 19)
    """
    suite.add(a=FLOOD + MEASURED.format("flood(print)" + many.rstrip()))
    suite.run().passed()
    assert int(suite.noted("growth")[0]) < SIZE / 2


@pytest.mark.parametrize("statement", ["raise AssertionError(message)", "assert False, message"])
def test_a_huge_message_is_not_copied(suite, statement):
    body = FLOOD + f"    message = 'first\\n' + ('x' * 99 + '\\n') * {SIZE // 100} + 'last'"
    suite.add(a=body + MEASURED.format(statement))
    failure = suite.run().tests["test_flood"]
    assert failure["message"] == "AssertionError: first"
    assert re.search(r"E +last", failure["text"])
    assert int(suite.noted("growth")[0]) < SIZE


def test_each_rank_keeps_the_ends_of_its_output(suite):
    body = """
    @pytest.mark.distributed(2)
    def test_flood(): flood(print, 200); assert os.environ["RANK"] == "0"
    """
    suite.add(a=FLOOD + body)
    output = suite.run("--gpus", "0").tests["test_flood"]["ranks"][1]["output"]
    assert "the first words" in output
    assert "the last words" in output
    assert left_out(output) == pytest.approx(200 * WIDTH, rel=0.01)


def test_what_a_test_reads_back_is_whole(suite):
    body = """
    def test_log(caplog):
        flood(logging.warning, 100)
        assert len(caplog.records) == len(caplog.text.splitlines()) == 102
    def test_print(capfd):
        flood(print, 100)
        assert len(capfd.readouterr().out.splitlines()) == 102
    """
    suite.add(a=FLOOD + body)
    suite.run().passed()


def test_a_hook_that_judges_the_output_sees_all_of_it(suite):
    conftest = """
import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.when == "call" and "LEAK" in report.capstdout:
        report.outcome, report.longrepr = "failed", "it leaks"
"""
    suite.project.write("conftest.py", conftest)
    suite.add(a=FLOOD + "    def test_a(): flood(print, 50); print('LEAK'); flood(print, 50)")
    assert suite.run().outcomes == {"test_a": "failed"}


def test_the_log_file_is_whole_and_is_not_held_in_memory(suite):
    conftest = """
import resource
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
def pytest_sessionstart(session): session.before = peak()
def pytest_sessionfinish(session):
    with open("growth", "a") as file: print(peak() - session.before, file=file)
"""
    suite.project.write("conftest.py", conftest)
    # Its letters have three bytes each, so a copy in chunks is bound to split some.
    body = """
    def test_flood(): flood(logging.warning, 1000)
    def test_after(): logging.warning(chr(0x20AC) * 1_000_000)
    """
    suite.add(a=FLOOD + body)
    suite.run("--", "--log-file=run.log", "--log-file-format=%(message)s").passed()
    flood = ["the first words", *["x" * (WIDTH - 1)] * 1000, "the last words"]
    logged = (suite.project.root / "run.log").read_text().splitlines()
    assert logged == [*flood, chr(0x20AC) * 1_000_000]
    growths = (suite.project.root / "growth").read_text().split()
    assert max(map(int, growths)) < 1000 * WIDTH / 2


def test_shortening_twice_counts_all_that_is_missing():
    text = "".join(map(str, range(10_000)))
    assert ends_of(ends_of(text, 4000), 400) == ends_of(text, 400)
