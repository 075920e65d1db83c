"""How a launch ended, and which rank is to blame."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from rigrun.launching.hangs import name_ranks

# What gloo, NCCL and the stores say on a healthy rank whose peer has died, or has not come.
_PEER_LOST = (
    r"Connection (closed|reset) by (remote )?peer|remote process exited|ncclRemoteError"
    r"|Connection was likely closed|Socket closed|another task died|Broken pipe.*peer"
)
_PEER_LATE = r"Timed out (waiting|after)|operation timeout|wait timeout after|DEADLINE_EXCEEDED"


class RankResult(Struct, frozen=True):
    """How one rank ended."""

    rank: int
    # "stopped" means that it was still running, and that rigrun ended it.
    state: Literal["passed", "failed", "stopped"]
    exit_code: int
    cause: str
    last_lines: tuple[str, ...]


class LaunchResult(Struct, frozen=True):
    """How a launch ended. After restarts, this describes the last attempt."""

    exit_code: int
    ranks: tuple[RankResult, ...]  # This node's.
    first_failure: int | None  # A rank.
    report: str
    attempts: int = 1


def blames_a_peer(last_lines: Sequence[str]) -> bool:
    return is_tired_of_waiting(last_lines) or bool(
        re.search(_PEER_LOST, "\n".join(last_lines[-8:]))
    )


def is_tired_of_waiting(last_lines: Sequence[str]) -> bool:
    return bool(re.search(_PEER_LATE, "\n".join(last_lines)))


def explain_failure(first: RankResult, ranks: Sequence[RankResult]) -> str:
    lines = [f"rank {first.rank} failed first: {first.cause}"]
    if is_tired_of_waiting(first.last_lines):
        lines = [f"rank {first.rank} gave up waiting for another rank: {first.cause}"]
    elif first.cause == "killed by SIGKILL":
        lines[0] += " (rigrun did not send it; the kernel does when memory runs out)"
    lines += [f"  | {line}" for line in first.last_lines]
    later: dict[str, list[int]] = {}
    for each in ranks:
        if each.state == "failed" and each is not first:
            lost = ", having lost a peer" if blames_a_peer(each.last_lines) else ""
            later.setdefault(f"failed later{lost}: {each.cause}", []).append(each.rank)
    lines += [f"{name_ranks(numbers)} {what}" for what, numbers in later.items()]
    for state, words in (
        ("stopped", "stopped by rigrun, and did not fail"),
        ("passed", "finished"),
    ):
        if numbers := [each.rank for each in ranks if each.state == state]:
            lines.append(f"{name_ranks(numbers)}: {words}")
    return "\n".join(lines)
