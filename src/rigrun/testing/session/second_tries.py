"""Which results rigrun may have caused itself, by running a test beside or apart from others.

Only those get a second try that nobody asked for. These are pure functions.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct, structs

from rigrun.model.events import RankEnded
from rigrun.testing.select.placement import Refusal, alone, largest_placement
from rigrun.testing.units import FAILING, Result, Unit

# The reasons for a second try that are the fault of other files.
CROWDING = frozenset({"out-of-memory", "timeout", "port", "worker"})

_WANTS_MEMORY = re.compile(
    r"(?i)out of memory|OutOfMemory|Resource_?Exhausted|ALLOC_FAILED|cudaErrorMemoryAllocation"
    # cuBLAS, cuDNN, cuFFT and cuSOLVER, when they find no room for a handle or a workspace.
    r"|CU[A-Z]+_(STATUS_)?(NOT_INITIALIZED|INTERNAL_ERROR)|unable to find (an engine|a valid cuDNN)"
    r"|(DNN|BLAS) library initialization failed|busy or unavailable"
    r"|less than desired GPU memory utilization|No available memory for the cache"  # vLLM.
)
_LACKS_MEMORY = re.compile(r"(?i)memory|VRAM|\d ?Gi?B\b")
_WANTS_TIME = re.compile(
    r"^(rank.*: )?(timed out after|Failed: Timeout)|DeadlineExceeded|TimeoutExp"
)
_WANTS_PORT = re.compile(r"(?i)address already in use|EADDRINUSE")


class Circumstances(Struct, frozen=True):
    is_sharing: bool  # A card.
    has_waited_for_port: bool
    lacks_predecessors: bool  # Tests that come before it in its file have not run in its process.
    uses_worker_id: bool


def _errors(result: Result) -> str:
    """Without the traceback's lines of source, which may mention anything."""
    parts: list[Result | RankEnded] = [result, *result.ranks]
    lines = (line for part in parts for line in part.text.splitlines() if line.startswith("E "))
    return "\n".join([*(part.message for part in parts), *lines, *(part.output for part in parts)])


def name_skip(id: str, result: Result) -> str:
    """For the history. The reason's figures, such as the free memory, may differ each time."""
    return id + " " + re.sub(r"\d", "", result.message)


def why_again(id: str, result: Result, unit: Unit, facts: Circumstances) -> str:
    """The `superseded` of its event: "" if the result counts."""
    is_sharing = facts.is_sharing and "whole-card" not in unit.traits  # It gets one try alone.
    if result.outcome == "skipped" and name_skip(id, result) not in unit.source.history.skips:
        if is_sharing and _LACKS_MEMORY.search(result.message):
            return "out-of-memory"
        return "order" if facts.lacks_predecessors and result.skip == "other" else ""
    if result.outcome not in FAILING:
        return ""
    errors = _errors(result)
    # After a kernel's fault, cuBLAS and cuDNN give the errors that they give for want of memory.
    if is_sharing and _WANTS_MEMORY.search(errors) and not result.has_ruined_cuda:
        return "out-of-memory"
    # A suite may take the number for a rank or a GPU's index, which under plain pytest is 0.
    if facts.uses_worker_id and unit.worker:
        return "worker"
    if unit.rules.is_parallel and "solo" not in unit.traits:
        is_late = _WANTS_TIME.search(result.message)
        if _WANTS_PORT.search(errors) or (is_late and facts.has_waited_for_port):
            return "port"
        if is_late and is_sharing and unit.rules.usual_share:
            return "timeout"
    is_own_failure = bool(result.transcript) and not result.has_ruined_cuda
    if facts.lacks_predecessors and is_own_failure and not _WANTS_MEMORY.search(errors):
        return "order"
    return "retry" if unit.retries_used < unit.rules.retries else ""


def predecessors(unit: Unit, ids: Iterable[str]) -> list[str]:
    """The tests that pytest would have run, in the same process, before the last of these."""
    left = set(ids)
    found: list[str] = []
    for test in unit.listed if not unit.placement.ranks else ():
        left.discard(test.id)
        if not left:
            return found
        if not (test.marks.ranks or test.marks.topology or test.id in unit.crashed):
            found.append(test.id)
    return []


def lacking_predecessors(unit: Unit, ids: Collection[str]) -> set[str]:
    """Those of a session's tests that pytest would run after one that the session does not have."""
    if unit.superseded in ("order", "retry") or not ids:
        return set()
    own = set(ids)
    known = [test.id for test in unit.listed if test.id in own]
    before = predecessors(unit, known)
    gap = next((at for at, id in enumerate(before) if id not in own), None)
    return set() if gap is None else set(known).difference(before[:gap])


def set_apart(unit: Unit, reasons: Collection[str]) -> Unit:
    """The unit, out of the way of the files that gave it these reasons for a second try."""
    if "port" in reasons:
        unit = alone(structs.replace(unit, traits=unit.traits | {"solo"}))
    if "worker" in reasons:
        unit = structs.replace(unit, traits=unit.traits | {"first-worker"})
    if "out-of-memory" in reasons or "timeout" in reasons:
        unit = structs.replace(unit, traits=unit.traits | {"whole-card"})
    return unit


def further_attempts(
    unit: Unit, superseded: Mapping[str, Sequence[str]], ran: Sequence[str], refusal: Refusal
) -> list[Unit]:
    """`superseded` has ids, by why their attempt does not count. `ran` are the session's tests."""
    units = []
    for why, ids in superseded.items():
        again = set_apart(unit, superseded)
        again = structs.replace(again, attempt=unit.attempt + 1, reported=frozenset())
        if unit.source.file in ids:  # It could not be collected, so all its work is left.
            units.append(again)
        elif why == "order" and ids:
            before = frozenset(predecessors(unit, ids)).difference(ids)
            placement, before = largest_placement(unit, before, refusal)
            units.append(
                structs.replace(
                    again.followed_by(ids, before),
                    superseded=why,
                    placement=placement,
                    traits=again.traits | {"ordered"},
                    is_unleased=unit.is_unleased and placement == unit.placement,
                )
            )
        elif ids:
            # Without the tests before it, a test that one of them had spoilt would pass.
            before = frozenset(ran).intersection(predecessors(unit, ids)).difference(ids)
            used = unit.retries_used + (why == "retry")
            again = again.followed_by(ids, before)
            units.append(structs.replace(again, superseded=why, retries_used=used))
    return units
