"""`rigrun test --affected`: what is reused, how that is shown, and what is never reused."""

import os
import shutil
import signal
import socket
import sqlite3
import xml.etree.ElementTree as ET

import pytest

from tests.support.servers import Server

LIBRARY = "def one():\n    return 1\ndef two():\n    return 2\n"
NOTES_ITS_START = (
    "import os\nos.close(os.open(os.environ['OUT'] + '/.hidden/started', os.O_CREAT | os.O_WRONLY))"
)


@pytest.fixture
def pair(suite):
    suite.project.write("mylib.py", LIBRARY)
    suite.add(
        one="import mylib\ndef test_one(record_property):\n    record_property('loss', 3)\n    assert mylib.one() == 1",
        two="import mylib\ndef test_two(): assert mylib.two() == 2\ndef test_not(): pytest.skip('no')",
    )
    return suite


def edit(suite, old, new, name="mylib.py"):
    path = suite.project.root / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_only_the_files_that_used_a_function_run_after_it_changes(pair, project):
    first = pair.run().passed().record["id"]
    edit(pair, "return 2", "return 1 + 1")

    listed = project.rigrun("test", "--list", "--affected")
    assert listed.out.split("\n") == [
        f"test_one.py  reused from run {first}",
        "test_two.py  runs: mylib.py changed in two",
        "1 of 2 files would run",
        "",
    ]
    tested = pair.run("--affected", "--junit-xml", project.out / "junit.xml").passed()
    assert {name: test["reused"] for name, test in tested.tests.items()} == {
        "test_one": first,
        "test_two": 0,
        "test_not": 0,
    }
    assert "1 file ran: mylib.py changed in two." in tested.err
    assert f"1 file reused from run {first}" in tested.err
    assert "2 passed, 1 skipped (1 reused)" in tested.err
    properties = ET.parse(project.out / "junit.xml").find(
        ".//testcase[@name='test_one']/properties"
    )
    assert {e.get("name"): e.get("value") for e in properties} == {
        "loss": "3",
        "rigrun.reused": str(first),
    }
    with Server(project) as server:
        page = server.client.get(f"/runs/{tested.record['id']}/tests").text
        assert page.count(f'href="/runs/{first}"') == 1

    edit(pair, "return 1 + 1", "return 2")
    assert pair.run("--affected").reused == {"test_one.py": first, "test_two.py": first}


def test_with_nothing_changed_it_starts_no_pytest_and_waits_for_no_gpu(pair, project):
    project.write("conftest.py", NOTES_ITS_START)
    (project.out / ".hidden").mkdir()
    project.write("README.md", "pytest sees this file, and does not read it.")
    first = pair.run("--affected").passed().record["id"]
    project.write("README.md", "So its text makes no difference.")
    (project.out / ".hidden/started").unlink()
    holder = project.start("gpu", "run", "--", "sh", "-c", 'echo > "$OUT/held"; exec sleep 600')
    project.read_out("held")

    again = pair.run("--affected").passed()

    assert again.reused == {"test_one.py": first, "test_two.py": first}
    assert again.outcomes == {"test_one": "passed", "test_two": "passed", "test_not": "skipped"}
    assert not (project.out / ".hidden/started").exists()
    holder.signal(signal.SIGTERM)
    holder.wait()
    pair.add(three="def test_three(): assert 0")
    assert pair.run("--affected").outcomes["test_three"] == "failed"


def test_a_file_that_only_rigruns_own_git_has_read_is_no_input(pair, project):
    """git reads a file whose time it cannot trust, as it does after a fresh checkout."""
    project.write("conftest.py", NOTES_ITS_START)
    (project.out / ".hidden").mkdir()
    readme = project.write(".github/README.md", "one")  # pytest does not look in there.
    project.commit()
    os.utime(readme, (1, 1))
    # The delay only makes the overlap with pytest likely. The result must not depend on it.
    slow = (
        f'#!/bin/sh\ncase "$*" in *porcelain*) sleep 0.7;; esac\nexec {shutil.which("git")} "$@"\n'
    )
    project.write(project.base / "slow/git", slow).chmod(0o755)
    project.env["PATH"] = f"{project.base}/slow:{project.env['PATH']}"
    pair.run("--affected").passed()
    (project.out / ".hidden/started").unlink()
    readme.write_text("two")

    again = pair.run("--affected")

    assert len(again.passed().reused) == 2
    assert not (project.out / ".hidden/started").exists()


