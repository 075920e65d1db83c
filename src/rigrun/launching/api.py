"""`rigrun.launch()`."""

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping

from rigrun.launching.console import Console
from rigrun.launching.launch import run_launch
from rigrun.launching.orders import Orders
from rigrun.launching.outcome import LaunchResult
from rigrun.launching.request import Logs, Nodes, Request
from rigrun.model.errors import InputError, RigrunError
from rigrun.model.settings import load_settings


class LaunchFailed(RigrunError):
    """A rank failed, or the launch ran out of time. The message is the report."""

    def __init__(self, result: LaunchResult) -> None:
        super().__init__(result.report)
        self.result = result


def launch(
    script: str | os.PathLike[str],
    args: Iterable[object] = (),
    *,
    n: int | None = None,
    module: bool = False,
    cpu: bool = False,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    stall: float | None = None,
    max_restarts: int = 0,
    log_dir: str | os.PathLike[str] | None = None,
    check: bool = True,
) -> LaunchResult:
    """Run `n` ranks of a script on this machine, under this Python, as `rigrun launch` would.

    `env` adds variables. Output goes to sys.stdout and sys.stderr. With `check`, a launch that does
    not pass raises LaunchFailed.
    """
    if isinstance(args, str | bytes):
        raise InputError("`args` is a list of arguments, not one string")
    if (n is not None and n < 1) or max_restarts < 0:
        raise InputError(f"cannot launch with n={n!r}, max_restarts={max_restarts!r}")
    request = Request(
        program=os.fspath(script),
        arguments=tuple(map(str, args)),
        kind="module" if module else "script",
        size=n or "default",
        cpu=cpu,
        nodes=Nodes(count=1),
        logs=Logs(layout="torch", folder=os.fspath(log_dir)) if log_dir else Logs(),
        max_restarts=max_restarts,
        timeout=timeout,
        stall=stall,
    )
    environ = {**os.environ, "PYTHON_EXEC": sys.executable, **(env or {})}
    settings = load_settings(None, environ=environ)
    console = Console(_write, set())
    with contextlib.closing(console.outlet):
        result = run_launch(request, settings, environ, console, Orders())
    if check and result.exit_code:
        raise LaunchFailed(result)
    return result


def _write(number: int, data: bytes) -> None:
    # Through Python's objects, which a notebook or a test runner may have replaced.
    stream = sys.stdout if number == 1 else sys.stderr
    with contextlib.suppress(OSError, ValueError):  # Closed, or unable to encode it.
        stream.write(data.decode(errors="replace"))
        stream.flush()
