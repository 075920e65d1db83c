"""`rigrun perf compare`. The benchmarks report numbers, and take no time."""

import signal
import venv

import pytest

from tests.support.project import is_alive, wait_for

# Reports each "METRIC,VALUE,UNIT" line of the checkout's `numbers`.
REPORT = "echo benchmark,metric,value,unit; sed s/^/b,/ numbers"


def two_commits(project, base="time,10,ms\n", head="time,12,ms\n"):
    project.write("numbers", base)
    project.commit("Base")
    project.write("numbers", head)
    project.commit("Head")


def start(project, *flags, script=REPORT, sides=("HEAD~", "HEAD"), **options):
    return project.start("perf", "compare", *sides, *flags, "--", "sh", "-ec", script, **options)


def compare(project, *flags, **options):
    return start(project, *flags, **options).wait()


def verdicts(done):
    assert done.out, done
    return {row["series"]["metric"]: row["state"] for row in done.json()["rows"]}


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def is_cleared(project):
    return not list(project.home.glob("work/*/*")) and not list(project.pool.glob("fake/*.json"))


@pytest.mark.parametrize("given", [None, "3"])
def test_benchmarks_get_the_users_own_number_of_blas_threads(project, given):
    two_commits(project)
    project.env.pop("OPENBLAS_NUM_THREADS", None)
    project.env |= {"OPENBLAS_NUM_THREADS": given} if given else {}
    compare(project, script=f'echo "${{OPENBLAS_NUM_THREADS-unset}}" > "$OUT/threads"; {REPORT}')
    assert (project.out / "threads").read_text().strip() == (given or "unset")


def test_a_slowdown_is_measured_in_turns_on_one_lease(project):
    two_commits(project, "time,10,ms\nrate,50,ops/s\n", "time,12000,us\nrate,51,ops/s\n")
    before = files_of(project.root)
    log = 'echo "$(git log -1 --format=%s) $CUDA_VISIBLE_DEVICES $RIGRUN_LEASE" >> "$OUT/runs"'
    done = compare(project, "--setup", 'echo set-up >> "$OUT/runs"', script=f"{log}; {REPORT}")
    assert done.code == 1, done
    lines = [" ".join(line.split()) for line in done.out.splitlines()]
    assert lines[1] == "regression b:time 10 ms 12 ms +20.0% +20.0% to +20.0% 5%"
    assert lines[2].startswith("unchanged b:rate 50 ops/s 51 ops/s +2.0%")
    runs = [line.split(" ", 1) for line in project.read_out("runs").splitlines()]
    order = ["set-up"] * 2 + ["Head", "Base"] + ["Base", "Head", "Head", "Base"] * 3
    assert [run[0] for run in runs] == order
    (lease,) = {run[1] for run in runs[2:]}
    assert lease.startswith(f"0 {project.pool}")
    assert files_of(project.root) == before
    assert is_cleared(project)


def test_a_metric_whose_name_changes_case_is_still_compared(project):
    two_commits(project, "latency,10,ms\n", "Latency,12,ms\n")
    assert verdicts(compare(project, "--json")) == {"Latency": "regression"}


def test_uncommitted_changes_are_the_usual_head(project):
    project.write("docs/page", "")
    two_commits(project)
    project.write("numbers", "time,6,ms\n")
    options = {"sides": ["HEAD"], "script": f"cd ..; {REPORT}", "cwd": project.root / "docs"}
    done = compare(project, "--json", "-n", 2, **options)
    assert done.code == 0, done
    report = done.json()
    assert (report["passed"], report["gpus"]) == (True, "fake GPU 0,1")
    assert (report["base"]["subject"], report["head"]["uncommitted"]) == ("Head", True)
    assert report["rows"][0]["change"] == pytest.approx(-0.5)


def test_settings_direct_mute_and_loosen_metrics(project):
    project.write("rigrun.toml", """
        [perf.metrics]
        loose = { threshold = "50%" }
        noisy = { mute = true }
        score = { direction = "higher" }
    """)  # fmt: skip
    names = ("loose", "noisy", "score", "other")
    two_commits(project, *("".join(f"{name},{ms},ms\n" for name in names) for ms in (10, 12)))
    done = compare(project, "--json", "--metric", "*o*e", "--metric", "noisy")
    assert verdicts(done) == {"loose": "unchanged", "noisy": "muted", "score": "improvement"}
    assert done.code == 0
    done = compare(project, "--metric", "noisy")
    assert done.code == 2
    assert "none of the command's metrics can be judged: b:loose" in done.err


