"""pytest's plugins, environment groups, and what a run shows."""

import shlex
import sys

import pytest

from tests.support.terminal import Terminal
from tests.support.wheels import build_wheel, offline_index

WITH_PLUGINS = {"env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": None}}
LIBRARY = "def one():\n    return 1\ndef two():\n    return 2\ndef three():\n    return 3\n"


def test_xdist_in_addopts_is_turned_off_with_a_note(suite, project):
    project.write("pytest.ini", "[pytest]\naddopts = -n auto --dist loadfile\n")
    suite.add(a="def test_a(worker_id): assert worker_id == 'gw0'")
    assert "-n is turned off" in suite.run(**WITH_PLUGINS).passed().notes


@pytest.mark.parametrize(("floor", "code"), [(80, 0), (90, 1)])
def test_coverage_is_combined_over_files_and_ranks(suite, project, floor, code):
    suite.project.write(suite.site / "installed.py", LIBRARY)
    suite.add(
        a="import installed\ndef test_a(): installed.one()",
        b="import installed\n@pytest.mark.distributed(2)\ndef test_b(rank): rank and installed.two()",
    )
    arguments = [
        "--cov=installed",
        f"--cov-fail-under={floor}",
        "--cov-report=term",
        "--cov-report=xml",
    ]
    done = suite.run("--", *arguments, **WITH_PLUGINS)
    assert (done.code, set(done.outcomes.values())) == (code, {"passed"}), done
    assert done.notes.split("TOTAL")[1].split()[:3] == ["6", "1", "83%"]
    assert sorted(path.name for path in project.root.glob("*coverage*")) == [
        ".coverage",
        "coverage.xml",
    ]


@pytest.mark.parametrize("flag", ["--cov", "--cov=own", "--cov=src"])
def test_coverage_sees_a_module_that_a_preloadable_package_imports(suite, project, flag):
    project.write("src/own/__init__.py", LIBRARY)
    project.env["PYTHONPATH"] += f":{project.root}/src"
    suite.install("addon", "import own")
    suite.add(**{name: f"import addon\ndef test_{name}(): addon.own.one()" for name in "ab"})
    done = suite.run(flag, "--cov-report=term", **WITH_PLUGINS).passed()
    assert done.notes.split("own/__init__.py")[1].split()[:2] == ["6", "2"]


@pytest.mark.parametrize(("flag", "imports"), [("--cov=.", 1), ("--cov=../other/sibling", 2)])
def test_another_checkout_is_preloaded_unless_it_is_measured(suite, project, flag, imports):
    noting = "import os\nopen(os.environ['OUT'] + '/sibling', 'a').write('\\n')"
    project.write(project.base / "other/sibling/__init__.py", noting)
    project.env["PYTHONPATH"] += f":{project.base}/other"
    suite.add(**{name: f"import sibling\ndef test_{name}(): pass" for name in "ab"})
    suite.run(flag, **WITH_PLUGINS).passed()
    assert len(suite.noted("sibling")) == imports


def test_plain_pytest_counts_the_coverage_of_ranks(suite, project):
    project.write("library.py", LIBRARY)
    suite.add(
        a="import library\n@pytest.mark.distributed(2)\ndef test_a(rank): rank and library.two()"
    )
    done = project.spawn([sys.executable, "-m", "pytest", "--cov=library"], **WITH_PLUGINS).wait()
    assert done.out.split("TOTAL")[1].split()[:3] == ["6", "2", "67%"]


def test_the_summary_has_a_command_that_reproduces_each_failure(suite, project):
    project.write("sub/conftest.py", "def pytest_addoption(parser): parser.addoption('--size')")
    project.write(
        "sub/test_a.py",
        "import pytest\n@pytest.mark.parametrize('s', ['a b', 'c'])\ndef test_a(s, request): assert s == request.config.option.size",
    )
    cwd = {"cwd": project.root / "sub"}
    done = project.rigrun("test", "--gpus=0", "--", "--size", "c", "--maxfail", "5", ".", **cwd)
    command = shlex.split(done.out.split("To run it again: ")[1].partition("\n")[0])
    assert command == [
        "rigrun",
        "test",
        "--gpus",
        "0",
        "test_a.py::test_a[a b]",
        "--",
        "--size",
        "c",
    ]
    assert suite.run(*command[2:], **cwd).outcomes == {"test_a[a b]": "failed"}


