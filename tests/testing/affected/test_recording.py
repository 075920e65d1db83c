"""What the recorder must see, and what a test must not see of it."""

import os
import py_compile
import uuid
from pathlib import Path

import pytest


def test_bytecode_of_an_earlier_text_earns_no_pass(suite, project):
    """Python takes bytecode for a source of the same size that was saved in the same second."""
    source = project.write("mylib.py", "SIZE = 1\n")
    second = int(source.stat().st_mtime) - 10
    os.utime(source, (second, second + 0.1))
    compiled = py_compile.compile(
        source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP
    )
    os.utime(compiled, (second, second + 0.2))
    source.write_text("SIZE = 2\n")
    os.utime(source, (second, second + 0.3))
    suite.add(a="import mylib\ndef test_a(): assert mylib.SIZE == 1")
    assert suite.run("--affected").outcomes == {"test_a": "failed"}


def test_a_file_that_appears_during_a_run_is_not_taken_for_tested(suite, project):
    waits = "note('ready')\n    wait_for('end')"
    suite.add(
        imports=f"def test_imports():\n    with pytest.raises(ImportError):\n        import extra\n    {waits}",
        reads="import ctypes\ndef test_reads(): assert ctypes.CDLL(None).open(b'weights', 0) > 0",
    )
    started = suite.start("--affected", "-j", "1", "test_imports.py", "test_reads.py")
    project.read_out("ready")
    project.write("extra.py", "")
    project.write("weights", "")
    (project.out / "end").touch()
    started.wait()
    (project.root / "weights").unlink()
    assert suite.run("--affected").outcomes == {"test_imports": "failed", "test_reads": "failed"}


def test_what_the_controller_hands_to_a_file_counts(suite, project):
    project.write("mylib.py", "def one():\n    return 1\n")
    project.write(
        "conftest.py",
        "import mylib\ndef pytest_configure_node(node):\n    node.workerinput['size'] = mylib.one()",
    )
    suite.add(a="def test_a(request): assert request.config.workerinput['size'] == 1")
    suite.run("-p", "xdist").passed()
    project.write("mylib.py", "def one():\n    return 10\n")
    assert suite.run("--affected", "-p", "xdist").outcomes == {"test_a": "failed"}


def test_shared_memory_the_process_list_and_ipythons_history_are_no_inputs(suite, project):
    """joblib maps semaphores, and notebooks use the other two. None is the same in a later run."""
    name = f"rigrun-test-{uuid.uuid4()}"
    history = project.write(project.base / "profile_default/history.sqlite", "")
    suite.add(
        a=f"""
        import _posixshmem, mmap, sqlite3
        descriptor = _posixshmem.shm_open("/{name}", os.O_CREAT | os.O_RDWR, 0o600)
        os.ftruncate(descriptor, 1)
        MEMORY = mmap.mmap(descriptor, 1)

        def test_a():
            os.listdir("/proc")
            sqlite3.connect("{history}").execute("CREATE TABLE cells (text)")
        """
    )
    try:
        suite.run().passed()
    finally:
        Path("/dev/shm", name).unlink(missing_ok=True)
    assert suite.run("--affected").passed().reused


def test_mocks_and_pickles_meet_nothing_of_the_recorder(suite):
    suite.add(
        a="""
        import copy, inspect, pickle, subprocess
        from unittest import mock

        @pytest.mark.parametrize("name", ["os.path.dirname", "os.path.basename", "builtins.open"])
        def test_mock(name, tmp_path):
            path = str(tmp_path / "a")
            with mock.patch(name) as mocked:
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY))
                os.symlink(path, path + "b")
                os.waitpid(os.posix_spawn("/bin/uname", ["uname"], {}), 0)
            mocked.assert_not_called()

        @pytest.mark.parametrize("function", [os.stat, os.lstat, os.access])
        def test_built_in(function):
            # pyfakefs finds what `from os import stat` has bound in this way.
            assert inspect.isbuiltin(function) and function.__module__ == "posix"
            assert pickle.loads(pickle.dumps(function)) is function
            assert inspect.signature(function).parameters

        def test_exit():
            assert pickle.loads(pickle.dumps(os._exit)) is os._exit

        def test_variables():
            # cloudpickle sends these functions along, with all that they refer to.
            assert copy.deepcopy(os.environ).encodekey.__module__ == "os"
        """
    )
    suite.run().passed()


@pytest.mark.full
@pytest.mark.timeout(300)
def test_a_file_that_inductor_runs_a_compiler_for_is_reused_until_its_function_changes(
    suite, project
):
    suite.add(
        a="import torch, mylib\ndef test_a(): assert torch.compile(mylib.step)(torch.zeros(1)) == 1"
    )
    # With a space in rigrun's home, Inductor uses its own cache. The second kernel is added to it.
    for factor in (1, uuid.uuid4().time_low):
        project.write("mylib.py", f"def step(x):\n    return x * {factor} + 1\n")
        suite.run().passed()
        assert suite.run("--affected").passed().reused
    project.write("mylib.py", "def step(x):\n    return x + 10\n")
    assert suite.run("--affected").outcomes == {"test_a": "failed"}


def test_tritons_own_cache_is_no_input(suite, project):
    project.env["TRITON_HOME"] = project.base / "triton"
    kernel = project.write(project.base / "triton/.triton/cache/kernel", "old")
    suite.add(a=f"def test_a(): assert open({str(kernel)!r}).read()")
    suite.run().passed()
    kernel.unlink()
    assert suite.run("--affected").passed().reused


def test_what_a_fork_server_has_written_at_an_import_is_no_input(suite, project):
    library = """import pathlib, tempfile
FOLDER = tempfile.TemporaryDirectory()
TEMPLATE = pathlib.Path(FOLDER.name, "template")
TEMPLATE.write_text("1")
"""
    project.write(suite.site / "library.py", library)
    test = "import library\ndef test_it(): assert library.TEMPLATE.read_text() == '1'"
    suite.add(a=test, b=test)
    suite.run().passed()
    assert len(suite.run("--affected").passed().reused) == 2
