"""Promise 1: nothing is left running."""

import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from rigrun.process.keeper import Keeper
from tests.support.project import is_alive, keeper_of, kill_outright, wait_for
from tests.support.unix_users import ALICE, as_user

# Children that do all they can to get away, and write their pids to $OUT/pids.
ESCAPERS = """
    - run: |
        sleep 600 & echo $! >> "$OUT/pids"
        setsid sleep 600 & echo $! >> "$OUT/pids"
        (setsid env -i /bin/sleep 600 > /dev/null 2>&1 & echo $! >> "$OUT/pids")
        (trap '' TERM INT HUP; setsid sleep 600 & echo $! >> "$OUT/pids")
    - run: |
        (setsid sleep 600 & echo $! >> "$OUT/pids")
        echo $$ >> "$OUT/pids"; echo $$ > "$OUT/shell"
        sleep 600
"""


def pids(project):
    found = (project.out / "pids").read_text().split()
    assert len(found) == 6
    return found


def test_sigkill_of_rigrun_ends_the_tree_and_marks_the_run(project, tracking):
    run = project.start_steps(ESCAPERS, runs_on="gpu")
    keeper = keeper_of(project.read_out("shell"))
    assert all(map(is_alive, pids(project)))
    assert project.rigrun("runs", "--json").json()[0]["state"] == "running"
    run.signal(signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, [*pids(project), keeper])), "the tree to end")
    (record,) = project.rigrun("runs", "--json").json()
    assert record["state"] == record["jobs"][0]["state"] == "interrupted"
    assert "interrupted" in project.rigrun("runs").out
    assert list(project.home.glob("work/*/*")) == list(project.pool.glob("fake/*")) == []


def test_sigkill_of_the_keeper_ends_the_tree_and_fails_the_job(project, tracking):
    run = project.start_steps(ESCAPERS, runs_on="gpu")
    kill_outright(keeper_of(project.read_out("shell")))
    done = run.wait()
    assert done.code == 1
    assert re.search(r"its keeper \(pid \d+\) was killed by SIGKILL", done.job()["reason"])
    assert not any(map(is_alive, pids(project)))


def test_a_keeper_that_crashes_says_why_and_ends_its_tree():
    with Keeper(grace=1) as keeper:
        command = keeper.start(["/bin/sleep", "600"], Path("/"), {}, {})
        keeper.limit("no number")
        while keeper.leftovers is None:
            keeper.receive()
    assert re.search(r"crashed with TypeError.* at .*keeper.py:\d+", command.exit.trouble)
    assert not is_alive(command.pid)


def test_a_keeper_that_cannot_start_gives_its_exit_code_and_its_python(monkeypatch):
    monkeypatch.setattr("sys.executable", "/bin/false")
    with Keeper(grace=1) as keeper:
        command = keeper.start(["/bin/true"], Path("/"), {}, {})
    assert "failed with exit code 1 under /bin/false" in command.exit.trouble


def test_the_next_run_clears_up_after_both_were_killed(project, tracking):
    run = project.start_steps(ESCAPERS)
    kill_outright(run.pid, keeper_of(project.read_out("shell")))
    run.wait()
    assert all(map(is_alive, pids(project)))
    project.steps("- run: 'true'").passed()
    assert not any(map(is_alive, pids(project)))
    assert list(project.home.glob("work/*/*")) == []


def test_background_processes_last_exactly_as_long_as_their_job(project, tracking):
    done = project.steps("""
        - run: |
            (until [ -e go ]; do sleep 0.02; done; echo late line; touch said; exec sleep 600) &
            echo $! > "$OUT/pid"
        - run: touch go; until [ -e said ]; do sleep 0.02; done; kill -0 $(cat "$OUT/pid")
    """).passed()
    assert done.log(step=1) == "late line\n"
    assert not is_alive(project.read_out("pid"))
    assert "stopped the processes that the job left running" in done.text


def test_a_timeout_ends_its_own_steps_tree_and_no_other(project):
    done = project.steps("""
        - run: (setsid sleep 600 & echo $! > server)
        - run: (setsid env -i /bin/sleep 600 & echo $! > orphan); sleep 600
          timeout-minutes: 0.03
          continue-on-error: true
        - run: kill -0 $(cat server) && ! kill -0 $(cat orphan)
    """).passed()
    assert done.step_states() == ["success", "failure", "success"]


