"""`runs`, `logs`, `cancel` and `doctor`."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.project import WORKFLOW

TWO_JOBS = """
    jobs:
      a: {runs-on: linux, steps: [{run: echo "$GITHUB_JOB one"}, {run: printf "$GITHUB_JOB two"}]}
      b:
        runs-on: linux
        strategy: {matrix: {x: [p, q]}}
        steps: [{name: Say, run: 'echo leg ${{ matrix.x }}'}]
"""


def test_runs_lists_the_newest_first(project):
    assert "No runs yet" in project.rigrun("runs").out
    ids = [project.steps(f"- run: exit {code}").record["id"] for code in (0, 1)]
    rows = [line.split()[:2] for line in project.rigrun("runs").out.splitlines()[1:]]
    assert rows == [[str(ids[1]), "failed"], [str(ids[0]), "passed"]]
    assert [run["id"] for run in project.rigrun("runs", "-n1", "--json").json()] == ids[1:]


def test_a_long_title_is_cut_in_the_list_but_not_in_json(project):
    title = f"first {'long ' * 30}last"
    project.run(
        f"name: {title}\non: push\njobs:\n  a: {{runs-on: linux, steps: [{{run: echo}}]}}"
    ).passed()
    row = project.rigrun("runs").out.splitlines()[1]
    assert ("first long" in row, "long last" in row, title in row) == (True, True, False)
    assert project.rigrun("runs", "--json").json()[0]["title"] == title


def test_what_is_stored_reads_back_as_what_was_reported(project):
    record = project.run(TWO_JOBS).passed().record
    assert project.rigrun("runs", str(record["id"])[-4:], "--json").json() == record


def test_logs_shows_a_run_a_job_or_a_leg(project):
    project.run(TWO_JOBS).passed()
    whole = project.rigrun("logs").out
    assert whole.index("[a] a one\n") < whole.index("[a] a two\n") < whole.index("[b (p)] leg p\n")
    assert "leg" not in project.rigrun("logs", "last", "a").out
    for name in ("b.2", "b (q)"):
        assert project.rigrun("logs", "last", name).out.count("] leg") == 1
    lines = [
        json.loads(line) for line in project.rigrun("logs", "last", "a", "--json").out.splitlines()
    ]
    assert [line["text"] for line in lines if line["type"] == "output"] == ["a one\n", "a two"]


def test_logs_follows_a_live_run_to_its_end(project):
    run = project.start_steps("""
        - name: Talk
          run: echo first; until [ -e "$OUT/go" ]; do sleep 0.02; done; echo second; false
    """)
    run.wait_to_print("] first")
    assert project.rigrun("logs").out.endswith(": running\n")
    follower = project.start("logs", "--follow")
    follower.wait_to_print("] first")
    (project.out / "go").touch()
    done = follower.wait()
    assert (done.code, done.out.count("] first"), done.out.count("] second")) == (1, 1, 1)


def test_following_ends_when_rigrun_is_killed(project):
    run = project.start_steps('- run: printf unfinished; echo > "$OUT/up"; sleep 600')
    project.read_out("up")
    follower = project.start("logs", "-f")
    follower.wait_to_print("--- Run")
    run.process.kill()
    assert follower.wait().out.endswith(": interrupted\n")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["logs", "x"], 2, "there is no run 'x'"),
        (["logs", "last", "mian"], 2, "Did you mean 'main'?"),
        (["cancel"], 2, "there is no live run to cancel"),
        (["cancel", "last"], 1, "is not running"),
        (["nosuch"], 2, "No such command"),
        (["rnu"], 2, "Did you mean 'run'?"),
        (["run", "ci.yml"], 2, "Did you mean '.github/workflows/ci.yml'?"),
        (["run", ".github/workflows/cii.yml"], 2, "Did you mean '.github/workflows/ci.yml'?"),
        (["run", "azure-pipelines.yml"], 2, "This project has: .github/workflows/ci.yml"),
    ],
)
def test_bad_references(project, arguments, code, message):
    project.steps("- run: date").passed()
    done = project.rigrun(*arguments)
    assert done.code == code
    assert message in done.err


def test_a_torn_event_log_stays_readable_and_never_reads_as_passed(project):
    events = Path(project.run(TWO_JOBS).passed().record["folder"]) / "events.jsonl"
    whole = events.read_bytes()
    for size in (len(whole) - 2, len(whole) // 2, 10):
        events.write_bytes(whole[:size])
        assert project.rigrun("runs", "--json").json()[0]["state"] == "interrupted"
        assert project.rigrun("logs").code == project.rigrun("runs", "last").code == 0


def test_a_newer_format_is_named_and_hides_no_other_run(project):
    project.steps("- run: date")
    events = Path(project.steps("- run: date").record["folder"]) / "events.jsonl"
    events.write_text(events.read_text().replace('"format":1', '"format":2'))
    assert [run["state"] for run in project.rigrun("runs", "--json").json()] == [
        "unknown",
        "success",
    ]
    assert "newer format" in project.rigrun("logs").err


def test_doctor_tries_the_machine_out(project):
    done = project.rigrun("doctor", "--json", env={"RIGRUN_CGROUP": "off"})
    findings = {each["topic"]: each for each in done.json()}
    assert done.code == 0
    assert "2 x Fake GPU" in findings["gpus"]["detail"]
    assert "no cgroup can be made" in findings["processes"]["detail"]
    broken = project.rigrun("doctor", env={"RIGRUN_POOL": "/dev/null/pool"})
    assert broken.code == 1
    assert "as the GPU pool" in broken.out


@pytest.mark.parametrize("command", [["runs"], ["gpu", "run", "true"]])
def test_quick_commands_import_nothing_heavy(project, command):
    err = project.rigrun(*command, env={"PYTHONPROFILEIMPORTTIME": 1}).err
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "click" in imported
    assert not imported & {"rich", "yaml", "pynvml", "rigrun.engine"}


def test_a_killed_run_is_known_as_this_hosts_whatever_is_masked(project):
    run = project.start_steps(
        '- run: echo > "$OUT/up"; sleep 600', f"--secret=HOST={os.uname().nodename}"
    )
    project.read_out("up")
    run.process.kill()
    run.wait()
    record = project.rigrun("runs", "last", "--json").json()
    assert (record["state"], record["host"]) == ("interrupted", "***")

    start = json.loads((Path(record["folder"]) / "events.jsonl").read_text().splitlines()[0])
    elsewhere = start | {"run": 1, "host_mark": start["host_mark"] + 1}
    project.write(project.home / "runs/1/events.jsonl", json.dumps(elsewhere) + "\n")
    os.mkfifo(project.home / "live/1")
    project.steps("- run: date").passed()
    assert os.listdir(project.home / "live") == ["1"]
    assert project.rigrun("runs", "--json").json()[-1]["state"] == "unknown"


def test_last_is_of_this_project(project):
    own = project.steps("- run: echo ours").passed().record["id"]
    other = project.base / "other"
    project.write(
        other / WORKFLOW, "on: push\njobs: {a: {runs-on: linux, steps: [run: echo theirs]}}"
    )
    refused = project.rigrun("rerun", "last", cwd=other)
    assert (refused.code, f"{other} has no runs yet" in refused.err) == (2, True)
    assert project.rigrun("run", WORKFLOW, cwd=other).code == 0

    below = project.root / ".github"
    assert project.rigrun("runs", "last", "--json", cwd=below).json()["id"] == own
    assert "ours" in project.rigrun("logs").out
    assert "ours" in project.rigrun("rerun", "last").out
    assert "theirs" in project.rigrun("logs", cwd=other).out


def test_last_is_the_newest_also_after_the_clock_went_back(project):
    first = project.steps("- run: echo first").passed().record["id"]
    an_hour_back = (
        "import time; now = time.time_ns; time.time_ns = lambda: now() - 3600 * 10**9\n"
        "from rigrun.__main__ import start; start()"
    )
    launch = ["launch", "--cpu", "--no-python", "echo", "second"]
    assert project.spawn([sys.executable, "-c", an_hour_back, *launch]).wait().code == 0
    assert project.rigrun("runs", "last", "--json").json()["id"] < first
    assert "second" in project.rigrun("logs").out
