"""From what pytest found to the first unit of each file that this run is to have."""

import math
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct, structs

from rigrun.model.errors import InputError, RigrunError
from rigrun.model.events import Annotation
from rigrun.model.units import counted
from rigrun.testing.affected.selection import Choice, Passes
from rigrun.testing.backend import SuiteBackend, path_of
from rigrun.testing.discover.findings import Discovered, FoundFile
from rigrun.testing.forkserver.preload_plan import Importer, LazyImports, plan_paths, with_observed
from rigrun.testing.schedule import durations, history
from rigrun.testing.schedule.policy import Limits
from rigrun.testing.select import last_failed, naming, partition
from rigrun.testing.select.assignment import function_of
from rigrun.testing.select.placement import first_unit
from rigrun.testing.units import Result, Rules, SuiteFile, Unit

_LEAST_SHARE = 2 << 30  # Of a card. A context and the libraries' workspaces take half of that.
_BEFORE_ALL = 1e9  # Seconds that put a file ahead of those that did not fail.


class SuitePlan(Struct):
    facts: Discovered  # Of the first interpreter. The root and the options are the same in all.
    limits: Limits
    units: list[Unit] = []
    settled: list[tuple[Unit, Result]] = []  # Files, or folders, that end without a session.
    unselected: list[tuple[SuiteFile, int]] = []  # Files that need none, and their tests.
    choices: dict[str, Choice] = {}  # By name, of the files in `units` and in `reused`.
    reused: list[Unit] = []  # They run only if a file that their choice awaits has failed.
    lazy_imports: dict[str, LazyImports] = {}  # By environment.
    is_everything: bool = True  # Whether it has every file and test that pytest would run.
    notes: list[Annotation] = []
    # Ignore entries that name tests, by the glob of the part after the file, until one matches.
    unproven: dict[str, list[str]] = {}


