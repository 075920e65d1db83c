"""Which cards to pass over, and why."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from rigrun.gpus.devices import Usage
from rigrun.gpus.ledger import Ledger
from rigrun.gpus.records import Claim, printable, user_name
from rigrun.guest import procfs
from rigrun.model.units import format_size


class Obstacle(Struct, frozen=True):
    kind: Literal["lost", "drained", "blocked", "reserved", "busy"]
    reason: str


def find_obstacles(
    ledger: Ledger, usages: Mapping[str, Usage], busy_above: int | None
) -> dict[str, Obstacle]:
    """By UUID. With no `busy_above`, memory in use is nobody's concern.

    Where several apply to a card, the one that will take longest to clear is given.
    """
    found: dict[str, Obstacle] = {}
    for uuid, usage in usages.items():
        holders = ledger.holders_of(uuid)
        if busy_above is not None and (reason := _outside_use(usage, holders, busy_above)):
            found[uuid] = Obstacle("busy", reason)
    for claim in ledger.holders:
        if claim.id in ledger.overdue:
            obstacle = Obstacle("blocked", ledger.overdue[claim.id])
        elif claim.until is not None and claim.need.memory is None:
            obstacle = Obstacle("reserved", f"reserved by {claim.user} until {clock(claim.until)}")
        else:
            continue
        found.update((gpu.uuid, obstacle) for gpu in claim.gpus)
    for reason in ledger.unreadable.values():
        found.update(dict.fromkeys(usages, Obstacle("blocked", reason)))
    for uuid, drain in ledger.drains.items():
        why = f": {drain.reason}" if drain.reason else ""
        found[uuid] = Obstacle("drained", f"drained by {user_name(drain.uid)}{why}")
    found.update((uuid, Obstacle("lost", use.fault)) for uuid, use in usages.items() if use.fault)
    return found


def _outside_use(usage: Usage, holders: Sequence[Claim], floor: int) -> str:
    if any(claim.need.memory is None for claim in holders):
        return ""
    # A program that calls rigrun.lease() again is no outsider to itself.
    used = usage.memory - usage.processes.get(os.getpid(), 0)
    if used <= floor:
        return ""
    outsiders = {
        pid: size
        for pid, size in usage.processes.items()
        if pid != os.getpid() and not any(_belongs(pid, claim) for claim in holders)
    }
    if outsiders and (not holders or sum(outsiders.values()) > floor):
        largest = max(outsiders, key=outsiders.__getitem__)
        name = printable(str(procfs.find(largest) or f"pid {largest}"))
        return f"in use outside rigrun by {name}"
    if not holders:
        return "its memory has not come back, or is used by a process that cannot be seen from here"
    booked = sum(claim.need.memory or 0 for claim in holders)
    if used > booked + floor:
        return f"its holders use more than the {format_size(booked)} that they asked for"
    return ""


def _belongs(pid: int, claim: Claim) -> bool:
    # A reservation has no tree, and a pid from another namespace cannot be looked up.
    if claim.until is not None or not procfs.find(pid):
        return True
    return claim.tree.with_checked_cgroup().includes(pid)


def clock(moment: float) -> str:
    today = abs(moment - time.time()) < 12 * 3600
    return time.strftime("%H:%M" if today else "%Y-%m-%d %H:%M", time.localtime(moment))