def test_a_failed_doctest_says_what_went_wrong_and_can_be_run_by_itself(suite, project):
    def failing(name, example):
        return f'def {name}():\n    """Words first.\n\n    >>> {example}\n    3\n    """\n'

    project.write("lib/a.py", failing("wrong", "1 + 1") + failing("raises", "{}['key']"))
    done = suite.run("--doctest-modules", "lib")
    assert {name: test["message"] for name, test in done.tests.items()} == {
        "a.wrong": "Expected: 3 Got: 2",
        "a.raises": "KeyError('key')",
    }
    # The folder follows a flag, but is not its value.
    assert "To run it again: rigrun test lib/a.py::a.wrong -- --doctest-modules\n" in done.err


def test_a_rerun_keeps_a_flags_value_that_is_also_a_path(suite, project):
    project.write("lib/test_a.py", "def test_a(): assert False")
    done = suite.run("lib", "--confcutdir", "lib")
    assert "rigrun test lib/test_a.py::test_a -- --confcutdir lib\n" in done.err


def test_a_run_can_be_read_again_and_annotates_github(suite, project):
    suite.add(a="def test_a():\n    print('from the test')\n    assert False")
    in_actions = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": project.base}
    done = suite.run("-s", "--", "--junitxml=out/j.xml", env=in_actions)
    assert "::error file=my project/test_a.py,line=12," in done.err
    assert "from the test" in done.err
    assert "      def test_a():\n          print(" in done.err
    assert project.rigrun("runs", done.record["id"], "--json").json() == done.record
    assert "from the test" in project.rigrun("logs", done.record["id"], "test_a.py").out
    assert 'failures="1"' in (project.root / "out/j.xml").read_text()


def test_a_terminal_shows_what_runs_on_which_gpu(suite, project):
    suite.add(a="def test_slow(): wait_for('go')")
    with Terminal(project, [*project.command, "test"]) as terminal:
        terminal.expect(r"GPU \d.*test_slow")
        project.write(project.out / "go", "")
        terminal.expect("1 passed")


def test_each_group_runs_its_files_in_its_own_environment(suite, project):
    index = project.base / "index"
    project.env |= offline_index(index)
    for version in ("1.0", "2.0"):
        build_wheel(index, "dep", version)
    project.write(
        "rigrun.toml",
        """
        [test.environments.old]
        files = ["test_both", "test_old.py"]
        requirements = ["dep==1.0"]
        [test.environments.new]
        files = ["test_*", "!test_old", "!test_here", "!test_broken"]
        requirements = ["dep==2.0"]
        [test.environments.broken]
        files = ["test_broken"]
        requirements = ["dep==3.0"]
        """,
    )
    grouped = """
        import importlib.metadata, rigrun
        @rigrun.skip_unless_1n2d()
        def test_{0}(rank): rank or note("versions", "{0} " + importlib.metadata.version("dep"))
    """
    suite.add(both=grouped.format("both"), old=grouped.format("old"), broken="")
    suite.add(here=f"def test_here(): assert sys.prefix == {sys.prefix!r}")
    project.write(  # As if only the active environment had pytest-randomly.
        "conftest.py",
        f"""
        import sys
        def pytest_addoption(parser):
            if sys.prefix == {sys.prefix!r}: parser.addoption("--randomly-seed", type=int, default=1)
        """,
    )
    done = suite.run()
    assert sorted(suite.noted("versions")) == ["both 1.0", "both 2.0", "old 1.0"]
    assert sorted((t["environment"], t["outcome"]) for t in done.record["tests"]) == [
        ("", "passed"),
        ("broken", "error"),
        ("new", "passed"),
        ("old", "passed"),
        ("old", "passed"),
    ]
    assert set(suite.run("--environment=new").passed().outcomes) == {"test_both"}
