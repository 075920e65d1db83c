"""Each change in benchmarks/traps.py makes its test file run, for the right reason."""

import subprocess
import sys

import pytest

from benchmarks.traps import TRAPS
from tests.support.conda import install_conda_python
from tests.support.pythons import UV

PLAIN = [trap for trap in TRAPS if trap.needs in ((), ("rigrun",))]
WITH_LIBRARIES = [trap for trap in TRAPS if trap.needs in (("torch",), ("pydantic",))]


def assert_all_are_caught(suite, traps, *flags):
    root = suite.project.root
    for trap in traps:
        trap.lay(root)
    suite.add(untouched="def test_it(): pass")
    # One at a time, so that no file is charged with what another has opened.
    flags = ("--affected", "-j", "1", "--gpus", "0", *flags)
    suite.run(*flags).passed()
    before = suite.run(*flags).passed().files
    assert {e.name: bool(before[e.file]["reused"]) for e in traps} == {
        e.name: e.is_reusable for e in traps
    }

    variables = dict(item for trap in traps for item in trap.spring(root).items())
    edited, with_variables = (
        suite.run(*flags),
        suite.run(*flags, *(e.file for e in traps if e.variable), env=variables),
    )
    assert edited.files["test_untouched.py"]["reused"]
    for trap in traps:
        file = (with_variables if trap.variable else edited).files[trap.file]
        assert trap.reason in file["reason"], file
        assert file["counts"].keys() & {"failed", "error"}, file


def test_traps_in_plain_python(suite):
    assert_all_are_caught(suite, PLAIN)


@pytest.mark.full
def test_traps_without_fork_servers(suite):
    assert_all_are_caught(suite, PLAIN, "--fresh")


@pytest.mark.full
def test_traps_of_libraries(suite):
    assert_all_are_caught(suite, WITH_LIBRARIES)


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("version", ["3.9.*", "3.10.*", "3.12.*", "*"])
def test_traps_on_other_pythons(suite, tmp_path, version):
    """Each has its own way to tell which functions have run."""
    python = install_conda_python(tmp_path / "python", version)
    subprocess.run([UV, "pip", "install", "--quiet", "--python", python, "pytest"], check=True)
    suite.project.command = [sys.executable, "-m", "rigrun"]
    suite.project.env |= {
        "PATH": f"{python.parent}:/usr/bin:/bin",
        "CONDA_PREFIX": python.parents[1],
    }
    assert_all_are_caught(suite, PLAIN)
