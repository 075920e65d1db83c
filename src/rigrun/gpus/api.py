"""`rigrun.lease()`: GPUs for a block of Python code."""

import contextlib
import ctypes
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping

from msgspec import Struct, structs

from rigrun.gpus import leases
from rigrun.gpus.ledger import write_claim
from rigrun.gpus.pool import Pool
from rigrun.guest import markers, procfs
from rigrun.model.errors import InputError, RigrunError
from rigrun.model.settings import load_settings
from rigrun.model.units import parse_duration, parse_size
from rigrun.model.work import Need
from rigrun.process.trees import tree_under

# multiprocessing keeps these until the program exits, and they touch no GPU.
_HELPERS = (b"multiprocessing.resource_tracker", b"multiprocessing.forkserver")

_exporting = threading.RLock()
_held: set[leases.Lease] = set()


def _let_go_in_child() -> None:
    """A forked child is part of the tree. If it held the lease too, it could outlive its parent."""
    for each in _held:
        each.let_go()
    _held.clear()


os.register_at_fork(after_in_child=_let_go_in_child)


class Lease(Struct, frozen=True):
    """The GPUs that a `with rigrun.lease()` block holds."""

    indices: tuple[int, ...]
    uuids: tuple[str, ...]
    env: Mapping[str, str]  # What a child process needs in its environment to use them.


@contextlib.contextmanager
def lease(
    count: int = 1,
    *,
    memory: str | int | None = None,
    model: str = "",
    capability: str = "",
    wait: float | str | None = None,
    export: bool = True,
) -> Iterator[Lease]:
    """Wait for GPUs from the machine's pool, and hold them for a `with` block.

    `memory` ("10GiB", or bytes) asks for a share of each card. `wait` limits the wait, in seconds
    or as "10m". With `export`, the lease's variables are in os.environ for the block; without, give
    `Lease.env` to the child processes, as threads must. Raises rigrun.Error if it cannot be had.
    """
    size = parse_size(memory) if isinstance(memory, str) else memory
    if not isinstance(count, int) or count < 1 or (size is not None and size <= 0):
        raise InputError(
            f"cannot lease count={count!r}, memory={memory!r}", "Both must be above 0."
        )
    need = Need(count, size and int(size), model, str(capability))
    timeout = parse_duration(wait) if isinstance(wait, str) else wait
    with contextlib.ExitStack() as stack:
        if export:
            stack.enter_context(_only_exporter())
        tree = tree_under(os.getpid(), markers.new())
        held = leases.acquire(
            Pool(load_settings(None)),
            need,
            tree,
            " ".join([os.path.basename(sys.executable), *sys.orig_argv[1:]]),
            timeout=timeout,
            on_wait=lambda reason: print(f"rigrun: {reason}", file=sys.stderr, flush=True),
        )
        _held.add(held)
        stack.callback(_give_back, held)
        env = held.variables | {markers.VARIABLE: markers.variable(tree.marker)}
        if export:
            stack.enter_context(_exported(env))
            stack.callback(markers.restore, markers.apply(tree.marker, for_good=False))
        yield Lease(tuple(g.index for g in held.gpus), tuple(g.uuid for g in held.gpus), env)


@contextlib.contextmanager
def _only_exporter() -> Iterator[None]:
    advice = "Pass export=False, and give the lease's `env` to a child process."
    if _cuda_has_started():
        message = "CUDA has already started in this process, so it would ignore the lease"
        raise RigrunError(message, f"Take the lease before the first use of CUDA. {advice}")
    if not _exporting.acquire(blocking=False):
        raise RigrunError("another thread has its lease in this process's environment", advice)
    try:
        yield
    finally:
        _exporting.release()


def _cuda_has_started() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    # Before cuInit this fails with CUDA_ERROR_NOT_INITIALIZED, and starts nothing.
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


@contextlib.contextmanager
def _exported(env: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in env if name in os.environ}
    os.environ.update(env)
    try:
        yield
    finally:
        for name in env:
            os.environ.pop(name, None)
        os.environ.update(before)


def _give_back(held: leases.Lease) -> None:
    if held not in _held:
        return  # This is a forked child, leaving its copy of the block.
    _held.remove(held)
    left = [
        process
        for process in held.claim.tree.settled_members()
        if not any(helper in procfs.read(process.pid, "cmdline") for helper in _HELPERS)
    ]
    if not left:
        held.release()
        return
    # The program started them, so they are not rigrun's to end. The cards wait for them.
    tree = structs.replace(held.claim.tree, keeper=0)
    try:
        with held.pool.locked():
            write_claim(held.pool.folder, structs.replace(held.claim, tree=tree, lingering=True))
    finally:
        held.let_go()
    names = ", ".join(str(process) for process in left)
    warnings.warn(f"{held.describe()} stays taken while {names} runs", stacklevel=6)
