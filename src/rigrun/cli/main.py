"""The `rigrun` command, and the one place where errors become messages and exit codes."""

import contextlib
import errno
import gc
import os
import select
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from rigrun import __version__
from rigrun.model.errors import Problem, RigrunError, suggest

COMMANDS = (
    *("run", "check", "runs", "logs", "cancel", "rerun"),
    *("test", "gpu", "launch", "perf", "runner", "serve", "token", "doctor", "gc"),
)
BUG = 3


class LazyGroup(click.Group):
    """Imports only the command that is asked for, since imports are most of the start-up time."""

    names: tuple[str, ...] = COMMANDS
    prefix = "rigrun.cli."  # Of the commands' modules.
    # These commands have a folder each, and are defined in its command.py.
    packages: tuple[str, ...] = ("run", "test", "gpu", "launch", "perf")

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.names:
            return None
        module = f"{cmd_name}.command" if cmd_name in self.packages else cmd_name
        gc.disable()  # A group above this one has turned it on.
        command: click.Command = import_module(self.prefix + module).command
        gc.freeze()
        gc.enable()
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in self.names and not name.startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{name}'. {suggest(name, self.names)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would make it exit code 1, which means a failure.
            return 128 + signal.SIGPIPE


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rigrun")
def rigrun() -> None:
    """CI for machine-learning code on your own GPUs."""


class _Terminated(BaseException):
    """SIGTERM, until a command handles it. Unwinding ends a helper such as git, as Ctrl-C does."""


def _unwind(*_: object) -> NoReturn:
    raise _Terminated


def _keep_interrupts(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops what a finalizer raises, and each import runs one. Keepers clean up after us."""
    if issubclass(lost.exc_type, KeyboardInterrupt):
        _leave(128 + signal.SIGINT)
    if issubclass(lost.exc_type, _Terminated):
        _leave(128 + signal.SIGTERM)
    sys.__unraisablehook__(lost)


def main() -> NoReturn:
    gc.set_threshold(20_000)  # Commands import more as they go.
    _fill_standard_descriptors()
    sys.unraisablehook = _keep_interrupts
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _unwind)
    try:
        code = rigrun.main(prog_name="rigrun", standalone_mode=False) or 0
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        code = 128 + signal.SIGINT
    except _Terminated:
        code = 128 + signal.SIGTERM
    except BrokenPipeError:
        code = 128 + signal.SIGPIPE
    except RigrunError as error:
        for problem in error.problems:
            _complain(problem)
        code = error.exit_code
    except OSError as error:
        code = 128 + signal.SIGHUP if error.errno == errno.EIO and _hung_up() else 1
        if code == 1:
            _complain(_explain(error))
    except Exception as error:
        import traceback

        if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
            _complain(_explain(OSError(errno.EAGAIN, "cannot start a thread")))
            code = 1
        else:
            _complain(f"{traceback.format_exc()}rigrun {__version__}: this is a bug in rigrun")
            code = BUG
    _leave(code)


def _explain(error: OSError) -> Problem:
    from pathlib import Path

    from rigrun.process.limits import explained
    from rigrun.settings.loader import load_settings

    written = [Path(os.environ.get("TMPDIR") or "/tmp"), Path(".")]
    with contextlib.suppress(RigrunError, OSError):
        written.insert(0, load_settings(None).home_path)
    return explained(error, *written).problems[0]


def _leave(code: int) -> NoReturn:
    """Skip the interpreter's teardown, which would compete with a GPU's next holder for 10 ms."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(code)


def _complain(problem: Problem | str) -> None:
    from rigrun.cli.printing import SECRETS

    # Masked first as well, because a long source line is cut when its problem becomes text.
    text = SECRETS.text(str(SECRETS.fields(problem)))
    unplaced = isinstance(problem, Problem) and not problem.place
    with contextlib.suppress(OSError):
        click.echo(f"rigrun: {text}" if unplaced else text, err=True)


def _hung_up() -> bool:
    poller = select.poll()
    for descriptor in (1, 2):
        poller.register(descriptor, select.POLLHUP)
    return bool(poller.poll(0))


def _fill_standard_descriptors() -> None:
    """If one of them is closed, the next file that is opened would be mistaken for it."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))