def test_a_metric_that_the_head_lost_is_no_pass(project):
    two_commits(project, "time,10,ms\na|b_,1,ms\n", "time,10,ms\na|b_,NaN,ms\nfresh,1,ms\n")
    done = compare(project, "--markdown")
    assert done.code == 1, done
    assert done.out.startswith("**Benchmarks failed")
    assert "| vanished | b:a\\|b\\_ | 1 ms |  |" in done.out
    assert "| new | `b:fresh` |" in done.out
    assert "left out" in done.out


def test_noise_that_outlasts_the_rounds_is_no_pass(project):
    two_commits(project)
    script = 'echo >> "$OUT/n"; n=$(wc -l < "$OUT/n"); echo benchmark,metric,value,unit; echo b,time,$((n * n % 5 * 3 + 9)),ms'
    done = compare(project, "--json", "--rounds", 8, script=script)
    assert (done.code, verdicts(done), done.json()["rounds"]) == (1, {"time": "undecided"}, 8)


def test_without_results_the_wall_time_counts_and_without_gpus_none_is_leased(project):
    two_commits(project)
    script = 'test "${CUDA_VISIBLE_DEVICES-unset}" = ""; echo hello, world'
    done = compare(project, "--json", "--rounds", 6, script=script, env={"RIGRUN_FAKE_GPUS": "0"})
    (row,) = done.json()["rows"]
    assert (row["name"], row["series"]["unit"], done.json()["gpus"]) == (
        "command:wall time",
        "s",
        "no GPU",
    )
    assert row["base"] > 0


def test_only_the_files_of_this_run_are_read(project):
    project.write("results/old.csv", "benchmark,metric,value,unit\nb,stale,1,ms\n")
    two_commits(project)
    # Each would pull the median down to 1 ms, if it were read again.
    script = f"""
        test -e warm || {{ touch warm; first='b,time,1,ms\nb,time,1,ms\nb,time,1,ms'; }}
        test -e results/new.csv || echo benchmark,metric,value,unit > results/new.csv
        {{ sed s/^/b,/ numbers; echo "$first"; }} >> results/new.csv
        test -z "$(ls "$RIGRUN_PERF_OUT")"
        {{ {REPORT}; }} | sed "s|^b,time|$PWD/x,out|" > "$RIGRUN_PERF_OUT/out.csv"
    """
    done = compare(project, "--json", "--results", "results", script=script)
    assert {(row["name"], row["base"], row["head"]) for row in done.json()["rows"]} == {
        ("b:time", 0.01, 0.012),
        ("./x:out", 0.01, 0.012),
    }
    done = compare(project, "--results", "results/*.csv", script="true")
    assert done.code == 1
    assert "it wrote no file that matches --results results/*.csv" in done.err


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (
            "echo why; printf '%s%%\\r' $(seq 100); echo boom >&2; exit 3",
            "failed: exit code 3\n  | why\n  | 100%\n  | boom\n",
        ),
        (
            'echo \'{"results": [\' > "$RIGRUN_PERF_OUT/cut.json"',
            "out/cut.json:2:1: not valid JSON",
        ),
    ],
)
def test_a_failed_run_is_no_data(project, script, cause):
    two_commits(project)
    done = compare(project, script=script)
    assert (done.code, done.out) == (1, "")
    assert "(Head), `sh" in done.err
    assert cause in done.err
    assert is_cleared(project)


def test_what_a_run_leaves_behind_ends_before_the_next(project):
    two_commits(project)
    script = f"""
        if test -e "$OUT/pid" && kill -0 "$(cat "$OUT/pid")"; then exit 1; fi
        setsid sleep 600 & echo $! > "$OUT/pid"; {REPORT}
    """
    assert verdicts(compare(project, "--json", script=script)) == {"time": "regression"}
    assert not is_alive(project.read_out("pid"))


HANG = 'setsid sleep 600 & echo $! > "$OUT/pid"; wait'


