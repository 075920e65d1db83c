"""What pages say of real runs, where a simpler reading of the record would be wrong."""

import html
import json
import re
import signal
from types import SimpleNamespace

import pytest

from rigrun.model.events import Annotation, RankEnded
from rigrun.server.dashboard.filters import FILTERS
from rigrun.store.runs import RunFolder
from tests.support.populated_server import store_run
from tests.support.project import Project, wait_for
from tests.support.servers import Server
from tests.support.suite_events import Suite

TWO_JOBS = """
on: push
jobs:
  fine:
    runs-on: self-hosted
    steps: [{run: echo all is well}]
  fails:
    runs-on: self-hosted
    steps: [{run: "false"}]
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("site"))
    project.write("a", "")
    project.commit("Tune the warm-up\n\nIt diverged at step 900.")
    with Server(project) as server:

        def text(path):
            answer = server.client.get(path)
            assert answer.status_code == 200, answer.text
            return html.unescape(answer.text)

        yield SimpleNamespace(project=project, server=server, text=text)
    project.close()


def test_an_interrupted_run_lasted_until_it_was_killed(site):
    project = site.project
    started = project.start_steps(
        "- run: echo last words; echo $RIGRUN_RUN_ID > $OUT/id; sleep 600"
    )
    folder = RunFolder(project.home, int(project.read_out("id")))
    log = folder.log("main", 1)
    wait_for(lambda: log.exists() and log.read_bytes())
    last_event = json.loads(folder.events.read_text().splitlines()[-1])["time"]
    alive_at = wait_for(lambda: (beat := folder.last_heartbeat()) > last_event and beat)
    started.signal(signal.SIGKILL)
    started.wait()
    wait_for(lambda: not folder.is_live())
    run = site.server.client.get(f"/api/v1/runs/{folder.id}").json()
    assert (run["state"], run["ended"] >= alive_at) == ("interrupted", True)
    assert run["jobs"][0]["steps"][0]["ended"] == run["ended"]
    assert "last words" in site.text(f"/runs/{folder.id}").partition('id="failure-main"')[2]


def test_a_timed_out_job_shows_its_last_lines(site):
    """Its step is cancelled, and only the job fails."""
    folder = RunFolder(site.project.home, store_run(site.project.home, 2, "failure", log=b"stuck"))
    events = folder.events.read_text()
    folder.events.write_text(events.replace('"result":"failure"', '"result":"cancelled"', 1))
    assert ">stuck<" in site.text("/runs/2").partition('id="failure-a"')[2]


def test_a_reused_job_and_a_commits_message(site):
    project = site.project
    first = project.run(TWO_JOBS).record["id"]
    assert not RunFolder(project.home, first).heartbeat.exists()
    again = project.rigrun("rerun", first, "--failed", "--json").json()["id"]
    assert f'href="/runs/{first}/jobs/fine"' in site.text(f"/runs/{again}/jobs/fine")
    author = project.git("log", "-1", "--format=%an")
    for words, expected in ((f"DIVERGED {author}", True), ("converged", False)):
        found = site.server.client.get("/api/v1/runs", params={"search": words}).json()["runs"]
        assert (first in [run["id"] for run in found]) == expected


def test_a_run_from_a_shell_with_other_variables_is_not_repeated_with_the_servers(site):
    project = site.project
    env = {"PATH": f"/opt/venv/bin:{project.env['PATH']}", "DATA": "/mnt/a", "SSH_TTY": "pts/1"}
    id = project.steps("- run: 'true'", env=env).passed().record["id"]
    answer = site.server.client.post(f"/api/v1/runs/{id}/rerun")
    assert (answer.status_code, "PATH, DATA" in answer.text) == (409, True)
    assert ("SSH_TTY" in answer.text, f"rigrun rerun {id}" in answer.text) == (False, True)
    page = site.text(f"/runs/{id}")
    assert (f"rigrun rerun {id}" in page, 'id="rerun"' in page) == (True, False)
    assert "/mnt/a" not in RunFolder(project.home, id).recipe.read_text()


def test_a_failed_tests_ranks_and_its_command(site):
    ranks = (
        RankEnded(0, "not-run", text="stuck in all_reduce"),
        RankEnded(1, "failed", text="Oops"),
    )
    results = {"test_x[a  b]": {"outcome": "failed", "message": "rank 1 failed", "ranks": ranks}}
    suite = Suite(site.project.home, ["unit/test_a.py"], id=1, folder="/repo/unit")
    suite.file("unit/test_a.py", results).end("failure")
    page = site.text("/runs/1/tests")
    assert ("stuck in all_reduce" in page, "Oops" in page) == (True, True)
    assert "cd /repo/unit && rigrun test 'test_a.py::test_x[a  b]'" in page


def test_advice_about_flags_is_left_out_of_pages():
    error = "a.yml:3:1: 'n' is required.\n  3 | run: ls --all\n  Pass --input n=VALUE."
    assert FILTERS["without_flags"](error) == error.rpartition("\n")[0]
    hinted = "No branch 'mian'\n  Did you mean 'main'?"
    assert FILTERS["without_flags"](hinted) == hinted


def test_every_change_of_level_is_reachable_and_takes_the_projects_direction(project):
    """Fourteen series change at one commit, and the newest point of each leaves its level."""
    for at in range(21):
        value = 30 if at == 20 else (10 if at < 10 else 12) + at % 3 / 100
        rows = "".join(f"b{n:02},time,{value},ms\n" for n in range(14))
        commit = project.commit(f"Commit {at}")
        rows = "".join(f"{commit},{row}\n" for row in rows.splitlines())
        project.write(project.out / f"{at}.csv", f"commit,benchmark,metric,value,unit\n{rows}")
    done = project.rigrun("perf", "record", *project.out.glob("*.csv"))
    assert done.code == 0, done
    with Server(project) as server:

        def changes(query=""):
            page = server.client.get(f"/perf?{query}").text.partition('class="changes"')[2]
            return re.findall(r"% (\w+)</span>.*?>(b\d\d)", page.partition("</ul>")[0], re.DOTALL)

        assert 'href="/perf?skip_changes=12"' in server.client.get("/perf").text
        assert changes() + changes("skip_changes=12") == [
            ("regression", f"b{n:02}") for n in range(14)
        ]
        project.write("rigrun.toml", '[perf.metrics."b03*"]\ndirection = "higher"\n')
        assert changes("state=improvement") == [("improvement", "b03")]
        link = re.search(r'href="(/perf/series[^"]+)', server.client.get("/perf").text)[1]
        series = server.client.get(html.unescape(link)).text
        assert ("<li>latest 30 ms</li>" in series, "<li>level 12" in series) == (True, True)


def test_an_attempt_that_another_replaces_is_not_shown_as_a_cause_of_failure(site):
    site.project.write("retried/pytest.ini", "[pytest]\n")
    site.project.write(
        "retried/test_a.py",
        "import os\n"
        "def test_second_time(): assert os.path.exists('tried') or not open('tried', 'w')\n",
    )
    site.project.write("retried/test_b.py", "def test_never(): assert False\n")
    many_words = " or ".join(["test"] * 40)
    done = site.project.rigrun("test", "--json", "--retries=1", "retried", "-k", many_words)
    page = site.text(f"/runs/{done.json()['id']}")
    states = dict(re.findall(r'(test_[ab][^<]+)</a></td>\s*<td class="wide muted">([^<]+)', page))
    assert states == {
        "test_a.py": "failed (allowed): another attempt follows for 1 test",
        "test_a.py (1 test, attempt 2)": "passed",
        "test_b.py": "failed (allowed): another attempt follows for 1 test",
        "test_b.py (1 test, attempt 2)": "failed",
    }
    # A title that was simply cut off could name a folder or a selection that did not run.
    assert re.search(r"test retried -k test or [a-z ]+\.\.\.<", page)


def test_a_note_that_begins_with_its_title_does_not_repeat_it(site):
    suite = Suite(site.project.home, ["test_a.py"], id=4321)
    suite.emit(Annotation("notice", "Time: 3s in tests.", title="time"))
    suite.emit(Annotation("notice", "Timers drift.", title="Timer"))
    suite.file("test_a.py", {"test_a": "passed"}).end()
    page = site.text("/runs/4321")
    assert '<div class="lines">Time: 3s in tests.<' in page
    assert "<b>Timer</b> Timers drift." in page