def test_a_new_parameter_runs_one_file_to_try_the_import_and_all_if_that_fails(pair):
    edit(pair, "def two", "def other(a):\n    pass\ndef two")
    pair.run().passed()
    edit(pair, "other(a)", "other(a, b=int)")
    tested = pair.run("--affected").passed()
    assert len(tested.reused) == 1
    assert "it checks that mylib.py can still be imported" in tested.err
    assert len(pair.run("--affected", "-v").passed().reused) == 2

    edit(pair, "b=int", "b=Missing")
    assert pair.run("--affected").outcomes == {"test_one.py": "error", "test_two.py": "error"}
    edit(pair, "b=Missing", "c=Missing")
    assert "missed 1" not in pair.run().err


def test_a_new_model_and_its_export_leave_the_other_tests_alone(suite, project):
    project.write("models/__init__.py", "from .base import Base\n__all__ = ['Base']\n")
    project.write("models/base.py", "import json\nclass Base:\n    size = 1\n")
    suite.add(
        **{name: f"import models\ndef test_{name}(): assert models.Base.size" for name in "abc"}
    )
    suite.run().passed()
    project.write(
        "models/__init__.py",
        "from .base import Base\nfrom .wide import Wide\n__all__ = ['Base', 'Wide']\n",
    )
    project.write(
        "models/wide.py",
        "import pytest\nfrom models.base import Base\nclass Wide(Base):\n    size = 2\n",
    )
    assert len(suite.run("--affected").passed().reused) == 2
    assert len(suite.run("--affected").passed().reused) == 3

    edit(suite, "size = 2", "size = 2\nBase.size = 0", "models/wide.py")
    assert set(suite.run("--affected").outcomes.values()) == {"failed"}


def test_a_class_without_an_instance_and_a_wrapped_function_leave_other_tests_alone(suite, project):
    text = """import functools, inspect
def no_grad(function):
    inspect.isgeneratorfunction(function)
    return functools.wraps(function)(lambda: function())
@no_grad
def predict():
    return 1
class Model:
    width = 1
    def __init__(self):
        pass
def build():
    return Model().width, hasattr(Model, "fuse")
"""
    project.write("mylib.py", text)
    suite.add(
        a="import mylib\ndef test_a(): assert mylib.predict() and mylib.build()",
        b="import mylib\ndef test_b(): pass",
        c="import mylib\ndef test_c(): pass",
    )
    suite.run().passed()
    members = "width = 10\n    def fuse(self): pass"
    project.write("mylib.py", text.replace("return 1", "return 10").replace("width = 1", members))
    files = suite.run("--affected").passed().files
    assert "changed in predict" in files["test_a.py"]["reason"]
    others = sorted(files[f"test_{name}.py"]["reason"] for name in "bc")
    assert others == ["", "it checks that mylib.py can still be imported"]


def test_a_full_run_starts_with_what_may_fail_and_counts_what_reuse_would_miss(suite, project):
    clock = project.out / "clock"  # Read in a way that nothing shows, as the time of day is.
    suite.add(
        a="def test_a(): pass\n" + "# Long.\n" * 500,
        b=f"import posix\ndef test_b(): assert not posix.access({str(clock)!r}, 0)",
        c="def test_c(): pass",
    )
    suite.run().passed()
    suite.add(c="def test_c(): assert True")
    clock.touch()

    tested = suite.run("-j", "1")

    assert tested.tests["test_c"]["job"] == "test.1"
    assert (
        "--affected would have reused 2 of 3 files, and missed 1 that failed: test_b.py"
        in tested.err
    )
    after = suite.run("--affected")
    assert (after.code, after.files["test_b.py"]["reason"]) == (
        1,
        f"it failed in run {tested.record['id']}",
    )


