"""Flags and plugins whose meaning lies in the session as a whole."""

import json
import re
import shlex
import shutil
import sys
from dataclasses import replace

import pytest

from tests.support.corpus import missing
from tests.testing.differential.cases import CASES, EVERY_OUTCOME, SNAPSHOTS
from tests.testing.differential.twins import PLUGINS, Case

full = pytest.mark.full
OLD_SYRUPY = ("4.9.1", "5.5.3")  # Before it merged the reports of xdist's workers, and soon after.
SIX_FILES = {
    f"test_{name}.py": "def test_x(): pass\ndef test_y(): pass\n"
    + "def test_z(): pass" * (name < "c")
    for name in "abcdef"
}


@pytest.mark.parametrize(("most", "has_failed"), [(2, True), pytest.param(3, False, marks=full)])
def test_max_warnings_counts_every_files(twins, most, has_failed):
    test = "import warnings\ndef test_y(): warnings.warn(__name__)"
    twins.load(Case("", {f"test_{name}.py": test for name in "abc"}))
    assert bool(twins.agree(f"--max-warnings={most}").code) == has_failed


@full
def test_the_session_timeout_is_for_all_files_together(twins):
    test = "import time\n@pytest.mark.parametrize('n', range(4))\ndef test_a(n): time.sleep(0.4)"
    twins.load(Case("timeout", {f"test_{name}.py": test for name in "abcdef"}))
    twins.says = ["session-timeout: 2.0 sec exceeded"]
    expected, seen = twins.run("--session-timeout=2")
    assert (seen.code, seen.said) == (expected.code, expected.said), seen.text
    assert seen.code == 1
    assert "not-run" in seen.outcomes.values()


@pytest.mark.parametrize(
    ("plugin", "flags"),
    [
        ("pytest-split", "--splits=3 --group=2"),
        pytest.param("pytest-shard", "--num-shards=3 --shard-id=1", marks=full),
        pytest.param("", "-k test_z", marks=full),
        pytest.param("", "--deselect=test_b.py::test_x", marks=full),
        pytest.param("repeat", "--count=2 --repeat-scope=session -k test_z", marks=full),
        pytest.param("pytest_forked", "--forked", marks=full),
        pytest.param("xdist", "-n2 --dist=loadgroup", marks=full),
    ],
)
def test_the_same_tests_are_chosen(twins, plugin, flags):
    twins.load(Case(plugin, SIX_FILES, flags))
    twins.set(SITUATION="mixed")
    twins.agree()


def test_a_hook_hears_of_the_tests_in_files_that_never_start(twins):
    twins.load(replace(CASES["gate"], files=CASES["gate"].files | SIX_FILES))
    assert twins.agree("-k test_z").said == {"gate: .*": ["gate: (2, 12, 12)"]}


@full
def test_files_that_never_start_count_for_coverage_and_warnings(twins):
    files = {f"library_{name}.py": f"import warnings\nwarnings.warn('{name}')" for name in "abcdef"}
    files |= {name: f"import library_{name[5]}\n{text}" for name, text in SIX_FILES.items()}
    twins.load(Case("pytest_cov", files, "--cov=. --max-warnings=5", says=["TOTAL.*%"]))
    assert twins.agree("-k test_z").code


@full
def test_shards_together_give_the_whole(twins):
    twins.load(Case("", EVERY_OUTCOME))
    (expected, first), (_, second) = (twins.run(ours=f"--shard={n}/2") for n in (1, 2))
    assert first.reports.keys().isdisjoint(second.reports)
    assert first.reports | second.reports == expected.reports


