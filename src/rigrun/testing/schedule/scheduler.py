"""Keeps the machine busy with units, each on its own thread, until none is left."""

import heapq
import itertools
import time
from collections.abc import Callable, Iterable
from functools import partial

from msgspec import Struct, structs

from rigrun.execution.task_pool import TaskPool
from rigrun.model import events
from rigrun.model.events import Emit, Event, Output
from rigrun.model.work import Cancel
from rigrun.testing.forkserver.preload_plan import LazyImports
from rigrun.testing.schedule.policy import Kind, Limits, next_kind, threads_for
from rigrun.testing.select.placement import Refusal, lease_for
from rigrun.testing.session.executor import JOB, title_of, unreported
from rigrun.testing.session.outcomes import ended
from rigrun.testing.units import Result, Stage, Unit, UnitResult

Execute = Callable[[Unit, Cancel, Emit], UnitResult]

_UNKNOWN_HOST_MEMORY = 1 << 30
_LONGER_THAN_ANY = 1e7
# Once so many files have passed only as the first worker, the cause is taken to be a fixture that
# the suite shares. A single file may only have been flaky.
_EVIDENCE_FOR_FIRST_WORKER = 2


class Done(Struct, frozen=True):
    unit: Unit
    result: UnitResult
    began: float  # When it had its lease, by time.monotonic.


class _Active(Struct, frozen=True):
    unit: Unit
    kind: Kind


