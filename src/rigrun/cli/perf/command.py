"""`rigrun perf`."""

import os

import click

from rigrun.cli.main import LazyGroup

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


class _PerfGroup(LazyGroup):
    names = ("record", "check", "history", "compare", "bisect", "export")
    prefix = "rigrun.cli.perf."
    packages = ()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Importing numpy starts a spinning thread for each core, and the statistics need none."""
        if _BLAS_THREADS in os.environ:
            return super().get_command(ctx, cmd_name)
        os.environ[_BLAS_THREADS] = "1"
        try:
            return super().get_command(ctx, cmd_name)
        finally:
            del os.environ[_BLAS_THREADS]  # The benchmarks that are compared must not inherit it.


@click.group("perf", cls=_PerfGroup)
def command() -> None:
    """Record benchmarks, and find the commits that slow them down."""
