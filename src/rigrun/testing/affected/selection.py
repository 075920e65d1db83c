"""Decides, for each test file, whether one of its earlier passes still holds."""

import functools
from collections.abc import Iterator, Mapping

from msgspec import Struct, structs

from rigrun.model.errors import RigrunError
from rigrun.model.events import FileChoice
from rigrun.model.files import project_of
from rigrun.testing.affected.keys import Key, Keys
from rigrun.testing.affected.pass_checker import PassChecker
from rigrun.testing.backend import SuiteBackend
from rigrun.testing.discover.findings import Discovered
from rigrun.testing.inputs.places import Places, shown
from rigrun.testing.inputs.store import Pass, PassStore, folder_of
from rigrun.testing.schedule import durations
from rigrun.testing.units import SuiteFile, Unit

_NO_PASS = "it has no recorded pass yet"


class Choice(Struct, frozen=True):
    name: str  # In the store.
    key: Key
    reason: str = ""  # Why it has to run.
    has_failed: bool = False  # The last time.
    id: str = ""
    stored: Pass | None = None  # The pass that holds.
    untried: frozenset[str] = frozenset()  # See ReuseVerdict.
    # The files that try those imports. If one of them fails, this one runs after all.
    awaits: frozenset[str] = frozenset()

    def as_event(self, source: SuiteFile) -> FileChoice:
        run = self.stored.run if self.stored else 0
        return FileChoice(source.file, source.environment, run, self.reason, bool(self.awaits))


class Passes:
    """The stored passes, as one run sees them. Close it."""

    def __init__(self, backend: SuiteBackend, environ: Mapping[str, str]) -> None:
        request = backend.request
        home, project = request.settings.home_path, project_of(request.base)
        self.store = PassStore(folder_of(home, environ))
        self.places = Places(project, environ)
        self.project = durations.own_file(home, project, environ).stem
        self.keys = Keys(request, self.places)
        self.trouble = ""  # Why the passes could not be read.
        self.checker = functools.cache(
            functools.partial(PassChecker, self.store, self.places, backend.answers)
        )
        self._backend = backend
        self._environ = environ

    def close(self) -> None:
        self.store.close()

    def obstacle(self, found: Discovered) -> str:
        """Why no file of this run can be reused, or be stored."""
        if not self._backend.request.settings.test.record:
            return "test.record is off"
        if found.options.coverage or "COVERAGE_PROCESS_START" in self._environ:
            return "coverage is measured"
        if found.options.counts_warnings:
            return "--max-warnings counts the warnings of every file"
        for file, _, is_ordered in found.survey.tests if found.survey else ():
            if is_ordered:
                return f"a mark in {file} puts the tests of all files in an order"
        return "a debugger is in use" if found.options.debugs else ""

    def choose(self, units: list[Unit]) -> dict[str, Choice]:
        """By the files' names. `units` are their first."""
        choices = {unit.source.name: self._without_a_pass(unit.source) for unit in units}
        try:
            for environment in {unit.source.environment for unit in units}:
                own = [unit for unit in units if unit.source.environment == environment]
                wanted = {e.source.name for e in own if not choices[e.source.name].reason}
                choices |= self._search(environment, {name: choices[name] for name in wanted})
                choices |= self._with_imports_tried(own, choices)
        except RigrunError as error:
            self.trouble = str(error)
            reason = "the stored passes cannot be read"
            return {name: Choice(each.name, each.key, reason) for name, each in choices.items()}
        return choices

    def holding(self, name: str, environment: str) -> list[str]:
        """The ids of a file's passes that hold, however it was run."""
        checker, stored = self.checker(environment), dict(self.store.passes(name, self.project))
        checker.prepare(stored.values())
        return [id for id, each in stored.items() if not checker.check(each).change]

    def _without_a_pass(self, source: SuiteFile) -> Choice:
        found = self._backend.found[source.environment]
        reason = self.obstacle(found) or ("--lf runs a part of it" if source.only else "")
        return Choice(self.keys.name_of(source, found), self.keys.of_file(source, found), reason)

    def _search(self, environment: str, choices: dict[str, Choice]) -> dict[str, Choice]:
        """Tries each file's likeliest pass, and then the next of those that are still without."""
        checker = self.checker(environment)
        left = {name: self._candidates(name, choices) for name in choices}
        while turn := {name: e for name, each in left.items() if (e := next(each, None))}:
            checker.prepare(stored for _, stored in turn.values())
            left = {name: left[name] for name in turn}
            for name, (id, stored) in turn.items():
                verdict, choice = checker.check(stored), choices[name]
                if verdict.change:
                    choices[name] = structs.replace(choice, reason=choice.reason or verdict.change)
                else:
                    untried = verdict.untried
                    choices[name] = Choice(choice.name, choice.key, "", False, id, stored, untried)
                    del left[name]
        return choices

    def _candidates(self, name: str, choices: dict[str, Choice]) -> Iterator[tuple[str, Pass]]:
        """Those that were run in the same way. It notes in `choices` what the others say."""
        key, otherwise = choices[name].key, ""
        for id, stored in self.store.passes(choices[name].name, self.project):
            choice = choices[name]
            if stored.key != key:
                parts = (part for part in key if stored.key.get(part) != key[part])
                otherwise = otherwise or f"{next(parts, 'the way to run it')} changed"
            elif not stored.doubt:
                yield id, stored
            elif not choice.reason:
                choices[name] = Choice(choice.name, key, stored.doubt, stored.has_failed)
        if not choices[name].reason:
            choices[name] = structs.replace(choices[name], reason=otherwise or _NO_PASS)

    def _with_imports_tried(
        self, units: list[Unit], choices: Mapping[str, Choice]
    ) -> dict[str, Choice]:
        """For each module with an inert edit, a pass of its new text must exist, or be made."""
        quickest_first = sorted(units, key=lambda unit: (unit.seconds, unit.source.name))
        held = {e.source.name: c for e in quickest_first if (c := choices[e.source.name]).stored}
        checker, trying = self.checker(units[0].source.environment), dict[str, str]()
        for module in sorted({each for choice in held.values() for each in choice.untried}):
            tried = (e.stored for e in held.values() if e.stored and module not in e.untried)
            if not checker.is_tried(module, tried):
                able = (name for name in (*trying.values(), *held) if module in held[name].untried)
                trying[module] = next(able)
        changed = {
            name: structs.replace(
                choice, awaits=frozenset(trying[e] for e in choice.untried if e in trying)
            )
            for name, choice in held.items()
        }
        for module, name in trying.items():
            reason = f"it checks that {shown(module)} can still be imported"
            changed[name] = Choice(held[name].name, held[name].key, reason)
        return changed
