"""`rigrun test --affected` on a project's real commits, and on random edits that break it.

    python benchmarks/affected_history.py commits ~/gpytorch:"test/kernels test/means"
    python benchmarks/affected_history.py edits --count 200 ~/gpytorch:test/means

After the colon come pytest's arguments. The active Python must have the project's requirements and
rigrun, and for `commits` also pytest-xdist and pytest-testmon. It works in a clone.
"""

import argparse
import ast
import contextlib
import importlib
import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest
from affected_costs import processor_time
from real_suites import BIN, CORES, ONE_THREAD, outcomes


class Clone:
    def __init__(self, description, scratch):
        path, _, arguments = description.partition(":")
        self.name, self.arguments = Path(path).name, shlex.split(arguments)
        self.scratch = Path(tempfile.mkdtemp(dir=scratch))
        self.root, self.home = self.scratch / self.name, self.scratch / "home"
        subprocess.run(["git", "clone", "-q", "-s", Path(path).expanduser(), self.root], check=True)
        # A build writes these, and the package may not import without them.
        for built in Path(path).expanduser().glob("*/*version.py"):
            if not (copy := self.root / built.parent.name / built.name).exists():
                shutil.copy(built, copy)
        self.source = self.root / "src" if (self.root / "src").is_dir() else self.root
        self.env = os.environ | {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "PYTHONPATH": ":".join(filter(None, (str(self.source), os.environ.get("PYTHONPATH")))),
            "RIGRUN_HOME": str(self.home),
            "RIGRUN_POOL": str(self.scratch / "pool"),
            "RIGRUN_FAKE_GPUS": "1",
            "PYTHONHASHSEED": "0",  # xdist refuses a suite whose tests come out of a set.
        }
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)

    def git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.root, text=True).split()

    def run(self, *command, env=()):
        """Its seconds by the clock and on the processors, and its output."""
        paths = [e for e in self.arguments if e.startswith("-") or (self.root / e).exists()]
        argv, began = [BIN / command[0], *command[1:], *paths], time.monotonic()
        used = processor_time()
        done = subprocess.run(argv, cwd=self.root, env=self.env | dict(env), capture_output=True)
        return (time.monotonic() - began, processor_time() - used), done.stdout

    def rigrun(self, *flags):
        seconds, output = self.run("rigrun", "test", "--json", *flags)
        return seconds, json.loads(output)


def replay_commits(clone, count, *, with_peers):
    commits = clone.git("rev-list", "--first-parent", "--reverse", f"-{count + 1}", "HEAD")
    seconds, processor, reasons, files, missed = Counter(), Counter(), Counter(), 0, 0
    theirs, ours = clone.scratch / "xdist.xml", clone.scratch / "rigrun.xml"
    peers = {
        f"pytest -n {CORES}": (f"-n{CORES}", f"--junitxml={theirs}"),
        "testmon": ("--testmon",),
    }
    for commit in commits:
        clone.git("checkout", "-q", commit)
        # So that none of them pays for the others' bytecode.
        subprocess.run([sys.executable, "-m", "compileall", "-qq", clone.source], cwd=clone.root)
        taken = {}
        for name, flags in peers.items() if with_peers else ():
            taken[name] = clone.run("pytest", *flags, env=ONE_THREAD)[0]
        taken["rigrun"], record = clone.rigrun("--affected", f"--junitxml={ours}")
        if commit == commits[0]:  # Everything has to run once.
            continue
        seconds.update({name: each[0] for name, each in taken.items()})
        processor.update({name: each[1] for name, each in taken.items()})
        files += len(record["files"])
        reasons.update(f"{commit[:9]} {e['reason']}" for e in record["files"] if not e["reused"])
        if with_peers:
            failed, own = (k for k, e in outcomes(theirs).items() if e == "failed"), outcomes(ours)
            unnoticed = [test for test in failed if own.get(test) != "failed"]
            missed += len(unnoticed)
            for test in unnoticed:
                print(f"  {commit[:9]}: {test} fails only under xdist")
    reused = 1 - reasons.total() / files
    print(f"{clone.name}, {count} commits to {commits[-1][:9]}: {reused:.0%} of {files} reused")
    print(*(f"  {n} ran at {reason}" for reason, n in reasons.most_common(12)), sep="\n")
    print("  " + "; ".join(f"{n} {seconds[n]:.0f} s, {processor[n]:.0f} s of CPU" for n in seconds))
    if with_peers:
        ratios = (f"{seconds['rigrun'] / seconds[name]:.2f} of {name}'s time" for name in peers)
        print(f"  rigrun takes {' and '.join(ratios)}, and misses {missed} failures")


