"""Stores the passes of a run, and removes those that it has shown to be wrong."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from msgspec import Struct, structs

from rigrun.model import events
from rigrun.model.events import Event, Output
from rigrun.testing.affected.pass_checker import text_if_unchanged
from rigrun.testing.affected.selection import Choice, Passes
from rigrun.testing.affected.visibility import is_source
from rigrun.testing.inputs.facts import Fact, Inputs, digest_of, pack, unpack
from rigrun.testing.inputs.places import PROJECT, shown, storable
from rigrun.testing.inputs.store import Pass, StoredTest, WholeRun
from rigrun.testing.schedule.scheduler import Done
from rigrun.testing.units import FAILING, SuiteFile

_OF_A_PASS = ("passed", "skipped", "xfailed", "xpassed", "too-small")


class _Results(Struct):
    """Of one file."""

    tests: list[StoredTest] = []
    found: int | None = None
    deselected: int = 0
    has_failed: bool = False
    has_tried_again: bool = False

    @property
    def is_a_pass(self) -> bool:
        is_complete = len(self.tests) >= (1 if self.found is None else self.found)
        return is_complete and all(test.outcome in _OF_A_PASS for test in self.tests)


class PassWriter:
    """It reads the run's events, which are masked."""

    def __init__(
        self, passes: Passes, choices: Mapping[str, Choice], run: int, unmasked: Sequence[str]
    ) -> None:
        """Results that quote one of `unmasked` are not stored."""
        self._unmasked = unmasked
        self.doubts: dict[str, list[str]] = {}  # By why they cannot be reused: files that passed.
        self._passes = passes
        self._choices = choices
        self._run = run
        self._results: dict[str, _Results] = {}
        self._reused: set[str] = set()
        self._new: dict[tuple[str, str], Pass] = {}
        self._ids: dict[str, str] = {}  # Of each file's pass, new or reused.
        self._blobs: dict[str, bytes] = {}

    def read(self, event: Event | Output) -> None:
        if not isinstance(event, events.TestsFound | events.TestEnded):
            return
        name = SuiteFile.name_of(event.file, event.environment)
        results = self._results.setdefault(name, _Results())
        if isinstance(event, events.TestsFound):
            results.found, results.deselected = event.count, event.deselected
        elif event.superseded:
            results.has_tried_again = True
            results.has_failed |= event.superseded == "retry"
        elif not event.reused:
            results.has_failed |= event.outcome in FAILING
            values = (event.outcome, event.seconds, event.message, event.line, event.properties)
            results.tests.append(StoredTest(event.id, *values))

    def has_passed(self, name: str) -> bool:
        return name in self._results and self._results[name].is_a_pass

    def note_reuse(self, name: str) -> None:
        self._ids[name] = self._choices[name].id
        self._reused.add(name)

    def add_files(self, done: Iterable[Done]) -> None:
        """Only for a run that has not been cut short, and that pytest has found no fault with."""
        by_file: dict[str, list[Done]] = {}
        for each in done:
            by_file.setdefault(each.unit.source.name, []).append(each)
        for name, units in by_file.items():
            source, results = units[0].unit.source, self._results.get(name, _Results())
            if results.has_failed or not results.is_a_pass or source.only:
                continue
            inputs = Inputs.together(each.result.inputs or _UNRECORDED for each in units)
            stored = self._pass_for(self._choices[name], source)
            if doubt := _doubt_of(units, inputs, results) or self._doubt_of_secrets(results):
                self.doubts.setdefault(doubt, []).append(name)
                self._add(self._choices[name].name, structs.replace(stored, doubt=doubt), Inputs())
                continue
            stored = structs.replace(
                stored, tests=tuple(results.tests), deselected=results.deselected
            )
            self._ids[name] = self._add(self._choices[name].name, stored, inputs)

    def add_whole_run(self, whole: WholeRun, inputs: Inputs) -> None:
        """If the controlling session has written a report, it has to run each time."""
        if self._ids.keys() == self._choices.keys() and not (inputs.doubt or inputs.outputs):
            name, key = self._passes.keys.of_the_command()
            files = [(self._choices[each].name, id) for each, id in sorted(self._ids.items())]
            whole = structs.replace(whole, passes=files)
            self._add(name, Pass(key=key, groups=(), whole_run=whole), inputs)

    def save(self, sources: Iterable[SuiteFile], *, has_run_failed: bool) -> None:
        """Raises RigrunError."""
        passes, wrong = self._passes, list[tuple[str, str]]()
        for source in sources:
            choice, results = self._choices[source.name], self._results.get(source.name)
            if results and results.has_failed:
                held = passes.holding(choice.name, source.environment)
                wrong += ((choice.name, id) for id in held)
                stored = self._pass_for(choice, source)
                doubt = f"it failed in run {self._run}"
                self._add(
                    choice.name, structs.replace(stored, doubt=doubt, has_failed=True), Inputs()
                )
        if has_run_failed:
            name = passes.keys.of_the_command()[0]
            wrong += ((name, id) for id, _ in passes.store.passes(name, passes.project))
        reused = [(self._choices[name].name, self._ids[name]) for name in self._reused]
        passes.store.save(passes.project, self._new, self._blobs, reused, wrong)

    def _doubt_of_secrets(self, results: _Results) -> str:
        texts = ((e.id, e.message, *(value for _, value in e.properties)) for e in results.tests)
        said = "\0".join(chain.from_iterable(texts if self._unmasked else ()))
        is_quoting = any(value in said for value in self._unmasked)
        return "its results quote a variable, which may be a secret" if is_quoting else ""

    def _pass_for(self, choice: Choice, source: SuiteFile) -> Pass:
        file, environment = source.file, source.environment
        return Pass(key=choice.key, groups=(), run=self._run, file=file, environment=environment)

    def _add(self, name: str, stored: Pass, inputs: Inputs) -> str:
        """Returns its id, by which it replaces an earlier pass of the same inputs."""
        groups = tuple(sorted(inputs.groups))
        id = digest_of(pack((stored.key, groups)))
        checkout = storable(self._passes.places.project)
        self._new[name, id] = structs.replace(
            stored, groups=groups, reflection=inputs.reflection, checkout=checkout
        )
        for group, data in inputs.groups.items():
            if group not in self._blobs and not self._passes.checker("").has_read(group):
                self._blobs[group] = data
                self._add_texts(unpack(data, list[Fact]))
        return id

    def _add_texts(self, facts: Iterable[Fact]) -> None:
        """They are compared with a later text only if there is one, which spares parsing them."""
        passes = self._passes
        for fact in filter(is_source, facts):
            if fact.fingerprint not in self._blobs and not passes.store.has_blob(fact.fingerprint):
                path = Path(passes.places.local(fact.question.subject))
                if (text := text_if_unchanged(path, fact.fingerprint)) is not None:
                    self._blobs[fact.fingerprint] = zlib.compress(text, 1)


_UNRECORDED = Inputs(doubt="one of its sessions was not recorded")


def _doubt_of(units: Sequence[Done], inputs: Inputs, results: _Results) -> str:
    lessons = filter(None, (each.result.lessons for each in units))
    traits = units[0].unit.traits.union(*(each.traits for each in lessons))
    if "benchmarks" in traits or any(each.result.measured for each in units):
        return "it has benchmarks"
    if results.has_tried_again:
        return "one of its tests needed a second try"
    # Whatever follows the tests may want those, such as a report or another test file.
    left = (path for path in inputs.outputs if path.startswith((PROJECT, "{job}")))
    return inputs.doubt or next((f"it leaves {shown(path)} behind" for path in left), "")