@full
@pytest.mark.parametrize(("seconds", "code"), [(0, 0), (0.2, 1)])
def test_benchmarks_are_compared_with_saved_ones(twins, seconds, code):
    test = """
        import time
        def test_y(benchmark): benchmark.pedantic(time.sleep, [float(os.environ["SECONDS"])])
        def test_other(): pass
    """
    twins.load(Case("benchmark", {"test_a.py": test, "test_b.py": test}, "--benchmark-only"))
    twins.set(SECONDS="0.1")
    twins.agree("--benchmark-save=base")
    twins.set(SECONDS=str(seconds))
    twins.says = ["Performance has regressed"]
    assert twins.agree("--benchmark-compare --benchmark-compare-fail=min:20%").code == code


@pytest.fixture(params=["newest", *(pytest.param(each, marks=full) for each in OLD_SYRUPY)])
def snapshots(request, twins):
    """A suite with all its snapshots, and two that no test uses."""
    if request.param != "newest":
        install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", twins.site]
        done = twins.plain.spawn([*install, f"syrupy=={request.param}"]).wait()
        assert done.code == 0, done
    gone = "\ndef test_gone(snapshot): assert 0 == snapshot"
    twins.load(Case("syrupy", SNAPSHOTS))
    for name in SNAPSHOTS:
        with open(twins.plain.root / name, "a") as file:
            file.write(gone)
    argv = [sys.executable, "-m", "pytest", "--snapshot-update"]
    assert twins.plain.spawn(argv).wait().code == 0
    shutil.copytree(twins.plain.root / "__snapshots__", twins.ours.root / "__snapshots__")
    for name, text in SNAPSHOTS.items():
        twins.write(name, text)


@pytest.mark.parametrize(
    ("situation", "as_plugin"), [("distributed", False), pytest.param("mixed", True, marks=full)]
)
def test_unused_snapshots_are_found_and_deleted(twins, snapshots, situation, as_plugin):
    twins.set(SITUATION=situation)
    assert twins.agree(as_plugin=as_plugin).code == 1
    updated = twins.agree("--snapshot-update", as_plugin=as_plugin)
    assert "test_gone" not in updated.files["__snapshots__/test_a.ambr"]


@full
@pytest.mark.parametrize("snapshots", ["newest"], indirect=True)
@pytest.mark.parametrize(
    ("flags", "ours", "situation"),
    [
        ("-k test_y", "", "mixed"),
        ("test_a.py::test_last[1] test_b.py", "", "mixed"),
        ("test_a.py::test_first", "", ""),
        ("--deselect=test_a.py::test_last", "", "mixed"),
        ("", "--shard=1/2", ""),
        ("", "--shard=2/2", ""),
        ("", "--ignore=test_a.py::test_first", ""),
        ("", "", "crash"),
        ("", "--retries=1", "crash"),
        ("-x", "", "crash"),
        ("--lf", "", "crash"),
    ],
)
def test_a_part_of_the_suite_deletes_no_snapshot_in_use(twins, snapshots, flags, ours, situation):
    def in_use():
        files = (twins.ours.root / "__snapshots__").rglob("*.*")
        lines = {(path.name, line) for path in files for line in path.read_text().splitlines()}
        return {each for each in lines if each[1] not in ("# name: test_gone", "  0")}

    before = in_use()
    twins.set(SITUATION=situation)
    for _ in range(1 + (flags == "--lf")):
        twins.run(f"--snapshot-update {flags}", ours=ours)
        twins.set(SITUATION="")
    assert in_use() == before


def test_a_test_that_is_too_big_for_the_machine_keeps_its_snapshots(twins, snapshots):
    twins.set(SITUATION="mixed", RIGRUN_FAKE_GPUS="1")
    seen = twins.run("--snapshot-update")[1]
    assert seen.outcomes["test_a.py::test_y_sharded"] == "too-small"
    assert "test_y_sharded" in seen.files["__snapshots__/test_a.ambr"]


@full
def test_a_snapshot_that_only_another_rank_uses_is_kept(twins):
    test = "def test_y(snapshot): assert os.environ.get('RANK') == '0' or 1 == snapshot"
    twins.load(Case("syrupy", {"test_a.py": f"{test}\ndef test_x(snapshot): assert 2 == snapshot"}))
    twins.set(SITUATION="distributed")
    for _ in range(2):
        assert "test_y" in twins.agree("--snapshot-update").files["__snapshots__/test_a.ambr"]


