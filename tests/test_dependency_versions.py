"""Part of the suite again, with the lowest versions that are allowed, and on the newest Python."""

import subprocess

import pytest

from tests.support.conda import install_conda_python
from tests.support.corpus import ROOT
from tests.support.pythons import UV

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

# Between them, these use every dependency but Ray, and need no framework.
SAMPLE = """
    tests/cli/run/test_run.py tests/engine/step/test_output_order.py tests/gpus/inventory tests/model
    tests/perf/stats tests/perf/test_check.py tests/server/api tests/server/wheels tests/settings
    tests/store/history tests/test_stored_formats.py
    """.split()  # noqa: SIM905
# The first needs torch, the second is slow, and the third needs a tool that only .venv has.
LEFT_OUT = "not test_the_views and not never_comes_back and not schemathesis"


def call(*argv):
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr


@pytest.mark.parametrize(
    ("version", "resolution"),
    [("3.11.*", "lowest-direct"), ("3.13.*", "lowest-direct"), ("*", "highest")],
    ids=["lowest on 3.11", "lowest on 3.13", "highest on the newest Python"],
)
def test_it_works(tmp_path, version, resolution):
    call(
        UV, "venv", "--python", install_conda_python(tmp_path / "conda", version), tmp_path / "venv"
    )
    python = tmp_path / "venv/bin/python"
    install = [UV, "pip", "install", "--python", python]
    wanted = ["--requirement=pyproject.toml", "--extra=serve", "--extra=mysql", "--extra=postgres"]
    call(*install, f"--resolution={resolution}", "--only-binary=:all:", *wanted)
    call(*install, "--no-deps", "--editable", ".")
    call(*install, "hypothesis", "pip", "pytest", "pytest-timeout", "pytest-xdist")
    call(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", LEFT_OUT, *SAMPLE)
