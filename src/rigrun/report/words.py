"""How states are named and coloured, in every view."""

import re

from rigrun.report.record import JobRecord

_WORDS = {"success": "passed", "failure": "failed", "not-run": "not run"}
_COLOURS = {"success": "green", "failure": "red", "interrupted": "red", "running": "cyan"}


def state_word(state: str, allowed: bool = False) -> str:
    return _WORDS.get(state, state) + (" (allowed)" if allowed else "")


def state_colour(state: str, allowed: bool = False) -> str:
    return "yellow" if allowed else _COLOURS.get(state, "yellow")


def job_details(job: JobRecord) -> str:
    """The first line of why a job ended as it did."""
    return job.reason.partition("\n")[0]


def without_controls(text: str) -> str:
    """A step's output, made safe to put inside a layout."""
    escapes = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)?"
    return re.sub(rf"{escapes}|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
