"""What a release stored must open in every later one. The samples are never edited."""

import shutil

import pytest

from tests.pools import status
from tests.shared import ROOT


@pytest.fixture(params=sorted((ROOT / "tests/stored").iterdir()), ids=lambda path: path.name)
def stored(request, project):
    shutil.copytree(request.param / "home", project.home)
    shutil.copytree(request.param / "pool", project.pool)
    for record in project.pool.glob("*/*"):
        record.chmod(0o644)  # A clone's umask may have made them writable by its group.
    return project


def test_a_run_reads_whole(stored):
    (run,) = stored.rigrun("runs", "--json").json()
    build, test, other = run["jobs"]
    assert (run["workflow"], run["state"], other["state"]) == ("Sample", "failure", "not-run")
    assert (len(build["gpus"]), build["outputs"]) == (2, {"word": "hello"})
    assert (build["steps"][0]["summary"], run["annotations"][0]["line"]) == ("# Done\n", 1)
    assert [(step["state"], step["exit_code"]) for step in test["steps"]] == [
        ("failure", 3),
        ("skipped", None),
    ]
    assert "[test (ubuntu-latest)] broken\n" in stored.rigrun("logs").out


def test_an_artifact_downloads(stored):
    (run,) = stored.rigrun("runs", "--json").json()
    done = stored.steps(f"""
        - uses: actions/download-artifact@v4
          with: {{name: result, run-id: {run["id"]}, repository: local/sample}}
        - run: cat file.txt
    """)
    assert done.passed().log(step=2) == "content\n"


def test_reservations_and_drains_hold(stored):
    reserved, drained = status(stored)["gpus"]
    assert (reserved["state"], reserved["holders"][0]["command"]) == ("reserved", "a long study")
    assert drained["reason"].endswith("fan broke")