def test_dependencies_hold_along_a_chain_of_changing_needs(twins):
    names = ["test_export", "test_y_load", "test_serve", "test_y_pack", "test_ship", "test_y_end"]
    chain = "".join(
        f"@pytest.mark.dependency(depends={names[:at][-1:]})\ndef {name}(): pass\n"
        for at, name in enumerate(names)
    )
    twins.load(Case("dependency", {"test_a.py": chain}))
    twins.set(SITUATION="mixed")
    assert set(twins.agree().outcomes.values()) == {"passed"}


@full
@pytest.mark.parametrize("flag", ["--error-on-failed-ordering", "--fail-all-on-failed-ordering"])
def test_an_order_that_cannot_be_kept_stops_the_run_before_it_begins(twins, flag):
    test = "@pytest.mark.order(after='test_b.py::test_gone')\ndef test_a(): pass"
    twins.load(Case("pytest_order", {"test_a.py": test, "test_b.py": "def test_b(): pass"}))
    done = twins.ours.rigrun("test", flag)
    assert (done.code, "test_a" in done.err) == (2, True), done
    assert not (twins.ours.out / "processes").exists()
    assert twins.agree().code == 0


def test_no_file_wipes_what_plugins_wrote_for_the_files_before_it(twins):
    test = "def test_y(data_regression): data_regression.check({})"
    flags = "--alluredir=allure --clean-alluredir --regression-artifacts=artifacts"
    files = {f"test_{name}.py": test for name in "abc"} | {"allure/old-result.json": ""}
    files |= {f"test_{name}/test_y.yml": "old: 1" for name in "abc"}
    twins.load(Case("allure_pytest pytest-datadir regressions", files, flags))
    for seen in twins.run(ours="-j1"):
        assert sum(name.endswith("-result.json") for name in seen.files) == 3
        indexes = (text for name, text in seen.files.items() if name.startswith("artifacts/index"))
        assert sum(len(json.loads(text)["entries"]) for text in indexes) == 3


@full
def test_looking_for_files_that_need_more_gpus_spoils_no_report(twins):
    conftest = """
        import logging, os
        collect_ignore = ["test_b.py"] * ("," not in os.environ["CUDA_VISIBLE_DEVICES"])
        def pytest_sessionstart(): logging.warning("begun")
    """
    files = {f"test_{name}.py": "def test_a(): pass" for name in "ab"} | {"conftest.py": conftest}
    twins.load(Case("pytest_reportlog", files, "--report-log=log.jsonl --log-file=run.log"))
    twins.plain.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    assert len(twins.agree().outcomes) == 2


@full
def test_coverage_is_added_to_a_data_file_of_the_projects_choice(twins):
    files = CASES["coverage"].files | {".coveragerc": "[run]\ndata_file = out/.coverage"}
    twins.load(Case("pytest_cov", files, "--cov=library --cov-append", says=["TOTAL.*%"]))
    assert twins.agree("test_a.py").said != twins.agree("test_b.py").said


@full
@pytest.mark.parametrize("as_plugin", [False, True])
def test_a_plugin_may_fail_the_run_for_a_flaky_test(twins, as_plugin):
    twins.load(CASES["rerunfailures"])
    twins.set(SITUATION="mixed")
    assert twins.agree("--fail-on-flaky -k second_time", as_plugin=as_plugin).code == 7


