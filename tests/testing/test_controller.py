"""The controlling session, the workers as xdist presents them, and pytest's flags."""

import re
import xml.etree.ElementTree as ET

import pytest

from rigrun.cli.test.arguments import divide
from tests.support.terminal import Terminal

TWO_FILES = {"a": "def test_a(): pass", "b": "def test_b(): pass\ndef test_c(): pytest.skip()"}


@pytest.mark.parametrize("plugins", [[], ["-p", "xdist"]], ids=["without-xdist", "with-xdist"])
def test_workers_look_like_xdists(suite, project, plugins):
    project.write(
        "conftest.py",
        """
        import os, pytest
        def note(value): print(value, file=open(os.environ["OUT"] + "/hooks", "a"))
        def pytest_configure_node(node): node.workerinput["port"] = 8000 + int(node.gateway.id[2:])
        def pytest_testnodedown(node, error): note(f"down {node.workeroutput['count']} {error}")
        def pytest_sessionfinish(session):
            if hasattr(session.config, "workerinput"): session.config.workeroutput["count"] = len(session.items)
            else: note(f"finished {session.testscollected}")
        """,
    )
    body = """
        def test_{0}(worker_id, testrun_uid, request, tmp_path_factory):
            assert worker_id == os.environ["PYTEST_XDIST_WORKER"]
            note("{0}", (worker_id, request.config.workerinput["port"])); wait_for("a"); wait_for("b")
            note("shared", (testrun_uid, tmp_path_factory.getbasetemp().parent))
    """
    suite.add(**{name: body.format(name) for name in "ab"})
    suite.run("-j2", *plugins).passed()
    assert {*suite.noted("a"), *suite.noted("b")} == {"('gw0', 8000)", "('gw1', 8001)"}
    assert len(set(suite.noted("shared"))) == 1
    assert suite.noted("hooks") == ["down 1 None", "down 1 None", "finished 2"]


def test_a_conftest_that_picks_a_card_by_worker_keeps_the_lease(suite, project):
    project.write(
        "conftest.py",
        "import os\nif id := os.environ.get('PYTEST_XDIST_WORKER'): os.environ['CUDA_VISIBLE_DEVICES'] = id[2:]",
    )
    suite.add(a="def test_a(): assert gpus() == ['1']")
    suite.run("--gpus=1", env={"CUDA_VISIBLE_DEVICES": "1"}).passed()


@pytest.mark.parametrize(("least", "code"), [(2, 0), (3, 7)])
def test_a_gate_on_the_reports_judges_the_whole_run(suite, project, least, code):
    project.write(
        "conftest.py",
        f"""
        passed = []
        def pytest_runtest_logreport(report):
            if report.when == "call" and report.passed: passed.append(report)
        def pytest_sessionfinish(session):
            if len(passed) < {least}: session.exitstatus = 7
        def pytest_terminal_summary(terminalreporter): terminalreporter.write_line(f"saw {{len(passed)}}")
        """,
    )
    suite.add(**TWO_FILES)
    done = suite.run()
    assert (done.code, done.record["pytest_summary"], done.err.count("saw 2")) == (code, "saw 2", 1)


def test_a_gate_on_what_the_tests_left_behind_still_fails(suite, project):
    project.write(
        "conftest.py",
        """
        import pytest
        leaks = []
        @pytest.fixture
        def leak(): leaks.append(1)
        def pytest_sessionfinish(session):
            if leaks: session.exitstatus = 1
        """,
    )
    suite.add(a="def test_a(leak): pass", b="def test_b(): pass")
    done = suite.run()
    assert (done.code, done.outcomes["test_a.py"], len(done.tests)) == (1, "error", 3)


def test_a_hook_may_forgive_failures(suite, project):
    project.write("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 0")
    suite.add(a="def test_a(): assert False")
    assert "exit status to 0" in suite.run().passed().record["reason"]


def test_a_hook_chooses_among_the_whole_suite(suite, project):
    project.write("conftest.py", "def pytest_collection_modifyitems(items): items[:] = items[:2]")
    suite.add(**TWO_FILES, c="def test_d(): assert False")
    assert set(suite.run().passed().outcomes) == {"test_a", "test_b"}


def test_a_crash_of_the_controller_fails_the_run(suite, project):
    project.write(
        "conftest.py",
        "import os\ndef pytest_runtest_logreport():\n    if 'PYTEST_XDIST_WORKER' not in os.environ: os.abort()",
    )
    suite.add(**TWO_FILES)
    done = suite.run("-j1")
    assert (done.code, "SIGABRT" in done.notes) == (1, True), done


@pytest.mark.parametrize(
    ("leaving", "code"),
    [
        ("def test_a(): pass\ndef test_exit(): pytest.exit('enough', returncode=0)", 0),
        ("def test_exit(): pytest.exit('enough', returncode=9)", 9),
        ("pytest.exit('enough')", 2),
    ],
)
def test_pytest_exit_stops_the_run(suite, leaving, code):
    suite.add(a=f"{leaving}\ndef test_later(): note('ran')", b="def test_b(): note('ran')")
    done = suite.run("-j1")
    assert (done.code, suite.noted("ran"), "enough" in done.record["reason"]) == (code, [], True)


