"""Times three large inputs: an artifact of many files, an untracked file, and a test's output.

An argument scales them all, so that 0.1 gives a tenth of each size.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from commands import BIN, ROUNDS, measure

SCALE = float(sys.argv[1]) if sys.argv[1:] else 1.0
FILES = int(50_000 * SCALE)
MEGABYTES = int(1000 * SCALE)
HEAD = "on: push\njobs:\n  job:\n    runs-on: self-hosted\n    steps:\n"
UP_AND_DOWN = """\
      - uses: actions/upload-artifact@v4
        with: {{path: {base}/files}}
      - uses: actions/download-artifact@v4
        with: {{name: artifact, path: {base}/down}}
"""
FLOOD = f"""\
def test_flood():
    for _ in range({MEGABYTES} * 100):
        print("x" * 9_999)
    assert False
"""


class Project:
    """A new repository with a home of its own, in the folder `base`."""

    def __init__(self, base, files):
        self.folder = Path(base, "project")
        self.folder.mkdir()
        for name, text in files.items():
            (self.folder / name).write_text(text)
        self.env = os.environ | {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "RIGRUN_HOME": f"{base}/home",
            "RIGRUN_POOL": f"{base}/pool",
            "RIGRUN_FAKE_GPUS": "1",
        }
        commit = "git -c user.name=a -c user.email=a@example.com commit -qm first"
        self.measure(f"git init -q && git add . && {commit}")

    def measure(self, command):
        os.sync()  # Otherwise this command would pay for what the last one wrote.
        return measure(command, self.folder, self.env)


def artifact(base):
    """The files all differ, have about 1 kB each, and are in folders of 100."""
    project = Project(base, {"ci.yml": HEAD + UP_AND_DOWN.format(base=base)})
    for number in range(FILES):
        path = Path(base, "files", str(number // 100), f"{number}.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{number:9}\n" * 100)
    figures = {
        "up and down": project.measure("rigrun run ci.yml"),
        "cp -r, there and back": project.measure("cp -r ../files ../up && cp -r ../up ../back"),
    }
    project.measure("diff -r ../files ../down")
    return figures


def untracked(base):
    steps = "      - uses: actions/checkout@v4\n      - run: test -s data.bin\n"
    project = Project(base, {"ci.yml": HEAD + steps, "bare.yml": HEAD + "      - run: 'true'\n"})
    project.measure(f"head -c {MEGABYTES}000000 /dev/urandom > data.bin")
    time.sleep(2)  # rigrun does not trust the times of a file that has only just been written.
    return {
        "the first run": project.measure("rigrun run ci.yml"),
        "a later run": project.measure("rigrun run ci.yml"),
        "one with no checkout": project.measure("rigrun run bare.yml"),
        "cp": project.measure("cp data.bin ../copy.bin"),
    }


def flood(base):
    project = Project(base, {"test_flood.py": FLOOD})
    return {
        "rigrun test": project.measure("rigrun test; test $? = 1"),
        "pytest": project.measure("pytest; test $? = 1"),
    }


def main():
    for title, case in (
        (f"An artifact of {FILES:,} files", artifact),
        (f"An untracked file of {MEGABYTES:,} MB", untracked),
        (f"A failing test that prints {MEGABYTES:,} MB", flood),
    ):
        rounds = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as base:
                rounds.append(case(base))
        print(title)
        for name in rounds[0]:
            columns = zip(*(figures[name] for figures in rounds), strict=True)
            seconds, processor, memory = map(statistics.median, columns)
            print(f"  {name:24}{seconds:6.2f} s, {processor:6.2f} s CPU, {memory:5.0f} MiB")


if __name__ == "__main__":
    main()
