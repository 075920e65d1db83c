"""`rigrun test --watch`."""

import re
import shutil
import signal

import pytest

from rigrun.cli.test.watch import describe_change
from rigrun.guest import procfs
from tests.support.project import is_alive, wait_for

WAITING = "Waiting for a change"


class Watching:
    def __init__(self, project, *flags):
        self.project = project
        self.started = project.start("test", "--watch", *flags, stderr=-2)
        self._rounds = 0

    def next_round(self):
        """What it prints until it waits again."""
        self._rounds += 1
        wait_for(
            lambda: (
                self.started.text.count(WAITING) >= self._rounds
                or self.started.process.poll() is not None
            ),
            "a round",
        )
        assert self.started.process.poll() is None, self.started.text
        return self.started.text.split(WAITING)[self._rounds - 1]

    def save(self, name, text):
        """As editors do, so that it is one change."""
        draft = self.project.write(self.project.base / "draft", text)
        draft.replace(self.project.root / name)
        return self.next_round()


@pytest.fixture
def suite(suite, project):
    # It notes its imports where no recorder looks.
    project.write(
        suite.site / "heavy.py",
        "import ctypes, os\nlibc = ctypes.CDLL(None)\nlibc.mkdtemp(ctypes.create_string_buffer(os.environb[b'OUT'] + b'/heavy-XXXXXX'))\nSIZE = 1\n",
    )
    project.write(
        "mylib/__init__.py",
        "import heavy\ndef one():\n    return heavy.SIZE\ndef two():\n    return 2\n",
    )
    suite.add(
        one="import mylib\ndef test_one(): assert mylib.one() == 1",
        two="import mylib\ndef test_two(): assert mylib.two() == 2",
    )
    return suite


def test_an_editors_temporary_file_is_not_named_as_a_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draft, saved, deleted = (str(tmp_path / name) for name in ("sed4913", "solver.py", "util.py"))
    (tmp_path / "solver.py").touch()
    assert describe_change([draft, saved], set()) == "solver.py changed."
    assert describe_change([draft, saved, deleted], {deleted}) == "solver.py and 1 more changed."
    assert describe_change([deleted], set()) == "util.py changed."
    assert describe_change(["/v/site-packages/six.py"], set()) == "The installed packages changed."


def test_each_save_runs_what_it_affects_with_packages_imported_once(suite, project):
    library = (project.root / "mylib/__init__.py").read_text()
    watching = Watching(project, "-x")
    assert "2 passed in" in watching.next_round()
    assert project.rigrun("gpu", "run", "--wait", "0", "--", "true").code == 0

    said = watching.save("mylib/__init__.py", library.replace("return 2", "return 20"))
    assert "mylib/__init__.py changed in two" in said
    assert "1 failed, 1 passed (1 reused)" in said
    assert "conftest.py" in watching.save("conftest.py", "raise SystemError('half typed')")
    (project.root / "conftest.py").unlink()
    assert "1 failed" in watching.next_round()
    assert "2 passed (2 reused)" in watching.save("mylib/__init__.py", library)
    assert "3 passed (2 reused)" in watching.save(
        "test_three.py", "import mylib\ndef test_three(): pass"
    )
    assert len(list(project.out.glob("heavy-*"))) == 1

    below = procfs.descendants(watching.started.pid)
    watching.started.signal(signal.SIGINT)
    assert watching.started.wait().code == 130
    assert below
    assert not any(is_alive(each.pid) for each in below)


def test_what_the_project_imports_from_deep_in_a_library_stays_imported(suite, project):
    project.write(suite.site / "library/__init__.py", "")
    shutil.copy(suite.site / "heavy.py", suite.site / "library/part.py")
    library = "import importlib, library\nSIZE = importlib.import_module('library.part').SIZE\ndef one(): return {}\ndef two(): return 2\n"
    project.write("mylib/__init__.py", library.format("SIZE"))
    watching = Watching(project)
    watching.next_round()
    imports = len(list(project.out.glob("heavy-*")))
    assert "2 passed (1 reused)" in watching.save("mylib/__init__.py", library.format("SIZE * 1"))
    assert len(list(project.out.glob("heavy-*"))) == imports