class Scheduler:
    def __init__(
        self,
        execute: Execute,
        refusal: Refusal,
        limits: Limits,
        lazy_imports: dict[str, LazyImports],
        emit: Emit,
    ) -> None:
        """`lazy_imports` is by environment."""
        self.done: list[Done] = []
        self._execute = execute
        self._refusal = refusal
        self._limits = limits
        self._lazy_imports = lazy_imports
        self._emit = emit
        self._numbers = itertools.count(1)
        self._keys = itertools.count(1)
        self._stage: Stage = (0, "")
        self._pending: dict[Kind, list[tuple[float, int, Unit]]] = {}
        self._later: dict[Stage, list[Unit]] = {}
        self._held: list[Unit] = []  # They wait for a lock, or to be the first worker.
        self._need_first_worker: set[str] = set()  # The files that have been seen to.
        self._active: dict[str, _Active] = {}
        self._waiting: dict[str, Kind] = {}
        self._began: dict[str, float] = {}
        self._passed: list[tuple[str, str]] = []
        self._host_memory: list[int] = []
        self._tasks = TaskPool()

    def run(
        self, units: Iterable[Unit], cancel: Cancel, then: Callable[[], list[Unit]] = list
    ) -> None:
        """`then` is asked for further units when all others have ended."""
        self._queue(units)
        announced = False
        with self._tasks:
            while True:
                if cancel.reason:
                    if not announced:
                        self._emit(events.RunCancelling(cancel.reason, cancel.forced))
                    announced = True
                    self._tasks.cancel_all(cancel.reason, force=cancel.forced)
                while not cancel.reason and self._start_one():
                    pass
                if self._active:
                    self._tasks.wait({cancel.fileno(): cancel.acknowledge})
                elif self._later and not cancel.reason:
                    self._stage = min(self._later)
                    self._queue(self._later.pop(self._stage))
                elif not cancel.reason and (further := then()):
                    self._queue(further)
                else:
                    break
        left = [entry[2] for heap in self._pending.values() for entry in heap]
        for unit in itertools.chain(left, *self._later.values()):
            for id in unreported(unit) if unit.tests else ():
                self._emit(ended(unit, id, Result("not-run", f"stopped by {cancel.reason}")))
            for id, result in unit.withheld.items():
                self._emit(ended(unit, id, result))

    def _queue(self, units: Iterable[Unit]) -> None:
        for unit in units:
            if "first-worker" in unit.source.history.traits:
                self._need_first_worker.add(unit.source.file)
            if unit.stage > self._stage:
                self._later.setdefault(unit.stage, []).append(unit)
                continue
            need = lease_for(unit, self._refusal)
            nodes, ranks = unit.placement.nodes, unit.placement.ranks or 1
            where = (nodes, need.model, need.labels)
            kind = Kind(
                need.count * nodes, bool(need.memory), need.card_memory, ranks * nodes, where
            )
            # Units that only one worker can run must get it before those that any can run.
            urgency = unit.urgency + ("first-worker" in unit.traits)
            weight = unit.seconds * max(kind.gpus, 1) + urgency * _LONGER_THAN_ANY
            entry = (-weight, next(self._numbers), unit)
            heapq.heappush(self._pending.setdefault(kind, []), entry)

    def _start_one(self) -> bool:
        longest = {kind: -heap[0][0] for kind, heap in self._pending.items() if heap}
        active = self._active.values()
        kind = next_kind(longest, [e.kind for e in active], self._waiting.values(), self._limits)
        if not kind or not self._has_room_for(self._pending[kind][0][2]):
            return False
        unit = heapq.heappop(self._pending[kind])[2]
        taken = {each.unit.worker for each in active}
        worker = next(number for number in itertools.count() if number not in taken)
        is_locked_out = any(unit.locks & each.unit.locks for each in active)
        if is_locked_out or (worker and "first-worker" in unit.traits):
            self._held.append(unit)
            return True
        unit = self._ready(unit, kind, worker)
        self._active[unit.key] = _Active(unit, kind)
        if kind.gpus or self._limits.machines > 1:
            self._waiting[unit.key] = kind
        if unit.is_interactive and unit.stage > (0, ""):
            self._emit(
                events.Annotation(
                    "notice", f"{unit.source.name} has the terminal.", title=events.DEBUGGER
                )
            )
        self._emit(events.JobQueued(unit.key, JOB, title_of(unit), kind.gpus))
        self._tasks.start(unit.key, partial(self._work, unit), partial(self._finish, unit))
        return True

    def _has_room_for(self, unit: Unit) -> bool:
        seen = self._host_memory[-50:]
        usual = sum(seen) // len(seen) if seen else _UNKNOWN_HOST_MEMORY
        units = (unit, *(each.unit for each in self._active.values()))
        taken = sum(each.source.history.host_memory or usual for each in units)
        return not (self._active and self._limits.host_memory) or taken <= self._limits.host_memory

    def _ready(self, unit: Unit, kind: Kind, worker: int) -> Unit:
        """With what depends on the moment at which it starts."""
        source, limits = unit.source, self._limits
        pending = sum(map(len, self._pending.values()))
        threads = threads_for(kind, len(self._active), pending, limits)
        if "benchmarks" in unit.traits and kind.processes == 1:
            threads = max(limits.cores // limits.machines, 1)  # As under pytest, and in every run.
        if (lazy := self._lazy_imports.get(source.environment)) and not source.is_patching:
            source = structs.replace(source, steps=lazy.add_to(source.steps))
        return structs.replace(
            unit,
            key=f"{JOB}.{next(self._keys)}",
            source=source,
            threads=threads,
            worker=worker,
            suite_needs_first_worker=len(self._need_first_worker) >= _EVIDENCE_FOR_FIRST_WORKER,
            passed=tuple(self._passed),
        )

    def _work(self, unit: Unit, cancel: Cancel) -> UnitResult:
        """This alone runs on the unit's own thread."""

        def emit(event: Event | Output) -> None:
            self._emit(event)
            if isinstance(event, events.JobStarted):
                self._began[unit.key] = time.monotonic()
                self._tasks.post(lambda: self._waiting.pop(unit.key, None))

        return self._execute(unit, cancel, emit)

    def _finish(self, unit: Unit, result: UnitResult) -> None:
        self._waiting.pop(unit.key, None)
        del self._active[unit.key]
        began = self._began.pop(unit.key, time.monotonic())
        self._passed += result.passed
        if result.lessons and "first-worker" in result.lessons.traits:
            self._need_first_worker.add(unit.source.file)
        if summary := result.summary:
            self._host_memory.append(summary.host_memory)
            if lazy := self._lazy_imports.get(unit.source.environment):
                lazy.learn(unit.source.file, summary.lazy_imports)
        held, self._held = self._held, []
        self._queue((*result.follow_ups, *held))
        # Nothing needs these any more, and a large suite has many.
        summary = summary and structs.replace(summary, transcript=b"", workeroutput=b"")
        result = structs.replace(result, follow_ups=(), transcripts={}, summary=summary)
        self.done.append(Done(structs.replace(unit, listed=()), result, began))
