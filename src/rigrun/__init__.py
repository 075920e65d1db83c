"""CI for machine-learning code on your own GPUs."""

__version__ = "0.2.0"
__all__ = [
    "Error",
    "LaunchFailed",
    "LaunchResult",
    "Lease",
    "RankResult",
    "WaitTimeout",
    "launch",
    "lease",
    "perf",
    "skip_unless_1n1d",
    "skip_unless_1n2d",
    "skip_unless_1n4d",
    "skip_unless_2n1d",
    "skip_unless_2n2d",
    "skip_unless_2n4d",
]

# Every keeper imports this package, so it loads nothing, not even typing, until it is asked to.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from rigrun import perf
    from rigrun.gpus.api import Lease, lease
    from rigrun.guest.testing.topologies import (
        skip_unless_1n1d,
        skip_unless_1n2d,
        skip_unless_1n4d,
        skip_unless_2n1d,
        skip_unless_2n2d,
        skip_unless_2n4d,
    )
    from rigrun.launching.api import LaunchFailed, launch
    from rigrun.launching.outcome import LaunchResult, RankResult
    from rigrun.model.errors import RigrunError as Error
    from rigrun.model.work import WaitTimeout
else:
    _HOMES = {
        "Error": ("rigrun.model.errors", "RigrunError"),
        "LaunchFailed": ("rigrun.launching.api", "LaunchFailed"),
        "LaunchResult": ("rigrun.launching.outcome", "LaunchResult"),
        "RankResult": ("rigrun.launching.outcome", "RankResult"),
        "launch": ("rigrun.launching.api", "launch"),
        "Lease": ("rigrun.gpus.api", "Lease"),
        "WaitTimeout": ("rigrun.model.work", "WaitTimeout"),
        "lease": ("rigrun.gpus.api", "lease"),
        **{name: ("rigrun.guest.testing.topologies", name) for name in __all__ if "skip" in name},
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'rigrun' has no attribute '{name}'")
        from importlib import import_module

        if name == "perf":
            return import_module("rigrun.perf")
        module, attribute = _HOMES[name]
        return getattr(import_module(module), attribute)
