"""Watches over the processes of one session: a single one, or one for each rank."""

import math
import signal
import time
from collections.abc import Callable, Sequence
from typing import Literal

from rigrun.gpus.leases import Lease
from rigrun.gpus.pool import Pool
from rigrun.gpus.strays import LOOK_EVERY, find_stray
from rigrun.launching import stacks
from rigrun.model.work import Cancel
from rigrun.process.keeper import Keeper
from rigrun.process.pipes import Pipes
from rigrun.process.trees import is_first_pid_namespace
from rigrun.testing.worker import Worker

Trouble = Literal["", "cancel", "timeout", "stray"]

_MESSAGES_A_TURN = 64


class Crew:
    def __init__(
        self,
        workers: Sequence[Worker],
        keeper: Keeper,
        pipes: Pipes,
        pool: Pool,
        lease: Lease | None,
        cancel: Cancel,
    ) -> None:
        self.workers = workers
        self.lease = lease
        self.cancel = cancel
        self.stray = ""
        self._seen: list[int] = []  # The most bytes on a card, once that could be told.
        self._keeper = keeper
        self._pipes = pipes
        self._pool = pool
        self._is_real = bool(pool.gpus) and not pool.is_fake
        self._next_look = time.monotonic() + LOOK_EVERY if self._is_real else math.inf

    def wait(self, until: Callable[[], object], seconds: float = 0) -> Trouble:
        """Returns "" once the condition holds. With 0 seconds there is no limit."""
        deadline = time.monotonic() + (seconds or math.inf)
        while not (self.stray or until()):
            if self.cancel.reason:
                return "cancel"
            # Before the clock is read: a rigrun that was suspended has news waiting.
            self._pump(min(deadline, self._next_look))
            if time.monotonic() >= self._next_look:
                self.look_at_gpus()
            if time.monotonic() >= deadline and not until():
                return "timeout"
        return "stray" if self.stray else ""

    @property
    def peak(self) -> int | None:
        """The most memory on any one card, or None if that could not be measured."""
        if not self.lease:
            return None
        from_torch = [worker.peak for worker in self.workers if worker.peak]
        return max([*self._seen, *from_torch], default=None if self._is_real else 0)

    def tell(self, *message: object) -> None:
        for worker in self.workers:
            worker.tell(*message)

    def look_at_gpus(self) -> None:
        if not self._is_real:
            return
        inventory, tree = self._pool.inventory, self._keeper.tree
        gpus = self.lease.gpus if self.lease else ()
        self.stray = self.stray or find_stray(inventory, gpus, tree)
        for usage in map(inventory.usage, gpus):
            if self.lease and not self.lease.claim.need.memory:
                self._seen = [max([*self._seen, usage.memory])]
            elif is_first_pid_namespace():
                own = (size for pid, size in usage.processes.items() if tree.includes(pid))
                self._seen = [max([*self._seen, sum(own)])]
        self._next_look = time.monotonic() + LOOK_EVERY

    def stacks(self) -> dict[int, list[stacks.ProcessStacks]]:
        """Of the ranks that are still running."""
        while any(not (each.has_exited or each.command.pid) for each in self.workers):
            self._pump(math.inf)
        running = [each for each in self.workers if not each.has_exited]
        found = stacks.collect([(each.command.pid, each.channel) for each in running], self._pump)
        return {each.rank: processes for each, processes in zip(running, found, strict=True)}

    def stop(self) -> None:
        """End whatever still runs. On a cancel, pytest gets to tear its fixtures down."""
        if all(worker.has_exited for worker in self.workers):
            return
        gently = self.cancel.reason and len(self.workers) == 1
        self._keeper.stop(signal.SIGINT if gently else signal.SIGTERM)
        self.tell("go")
        while self._keeper.stopping:
            if self.cancel.forced:
                self._keeper.hurry()
            self._pump(math.inf)

    def _pump(self, deadline: float) -> None:
        keeper = [self._keeper.fileno()] if self._keeper.leftovers is None else []
        connected = [worker for worker in self.workers if worker.is_connected]
        others = [*keeper, self.cancel.fileno(), *(worker.fileno() for worker in connected)]
        ready = self._pipes.pump(others, deadline)
        if self.cancel.fileno() in ready:
            self.cancel.acknowledge()
        if ready.intersection(keeper):
            self._keeper.receive()
            self._pipes.drain()
        for worker in connected:
            if worker.has_exited:
                worker.hear(math.inf)
                worker.is_connected = False  # A child of its own may hold the socket open.
            elif worker.fileno() in ready:
                worker.hear(_MESSAGES_A_TURN)
