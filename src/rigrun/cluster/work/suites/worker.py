"""On a node: finds and runs tests, as that machine's own rigrun would."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import structs

from rigrun.cluster.sync.paths import Paths
from rigrun.cluster.tasks.task import Machine, Task
from rigrun.cluster.work.rank_server import RankServer
from rigrun.cluster.work.suites.copy import Suite, SuiteCopy, WrittenFiles
from rigrun.cluster.work.suites.handlers import RanksHandler, UnitHandler
from rigrun.launching.ports import Ports
from rigrun.launching.request import STDOUT
from rigrun.launching.topology import Topology
from rigrun.model import events
from rigrun.model.events import Event, Output
from rigrun.model.work import Need, WaitCancelled
from rigrun.testing.discover.discovery import Discovery
from rigrun.testing.discover.findings import Discovered
from rigrun.testing.inputs.facts import Question
from rigrun.testing.session.executor import run_unit, session_of
from rigrun.testing.session.start import Observer, SessionSpec, open_session
from rigrun.testing.session.worker import LocalWorker
from rigrun.testing.units import Measured, PreloadStep, Unit, UnitResult

_PACKED = ("transcript", "workeroutput")  # The fields of results that `marshal` has made.


def _copies(machine: Machine) -> dict[str, SuiteCopy]:
    return {}


@contextlib.contextmanager
def _copy_of(task: Task, suite: Suite) -> Iterator[SuiteCopy]:
    copies = task.machine.shared(_copies)
    with task.machine.locked(SuiteCopy):
        if not (own := copies.get(suite.id)):
            own = copies[suite.id] = SuiteCopy(task.machine, suite)
    with own.copy.as_the_users():
        yield own


def close_suite(task: Task, suite: Suite) -> WrittenFiles | None:
    own = task.machine.shared(_copies).pop(suite.id, None)
    return own.close() if own else None


def discover(
    task: Task, *, suite: Suite, environment: str, need: Need, machine_gpus: int
) -> tuple[Discovered, tuple[PreloadStep, ...]]:
    def waits(reason: str) -> None:
        task.emit(events.JobWaiting("", reason, for_gpus=True))

    def say(message: str) -> None:
        task.emit(events.Annotation("notice", message))

    with _copy_of(task, suite) as own:
        interpreter = own.interpreter(environment, task, say)
        pool, need = task.machine.pool, task.on_reserved_cards(need)
        rules, settings = own.copy.paths.inward((suite.rules, suite.test))
        discovery = Discovery(interpreter, pool, rules, need, waits, machine_gpus)
        found = discovery.discover(settings, task.cancel, controls=False)
        return own.copy.paths.outward((found, discovery.steps))


def answer(
    task: Task, *, suite: Suite, environment: str, questions: Sequence[Question]
) -> list[str]:
    with _copy_of(task, suite) as own:
        own.interpreter(environment, task, lambda _: None)
        machine = own.prepare(task).machine
        assert machine
        return machine.answers(environment, questions)


def run_on_node(task: Task, *, suite: Suite, unit: Unit, reported: set[str]) -> UnitResult:
    """The controller adds to `reported`, so that each attempt is sent the latest."""
    with _copy_of(task, suite) as own:
        own.prepare(task)
        paths = own.copy.paths
        unit = paths.inward(structs.replace(unit, reported=frozenset(reported)))
        return _with_users_paths(_run(task, own, unit), paths)


def _with_users_paths(result: UnitResult, paths: Paths) -> UnitResult:
    change, summary = paths.outward_packed, result.summary
    if summary:
        packed = {name: change(getattr(summary, name)) for name in _PACKED}
        summary = structs.replace(summary, **packed)
    transcripts = {id: change(each) for id, each in result.transcripts.items()}
    return paths.outward(structs.replace(result, summary=summary, transcripts=transcripts))


def _run(task: Task, own: SuiteCopy, unit: Unit) -> UnitResult:
    paths, key, cancel = own.copy.paths, unit.key, task.cancel
    output = paths.outward_stream(lambda data: task.emit(Output(key, 1, data)) if data else None)

    def check() -> None:
        if cancel.forced:
            raise WaitCancelled

    def say(message: str) -> None:
        task.emit(events.JobWaiting(key, message))

    def emit(event: Event | Output) -> None:
        if isinstance(event, Output):
            return output(event.data)
        if isinstance(event, events.StepEnded):
            output(b"")
        return task.emit(paths.outward(event))

    def keep(id: str, measured: Measured) -> None:
        task.ask(UnitHandler.on_measured, *paths.outward((id, measured)), check=check)

    interpreter = own.interpreter(unit.source.environment, task, say)
    session = _session(task, own, unit)
    opening = partial(open_session, session, interpreter, task.machine.pool, cancel)
    result = run_unit(unit, opening, own.refusal, cancel, emit, keep)
    for data in () if cancel.reason else own.take_coverage(unit):
        task.ask(UnitHandler.on_coverage, data, check=check)
    for note in own.take_notes():
        emit(events.Annotation("notice", note))
    return result


def _session(task: Task, own: SuiteCopy, unit: Unit) -> SessionSpec:
    session = session_of(unit, own.refusal)
    return structs.replace(session, need=task.on_reserved_cards(session.need), is_remote=True)


def run_ranks(task: Task, *, suite: Suite, unit: Unit, run_id: str) -> None:
    """Runs this node's ranks of a unit that has several nodes."""
    with _copy_of(task, suite) as own:
        server = SessionServer(task, own, run_id)
        with contextlib.suppress(WaitCancelled):
            server.run(unit)
        for data in own.take_coverage(unit):
            server.notify(RanksHandler.on_coverage, data)
        for note in own.take_notes():
            server.notify(RanksHandler.on_note, note)