@pytest.mark.parametrize(
    ("flag", "said"), [("--timeout", "ran past its limit of 0.2s"), ("--budget", "Raise --budget")]
)
def test_time_limits_end_a_run(project, flag, said):
    two_commits(project)
    done = compare(project, flag, "0.2", script=HANG)
    assert done.code == 1
    assert said in done.text
    assert is_cleared(project)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_a_signal_and_the_card_is_held_until_then(project, number):
    two_commits(project)
    project.env["RIGRUN_FAKE_GPUS"] = "1"
    started = start(project, script=HANG)
    pid = project.read_out("pid")
    assert project.rigrun("gpu", "run", "--memory", "1MiB", "--wait", 0, "--", "true").code == 1
    started.signal(number)
    assert started.wait().code == (130 if number == signal.SIGINT else -number)
    wait_for(lambda: not is_alive(pid) and is_cleared(project))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["HEAD~", "HEAD", "true"], "Give the command to measure after --"),
        (["mian", "--", "true"], "Did you mean 'main'?"),
        (["main", "--threshold", "0.1", "--", "true"], "Give a percentage"),
        (
            ["main", "--results", "../x", "--", "true"],
            "points outside the checkout that is being measured",
        ),
        (["main", "-n", "3", "--", "true"], "needs 3 GPUs"),
    ],
)
def test_bad_input(project, arguments, said):
    two_commits(project)
    done = project.rigrun("perf", "compare", *arguments)
    assert done.code == 2
    assert said in done.err


BENCH = "import fast\nprint(f'benchmark,metric,value,unit\\nb,time,{fast.MS},ms')\n"
FINDER = """
import sys, importlib.util
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "fast" else None
sys.meta_path.insert(0, Finder)
"""


@pytest.fixture
def site(project):
    """The site-packages of an active environment, in a checkout whose package `fast` got slower."""
    project.write(".gitignore", ".venv\n")
    project.write("bench.py", BENCH)
    project.write("src/fast/__init__.py", "from .speed import MS\n")
    for ms in (10, 20):
        project.write("src/fast/speed.py", f"MS = {ms}\n")
        project.commit()
    venv.create(project.root / ".venv", symlinks=True)
    project.env["PATH"] = f"{project.root}/.venv/bin:{project.env['PATH']}"
    return next(project.root.glob(".venv/lib/*/site-packages"))


@pytest.mark.parametrize("way", ["pth", "finder", "PYTHONPATH, from a linked work tree"])
def test_each_side_imports_its_own_code_although_the_checkout_is_installed(project, site, way):
    script, cwd = "exec python bench.py", project.root
    if way == "pth":
        (site / "fast.pth").write_text(f"{project.root}/src\n")
        script = "PYTHONPATH= python bench.py"
    elif way == "finder":
        (site / "finder.py").write_text(FINDER.format(f"{project.root}/src/fast/__init__.py"))
        (site / "fast.pth").write_text("import finder\n")
        script = f"'{project.root}/.venv/bin/python' '{project.root}/bench.py'"
    else:
        project.env["PYTHONPATH"] = str(project.root / "src")
        project.git("worktree", "add", "-q", cwd := project.base / "linked")
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    before = files_of(project.root)
    (row,) = compare(project, "--json", script=script, cwd=cwd).json()["rows"]
    assert (row["base"], row["head"]) == (0.01, 0.02)
    assert files_of(project.root) == before


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", '[project]\nname = "Fast_Lib"\n'),
        ("setup.cfg", "[metadata]\nname = Fast_Lib\n"),
        ("setup.py", "PACKAGE_NAME = 'fast_lib'\nsetup(name=PACKAGE_NAME)\n"),
    ],
)
def test_an_installed_copy_of_the_project_is_refused_until_each_side_installs_its_own(project, site, file, text):  # fmt: skip
    project.write(file, text)
    project.write(site / "fast/__init__.py", "MS = 1\n")
    project.write(site / "fast_lib-1.dist-info/METADATA", "Name: fast-lib\n")
    project.write(site / "fast_lib-1.dist-info/RECORD", "fast/__init__.py,,\n")
    done = compare(project, script="python bench.py")
    assert done.code == 1
    assert "which is the same for both commits" in done.err
    setup = "cp -r src/fast \"$(python -c 'import site; print(site.getsitepackages()[0])')\""
    (row,) = compare(project, "--json", "--setup", setup, script="python bench.py").json()["rows"]
    assert (row["base"], row["head"]) == (0.01, 0.02)
    assert (site / "fast/__init__.py").read_text() == "MS = 1\n"
