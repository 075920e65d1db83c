"""Says in one line where a run's time went, and which one change would gain most."""

from collections.abc import Sequence

from rigrun.model.units import format_duration
from rigrun.testing.schedule.policy import Limits
from rigrun.testing.schedule.scheduler import Done

_LEAST_GAIN = 0.1  # Of the run's time. A smaller gain is not worth anybody's effort.
_LEAST_SECONDS = 2.0


def describe_time(done: Sequence[Done], limits: Limits, began: float, ended: float) -> str:
    total = ended - began
    if not done or total < _LEAST_SECONDS:
        return ""
    first = min(each.began for each in done)
    busy = sum(each.result.seconds for each in done)
    starting = sum(each.result.start_up for each in done)
    idle = total - (first - began) - _covered(done)
    running = total - (first - began) - idle
    at_once = max(busy / running, 1) if running > 0 else 1
    parts = {
        "before the first file": first - began,
        "starting files": starting / at_once,
        "in tests": (busy - starting) / at_once,
        "waiting for GPUs, imports and reports": idle,
    }
    spent = [f"{_seconds(s)} {what}" for what, s in parts.items() if s >= 0.05 * total]
    gain, advice = max(_gains(done, limits, parts, running))
    line = f"Time: {', '.join(spent)}."
    if running >= _LEAST_GAIN * total and len(done) > 1:
        line += f" On average, {at_once:.1f} files ran at a time."
    return (
        f"{line} To save up to {_seconds(gain)}, {advice}." if gain >= _LEAST_GAIN * total else line
    )


def _seconds(seconds: float) -> str:
    return format_duration(round(seconds, 1 if seconds < 10 else 0))


def _covered(done: Sequence[Done]) -> float:
    """The time during which at least one session ran."""
    covered, reached = 0.0, 0.0
    for start, end in sorted((each.began, each.began + each.result.seconds) for each in done):
        covered += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return covered


def _gains(
    done: Sequence[Done], limits: Limits, parts: dict[str, float], running: float
) -> list[tuple[float, str]]:
    rules, gains = done[0].unit.rules, [(0.0, "")]
    busy = sum(each.result.seconds for each in done)
    longest = max(done, key=lambda each: each.result.seconds)
    shortest_possible = max(busy / limits.slots, longest.result.seconds)
    if not rules.share and limits.slots > limits.gpus > 0:
        gains.append((running - shortest_possible, "let the files share their GPUs, with --share"))
    name, lessons = longest.unit.source.name, longest.result.lessons
    tail = longest.result.seconds - busy / limits.slots
    slowest = (
        max(lessons.seconds.items(), key=lambda each: each[1], default=None) if lessons else None
    )
    if slowest and slowest[1] > longest.result.seconds / 2:
        gains.append((min(tail, slowest[1]), f"shorten {name}::{slowest[0].partition('#')[0]}"))
    elif longest.unit.traits or (lessons and lessons.traits):
        gains.append((tail, f"divide {name}, which rigrun cannot split"))
    elif not (longest.unit.part or (lessons and lessons.has_failed)):
        gains.append((tail, f"run it again: {name} will then be split between processes"))
    slow = [each for each in done if each.result.start_up > 0.5]
    if slow:
        example = max(slow, key=lambda each: each.result.start_up).unit.source.name
        files = len({each.unit.source.name for each in slow})
        advice = "shorten the imports of " + (
            f"{files} files, such as {example}" if files > 1 else example
        )
        share = sum(e.result.start_up for e in slow) / sum(e.result.start_up for e in done)
        gains.append((parts["starting files"] * share, advice))
    if retrying := sum(each.result.seconds for each in done if each.unit.superseded == "retry"):
        gains.append((retrying * running / busy, "fix the tests that had to be retried"))
    if on_first := sum(each.result.seconds for each in done if "first-worker" in each.unit.traits):
        advice = "let the tests that use worker_id pass as any worker, and not only as gw0"
        gains.append((on_first - shortest_possible, advice))
    if limits.jobs and limits.jobs < limits.cores:
        gain = running - max(busy / limits.cores, longest.result.seconds)
        gains.append((gain, f"raise -j from {limits.jobs} to {limits.cores}"))
    elif len(done) >= 2 * limits.slots and busy > 0.8 * running * limits.slots:
        gains.append((running / 2, "use twice the cores, or a second machine with --shard"))
    return gains