@pytest.mark.parametrize(
    ("plugins", "flag", "step"),
    [
        ("rerunfailures", "--max-suite-reruns=1", "rigrun gpu run"),
        pytest.param("xdist", "--dist=each", "rigrun gpu run", marks=full),
        pytest.param("", "--setup-only", "rigrun gpu run", marks=full),
        pytest.param("", "--setup-plan", "python -m pytest", marks=full),
    ],
)
def test_a_flag_that_cannot_be_kept_is_refused_with_a_step_that_works(twins, plugins, flag, step):
    twins.load(Case(plugins, SIX_FILES))
    done = twins.ours.rigrun("test", flag)
    assert (done.code, f"cannot honour {flag.partition('=')[0]}" in done.err) == (2, True), done
    assert not (twins.ours.out / "processes").exists()
    command = re.search("`(.*)`", done.err)[1]
    assert command.startswith(step)
    assert twins.ours.spawn(shlex.split(command)).wait().code == 0


@full
def test_pytest_exit_ends_the_run_with_its_code(twins):
    # With no history the larger file starts first, as its name has it do under pytest.
    first = "def test_preflight(): pytest.exit('the data set is not mounted', returncode=3)"
    twins.load(Case("", {"test_a.py": first, "test_b.py": "def test_b(): note('ran')"}))
    for seen in twins.run(ours="-j1"):
        assert (seen.code, "notes.txt" in seen.files) == (3, False)


def test_a_fixture_runs_once_by_xdists_recipe(twins):
    conftest = """
        import os, pytest, filelock
        @pytest.fixture(scope="session")
        def data(tmp_path_factory, worker_id):
            folder = tmp_path_factory.getbasetemp()
            done = (folder if worker_id == "master" else folder.parent) / "done"
            with filelock.FileLock(f"{done}.lock"):
                if not done.exists():
                    os.mkdir("data")
                    done.touch()
    """
    files = {f"test_{name}.py": "def test_a(data): pass" for name in "abc"}
    twins.load(Case("xdist", files | {"conftest.py": conftest}))
    assert twins.agree().code == 0


def test_a_marked_test_with_a_random_id_passes_under_plain_pytest(twins):
    """Its id holds the number of its GPUs, as a random one does now and then."""
    test = (
        "@pytest.mark.parametrize('seed', [os.urandom(16).hex() + 'a2b'])\ndef test_y(seed): pass"
    )
    twins.load(Case("", {"test_a.py": test}))
    twins.set(SITUATION="mixed")
    expected, seen = twins.run(as_plugin=True)
    assert (seen.code, [*seen.reports.values()]) == (0, [*expected.reports.values()])


@full
def test_a_marked_test_under_xdist_has_a_database_of_its_own(twins):
    twins.load(replace(CASES["django"], plugins="django xdist randomly"))
    twins.set(SITUATION="mixed")
    assert twins.agree("-n2", as_plugin=True).code == 0


@full
def test_a_notebooks_cells_share_their_kernel(twins):
    def cell(source, printed=""):
        outputs = [{"output_type": "stream", "name": "stdout", "text": printed}] * bool(printed)
        counted = {"execution_count": 1, "metadata": {}, "outputs": outputs}
        return {"cell_type": "code", "source": source, **counted}

    try:
        import ipykernel  # noqa: F401
    except ImportError:
        missing("ipykernel is not installed: `make test-full` does that")
    cells = [cell("x = 2"), cell("print(x)", "2\n"), cell("print(x)", "3\n")]
    notebook = json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})
    twins.load(Case("nbval", {"a.ipynb": notebook, "b.ipynb": notebook}, "--nbval"))
    assert sorted(twins.agree().outcomes.values()).count("passed") >= 4


@full
@pytest.mark.parametrize("as_plugin", [False, True])
def test_with_every_plugin_installed(twins, as_plugin):
    twins.load(Case("", EVERY_OUTCOME, "-p no:nbval -p no:flaky"))
    twins.set(SITUATION="mixed", PYTEST_DISABLE_PLUGIN_AUTOLOAD=None)
    twins.set(PYTHONPATH=f"{twins.site}:{PLUGINS}")
    twins.agree(as_plugin=as_plugin)
