"""The executor that runs a job on this machine."""

import math
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from rigrun.engine.containers.guards import write_guards
from rigrun.engine.executor.requeue import until_done
from rigrun.engine.executor.steps import run_job
from rigrun.engine.forks import for_forks
from rigrun.engine.job.environment import JobEnvironment, inheritable
from rigrun.engine.job.folder import JobFolder, sweep_abandoned
from rigrun.engine.job.state import RunningJob
from rigrun.engine.job.watchdog import JobWatch
from rigrun.execution.allocation import Allocation
from rigrun.gpus.inventory.devices import Gpu
from rigrun.gpus.pool import Pool
from rigrun.model import events
from rigrun.model.errors import RigrunError
from rigrun.model.events import Emit
from rigrun.model.gpu_use import as_hardware_failure
from rigrun.model.work import Cancel, JobResult, JobSpec, Need, WaitCancelled
from rigrun.process.keeper import Keeper
from rigrun.process.limits import await_room
from rigrun.process.locks.turns import Turns
from rigrun.process.sandbox import HostSandbox
from rigrun.process.spares import SpareKeepers
from rigrun.settings.loader import Settings
from rigrun.store.history.jobs import deliver_results, job_variables
from rigrun.workflow.registry import dialect_named
from rigrun.workspace.kernel_caches import KernelCaches
from rigrun.workspace.python.active import candidates
from rigrun.workspace.python.layer import make_layer
from rigrun.workspace.python.live_checkouts import imported_from_checkout

if TYPE_CHECKING:
    from rigrun.engine.job.origin import RunOrigin

_HEED_CANCEL = 0.1