def mutations(tree):
    """Functions that each make one edit in a module's tree, by kind."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and type(node.value) in (int, float, bool):
            other = not node.value if isinstance(node.value, bool) else node.value + 1
            yield "constant", lambda n=node, v=other: setattr(n, "value", v)
        elif isinstance(node, ast.If):
            yield "condition", lambda n=node: setattr(n, "test", ast.UnaryOp(ast.Not(), n.test))
        elif isinstance(node, ast.BinOp):
            yield "operator", lambda n=node: setattr(n, "op", ast.Pow())
        elif isinstance(node, ast.Return) and node.value:
            yield "result", lambda n=node: setattr(n, "value", None)
        elif isinstance(node, ast.ImportFrom):
            yield "import", lambda n=node: n.names.append(ast.alias("missing"))
        elif isinstance(node, ast.ClassDef):
            for name in ("forward", "train", "to", "__call__", "__setattr__"):
                method = ast.parse(f"def {name}(self): pass").body[0]
                yield "new method", lambda n=node, m=method: n.body.append(m)
            for name in sorted({e.attr for e in ast.walk(node) if isinstance(e, ast.Attribute)}):
                member = ast.parse(f"{name} = None").body[0]
                yield "class attribute", lambda n=node, m=member: n.body.append(m)
            yield "base class", lambda n=node: n.bases.clear()
        elif isinstance(node, ast.FunctionDef):
            yield "name", lambda n=node: setattr(n, "name", f"{n.name}_")
            yield "parameter", lambda n=node: n.args.args.insert(0, ast.arg("extra"))
            yield "annotation", lambda n=node: setattr(n, "returns", ast.Name("Missing"))
            if node.decorator_list:
                yield "decorator", lambda n=node: n.decorator_list.clear()


class Watched:
    """A clone under `rigrun test --watch`, which spares each edit the import of torch."""

    def __init__(self, clone):
        self._clone, self._output = clone, clone.scratch / "watched.json"
        argv = [BIN / "rigrun", "test", "--watch", "--json", "--timeout=60", *clone.arguments]
        with self._output.open("ab") as output:
            pipes = {"stdout": output, "stderr": subprocess.PIPE}
            self._process = subprocess.Popen(argv, cwd=clone.root, env=clone.env, **pipes)
        self._next_record()

    def save(self, name, text):
        """Returns the record of the run that follows."""
        (draft := self._clone.scratch / "draft").write_text(text)
        draft.replace(self._clone.root / name)
        return self._next_record()

    def close(self):
        self._process.send_signal(signal.SIGINT)
        self._process.communicate()

    def _next_record(self):
        next(line for line in self._process.stderr if b"Waiting for a change" in line)
        text = self._output.read_text()
        os.truncate(self._output, 0)
        return json.loads(text)


def failing_under_pytest(clone):
    """The files with a failure, in a fork of this process, which has imported torch."""
    report = clone.scratch / "failed.json"
    report.write_text("[]")

    class Failures(set):
        __hash__ = object.__hash__

        def pytest_runtest_logreport(self, report):
            self.update([report.nodeid.partition("::")[0]] if report.failed else [])

        pytest_collectreport = pytest_runtest_logreport

    if not (pid := os.fork()):
        signal.alarm(60)
        os.chdir(clone.root)
        sys.path.insert(0, str(clone.source))
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        flags = ["--continue-on-collection-errors", "--tb=no", *clone.arguments]
        pytest.main(flags, plugins=[failures := Failures()])
        report.write_text(json.dumps(list(failures)))
        os._exit(0)
    os.waitpid(pid, 0)
    return set(json.loads(report.read_text()))


def break_at_random(clone, twin, count, modules, seed):
    """pytest runs everything in `twin`. Each file that fails there must fail in `clone` too."""
    os.environ.update(ONE_THREAD)
    # Python would trust the bytecode of a text of the same size and second.
    sys.dont_write_bytecode, clone.env["PYTHONDONTWRITEBYTECODE"] = True, "1"
    importlib.import_module("torch._dynamo")
    chance, kinds, missed, tries, reused = random.Random(seed), Counter(), 0, 0, []
    names = sorted(e.relative_to(twin.root) for each in modules for e in twin.root.glob(each))
    for each in (clone, twin):
        subprocess.run([sys.executable, "-m", "compileall", "-qq", each.source])
    failing_anyway = failing_under_pytest(twin)
    with contextlib.closing(Watched(clone)) as watched:
        while kinds.total() < count:
            text, by_kind = (twin.root / (name := chance.choice(names))).read_text(), {}
            for kind, change in mutations(tree := ast.parse(text)):
                by_kind.setdefault(kind, []).append(change)
            if not by_kind:
                continue
            chance.choice(by_kind[kind := chance.choice(sorted(by_kind))])()
            tries += 1
            (twin.root / name).write_text(edited := ast.unparse(tree))
            failing = failing_under_pytest(twin) - failing_anyway
            (twin.root / name).write_text(text)
            if not failing:
                continue
            kinds[kind] += 1
            files = watched.save(name, edited)["files"]
            reused += (bool(each["reused"]) for each in files)
            for each in (e for e in files if e["file"] in failing and e["reused"]):
                missed += 1
                print(f"  {each['file']} is missed after a change of a {kind} in {name}")
            watched.save(name, text)
    print(f"{clone.name}: {count} of {tries} edits broke a test, and {missed} failures were missed")
    print(f"  {sum(reused) / len(reused):.0%} of files were reused. The edits: {dict(kinds)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kind", choices=["commits", "edits"])
    parser.add_argument("suites", nargs="+", metavar="PATH[:ARGUMENTS]")
    parser.add_argument("--count", type=int, default=30, help="of commits, or of breaking edits")
    parser.add_argument("--alone", action="store_true", help="replay without xdist and testmon")
    parser.add_argument("--modules", action="append", help="a glob of the files to edit")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for description in given.suites:
            clone = Clone(description, scratch)
            if given.kind == "commits":
                replay_commits(clone, given.count, with_peers=not given.alone)
            else:
                modules = given.modules or [f"{clone.name}/**/*.py"]
                break_at_random(
                    clone, Clone(description, scratch), given.count, modules, given.seed
                )


if __name__ == "__main__":
    main()