def test_warnings_are_counted_over_the_whole_run(suite, project):
    suite.install("old", "import warnings; warnings.warn('old', DeprecationWarning)")
    project.write("conftest.py", "import warnings; warnings.warn('from the conftest')")
    body = "import old, warnings\ndef test_{}(): warnings.warn('x')"
    suite.add(**{name: body.format(name) for name in "abc"})
    assert [suite.run("--max-warnings", most).code for most in (5, 4)] == [0, 6]


def test_tests_of_one_xdist_group_never_run_at_once(suite):
    body = """
        @pytest.mark.xdist_group("db")
        def test_{0}(): note("order", "{0}"); time.sleep(0.2); note("order", "{0}")
    """
    suite.add(**{name: body.format(name) for name in "ab"})
    suite.run("-j2", "--strict-markers").passed()
    assert "".join(suite.noted("order")) in ("aabb", "bbaa")


def test_a_test_gets_what_the_tests_before_it_left_whatever_their_needs(suite):
    suite.add(
        a="""
            state = []
            def test_export(): state.append(1)
            @pytest.mark.gpu(2)
            def test_load(): assert state
            @pytest.mark.gpu(2)
            def test_check():
                if not state: pytest.skip("nothing was exported")
                assert False
        """
    )
    for attempts in (1, 0):  # The second time, it is known.
        done = suite.run()
        assert list(done.outcomes.values()) == ["passed", "passed", "failed"]
        assert len(done.tests["test_load"]["earlier_attempts"]) == attempts


def test_a_retry_does_not_take_a_spoilt_test_for_a_flaky_one(suite):
    suite.add(a="state = []\ndef test_spoils(): state.append(1)\ndef test_a(): assert not state")
    assert suite.run("--retries=1").outcomes == {"test_spoils": "passed", "test_a": "failed"}


def test_the_junit_report_has_the_suites_properties(suite, project):
    suite.add(a="def test_a(record_testsuite_property): record_testsuite_property('model', 'tiny')")
    suite.run("--junitxml=j.xml").passed()
    found = ET.parse(project.root / "j.xml").find("testsuite/properties/property")
    assert found.attrib == {"name": "model", "value": "tiny"}


OWN = {"-k": True, "-x": False, "-v": False, "-j": True, "--json": False, "--durations": True}


@pytest.mark.parametrize(
    ("given", "ours", "theirs"),
    [
        ("a.py -xv -k -q --json", "a.py -xv -k -q --json", ""),
        ("-q --tb short a.py -j2", "-j2", "-q --tb short a.py"),
        ("-xq -ra -Werror -p no:x --json-report", "", "-xq -ra -Werror -p no:x --json-report"),
        (
            "--durations 5 --durations=d.json --durations=0",
            "--durations=d.json",
            "--durations 5 --durations=0",
        ),
        ("-k=slow -j=2", "-k slow -j 2", ""),
        ("-x -- --json b.py", "-x", "--json b.py"),
    ],
)
def test_pytests_flags_need_no_dashes(given, ours, theirs):
    assert divide(given.split(), OWN) == (ours.split(), theirs.split())


def test_everyday_flags_reach_pytest(suite):
    suite.add(a="import warnings\ndef test_a(): warnings.warn('x')", b="def test_b(): assert False")
    done = suite.run("-q", "--tb", "line", "-W", "error", "--durations=0", "test_a.py")
    assert (done.outcomes, "slowest durations" in done.err) == ({"test_a": "failed"}, True)


def test_tx_is_refused_only_if_xdist_would_use_it(suite):
    suite.add(a="def test_a(): pass")
    flags = ("-p", "xdist", "--tx", "4*popen//python=python")
    assert suite.run(*flags).passed().outcomes == {"test_a": "passed"}
    assert "cannot honour --tx" in suite.run(*flags, "--dist", "load").err


def test_a_refusal_names_a_next_step_that_works(suite, project):
    suite.add(a="def test_a(): note('ran', gpus())")
    done = suite.run("-p", "xdist", "--dist", "each", "--tx", "popen")
    (command,) = re.findall("`(.*)`", done.err)
    assert (done.code, project.spawn(["sh", "-c", command]).wait().code) == (2, 0)
    assert suite.noted("ran") == ["['0']"]


@pytest.mark.parametrize(
    ("flags", "line"), [(["--pdb"], "assert False"), ([], "breakpoint()\n    assert False")]
)
def test_the_debugger_gets_the_terminal_and_a_lease(suite, project, flags, line):
    suite.add(a=f"def test_a():\n    answer = 41\n    {line}", b="def test_b(): pass")
    with Terminal(project, [*project.command, "test", *flags]) as terminal:
        terminal.expect(r"\(Pdb\)")
        terminal.type("p answer + len(gpus()) + 1000\n")
        terminal.expect("1042")
        terminal.type("continue\n")
        terminal.expect("1 failed, 1 passed")


def test_a_failure_stays_one_when_the_debugger_is_quit(suite):
    suite.add(a="def test_a(): assert False\ndef test_b(): pass")
    done = suite.run("--pdb")  # Its input is empty.
    assert (done.code, done.outcomes) == (2, {"test_a": "failed", "test_b": "not-run"})


def test_a_run_does_not_pass_while_a_test_has_no_result(suite, project):
    project.write(
        "conftest.py",
        "import pytest\n@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtestloop(): (yield).force_result(True)",
    )
    suite.add(a="def test_a(): pass\ndef test_b(): pytest.exit('nobody hears this')")
    done = suite.run()
    assert (done.code, done.record["reason"]) == (1, "some tests have no result")
