"""What a job loads for its actions, and where a failed one can be looked into."""

import sys

import pytest

# rigrun, with a hook that leaves what it is told in $OUT/seen.
HOOKED = """
import os, runpy
from rigrun.engine import steps

def run_job(job, *_, run=steps.run_job, **__):
    def note():
        folder, env = job.failed_at
        with open(os.environ["OUT"] + "/seen", "a") as file:
            print(os.path.basename(folder), env["WHO"], file=file)
    return run(job, note)

steps.run_job = run_job
runpy.run_module("rigrun", run_name="__main__")
"""


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize(("code", "seen"), [(0, "post\n"), (1, "last\na inner\npost\n")])
def test_the_first_failure_is_offered_between_the_main_and_the_post_steps(actions, code, seen):
    project = actions.project
    project.command = [sys.executable, "-c", HOOKED]
    actions.local("js", actions.node("", post="env.SEEN = env.OUT + '/seen'; put('SEEN', 'post')"))
    actions.local("a", actions.composite(f"""
        - {{shell: bash, run: exit 1, env: {{WHO: allowed}}, continue-on-error: true}}
        - {{shell: bash, run: exit {code}, env: {{WHO: inner}}, working-directory: a}}
    """))  # fmt: skip
    actions.run("""
        - uses: ./js
        - uses: ./a
        - {if: failure(), env: {WHO: later}, run: echo last >> "$OUT/seen"; exit 1}
    """)
    assert (project.out / "seen").read_text() == seen


@pytest.mark.parametrize(
    ("step", "loaded"), [("run: date", False), ("uses: actions/checkout@v4", True)]
)
def test_a_job_loads_only_what_its_steps_need(project, step, loaded):
    done = project.steps(f"- {step}", env={"PYTHONPROFILEIMPORTTIME": "1"}).passed()
    assert ("action_calls.calls" in done.err) == loaded
    for module in ("action_calls.library", "action_reader", "workspace.remotes"):
        assert module not in done.err