def test_a_python_child_gets_the_stop_signal_and_time_to_clean_up(project):
    run = project.start_steps("""
        - run: |
            python -c '
            import os, subprocess, time
            try:
                print("ready", flush=True)
                time.sleep(600)
            finally:
                subprocess.run("sleep 0.3; echo done > \\"$OUT/cleaned\\"", shell=True)
            ' || true
            false
    """)
    run.wait_to_print("] ready")
    run.signal(signal.SIGTERM)
    assert run.wait().code == 143
    assert (project.out / "cleaned").read_text() == "done\n"


def test_a_tree_that_ignores_signals_is_killed_after_the_grace(project):
    project.configure("stop-grace = 0.5")
    run = project.start_steps("""
        - run: trap '' INT TERM; sleep 600 & echo $! > "$OUT/pid"; wait
    """)
    child = project.read_out("pid")
    began = time.monotonic()
    run.signal(signal.SIGINT)
    assert run.wait().job()["steps"][0]["exit_code"] == 137
    assert time.monotonic() - began >= 0.5
    assert not is_alive(child)


def test_a_tree_that_keeps_forking_is_ended(project, tracking):
    project.write(project.out / "hop", 'echo $$ >> "$OUT/hops"; trap "" TERM; sh "$0" &\n')
    project.configure("stop-grace = 0.1")
    project.steps("""
        - run: touch "$OUT/hops"; sh "$OUT/hop"; until [ $(wc -l < "$OUT/hops") -gt 20 ]; do :; done
    """).passed()
    hops = (project.out / "hops").read_text()
    project.rigrun("--version")
    assert (project.out / "hops").read_text() == hops


def test_a_background_flood_cannot_hang_its_step(project):
    done = project.steps("""
        - run: (while :; do echo noise; done) &
        - run: echo next
    """).passed()
    assert done.log(step=2) == "next\n"


def test_output_is_streamed_in_bounded_memory(project):
    """200 MB with no line break, through the masker, to the log and to stderr."""
    done = project.steps(
        """
        - run: head -c 200000000 /dev/zero | tr '\\0' x
        - run: grep VmHWM /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/status
        """,
        "--secret=TOKEN=hunter2",
        stderr=subprocess.DEVNULL,
    ).passed()
    assert int(done.log(step=2).split()[1]) < 80_000


def test_steps_start_with_default_signals_and_no_stray_descriptors(project):
    done = project.steps("""
        - run: grep -E 'SigIgn|SigBlk' /proc/self/status | cut -f2; ls /proc/self/fd; cat
    """).passed()
    blocked, ignored, *descriptors = done.log().split()
    standard = (1 << 31) - 1  # glibc leaves a signal of its own ignored in whatever make starts.
    assert (int(blocked, 16), int(ignored, 16) & standard) == (0, 0)
    assert descriptors == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ("run: kill -SEGV $$", "killed by SIGSEGV"),
        ("{run: x, shell: 'nosuch {0}'}", "nosuch: command not found"),
        ("{run: x, working-directory: gone}", "gone does not exist"),
    ],
)
def test_a_failure_names_its_cause(project, step, reason):
    assert reason in project.steps(f"- {step}").job()["reason"]


def test_a_process_that_became_another_user_is_named_and_keeps_the_gpu(team):
    setpriv = shutil.copy(shutil.which("setpriv"), team.base)
    team.base.joinpath("setpriv").chmod(0o4755)
    script = f"""
        {setpriv} --reuid=0 sh -c 'echo $$ > "$OUT/pid"; exec sleep 600' > /dev/null 2>&1 &
        until [ -s "$OUT/pid" ]; do sleep 0.02; done
    """
    team.configure("stop-grace = 0.1")
    done = team.rigrun("gpu", "run", "-n2", "sh", "-c", script, **as_user(ALICE))
    survivor = team.read_out("pid")
    assert f"could not stop sleep (pid {survivor})" in done.err
    waiter = team.start("gpu", "run", "true")
    waiter.wait_to_print("waiting for")
    kill_outright(survivor)
    assert waiter.wait().code == 0


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_keeper_that_stays_removes_a_folder_unless_it_has_died(tmp_path, is_killed):
    folder = tmp_path / "job"
    (folder / "work").mkdir(parents=True)
    keeper = Keeper(0, may_stay=True)
    keeper.close()
    assert keeper.stays
    if is_killed:
        kill_outright(keeper.tree.keeper)
    keeper.try_to_remove(folder)
    assert (folder.exists(), keeper.stays) == (is_killed, not is_killed)
    keeper.dismiss()
    assert not is_alive(keeper.tree.keeper)
