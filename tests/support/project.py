"""Drives the real `rigrun` command in a throwaway project."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from rigrun.guest import procfs
from rigrun.guest.spawn import KEEPER_NAME

RIGRUN = [sys.executable, "-m", "rigrun"]
WORKFLOW = ".github/workflows/ci.yml"
FOREIGN = ("RIGRUN_", "GITHUB_", "RUNNER_", "GIT_", "XDG_", "HIP_", "ROCR_")
FOREIGN += ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PYTEST_XDIST_")


def wait_for(condition, what="the condition", seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.005)
    return value


def kill_outright(*pids):
    """SIGKILL processes so that none of them gets to react to another's death. Parents come first."""
    for pid in pids:
        os.kill(int(pid), signal.SIGSTOP)
    # A parent's death would orphan its child's process group, which the kernel then continues.
    for pid in reversed(pids):
        os.kill(int(pid), signal.SIGKILL)


def keeper_of(pid):
    """The outermost keeper of the rigrun that started a process."""
    process = procfs.find(int(pid))
    while process.name != KEEPER_NAME or procfs.find(process.parent).name == KEEPER_NAME:
        process = procfs.find(process.parent)
    return process.pid


def is_alive(pid):
    return procfs.find(int(pid)) is not None


class Finished:
    def __init__(self, code, out, err):
        self.code = code
        self.out = out.decode(errors="replace")
        self.err = err.decode(errors="replace")
        self.text = self.out + self.err

    def __repr__(self):
        return f"exit {self.code}\n{self.text}"

    def json(self):
        return json.loads(self.out)


class Ran(Finished):
    """The result of `rigrun run --json`. Jobs are named by key: "build", or "test.2" for a leg."""

    @property
    def record(self):
        assert self.out, self
        return self.json()

    @property
    def states(self):
        return {job["key"]: job["state"] for job in self.record["jobs"]}

    def job(self, key=None):
        (found,) = [job for job in self.record["jobs"] if key in (None, job["key"])]
        return found

    def step_states(self, key=None):
        return [step["state"] for step in self.job(key)["steps"]]

    def log(self, key=None, step=None):
        """What a job, or one of its steps, printed."""
        paths = [Path(s["log"]) for s in self.job(key)["steps"] if step in (None, s["number"])]
        return "".join(path.read_text(errors="replace") for path in paths if path.exists())

    def passed(self):
        assert self.code == 0, self
        return self


class Started:
    """A command in the background. Its output goes to files, so nothing can block on it."""

    def __init__(self, argv, project, env, kind, **options):
        self._kind = kind
        stem = project.base / f"output-{len(project.started)}"
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with open(self._out, "wb") as out, open(self._err, "wb") as err:
            usual = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "cwd": project.root}
            self.process = subprocess.Popen(
                argv, env=env, start_new_session=True, **usual | options
            )
        self.pid = self.process.pid

    @property
    def text(self):
        return (self._out.read_bytes() + self._err.read_bytes()).decode(errors="replace")

    def wait_to_print(self, text):
        def printed():
            over = self.process.poll() is not None
            found = text in self.text
            assert found or not over, f"it ended without printing {text!r}:\n{self.text}"
            return found

        wait_for(printed, repr(text))

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self):
        code = self.process.wait(timeout=150)
        return self._kind(code, self._out.read_bytes(), self._err.read_bytes())


class Project:
    """A git repository with its own rigrun home, pool and HOME. Steps can share files in $OUT."""

    def __init__(self, base):
        self.base = base
        self.root = base / "my project"
        self.home = base / "rigrun home"
        self.pool = base / "pool"
        self.out = base / "out"
        self.started = []
        self.command = RIGRUN
        for folder in (self.root, self.out, base / "user"):
            folder.mkdir()
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(FOREIGN)}
        self.env |= {
            "HOME": str(base / "user"),
            "OUT": str(self.out),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RIGRUN_HOME": str(self.home),
            "RIGRUN_POOL": str(self.pool),
            "RIGRUN_FAKE_GPUS": "2",
            "UV_PYTHON_DOWNLOADS": "never",
        }
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments, cwd=None):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        argv = ["git", *identity, *map(str, arguments)]
        return subprocess.check_output(argv, cwd=cwd or self.root, env=self.env, text=True).strip()

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        return path

    def commit(self, message="Change"):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def configure(self, toml):
        """Write the user's own settings, which are trusted."""
        self.write(self.base / "user/.config/rigrun/config.toml", toml)

    def spawn(self, argv, env=None, kind=Finished, **options):
        """In `env`, None removes a variable."""
        merged = {k: str(v) for k, v in (self.env | (env or {})).items() if v is not None}
        self.started.append(Started([*map(str, argv)], self, merged, kind, **options))
        return self.started[-1]

    def start(self, *arguments, **options):
        return self.spawn([*self.command, *arguments], **options)

    def rigrun(self, *arguments, **options):
        return self.start(*arguments, **options).wait()

    def start_run(self, workflow, *arguments, **options):
        text = textwrap.dedent(workflow).lstrip("\n")
        self.write(WORKFLOW, "on: push\n" + text if text.startswith(("jobs:", "env:")) else text)
        return self.start("run", WORKFLOW, "--json", *arguments, kind=Ran, **options)

    def run(self, workflow, *arguments, **options):
        """Run a workflow. `on: push` is added to one that starts with `jobs:` or `env:`."""
        return self.start_run(workflow, *arguments, **options).wait()

    def start_steps(self, steps, *arguments, runs_on="self-hosted", job="", **options):
        body = f"runs-on: {runs_on}\n{textwrap.dedent(job)}\nsteps:\n{textwrap.dedent(steps)}"
        workflow = "jobs:\n  main:\n" + textwrap.indent(body, "    ")
        return self.start_run(workflow, *arguments, **options)

    def steps(self, steps, *arguments, **options):
        """Run a list of steps as the one job "main". `job` holds more of the job's keys."""
        return self.start_steps(steps, *arguments, **options).wait()

    def read_out(self, name):
        """Wait for a step to write a line to $OUT/name."""
        path = self.out / name
        wait_for(lambda: path.exists() and path.read_text().endswith("\n"), f"$OUT/{name}")
        return path.read_text().strip()

    def close(self):
        for each in self.started:
            if each.process.poll() is None:
                each.signal(signal.SIGKILL)
                each.process.wait()
