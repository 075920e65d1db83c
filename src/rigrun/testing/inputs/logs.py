"""Turns what guest/inputs/ has logged into facts, or into a reason why they may be incomplete."""

import io
import marshal
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rigrun.guest.inputs.files import state_of
from rigrun.guest.inputs.log import is_installed
from rigrun.testing.inputs.facts import Fact, Inputs, Kind, Question, group_of
from rigrun.testing.inputs.fingerprints import ALL, FILES, Fingerprints
from rigrun.testing.inputs.places import PROJECT, shown, storable

State = tuple[str, int, int]  # See state_of.

_WITH_A_STATE = ("module", "source", "file", "library", "settings", "probe", "glance")


class InputLog:
    """One file of entries, by a fork server or by a session and its children."""

    def __init__(
        self,
        path: str,
        machine: Fingerprints,
        ignored: tuple[str, ...],
        log_of_server: Callable[[str], "InputLog"],
    ) -> None:
        """Nothing in the folders `ignored` is an input."""
        self._log_of_server = log_of_server
        self.parents: set[str] = set()
        self._machine = machine
        self._places = machine.places
        self._ignored = tuple(f"{folder}/" for folder in ignored)
        self._doubts: list[str] = []
        self._states: dict[str, dict[str, State]] = {kind: {} for kind in _WITH_A_STATE}
        self._lines: dict[tuple[str, str], set[int]] = {}  # By kind and path.
        self._wanted: dict[str, set[str]] = {}
        self._listings: dict[str, str] = {}
        self._made: set[str] = set()
        self._made_folders: set[str] = set()
        self._links: dict[str, str] = {}
        self._values: dict[str, set[Any]] = {}  # Of the other kinds of entry.
        self._counts: Counter[str] = Counter()
        self._unended: dict[int, str] = {}
        try:
            for kind, *values in _entries(path):
                self._take(kind, values)
        except (OSError, EOFError, ValueError, TypeError):
            self._doubts.append("the record of what it used is incomplete")
        # A process that was killed has not said which functions it called, so modules count whole.
        self.has_lost_calls = "counting" in self._unended.values()

    def _take(self, kind: str, values: list[Any]) -> None:
        if kind in _WITH_A_STATE:
            if path := self._input_at(values[0]):
                self._states[kind].setdefault(path, values[1])
        elif kind in ("function", "signature"):
            self._lines.setdefault((kind, self._followed(values[0])), set()).add(values[1])
        elif kind == "imports":
            if path := self._input_at(values[0]):
                self._wanted.setdefault(path, set()).update(values[1].split("/"))
        elif kind == "listing":
            if path := self._input_at(values[0]):
                self._listings.setdefault(path, values[1])
        elif kind == "made":
            self._made.add(self._followed(values[0]))
        elif kind == "made-folder":
            self._made_folders.add(self._followed(values[0]))
        elif kind == "link":
            self._links[values[0]] = self._followed(values[1])
        elif kind in ("began", "counting"):
            self._unended.setdefault(values[0], kind)
            for parent in filter(None, values[1:]):
                self._inherit(parent)
        elif kind == "ended":
            self._unended.pop(values[0], None)
        else:
            self._counts[kind] += 1
            self._values.setdefault(kind, set()).update(values)

    def _inherit(self, parent: str) -> None:
        """What a fork server has made is no input either. Some torches write a module at import."""
        self.parents.add(parent)
        server = self._log_of_server(parent)
        self._made |= server._made
        self._made_folders |= server._made_folders

    def _followed(self, path: str) -> str:
        for above in _ancestry(path) if self._links else ():
            if above in self._links:
                return self._links[above] + path[len(above) :]
        return path

    def _input_at(self, path: str) -> str:
        """Empty for what the processes have made themselves."""
        path = self._followed(path)
        folders = self._made_folders
        is_made = path in self._made or (folders and not folders.isdisjoint(_ancestry(path)))
        return "" if is_made or self._is_ignored(path) else path

    def _is_ignored(self, path: str) -> bool:
        is_pytests = "/v/cache/" in path or ("/.pytest_cache" in path and "/v/" not in path)
        return is_pytests or f"{path}/".startswith(self._ignored)

    def inputs(self, opened: Iterable[str], began: float) -> Inputs:
        """`opened` are files that it may have read, in a run that `began` at that time."""
        for path in opened:
            if self._input_at(path):
                self._states["file"].setdefault(path, state_of(path))
        groups: dict[object, list[Fact]] = {}
        for fact in self._facts(began):
            question = fact.question
            groups.setdefault((question.kind, is_installed(question.subject)), []).append(fact)
        return Inputs(
            {id: data for facts in groups.values() for id, data in group_of(facts).items()},
            frozenset(self._values.get("reflection", ())),
            storable(next(iter((*self._doubts_of_processes(), *self._doubts)), "")),
            tuple(self._outputs()),
        )

    def _facts(self, began: float) -> Iterator[Fact]:
        machine, portable = self._machine, self._places.portable
        machine.read_ahead(
            path for path in self._states["library"] | self._states["file"] if ".so" in path
        )
        yield from filter(None, (self._of_file(*each, began) for each in self._files()))
        for path, listing in self._listings.items():
            yield Fact(Question("listing", portable(path)), listing)
        for path, names in self._wanted.items():
            # A module that has appeared since it was looked for would be taken for tested.
            for module in (f"{path}/{each}" for each in machine.importable(path, names)):
                is_a_file = module.endswith((".py", ".so"))
                if is_a_file and self._input_at(module) and _changed_since(module, began):
                    self._doubts.append(f"{shown(portable(module))} changed during the run")
            stored = storable("/".join(sorted(names))).split("/")
            yield machine.fact(Question("imports", portable(path), tuple(stored)))
        for name in self._values.get("variable", ()):
            yield machine.fact(Question("variable", storable(name)))
        # The project's own native code may read any variable.
        project = f"{self._places.project}/"
        libraries = (e for e in self._states["library"] if e.startswith(project) and ".so" in e)
        if self._counts["environment"] or not all(map(is_installed, libraries)):
            yield from machine.of_variables(ALL)

    def _files(self) -> Iterator[tuple[Kind, str, State]]:
        states = self._states
        read = states["library"] | states["file"]
        read |= {path: e for path, e in states["source"].items() if path not in states["module"]}
        called = {path for _, path in self._lines if self._input_at(path)}
        modules = {path: state_of(path) for path in called} | states["module"]
        for path, state in modules.items():
            if self.has_lost_calls or path.endswith("/conftest.py"):
                read.setdefault(path, state)
            elif path not in read:
                yield "module", path, state
        for path, state in (states["glance"] | states["probe"]).items():
            if path in read or path in modules or _is_above(path, self._places.project):
                continue
            # Whoever looks for a data file may go on to read it in native code.
            is_data = state[0] in FILES and not path.endswith(".py") and path not in self._made
            yield "file" if is_data and path in states["probe"] else "exists", path, state
        for path, state in read.items():
            if not (is_installed(path) and _is_of_a_build(path)):
                yield "file", path, state
        yield from (("settings", path, state) for path, state in states["settings"].items())

    def _of_file(self, kind: Kind, path: str, state: State, began: float) -> Fact | None:
        project, subject = self._places.project, self._places.portable(path)
        if kind == "settings" and _is_above(os.path.dirname(path), project):
            subject = f"{PROJECT}/{storable(os.path.relpath(path, project))}"
        question = Question(kind, subject)
        if kind == "exists":
            target = self._machine.target_of(path)
            if target and _changed_since(path, began, follow_symlinks=False):
                self._doubts.append(f"{shown(subject)} changed during the run")
            return Fact(question, state[0] + target)
        if state[0] not in FILES:
            return Fact(question, state[0])
        is_own = not is_installed(path)
        # An answer from before the file was read could be of an earlier text.
        fingerprint = (self._machine.answer_afresh if is_own else self._machine.answer)(question)
        # Elsewhere a new hard link, as conda and uv make them, would pass for a change.
        is_edited = (kind == "module" or path.startswith(project)) and _changed_since(path, began)
        if state_of(path) != state or (is_own and is_edited):
            self._doubts.append(f"{shown(subject)} changed during the run")
            return None
        functions, signatures = (
            tuple(sorted(self._lines.get((each, path), ()))) if kind == "module" else ()
            for each in ("function", "signature")
        )
        return Fact(question, fingerprint, functions, signatures)

    def _doubts_of_processes(self) -> Iterator[str]:
        values, counts = self._values, self._counts
        if "began" in self._unended.values():
            yield "one of its processes ended before it had said what it used"
        for name in sorted(values.get("network", ())):
            yield f"it used the network, for {name}"
        for name in sorted(values.get("connects", set()) - values.get("listens", set())):
            yield f"it connected to {name}, which is not its own"
        for name in sorted(values.get("program", ())):
            yield f"it ran {name}, and rigrun cannot see what that reads"
        if counts["python"] > counts["child"]:
            yield "it started a Python that was isolated from rigrun's PYTHONPATH"
        for path in values.get("replaced", ()):
            if self._input_at(path) and not is_installed(path):
                yield f"{shown(self._places.portable(path))} changed during the run"
        yield from sorted(values.get("doubt", ()))
        for what in values.get("fault", ()):
            yield f"rigrun could not record all that it used ({what})"

    def _outputs(self) -> list[str]:
        """Caches are in hidden folders, and losing one changes nothing."""
        absent = (path for path, state in self._states["file"].items() if not state[0])
        written = {*self._made, *self._values.get("wrote", ()), *absent}
        left = (
            self._places.portable(path)
            for path in sorted(written)
            if not self._is_ignored(path) and state_of(path)[0] in FILES
        )
        return [each for each in left if "/." not in os.path.dirname(each)]


def _entries(path: str) -> Iterator[tuple[Any, ...]]:
    with open(path, "rb") as file:
        stream = io.BytesIO(data := file.read())
    while stream.tell() < len(data):
        yield marshal.load(stream)


def _ancestry(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _is_of_a_build(path: str) -> bool:
    """These hold the checkout's path: see _installed_in. A .pth in a package holds weights."""
    folder, name = os.path.split(path)
    return "__editable__" in path or (name.endswith(".pth") and folder.endswith("-packages"))


def _is_above(folder: str, project: str) -> bool:
    return f"{project}/".startswith(f"{folder.rstrip('/')}/")


def _changed_since(path: str, moment: float, *, follow_symlinks: bool = True) -> bool:
    try:
        return os.stat(path, follow_symlinks=follow_symlinks).st_ctime > moment
    except OSError:
        return True