@pytest.mark.parametrize(
    "narrowing",
    [
        ["-k", "good"],
        ["test_a.py::test_good"],
        ["--ignore", "test_a::test_bad"],
        ["--deselect", "test_a.py::test_bad"],
    ],
)
def test_a_pass_of_some_tests_does_not_stand_for_the_file(suite, narrowing):
    suite.add(a="def test_good(): pass\ndef test_bad(): assert 0")
    suite.run(*narrowing).passed()
    assert suite.run("--affected", *narrowing).passed().reused
    assert suite.run("--affected").outcomes == {"test_good": "passed", "test_bad": "failed"}


def test_an_interrupted_run_stores_nothing(suite, project):
    suite.add(a="def test_a(): pass\ndef test_waits():\n    note('ready')\n    wait_for('end')")
    started = suite.start()
    project.read_out("ready")
    started.signal(signal.SIGINT)
    started.wait()
    assert "runs: it has no recorded pass yet" in project.rigrun("test", "--list", "--affected").out


def test_a_file_that_is_saved_during_its_run_is_not_taken_for_tested(suite, project):
    project.write("mylib.py", LIBRARY)
    suite.add(
        a="import mylib\ndef test_a():\n    note('ready')\n    wait_for('end')\n    assert mylib.one() == 1"
    )
    started = suite.start("--affected")
    project.read_out("ready")
    edit(suite, "return 1", "return 10")
    (project.out / "end").touch()
    assert "cannot be reused: mylib.py changed during the run" in started.wait().passed().notes
    assert suite.run("--affected").outcomes == {"test_a": "failed"}


def test_what_cannot_be_recorded_runs_each_time_and_says_why(suite, project):
    with socket.create_server(("127.0.0.1", 0)) as database:
        port = database.getsockname()[1]
        suite.add(
            client=f"import socket\ndef test_client(): socket.create_connection(('127.0.0.1', {port})).close()",
            server="import socket\ndef test_server():\n    with socket.create_server(('127.0.0.1', 0)) as own:\n        socket.create_connection(own.getsockname()).close()",
            network="def test_network(): sys.audit('socket.getaddrinfo', 'hub.invalid', 443, 0, 0, 0)",
            native="import ctypes\ndef test_native(): ctypes.CDLL(None).system(b'true')",
            query="import subprocess\ndef test_query(): subprocess.run(['uname', '-p'])",
            output="def test_output(): open('result.txt', 'w').close()",
            scratch="import tempfile\ndef test_scratch():\n    with tempfile.TemporaryDirectory(dir='.') as folder:\n        open(folder + '/a', 'w').close()\n        open(folder + '/a').close()",
            benchmark="def test_benchmark(perf): perf.record('latency_ms', 1)",
            gate="def test_gate(request): request.config.workeroutput['count'] = 1",
            flaky="def test_flaky():\n    note('tries')\n    assert os.path.getsize(os.environ['OUT'] + '/tries') > 1",
        )
        tested = suite.run("--affected", "--retries", "1").passed()
    assert "test_network.py cannot be reused: it used the network, for hub.invalid." in tested.notes
    listed = project.rigrun("test", "--list", "--affected", "--json").json()["files"]
    assert {each["file"][5:-3]: each["reason"] for each in listed} == {
        "client": f"it connected to port {port}, which is not its own",
        "server": "",
        "network": "it used the network, for hub.invalid",
        "native": "it ran a program from native code, and rigrun cannot see what that reads",
        "query": "",
        "output": "it leaves result.txt behind",
        "scratch": "",
        "benchmark": "it has benchmarks",
        "gate": "it has snapshots or a workeroutput, which the whole run is judged by",
        "flaky": f"it failed in run {tested.record['id']}",
    }


def test_a_coverage_gate_measures_every_file(pair):
    flags = ("--affected", "-p", "pytest_cov", "--cov=mylib", "--cov-fail-under=100")
    pair.run(*flags).passed()
    again = pair.run(*flags).passed()
    assert {file["reason"] for file in again.files.values()} == {"coverage is measured"}


