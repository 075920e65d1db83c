"""Decides where each of a file's tests runs. These are pure functions."""

import fnmatch
import re
from collections.abc import Callable, Sequence

from msgspec import Struct, structs

from rigrun.model.errors import InputError
from rigrun.model.units import counted, parse_size
from rigrun.model.work import Need
from rigrun.testing.units import Found, Listed, Placement, Result, Rules, SuiteFile, Unit, Wish

Refusal = Callable[[Need], str]

_HEADROOM = 1.25
_CONTEXT = 512 << 20  # What CUDA takes besides the memory that a framework counts.


class Sorting(Struct):
    """What a session is to do with the tests that it collected."""

    run: list[Listed] = []
    settled: list[tuple[Listed, Result]] = []  # They end without running.
    follow_ups: list[Unit] = []
    found: list[Found] = []
    matched: set[str] = set()
    left_out: int = 0


def place(wish: Wish, source: SuiteFile, rules: Rules) -> tuple[Placement, int]:
    """The placement, and the nodes that it needs. Raises InputError for a bad mark."""
    if wish.error:
        raise InputError(wish.error)
    count = source.need.count if wish.gpus is None else wish.gpus
    nodes, ranks = 1, rules.topology * (rules.topology > 1)
    if wish.ranks:
        nodes, ranks = wish.nodes, wish.ranks
    elif wish.topology and wish.topology != (1, 1) and not rules.topology:
        nodes, ranks = wish.topology
    if ranks:
        on_gpus = wish.backend == "nccl" or wish.gpus or (count and wish.backend != "gloo")
        count = max(ranks, wish.gpus or 0) if on_gpus else 0
    memory = source.need.card_memory if wish.memory is None else _bytes(wish.memory)
    need = Need(count, card_memory=memory) if count else Need()
    return Placement(need, ranks, wish.backend, topology=bool(ranks and not wish.ranks)), nodes


def _bytes(memory: str | int) -> int:
    try:
        size = memory if isinstance(memory, int) else parse_size(memory)
    except InputError:
        size = 0
    # A small number is far likelier to mean gigabytes than bytes.
    if not 1 << 20 <= size < 1 << 60:
        form = '@pytest.mark.gpu(1, memory="10GiB")'
        raise InputError(f"the gpu mark needs a size as memory, not {memory!r}. Write {form}")
    return size


def first_unit(source: SuiteFile, rules: Rules, refusal: Refusal, seconds: float) -> Unit:
    placement = place(Wish(), source, rules)[0]
    if rules.listing or refusal(placement.need):
        placement = Placement()  # It can still name the tests, and run those that need less.
    return Unit(source=source, rules=rules, placement=placement, seconds=seconds)


def lease_for(unit: Unit, refusal: Refusal) -> Need:
    """With sharing, it books what the marks or settings say, or else what the file took before."""
    need, peak = unit.placement.need, unit.source.peak
    if not (unit.rules.share and need.count) or unit.alone:
        return need
    learned = 0 if peak is None or unit.placement.ranks else int(peak * _HEADROOM) + _CONTEXT
    shared = Need(need.count, need.card_memory or learned)
    return shared if shared.memory and not refusal(shared) else need


def _destination(test: Listed, unit: Unit, refusal: Refusal) -> Placement | Result:
    try:
        placement, nodes = place(test.wish, unit.source, unit.rules)
    except InputError as error:
        return Result("error", f"{test.id}: {error}")
    reason = f"needs {nodes} nodes, but this run has one" if nodes > 1 else refusal(placement.need)
    if not reason or unit.rules.listing:
        return placement
    return Result("failed" if unit.rules.require_gpus else "too-small", reason)


def _function(id: str) -> str:
    return id.partition("[")[0]


def _is_ignored_by(pattern: str, id: str) -> bool:
    name = id.partition("::")[2]
    wholes = [name[: match.start()] for match in re.finditer(r"::|\[|$", name)]
    return any(pattern == whole or fnmatch.fnmatchcase(whole, pattern) for whole in wholes)


def sort_first(unit: Unit, listed: Sequence[Listed], refusal: Refusal) -> Sorting:
    """For a file's first unit."""
    sorting, source = Sorting(), unit.source
    # As in pytest, a failure that no longer exists must not hide the rest of its file.
    only = source.only if source.only and any(test.id in source.only for test in listed) else None
    groups: dict[Placement, list[Listed]] = {}
    for test in listed:
        ignoring = [pattern for pattern in source.ignored if _is_ignored_by(pattern, test.id)]
        sorting.matched.update(ignoring)
        if ignoring or (only and test.id not in only):
            sorting.left_out += 1
        elif isinstance(destination := _destination(test, unit, refusal), Result):
            sorting.settled.append((test, destination))
        elif unit.rules.listing:
            sorting.found.append(Found(test.id, destination.need.count, destination.ranks))
        else:
            groups.setdefault(destination, []).append(test)
    sorting.run = groups.pop(unit.placement, [])
    siblings: dict[str, list[str]] = {}
    for test in listed:
        siblings.setdefault(_function(test.id), []).append(test.id)
    for placement, tests in groups.items():
        unseen = dict(siblings) if not (only or source.ignored) else {}
        for batch in [[test] for test in tests] if placement.is_for_one_test else [tests]:
            functions = dict.fromkeys(_function(test.id) for test in batch)
            sorting.follow_ups.append(
                structs.replace(
                    unit,
                    placement=placement,
                    tests=tuple(test.id for test in batch),
                    known=tuple(id for name in functions for id in unseen.pop(name, ())),
                    seconds=unit.seconds * len(batch) / len(listed),
                )
            )
    return sorting


def sort_later(
    unit: Unit, listed: Sequence[Listed], fault: Result | None, refusal: Refusal
) -> Sorting:
    """For a unit that was told its tests. `fault` is what went wrong in collecting, if anything."""
    sorting, wanted, known = Sorting(), set(unit.tests or ()), set(unit.known)
    functions, renamed = {_function(id) for id in known}, set()
    for test in listed:
        is_new = test.id not in known and _function(test.id) in functions
        if test.id in wanted:
            sorting.run.append(test)
        elif is_new and _destination(test, unit, refusal) == unit.placement:
            renamed.add(_function(test.id))
            if unit.placement.is_for_one_test:
                sorting.follow_ups.append(structs.replace(unit, tests=(test.id,), known=()))
            else:
                sorting.run.append(test)
    present = {test.id for test in sorting.run}
    gpus = counted(unit.placement.need.count, "GPU")
    for id in (id for id in unit.tests or () if id not in present):
        if _function(id) in renamed:
            result = Result("skipped", f"with {gpus} it has other parameters, and ran with those")
        else:
            result = fault or Result(
                "error",
                f"it was not collected again in a new process, with {gpus}",
                "Its id must not depend on chance, the time, or the rank. Give its parameters ids.",
            )
        sorting.settled.append((Listed(id, None, Wish()), result))
    return sorting
