"""Runs one command under a keeper as if it were this process: files, terminal and signals."""

import contextlib
import fcntl
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from rigrun.guest import procfs
from rigrun.guest.wire import MAX_DESCRIPTORS
from rigrun.process.keeper import Exit, Keeper

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_RELAYED = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2)
_FROM_KERNEL = 0x80  # SI_KERNEL: for SIGINT and SIGQUIT, a key on the terminal.


class Ending(Struct, frozen=True):
    exit: Exit
    stopped_for: str  # What `reason_to_stop` said, if it had the command stopped.
    by_keyboard: bool  # Ctrl-C reached it, and this process too.


class Foreground:
    """Make it first, before this process has opened files or handled signals of its own."""

    def __init__(self) -> None:
        # Python may have added LC_CTYPE to its own environment.
        entries = (os.fsdecode(entry) for entry in procfs.read(os.getpid(), "environ").split(b"\0"))
        original = dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])
        self.environ = original or dict(os.environ)
        numbers = sorted(
            number for number in map(int, os.listdir("/proc/self/fd")) if _passes(number)
        )
        self._descriptors = {number: number for number in numbers[:MAX_DESCRIPTORS]}
        self._ignored = [each for each in _RELAYED if signal.getsignal(each) == signal.SIG_IGN]
        self._on_terminal = _has_terminal()

    def run(
        self,
        keeper: Keeper,
        argv: Sequence[str],
        env: Mapping[str, str],
        reason_to_stop: Callable[[], str],
        next_look: Callable[[], float],
    ) -> Ending:
        """Returns when the whole tree is gone. `next_look` says when to ask for a reason again."""
        awaited = {signal.SIGIO, *_RELAYED} - set(self._ignored)
        reason, by_keyboard = "", False
        with _awaiting(awaited, keeper.fileno()):
            # On a terminal it shares our process group, so the shell's job control just works.
            group = os.getpgrp() if self._on_terminal else 0
            keeper.start(
                argv,
                Path.cwd(),
                env,
                self._descriptors,
                group=group,
                ignored=self._ignored,
                role="only",
            )
            poller = select.poll()
            poller.register(keeper, select.POLLIN)
            while keeper.leftovers is None:
                if poller.poll(0):
                    keeper.receive()
                    continue
                running = not (reason or keeper.exit)
                seconds = min(next_look() - time.monotonic(), 3600) if running else 3600
                if seconds <= 0:
                    if reason := reason_to_stop():
                        keeper.end()
                elif (info := signal.sigtimedwait(awaited, seconds)) and info.si_signo in _RELAYED:
                    typed = info.si_code == _FROM_KERNEL and info.si_signo != signal.SIGHUP
                    by_keyboard |= typed and info.si_signo == signal.SIGINT
                    self._relay(keeper, info.si_signo, typed=typed, running=running)
        return Ending(keeper.exit or Exit(1, trouble="it could not be ended"), reason, by_keyboard)

    def _relay(self, keeper: Keeper, number: int, *, typed: bool, running: bool) -> None:
        if not running:
            if number in _STOPPING:
                keeper.hurry()
        elif not typed:
            # Off a terminal it has a group of its own, which whoever signals ours cannot reach.
            keeper.send_signal(number, group=number in _STOPPING and not self._on_terminal)


@contextlib.contextmanager
def _awaiting(numbers: set[signal.Signals], socket: int) -> Iterator[None]:
    """Have signals queue up, since only sigtimedwait tells who sent one. The socket sends SIGIO."""
    main = threading.get_ident()
    # A thread of the GPU driver does not have them blocked, and may be the one that gets them.
    handlers = {
        number: signal.signal(number, lambda number, _: signal.pthread_kill(main, number))
        for number in numbers
    }
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    flags = fcntl.fcntl(socket, fcntl.F_GETFL)
    fcntl.fcntl(socket, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(socket, fcntl.F_SETFL, flags | os.O_ASYNC)
    try:
        yield
    finally:
        fcntl.fcntl(socket, fcntl.F_SETFL, flags)
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_IGN)  # Discards one that is pending.
            signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _passes(descriptor: int) -> bool:
    try:
        return os.get_inheritable(descriptor)
    except OSError:
        return False


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
