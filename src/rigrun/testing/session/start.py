"""Starts a session on this machine: its server, its lease, its ranks' variables, its processes."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct, structs

from rigrun.execution.allocation import PREEMPTED, Allocation
from rigrun.execution.process_group import LocalProcessGroup
from rigrun.gpus.pool import Pool
from rigrun.guest import folders
from rigrun.guest.rank_site import rigrun_ports
from rigrun.guest.testing import topologies
from rigrun.launching.environment import own_variables, shared_variables
from rigrun.launching.ports import Ports
from rigrun.launching.request import LaunchRequest, Nodes
from rigrun.launching.topology import Topology, arrange, join
from rigrun.model.events import LeasedGpu
from rigrun.model.work import Cancel, Need
from rigrun.testing.forkserver.interpreter import THREAD_VARIABLES, SuiteInterpreter
from rigrun.testing.forkserver.server import ForkServer
from rigrun.testing.forkserver.tree import Wanted
from rigrun.testing.session.running import RunningSession
from rigrun.testing.session.worker import LocalWorker
from rigrun.testing.units import Placement, PreloadStep

# They only tune, so a server that was imported without them still serves a rank.
_TUNING = (*THREAD_VARIABLES, "PYTHONUNBUFFERED")
_OF_A_WORKER = ("PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT", "PYTEST_XDIST_TESTRUNUID")
_LONGEST_LINE = 1 << 16
START_UP = 30.0  # An estimate, for backfill, of a session that runs no test.


class SessionSpec(Struct, frozen=True, kw_only=True):
    title: str
    order: Mapping[str, object]  # For guest/testing/session/main.py.
    steps: Sequence[PreloadStep] = ()
    import_order: Sequence[str] = ()
    placement: Placement = Placement()
    need: Need = Need()  # The placement's, or a share of it.
    basetemp: str = ""
    key: str = ""  # Its unit's.
    threads: int = 0
    terminal: int = 0  # See LocalWorker.start.
    pretend: int = 0  # The GPUs that its Python code is told of, if that is more than it has.
    is_unleased: bool = False  # It does without the placement's GPUs, unless it wants them.
    variables: Sequence[str] = ()  # Those that its tests may change.
    limit: float | None = START_UP  # The seconds that it is expected to hold GPUs, at most.
    can_requeue: bool = False
    is_recorded: bool = True  # What it uses.
    is_remote: bool = False  # The controller is on another machine.


class Observer(Struct, frozen=True, kw_only=True):
    waiting: Callable[[str], None]
    # With its GPUs and, if they are not this machine's, their nodes.
    started: Callable[[tuple[LeasedGpu, ...], str], None] = lambda gpus, nodes: None
    output: Callable[[bytes], None] = lambda data: None
    survivors: Callable[[Sequence[str]], None] = lambda names: None
    warning: Callable[[str], None] = lambda text: None


class Peers(Protocol):
    """The other nodes of a session that has several."""

    def meet(self, ranks: int, ports: Ports) -> tuple[Topology, int, str]:
        """This node's place, a further port on the master, and the launch's name."""

    def await_turn(self) -> None:
        """Nodes take their leases in order, and after all else that needs one is done."""

    def worker(self, rank: int) -> LocalWorker: ...


def coverage_of(interpreter: SuiteInterpreter, key: str) -> Path:
    """Each of a unit's processes has a folder whose path begins with this."""
    return interpreter.scratch / "coverage" / f"{key}-"


def wanted_by(
    session: SessionSpec,
    interpreter: SuiteInterpreter,
    pool: Pool,
    cancel: Cancel,
    observer: Observer,
) -> Wanted:
    need = session.placement.need if session.is_unleased else session.need

    @contextlib.contextmanager
    def borrow_gpus(has_gpus: bool, on_wait: Callable[[], None]) -> Iterator[dict[str, str]]:
        def tell(reason: str) -> None:
            on_wait()
            if not session.is_unleased:  # That goes on at once, without the GPUs.
                observer.waiting(reason)

        allocation = Allocation(interpreter.keeper, pool)
        allocation.acquire(
            need if has_gpus else Need(),
            f"{session.title}: imports",
            cancel=cancel,
            on_wait=tell,
            wait=0 if session.is_unleased else None,
            hand_over=False,
            limit=session.limit,
            is_ci=True,
        )
        with contextlib.ExitStack() as stack:
            stack.callback(allocation.release)
            # No keeper has this lease, so imports that overrun a backfill are given up from here.
            if allocation.lease and (yields_at := allocation.lease.claim.yields_at):
                timer = threading.Timer(yields_at - time.time(), cancel.request, [PREEMPTED])
                timer.start()
                stack.callback(timer.cancel)
            yield allocation.variables

    return Wanted(
        steps=session.steps,
        import_order=session.import_order,
        gpus=session.pretend or need.count,
        is_pretended=bool(session.pretend),
        is_unleased=session.is_unleased,
        changing_variables=session.variables,
        borrow_gpus=borrow_gpus,
        cancel=cancel,
    )