class Planner:
    def __init__(self, backend: SuiteBackend, environ: Mapping[str, str], passes: Passes):
        self._backend = backend
        self._passes = passes
        self._request = request = backend.request
        self._environ = environ
        self._refusal = backend.executor.refusal
        facts = backend.found.get("") or backend.found[min(backend.found)]
        if not all(each.seed for each in backend.found.values()):
            facts = structs.replace(facts, seed=())  # One without the plugin would refuse its flag.
        options = facts.options
        if options.debugs and not request.rules.terminal:
            raise InputError("--pdb and --trace need this machine's terminal", "Add --ray off.")
        limits = structs.replace(backend.limits, jobs=1) if options.debugs else backend.limits
        self._plan = SuitePlan(facts, limits)
        self._rules = structs.replace(
            request.rules,
            arguments=(*request.rules.arguments, *facts.seed),
            listing=request.rules.listing or options.collect_only,
            basetemp=options.basetemp and str(request.folder / options.basetemp),
            machine_gpus=backend.gpus,
            has_controller=bool(backend.controller),
        )
        self._history = self._load_history()
        if self._rules.basetemp:
            _make_basetemp(self._rules.basetemp)
        test = request.settings.test
        self._ignores = [(entry, request.base) for entry in test.ignore]
        self._ignores += [(entry, request.folder) for entry in request.ignore]
        if any(not entry.strip(" :") for entry, _ in self._ignores):
            raise InputError("an ignore entry is empty", "Give a name or a glob, or leave it out.")

    def plan(self) -> SuitePlan:
        plan = self._plan
        chosen = {source.name: (source, found) for source, found in self._sources()}
        self._remark()
        known = self._durations()
        sizes = {name: found.size for name, (_, found) in chosen.items()}
        seconds = durations.estimate(sizes, known)
        names = self._failed_only(self._shard(sizes, seconds), chosen, seconds)
        plan.is_everything &= len(names) == len(chosen) and not self._ignores
        for environment in self._backend.steps:
            own = [chosen[name] for name in names if chosen[name][0].environment == environment]
            for source in self._with_imports(environment, own):
                peak = known[source.name].gpu_memory if source.name in known else None
                source = structs.replace(source, peak=peak)
                plan.units.append(self._unit(source, seconds[source.name]))
        for source in (chosen[name][0] for name in names):
            if error := self._backend.broken.get(source.environment):
                fault = Result("error", error.problems[0].message.partition("\n")[0], str(error))
                plan.settled.append((self._unit(source, 0), fault))
        if self._request.affected or not self._rules.listing:
            self._choose()
        if not self._rules.listing:
            self._arrange()
        return plan

    def _choose(self) -> None:
        """Sets the files whose passes hold aside, or else behind the others."""
        plan, passes = self._plan, self._passes
        plan.choices = choices = passes.choose(plan.units)
        if passes.trouble:
            self._note(passes.trouble, warn=True)
        units, plan.units = plan.units, []
        for unit in units:
            choice = choices[unit.source.name]
            if choice.stored and self._request.affected and not self._rules.listing:
                plan.reused.append(unit)
            else:
                urgency = bool(choice.reason) + choice.has_failed
                plan.units.append(structs.replace(unit, urgency=urgency))

    def _with_imports(
        self, environment: str, files: list[tuple[SuiteFile, FoundFile]]
    ) -> list[SuiteFile]:
        """Gives each its path of fork servers, and leaves out those that the survey did."""
        first, found = self._backend.steps[environment], self._backend.found[environment]
        busy = self._rules.topology > 1 or self._rules.retries > 0 or self._request.is_watching
        # The survey has made the servers for all the files, so each is to find its own again.
        every = found.files if found.survey else [each for _, each in files]
        importers = [
            Importer(e.uses, 1 + (not found.survey and (busy or e.is_busy))) for e in every
        ]
        if sum(each.sessions for each in importers) > 1:
            first = with_observed(first, found.loaded, found.variables)
        paths = dict(zip((each.file for each in every), plan_paths(first, importers), strict=True))
        sources = [
            structs.replace(s, steps=paths[s.file], import_order=tuple(u.package for u in f.uses))
            for s, f in files
        ]
        if found.survey:
            sources = list(self._surveyed(sources, found))
        least = 1 if self._request.is_watching else 2  # Under --watch, a file runs many times.
        known = self._history.lazy_imports_of(environment) if len(sources) >= least else []
        self._plan.lazy_imports[environment] = LazyImports([s.steps for s in sources], known, least)
        return sources

    def _surveyed(self, sources: list[SuiteFile], found: Discovered) -> Iterator[SuiteFile]:
        assert found.survey
        chosen: dict[str, list[str]] = {}
        dropped: dict[str, list[str]] = {}
        for file, position, _ in found.survey.tests:
            chosen.setdefault(file, []).append(position)
        for file, position in found.survey.dropped:
            dropped.setdefault(file, []).append(position)
        needed = {*chosen, *found.survey.troubled, *(e.file for e in found.files if e.gpus)}
        for source in sources:
            own = tuple(chosen.get(source.file, ())), tuple(dropped.get(source.file, ()))
            if (
                needed.isdisjoint(last_failed.file_and_folders(source.file))
                and not source.selectors
            ):
                self._plan.unselected.append((source, len(own[1])))
                self._plan.is_everything = False
            elif found.needs_survey:
                yield structs.replace(source, chosen=own[0], dropped=own[1])
            else:
                yield source

    def _arrange(self) -> None:
        """Puts the units into stages or splits them, and decides how they share the machine."""
        plan, limits, facts = self._plan, self._plan.limits, self._plan.facts
        is_on_gpus = any(unit.placement.need.count and not unit.is_unleased for unit in plan.units)
        slots, share = limits.slots, 0
        if self._rules.share and limits.card_memory and slots > limits.gpus:
            share = max(limits.card_memory // math.ceil(slots / limits.gpus), _LEAST_SHARE)
        elif is_on_gpus:
            slots = min(slots, limits.gpus)
        if facts.survey and any(is_ordered for _, _, is_ordered in facts.survey.tests):
            plan.units = partition.in_stages(plan.units, facts.survey.tests)
        elif not (
            facts.options.narrows or facts.options.failed_first or facts.options.most_failures
        ):
            plan.units = partition.split_tail(plan.units, max(slots, 1))
        may_run = [*plan.units, *(e for e in plan.reused if plan.choices[e.source.name].awaits)]
        is_parallel = len(may_run) > 1 and limits.slots > 1
        share *= is_parallel
        # A cluster fills one card before the next, so small shares would all land on one node.
        least = share if self._backend.nodes else 0
        rules: Rules = structs.replace(
            self._rules, is_parallel=is_parallel, usual_share=share, least_share=least
        )
        debugs = facts.options.debugs
        # A cluster's nodes are chosen for their GPUs, so there every file gets its own.
        may_do_without = not (debugs or self._backend.nodes)
        for units in (plan.units, plan.reused):
            units[:] = (
                structs.replace(
                    u,
                    rules=rules,
                    is_interactive=debugs,
                    is_unleased=u.is_unleased and may_do_without,
                )
                for u in units
            )

    def _unit(self, source: SuiteFile, seconds: float) -> Unit:
        return first_unit(source, self._rules, self._refusal, seconds)

    def _note(self, message: str, *, warn: bool = False) -> None:
        self._plan.notes.append(Annotation("warning" if warn else "notice", message))

    def _is_ignored(self, path: Path) -> bool:
        return any(naming.names(e, path, base) for e, base in self._ignores if "::" not in e)

    def _sources(self) -> Iterator[tuple[SuiteFile, FoundFile]]:
        backend, request, facts = self._backend, self._request, self._plan.facts
        test = request.settings.test
        for environment in sorted({*backend.found, *backend.broken}):
            found = backend.found.get(environment, facts)
            for each in found.files:
                path = path_of(found, each.file)
                in_group = environment in naming.groups_of(path, request.base, test)
                if not in_group or self._is_ignored(path):
                    continue
                need = naming.need_of(path, request.base, test, request.gpus, backend.usual_count)
                may_grow = bool(backend.most_for_one_test)
                may_grow &= not naming.has_own_count(path, request.base, test)
                if each.gpus and not may_grow:
                    continue
                need = structs.replace(need, count=max(need.count, each.gpus))
                source = SuiteFile(
                    file=each.file,
                    kinds=each.kinds,
                    selectors=tuple(dict.fromkeys(map(function_of, each.selectors))),
                    parameters=_parameters(each),
                    environment=environment,
                    need=backend.narrow(need),
                    may_grow=may_grow and not self._rules.listing,
                    is_patching=each.is_patching,
                    variables=each.variables,
                    ignored=tuple(self._ignored_tests(path)),
                )
                known = self._history.of(source.name, each.digest, backend.gpus)
                yield structs.replace(source, history=known), each
            for folder, result in found.faults if environment in backend.found else ():
                inside = path_of(found, folder) / "conftest.py"
                in_group = environment in naming.groups_of(inside, request.base, test)
                # A folder is in no shard, so the first answers for it.
                if in_group and not self._is_ignored(inside) and (request.shard or (1,))[0] == 1:
                    source = SuiteFile(file=folder, kinds=(), environment=environment)
                    self._plan.settled.append((self._unit(source, 0), result))

    def _ignored_tests(self, path: Path) -> Iterator[str]:
        for entry, base in self._ignores:
            file, colons, tests = entry.partition("::")
            if colons and naming.names(file or "*", path, base):
                entries = self._plan.unproven.setdefault(tests, [])
                if entry not in entries:
                    entries.append(entry)
                yield tests

    def _remark(self) -> None:
        request, facts, test = self._request, self._plan.facts, self._request.settings.test
        everything = self._backend.found.values()
        paths = [path_of(found, each.file) for found in everything for each in found.files]
        paths += [path_of(facts, folder) / "conftest.py" for folder, _ in facts.faults]
        # With paths on the command line, the settings may well be about other files.
        lists = [("the ignore entry", request.ignore, request.folder)]
        if facts.is_whole:
            lists += [("the ignore entry", test.ignore, request.base)]
            lists += [("the test.files entry", tuple(test.files), request.base)]
            for name, group in test.environments.items():
                lists.append((f"the environment group {name}'s entry", group.files, request.base))
        for what, entries, base in lists:
            for entry in entries:
                if naming.idle([entry.partition("::")[0] or "*"], paths, base):
                    self._note(f"{what} '{entry}' matches no test file", warn=True)
        if not paths:
            self._note(
                f"pytest looks for files named {' or '.join(facts.patterns)}."
                " Name others as arguments, or set python_files in pytest's settings."
            )
        if facts.options.xdist:
            self._note("pytest-xdist's -n is turned off, since rigrun runs the files side by side.")
        for name in facts.own_marks:
            self._note(
                f"The suite registers the mark '{name}' itself, so rigrun does not read it."
                " To change that, put the word rigrun in every description of it."
            )

    def _durations(self) -> dict[str, durations.Taken]:
        request = self._request
        if request.durations:
            if not request.durations.exists():
                if request.shard:  # Another machine may have it, and split the files otherwise.
                    hint = "--save-durations writes it. Without it, shards go by the files' sizes."
                    raise InputError(f"{request.durations} does not exist", hint)
                self._note(f"{request.durations} does not exist yet; --save-durations writes it.")
            try:
                return durations.load(request.durations)
            except (RigrunError, OSError) as error:
                raise InputError(
                    f"cannot use the durations: {str(error).splitlines()[0]}"
                ) from error
        try:
            return durations.load(self._own_durations())
        except (RigrunError, OSError) as error:
            self._note(f"the durations are not used: {error}", warn=True)
            return {}

    def _own_durations(self) -> Path:
        home, root = self._request.settings.home_path, Path(self._plan.facts.root)
        return durations.own_file(home, root, self._environ)

    def _load_history(self) -> history.SuiteHistory:
        try:
            return history.load(history.beside(self._own_durations()))
        except (RigrunError, OSError) as error:
            self._note(f"the tests' history is not used: {error}", warn=True)
            return history.SuiteHistory(history.VERSION)

    def _shard(self, sizes: Mapping[str, int], seconds: Mapping[str, float]) -> list[str]:
        """This machine's history has no say, since every machine has to find the same split."""
        if not self._request.shard:
            return list(seconds)
        number, count = self._request.shard
        shards = partition.shards(seconds if self._request.durations else sizes, count)
        own = [name for name in seconds if shards[name] == number - 1]
        mark = zlib.crc32(repr(sorted(shards.items())).encode())
        self._note(
            f"Shard {number}/{count} has {len(own)} of {counted(len(shards), 'file')}."
            f" The other shards must show the same split, {mark:08x}."
        )
        return own

    def _failed_only(
        self,
        names: list[str],
        chosen: dict[str, tuple[SuiteFile, FoundFile]],
        seconds: dict[str, float],
    ) -> list[str]:
        options = self._plan.facts.options
        if not (options.last_failed or options.failed_first) or options.clear_cache:
            return names
        failures = last_failed.read(self._plan.facts.cache)
        # A folder is there if its conftest failed.
        failed = [
            name
            for name in names
            if not failures.keys().isdisjoint(last_failed.file_and_folders(chosen[name][0].file))
        ]
        for name in failed:
            source, found = chosen[name]
            seconds[name] += _BEFORE_ALL * options.failed_first
            ids = failures.get(source.file, {source.file})
            if options.last_failed and source.file not in ids:
                self._plan.is_everything = False
                chosen[name] = structs.replace(source, only=frozenset(ids)), found
        if options.last_failed and not failed:
            self._note("No test failed last time.")
            return [] if options.none_without_failures else names
        return failed if options.last_failed else names


def _make_basetemp(folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot use {folder} as --basetemp: {error.strerror}") from error


def _parameters(found: FoundFile) -> dict[str, frozenset[str]]:
    """pytest would refuse an id that exists only with more GPUs, so rigrun matches those itself."""
    ids = {f"{found.file}::{selector.partition('::')[2]}" for selector in found.selectors}
    wholes = tuple(f"{id}::" for id in ids if function_of(id) == id)
    by_function: dict[str, set[str]] = {}
    for id in ids:
        if not f"{function_of(id)}::".startswith(wholes):
            by_function.setdefault(function_of(id), set()).add(id)
    return {function: frozenset(each) for function, each in by_function.items()}
