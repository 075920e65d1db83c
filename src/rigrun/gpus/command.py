"""Runs one command on leased GPUs."""

import math
import time
from collections.abc import Callable, Sequence

from rigrun.gpus.leases import acquire
from rigrun.gpus.pool import Pool
from rigrun.gpus.strays import LOOK_EVERY, find_stray
from rigrun.model.settings import Settings
from rigrun.model.units import format_duration
from rigrun.model.work import Need
from rigrun.process.foreground import Ending, Foreground
from rigrun.process.keeper import Keeper


def run_on_gpus(
    argv: Sequence[str],
    need: Need,
    settings: Settings,
    *,
    wait: float | None,
    timeout: float | None,
    tell: Callable[[str], None],
) -> Ending:
    foreground = Foreground()
    waited = False

    def on_wait(reason: str) -> None:
        nonlocal waited
        waited = True
        tell(reason)

    # The keeper comes first, so that the command can start the moment its cards are free.
    with Keeper(settings.stop_grace) as keeper:
        pool = Pool(settings)
        lease = acquire(pool, need, keeper.tree, " ".join(argv), timeout=wait, on_wait=on_wait)
        lease.hand_to(keeper)
        if waited or pool.is_fake:
            tell(f"leased {lease.describe()}")
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        next_look = math.inf if pool.is_fake else time.monotonic() + LOOK_EVERY

        def reason_to_stop() -> str:
            nonlocal next_look
            if timeout is not None and time.monotonic() >= deadline:
                return f"it ran past its limit of {format_duration(timeout)}"
            stray = find_stray(pool.inventory, lease.gpus, keeper.tree)
            next_look = time.monotonic() + LOOK_EVERY
            return stray

        env = foreground.environ | lease.variables
        ending = foreground.run(keeper, argv, env, reason_to_stop, lambda: min(deadline, next_look))
        leftovers = keeper.close()
    if leftovers.stopped and not ending.stopped_for and not ending.exit.signal:
        tell(f"ended with the command: {', '.join(leftovers.stopped[:10])}")
    if leftovers.survivors:
        tell(f"could not end {', '.join(leftovers.survivors)}; {lease.describe()} stays taken")
    else:
        lease.release()  # The keeper has done so, unless it was killed.
    return ending
