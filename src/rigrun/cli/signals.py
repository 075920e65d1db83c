"""Process-wide set-up for the commands that supervise work."""

import resource
import signal
import time
from collections.abc import Callable, Iterable

_SAME_SIGNAL = 0.3  # `timeout` and `uv run` pass on a signal that has reached us already.


def on_stop_signals(stop: Callable[[int, str, bool], None], more: Iterable[int] = ()) -> None:
    """Call `stop` with the signal, its name, and whether it is a second one that means "now"."""
    first: list[float] = []

    def handle(number: int, _: object) -> None:
        first.append(time.monotonic())
        insists = number in (signal.SIGINT, signal.SIGTERM) and first[-1] - first[0] > _SAME_SIGNAL
        stop(number, "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name, insists)

    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP]), *more):
        signal.signal(number, handle)


def allow_many_files() -> None:
    """Each running job or rank takes several descriptors, and the usual limit is 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