def test_a_hook_that_judges_the_run_hears_of_reused_tests(pair, project):
    project.write(
        "conftest.py",
        """
        heard = []
        def pytest_runtest_logreport(report):
            heard.extend([dict(report.user_properties)] if report.when == "call" else [])
        def pytest_sessionfinish(session):
            if not hasattr(session.config, "workerinput") and (len(heard) > 2 or {"loss": "3"} not in [{k: str(v) for k, v in e.items()} for e in heard]):
                session.exitstatus = 9
        """,
    )
    pair.run("--affected", "-k", "not test_not").passed()
    edit(pair, "return 2", "return 1 + 1")
    assert list(pair.run("--affected", "-k", "not test_not").passed().reused) == ["test_one.py"]
    pair.add(three="def test_three(): pass")
    assert [pair.run("--affected", "-k", "not test_not").code for _ in range(2)] == [9, 9]


def test_the_way_it_is_run_and_the_machine_count(pair, project):
    pair.run().passed()

    def reasons(*flags, **env):
        listed = project.rigrun("test", "--list", "--affected", "--json", *flags, env=env)
        return {each["reason"] for each in listed.json()["files"]}

    assert reasons("-vx", "-j", "1", "test_one.py", UNRELATED="1") == {""}
    assert reasons("-W", "error") == {"pytest's arguments changed"}
    assert reasons("--timeout", "1") == {"rigrun's settings or flags changed"}
    assert reasons(RIGRUN_FAKE_GPUS="2") == {"the GPUs or their driver changed"}
    assert reasons(NCCL_DEBUG="INFO") == {
        "a variable that Python or a native library reads has been set or unset"
    }
    pair.install("newcomer")
    assert reasons() == {"the installed packages changed"}


def test_only_pytests_part_of_the_project_file_counts(pair, project):
    (project.root / "pytest.ini").unlink()
    project.write(
        "pyproject.toml",
        "[project]\nversion = '1'\n[tool.pytest.ini_options]\nxfail_strict = false\n",
    )
    pair.run().passed()
    edit(pair, "'1'", "'2'", "pyproject.toml")
    assert len(pair.run("--affected").passed().reused) == 2
    edit(pair, "false", "true", "pyproject.toml")
    assert not pair.run("--affected").passed().reused


def test_an_edit_inside_an_installed_package_counts(suite):
    suite.project.write(suite.site / "library.py", LIBRARY)
    suite.add(a="import library\ndef test_a(): assert library.one() == 1")
    suite.run().passed()
    edit(suite, "return 1", "return 10", suite.site / "library.py")
    assert suite.run("--affected").outcomes == {"test_a": "failed"}


def test_a_program_that_a_plugin_runs_for_an_options_default_does_no_harm(suite, project):
    hook = "import subprocess\ndef pytest_addoption():\n    subprocess.call(['true'])\n"
    project.write(suite.site / "tagging.py", hook)
    suite.add(a="def test_a(): pass")
    suite.run("-p", "tagging").passed()
    assert suite.run("--affected", "-p", "tagging").passed().reused
    project.write("conftest.py", hook)
    suite.run().passed()
    assert "it ran true" in suite.run("--affected").files["test_a.py"]["reason"]


def test_the_standard_library_may_run_programs_to_describe_the_machine(suite):
    suite.add(a="import ctypes.util\ndef test_a(): assert not ctypes.util.find_library('absent')")
    suite.run().passed()
    assert suite.run("--affected").passed().reused