class LocalJobExecutor:
    is_cluster = False

    def __init__(
        self, settings: Settings, environ: Mapping[str, str], pool: Pool | None = None
    ) -> None:
        self.cores = len(os.sched_getaffinity(0))
        self._settings = settings
        self._environ = dict(environ)
        self._lock = threading.Lock()
        self._pool = pool
        self._places: dict[tuple[int, Need, str, float | None], threading.Lock] = {}
        self._spares = SpareKeepers(settings.stop_grace)
        self._swept = False
        # Making or removing a job's folder is a hundred quick system calls. Threads that do it at
        # once pass the interpreter's lock to and fro at each call, which doubles the cost.
        self._file_work = Turns(patience=0.02)

    @property
    def pool(self) -> Pool:
        """Made on first use, because a GPU driver can take a second to answer."""
        with self._lock:
            self._pool = self._pool or Pool(self._settings, self._environ)
            return self._pool

    def narrow(self, need: Need, labels: Sequence[str]) -> Need:
        return need

    def refusal(self, need: Need) -> str:
        if not need.count:
            return ""
        if refusal := self.pool.refusal(need):
            return refusal
        self.pool.open()
        return ""

    def get_ready(self) -> None:
        """For a caller that expects a job, and has other things to do first."""
        self._spares.start_one()

    def execute(self, spec: JobSpec, cancel: Cancel, emit: Emit) -> JobResult:
        attempt = partial(self.execute_for, None, self._settings, spec, cancel)
        if not spec.need.count:
            return attempt(emit)
        return until_done(attempt, spec, self._settings.home_path, cancel, emit)

    def execute_for(
        self,
        origin: "RunOrigin | None",
        settings: Settings,
        spec: JobSpec,
        cancel: Cancel,
        emit: Emit,
    ) -> JobResult:
        """With an `origin`, the run is another machine's, and has had a say in the `settings`."""
        if fork := spec.scope.run.source.fork:
            settings = for_forks(settings)  # They may be another machine's than the run's.
        home = settings.home_path
        if not self._swept:
            self._swept = True
            sweep_abandoned(home)
        # A node never learns that a run has no more jobs for it, and limits stay with a keeper.
        keeper = Keeper(settings.stop_grace) if origin or spec.limits else self._spares.take()
        dialect = dialect_named(spec.dialect)
        folder = JobFolder(
            home, spec, dialect.folders(spec.scope.run.source), is_guest=bool(origin)
        )
        masker = spec.scope.masker()
        allocation = Allocation(
            keeper,
            lambda: self.pool,
            on_warning=lambda text: emit(events.Annotation("warning", text, spec.key)),
        )
        kernels = KernelCaches(settings, spec.scope.run.source, keeper.keep)
        try:
            await_room(home, cancel)
            with self._file_work.take():
                folder.create(keeper, self._environ)
                inherited = inheritable(self._environ, spec.scope.run.secrets, dialect)
                inherited |= job_variables(settings, self._environ)
                inherited |= kernels.variables(inherited, next(candidates(inherited)))
                layer = make_layer(folder.python, inherited, home, spec.scope.run.source)
            watch = JobWatch(cancel, folder.sudo, masker, allocation, unmanaged=spec.unmanaged)
            unleased = self._every_gpu() if spec.unmanaged else None
            sandbox = HostSandbox(keeper)

            def on_host() -> RunningJob:
                environment = JobEnvironment(
                    inherited, layer, folder, allocation.lease, sandbox.inside, unleased
                )
                return RunningJob(
                    spec,
                    dialect,
                    sandbox,
                    folder,
                    environment,
                    watch,
                    masker,
                    emit,
                    settings,
                    origin,
                )

            containers = None
            if fork or (spec.containers and (spec.job.container or spec.job.services)):
                from rigrun.engine.containers.setup import ContainerSetup

                containers = ContainerSetup(on_host(), kernels)
            # Last, so that no card idles while its job is being set up.
            if spec.need.count and not (containers and containers.failure):
                # A node cannot queue a job again, so there it neither borrows cards nor yields.
                limit = None if origin else _time_limit(on_host())
                is_contained = bool(containers and (fork or spec.job.container))
                self._acquire(allocation, spec, cancel, emit, limit, not origin, is_contained)
            allocation.confine(spec.limits)
            emit(events.JobStarted(spec.key, os.uname().nodename, allocation.leased))
            job = on_host()
            write_guards(job)
            if containers and (failed := containers.finish(job)):
                watch.verdict()  # A preemption may be why it failed.
                failed = structs.replace(failed, preempted=watch.preempted)
                return _blaming_hardware(failed, allocation)
            if spec.job.services and not spec.containers:
                job.warn("runs without its services, because of --no-containers")
            result = run_job(job)
            if watch.preempted and result.state == "cancelled":
                return structs.replace(result, preempted=True)
            if names := imported_from_checkout(folder.python):
                job.warn(
                    f"imported {', '.join(names)} as built in your own checkout, since the "
                    "snapshot has no ignored files. To test a fresh build, install the project in "
                    "the job, as with `pip install -e .`"
                )
            return _blaming_hardware(result, allocation)
        except WaitCancelled:
            return JobResult("cancelled", cancel.reason)
        finally:
            survivors = allocation.close().survivors
            if use := allocation.gpu_use():
                emit(events.GpusUsed(spec.key, use))
            kernels.close()
            for event in self._brought_out(spec, folder, settings):
                emit(masker.fields(event, keep=events.STRUCTURAL))
            keeper.try_to_remove(folder.path)  # There it holds up no other job's thread.
            with self._file_work.take():
                is_removed = folder.remove()
            if not is_removed and not survivors:
                message = f"could not remove all of {folder.path}; another user owns part of it"
                emit(events.Annotation("warning", message, spec.key))
            self._spares.give_back(keeper)

    def rest(self) -> None:
        self._spares.dismiss_all()

    def _brought_out(
        self, spec: JobSpec, folder: JobFolder, settings: Settings
    ) -> Iterator[events.Event]:
        """Takes a job's test and benchmark results from its folder, before that goes."""
        if os.path.lexists(folder.own_home):
            from rigrun.engine.job.suite_results import tests_in

            yield from tests_in(folder.own_home, spec.key)
        run = spec.scope.run
        if not run.source.fork:  # A fork's benchmark results would pass for any branch's.
            for note in deliver_results(folder.private, run.id, settings, self._environ):
                yield events.Annotation("warning", note, spec.key)

    def _acquire(
        self,
        allocation: Allocation,
        spec: JobSpec,
        cancel: Cancel,
        emit: Emit,
        limit: float | None,
        can_yield: bool,
        is_contained: bool,
    ) -> None:
        run = spec.scope.run
        # A run has one place in the queue for each kind of job, also when pulls end together.
        kind = (run.id, spec.need, spec.priority, limit)
        with self._lock:
            place = self._places.setdefault(kind, threading.Lock())
        while not place.acquire(timeout=_HEED_CANCEL):
            cancel.check()
        try:
            allocation.acquire(
                spec.need,
                run.masker().text(f"{spec.name}, run {run.id}"),
                cancel=cancel,
                run=run.first or run.id,
                job=run.masker().text(spec.job.id),
                repository=run.source.repository,
                on_wait=lambda reason: emit(events.JobWaiting(spec.key, reason, for_gpus=True)),
                priority=spec.priority,
                limit=limit,
                is_ci=True,
                can_yield=can_yield,
                is_contained=is_contained,
            )
        finally:
            place.release()

    def _every_gpu(self) -> tuple[Gpu, ...]:
        return tuple(gpu for gpu in self.pool.gpus if gpu.identified)


def _time_limit(job: RunningJob) -> float | None:
    try:
        limit = job.time_limit()
    except RigrunError:  # The job reports it when it begins.
        return None
    return limit if limit < math.inf else None


def _blaming_hardware(result: JobResult, allocation: Allocation) -> JobResult:
    if result.state == "failure" and (use := allocation.gpu_use()):
        return structs.replace(result, reason=as_hardware_failure(use.fault, result.reason))
    return result