def test_it_notices_that_a_package_has_been_upgraded(suite, project):
    watching = Watching(project)
    watching.next_round()
    said = watching.save(suite.site / "heavy.py", "SIZE = 100\n")
    assert re.search(r"FAILED test_one.py::test_one.*100 == 1", said)


def test_what_tests_write_starts_no_further_run(suite, project):
    suite.add(
        writes="""
        import tempfile
        def test_writes():
            os.makedirs(".cache", exist_ok=True)
            for name in ("out.txt", "generated.py", f".cache/kernel{os.getpid()}.py"):
                open(name, "w").write(str(time.time()))
            tempfile.NamedTemporaryFile(dir=".", suffix=".py").close()
        """
    )
    watching = Watching(project)
    assert watching.next_round().count("3 passed") == 1
    assert "notes.md changed" in watching.save("notes.md", "")


@pytest.mark.parametrize("name", ["size.yaml", "new/test_new.py"])
def test_a_save_during_a_run_starts_another(suite, project, name):
    project.write("size.yaml", "1")
    suite.add(
        slow="def test_slow():\n    assert open('size.yaml').read() == '1'\n    note('ready')\n    wait_for('end')"
    )
    watching = Watching(project, "test_slow.py" if name == "size.yaml" else ".")
    project.read_out("ready")
    project.write(name, "def test_new(): assert 0")
    (project.out / "end").touch()
    assert "1 failed" in watching.next_round()


def test_a_log_that_grows_during_and_after_a_run_starts_no_further_run(suite, project):
    suite.add(slow="def test_slow():\n    note('ready')\n    wait_for('end')")
    watching = Watching(project, "test_slow.py")
    project.read_out("ready")
    project.write("watch.log", "1")
    (project.out / "end").touch()
    watching.next_round()
    project.write("watch.log", "12")
    assert "notes.md changed" in watching.save("notes.md", "")


def test_a_file_that_git_ignores_can_mend_a_conftest(suite, project):
    project.write(".gitignore", "local.json")
    project.write("conftest.py", "import json\njson.load(open('local.json'))")
    settings = project.write("local.json", "{")
    watching = Watching(project)
    assert "JSONDecodeError" in watching.next_round()
    with settings.open("a") as file:
        file.write("}")
    assert "2 passed" in watching.next_round()


@pytest.mark.full
def test_failing_rounds_leave_no_more_logs_than_the_first(suite, project):
    scratch = project.base / "scratch"
    scratch.mkdir()
    project.env["TMPDIR"] = str(scratch)
    (project.root / "test_two.py").unlink()
    project.write("test_one.py", "def test_one(): assert 0")
    watching = Watching(project)
    watching.next_round()
    logs = []
    for number in range(3):
        assert "1 failed" in watching.save("notes.md", str(number))
        logs.append(len(list(scratch.glob("rigrun-*/inputs/*"))))
    assert 0 < logs[-1] <= logs[0]


@pytest.mark.full
def test_it_says_so_when_its_folder_is_removed(suite, project):
    folder = project.write("sub/test_sub.py", "def test_sub(): pass").parent
    started = project.start("test", "--watch", cwd=folder, stderr=-2)
    started.wait_to_print(WAITING)
    folder.rename(project.base / "gone")
    shutil.rmtree(project.base / "gone")
    stopped = started.wait()
    assert (stopped.code, f"{folder} has been removed" in stopped.out) == (1, True), stopped


def test_ctrl_c_while_it_asks_python_about_itself_is_no_error(suite, project):
    project.write(
        suite.site / "sitecustomize.py",
        "import os, sys\nif sys.argv == ['-c']:\n    os.kill(os.getppid(), 2)\n    os._exit(1)",
    )
    stopped = project.rigrun("test", "--watch")
    assert (stopped.code, stopped.err) == (130, "")


def test_it_cannot_be_combined_with_a_listing(suite, project):
    refused = project.rigrun("test", "--watch", "--list")
    assert (refused.code, "--list runs none" in refused.err) == (2, True)