def test_another_checkout_and_its_shards_use_the_same_passes(pair, project):
    project.env["RIGRUN_FAKE_GPUS"] = "0"
    first = [pair.run("--shard", f"{number}/2").passed().record["id"] for number in (1, 2)]
    other = shutil.copytree(
        project.root,
        project.base / "els\udcffewhere %41",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    assert sorted(pair.run("--affected", cwd=other).passed().reused.values()) == first
    (other / "mylib.py").write_text(LIBRARY.replace("2", "20"))
    assert pair.run("--affected", cwd=other).outcomes["test_two"] == "failed"
    assert len(pair.run("--affected").passed().reused) == 2


def test_a_pass_stays_in_a_checkout_whose_path_is_spelled_out(suite, project):
    (project.root / "size").write_text("1")
    (project.root / "config").write_text(str(project.root / "size"))
    suite.add(
        spelled="def test_spelled(): assert open(open('config').read()).read() == '1'",
        relative="def test_relative(): assert open('size').read() == '1'",
    )
    suite.run("-j", "1").passed()  # Or each file may be charged with what the other has opened.
    assert len(suite.run("--affected").passed().reused) == 2
    skipped = shutil.ignore_patterns("__pycache__")
    other = shutil.copytree(project.root, project.base / "other", ignore=skipped)
    (project.root / "size").write_text("2")
    tested = suite.run("--affected", cwd=other)
    assert (tested.outcomes["test_spelled"], *tested.reused) == ("failed", "test_relative.py")
    assert "config has the path of the checkout" in tested.files["test_spelled.py"]["reason"]


def test_a_shard_reports_only_its_own_files_when_nothing_has_changed(pair):
    pair.run().passed()
    shards = [pair.run("--affected", "--shard", f"{number}/2").passed() for number in (1, 2)]
    assert sorted(name for each in shards for name in each.reused) == ["test_one.py", "test_two.py"]


def test_a_store_that_cannot_be_written_serves_a_run_with_nothing_changed(pair, project):
    pair.run().passed()
    with sqlite3.connect(project.home / "test-passes/v1.sqlite") as db:  # No mode stops root.
        db.execute("CREATE TRIGGER t BEFORE UPDATE ON passes BEGIN SELECT RAISE(FAIL, 'no'); END")
    db.close()
    tested = pair.run("--affected").passed()
    assert (len(tested.reused), tested.notes) == (2, "")


@pytest.mark.parametrize(
    "damage",
    [
        "file",
        "UPDATE passes SET data = x'00'",
        "UPDATE blobs SET data = substr(data, 2)",
        "DELETE FROM blobs",
        "UPDATE digests SET path = random(); UPDATE blobs SET data = NULL",
        "ALTER TABLE passes DROP COLUMN data",
    ],
)
def test_after_damage_the_files_run_and_are_stored_anew(pair, project, damage):
    pair.run().passed()
    store = project.home / "test-passes/v1.sqlite"
    if damage == "file":
        store.write_bytes(b"not a database" * 1000)
    else:
        with sqlite3.connect(store) as db:
            db.executescript(damage)
        db.close()
    assert not pair.run("--affected").passed().reused
    assert len(pair.run("--affected").passed().reused) == 2


def test_gc_removes_old_passes_with_what_only_they_need(pair, project):
    pair.run().passed()
    store = project.home / "test-passes/v1.sqlite"
    assert "passes" not in project.rigrun("gc", "--json").json()["kinds"]
    with sqlite3.connect(store) as db:
        db.execute("UPDATE passes SET used = 1 WHERE name NOT LIKE '%test_one.py'")
    db.close()
    assert project.rigrun("gc", "--json").json()["kinds"]["passes"]["count"] == 2
    edit(pair, "return 2", "return 1 + 1")
    tested = pair.run("--affected").passed()
    assert (list(tested.reused), tested.files["test_two.py"]["reason"]) == (
        ["test_one.py"],
        "it has no recorded pass yet",
    )


def test_a_reason_that_several_files_share_is_said_of_each(suite):
    suite.add(one="def test_one(): pass", two="def test_two(): pass")
    assert "2 files ran: each has no recorded pass yet." in suite.run("--affected").passed().err


def test_recording_can_be_turned_off(pair, project):
    project.write("rigrun.toml", "test.record = false")
    pair.add(plain="def test_plain(): assert 'built-in' in repr(os.stat)")
    pair.run().passed()
    assert "3 files ran: test.record is off." in pair.run("--affected").passed().err
    assert not (project.home / "test-passes").exists()


def test_recording_does_not_get_in_a_tests_way(suite):
    suite.add(
        a="""
        import pickle, shutil
        class Holder:
            stat = os.stat
        def test_it(tmp_path, monkeypatch):
            assert Holder().stat(path=".") == pickle.loads(pickle.dumps(os.stat))(".")
            assert os.stat in os.supports_dir_fd and shutil.rmtree.avoids_symlink_attacks
            assert not os.path.exists("a\\0b") and not os.path.exists(b"\\xff")
            with pytest.raises(TypeError):
                os.stat(None)
            monkeypatch.chdir(tmp_path)
            tmp_path.rmdir()
            assert not os.path.exists("gone")
        """
    )
    suite.run().passed()
    assert suite.run("--affected").passed().reused