@contextlib.contextmanager
def open_session(
    session: SessionSpec,
    interpreter: SuiteInterpreter,
    pool: Pool,
    cancel: Cancel,
    observer: Observer,
    peers: Peers | None = None,
) -> Iterator[RunningSession]:
    """Raises WaitCancelled. Nothing of the session is left running afterwards."""
    need, base = session.need, interpreter.environ
    with contextlib.ExitStack() as stack:
        ports = stack.enter_context(contextlib.closing(Ports()))
        ranks, store = _rank_variables(session.placement, base, pool, ports, peers)
        own = {name for each in ranks.values() for name in each}.difference(_TUNING)
        own.update(_OF_A_WORKER)
        folder = _made(interpreter.sessions / str(number := interpreter.new_number()))
        stack.callback(folders.remove, str(folder))
        # As under xdist, every session's temporary folder is in the same one.
        above = _made(Path(session.basetemp) if session.basetemp else interpreter.scratch / "tmp")
        temporary = {rank: above / f"{number}-{rank}" for rank in ranks}
        for path in temporary.values() if not session.basetemp else ():
            stack.callback(folders.remove, str(path))
        wanted = wanted_by(session, interpreter, pool, cancel, observer)
        keeper, server = interpreter.new_keeper(structs.replace(wanted, own_variables=own))
        allocation = Allocation(keeper, pool, track_memory=True, on_warning=observer.warning)
        group = stack.enter_context(contextlib.closing(LocalProcessGroup(allocation)))
        workers: list[LocalWorker] = []
        stack.callback(lambda: all(each.summary for each in workers) or interpreter.after_kill())
        stack.callback(_end_tree, allocation, server, observer)
        keeper.keep([claim.fileno() for claim in ports.claims])
        if peers:
            peers.await_turn()
        allocation.acquire(
            need,
            session.title,
            cancel=cancel,
            on_wait=observer.waiting,
            limit=None if peers or need.cards else session.limit,
            is_ci=True,
            can_yield=session.can_requeue and not (peers or need.cards),
        )
        observer.started(allocation.leased, "")
        recording = interpreter.recording if session.is_recorded else None
        input_log, read_inputs = recording.session_log() if recording else ("", None)
        common = interpreter.thread_variables(session.threads) | allocation.variables
        # The controller lasts for the whole run, so a file would wait for its port for ever.
        if session.order["task"] == "run":
            common[rigrun_ports.FOLDER] = str(folder)
        for rank, variables in ranks.items():
            record = prefixing(rank, observer.output) if len(ranks) > 1 else observer.output
            worker = peers.worker(rank) if peers else LocalWorker(rank, record)
            env = ({} if server else base) | variables | common
            if session.placement.ranks and not peers:
                env["RIGRUN_SHARED_PATH"] = str(_made(folder / "shared"))
            argv = interpreter.argv("session")
            worker.start(group, argv, interpreter.folder, env, base, session.terminal)
            stack.callback(worker.close)
            # The controller copies the log when the session, and so its folder, is gone.
            logs = folder if session.is_remote else interpreter.sessions
            places = {
                "basetemp": str(temporary[rank]),
                "log": str(logs / f"{number}-{rank}.log"),
                "is_remote": session.is_remote,
                "input_log": input_log,
                "pretend": session.pretend,
                "is_unleased": session.is_unleased,
                "coverage": f"{coverage_of(interpreter, session.key)}{number}-{rank}",
            }
            worker.tell("order", {**session.order, **places, "store": store})
            workers.append(worker)
        is_sharing = allocation.is_sharing
        running = RunningSession(group, workers, allocation.leased, cancel, is_sharing=is_sharing)
        running.allocation, running.folder = allocation, folder
        running.read_inputs = read_inputs
        stack.callback(running.stop)
        yield running


def _made(folder: Path) -> Path:
    os.makedirs(folder, exist_ok=True)
    return folder


def _end_tree(allocation: Allocation, server: ForkServer | None, observer: Observer) -> None:
    if server and allocation.clear():
        server.take_back(allocation.keeper)
    elif survivors := allocation.close().survivors:
        observer.survivors(survivors)


def _rank_variables(
    placement: Placement, base: Mapping[str, str], pool: Pool, ports: Ports, peers: Peers | None
) -> tuple[dict[int, dict[str, str]], str]:
    """What each rank has besides `base`, and where the process group of a backend meets."""
    if not placement.ranks:
        return {0: {}}, ""
    if peers:
        topology, port, run_id = peers.meet(placement.ranks, ports)
    else:
        topology = arrange(Nodes(), placement.ranks, None, base, ports)
        port, run_id = ports.pick() if placement.backend else 0, os.urandom(8).hex()
    has_device = bool(placement.need.count)
    real_gpus = has_device and not pool.is_fake
    shared = shared_variables(LaunchRequest(program=""), topology, base, real_gpus=real_gpus)
    shared |= {"TORCHELASTIC_RUN_ID": run_id, "TORCHELASTIC_RESTART_COUNT": "0"}
    if placement.backend == "gloo":
        shared["RIGRUN_BACKEND"] = "gloo"
    if placement.topology:
        shared |= {topologies.DEVICES: str(placement.ranks), topologies.NODES: str(placement.nodes)}
    shared = {name: value for name, value in shared.items() if base.get(name) != value}
    ranks = {
        topology.rank(local): shared
        | own_variables(topology, local, has_device=has_device, real_gpus=real_gpus)
        for local in range(placement.ranks)
    }
    return ranks, join(topology.master_address, port) if placement.backend else ""


def prefixing(rank: int, record: Callable[[bytes], None]) -> Callable[[bytes], None]:
    """Passes whole lines on, so that ranks do not break into each other's."""
    prefix, held = f"[rank {rank}] ".encode(), b""

    def take(chunk: bytes) -> None:
        nonlocal held
        *lines, held = (held + chunk).split(b"\n")
        if held and (not chunk or len(held) > _LONGEST_LINE):
            lines, held = [*lines, held], b""
        if lines:
            record(b"".join(prefix + line + b"\n" for line in lines))

    return take