class _ForwardingWorker(LocalWorker):
    """The controller hears all that it says."""

    def __init__(self, rank: int, server: RankServer) -> None:
        super().__init__(rank, server.sink(rank, STDOUT))
        self._server = server

    def note(self, kind: str, values: Sequence[Any]) -> None:
        for value in (each for each in values if isinstance(each, dict)):
            for name in value.keys() & _PACKED:
                value[name] = self._server.paths.outward_packed(value[name])
        self._server.notify(RanksHandler.on_message, self.rank, kind, list(values))


class SessionServer(RankServer):
    """This node's ranks of a session that the controller leads. It is also their Peers."""

    def __init__(self, task: Task, own: SuiteCopy, run_id: str) -> None:
        super().__init__(task, own.copy.paths)
        self._own = own
        self._run_id = run_id
        self._exited: set[int] = set()

    def run(self, unit: Unit) -> None:
        own, task = self._own, self.task
        interpreter = own.interpreter(unit.source.environment, task, self.on_wait)
        session, pool = _session(task, own, self.paths.inward(unit)), task.machine.pool
        observer = Observer(
            waiting=self.on_wait,
            started=lambda gpus, _: self.await_start(gpus),
            survivors=lambda names: self.notify(RanksHandler.on_survivors, list(names)),
            warning=lambda text: self.notify(RanksHandler.on_note, text),
        )
        with open_session(session, interpreter, pool, task.cancel, observer, self) as running:
            self._running, self.group = running, running.group
            self.serve()

    def meet(self, ranks: int, ports: Ports) -> tuple[Topology, int, str]:
        return *self.find_place(ranks, ports), self._run_id

    def worker(self, rank: int) -> LocalWorker:
        return _ForwardingWorker(rank, self)

    def poll(self, deadline: float, others: Sequence[int] = ()) -> None:
        self._running.poll(deadline, others)

    def report(self) -> None:
        for each in self._running.workers:
            if each.exit and each.rank not in self._exited:
                self._exited.add(each.rank)
                dump = self.paths.outward(each.dump.decode(errors="replace")).encode()
                self.notify(RanksHandler.on_exit, each.rank, each.exit, dump, each.last_output)
        super().report()

    # The controller's commands.

    def tell(self, rank: int, message: tuple[object, ...]) -> None:
        next(each for each in self._running.workers if each.rank == rank).tell(*message)

    def last_outputs(self) -> None:
        self.answer({each.rank: each.last_output for each in self._running.workers})
