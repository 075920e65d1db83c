"""Turns pytest's reports into the values of rigrun's `Result`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from .excerpts import ends_of

# A test's last report has this attribute if it passed and measured something.
MEASURED = "rigrun_measured"
_RAISED = "UNEXPECTED EXCEPTION: "
_MOST_TEXT = 1 << 16
_MOST_OUTPUT = 1 << 15


def _traceback(report: Any) -> str:
    """pytest strips the text, and with it the indent of the first line of source."""
    return re.sub(r"\A(?=(async )?def |@)", "    ", report.longreprtext)


def _doctest_message(lines: Sequence[str]) -> str:
    """What went wrong comes after the numbered lines that pytest quotes from the docstring."""
    rest = [line for line in lines if not re.match(r"\d{3,} |\?\?\? |EXAMPLE LOCATION", line)]
    if rest and rest[0].startswith(_RAISED):
        return rest[0].removeprefix(_RAISED)
    return " ".join(" ".join(rest).split())


def _message(report: Any) -> str:
    if crash := getattr(report.longrepr, "reprcrash", None):
        return f"{crash.message}"
    if examples := getattr(report.longrepr, "reprlocation_lines", None):
        return _doctest_message(examples[0][1])
    text: str = report.longreprtext
    errors: list[str] = re.findall(r"(?m)^E +(\S.*)", text)
    # The last of a collection error's lines is the exception. The first may be a line of source.
    return errors[-1 if report.when == "collect" else 0] if errors else text.strip()


def _failure(reports: Sequence[Any], file: str) -> dict[str, Any]:
    texts = [
        (f"In {report.head_line}:\n" if hasattr(report, "context") else "")
        + ("In teardown:\n" if report.when == "teardown" else "")
        + _traceback(report)
        for report in reports
    ]
    lines = re.findall(rf"(?m)^(?:\S*/)?{re.escape(file.rpartition('/')[2])}:(\d+):", texts[0])
    return {
        "message": _message(reports[0]).partition("\n")[0][:500],
        "text": ends_of("\n\n".join(texts), _MOST_TEXT),
        "line": int(lines[-1]) if lines else None,
    }


def _skip_reason(report: Any) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
    return f"{reason or ''}".removeprefix("Skipped: ").partition("\n")[0][:500]


def result_of(reports: Sequence[Any], file: str) -> dict[str, Any]:
    """Of one test's reports, or of one collector's."""
    reruns = [at for at, report in enumerate(reports) if report.outcome == "rerun"]
    last_try = reports[reruns[-1] + 1 :] if reruns else reports
    whole = [report for report in last_try if not hasattr(report, "context")]  # Not subtests.
    failed = [report for report in last_try if report.failed]
    expected = [report for report in whole if hasattr(report, "wasxfail")]
    skipped = [report for report in whole if report.skipped]
    result: dict[str, Any]
    if failed:
        # pytest-forked gives "???" as the phase of a crash, which pytest counts as a failure.
        in_call = any(report.when not in ("collect", "setup", "teardown") for report in failed)
        result = {"outcome": "failed" if in_call else "error", **_failure(failed, file)}
    elif expected:
        outcome = "xfailed" if expected[0].skipped else "xpassed"
        result = {"outcome": outcome, "message": f"{expected[0].wasxfail}"[:500]}
    elif skipped:
        result = {"outcome": "skipped", "message": _skip_reason(skipped[0])}
    elif not any(report.when == "call" for report in whole):
        result = {"outcome": "error", "message": "pytest gave no report that it ran"}
    elif reruns:
        result = {"outcome": "flaky", **_failure([reports[reruns[0]]], file)}
    else:
        result = {"outcome": "passed"}
    if reports and result["outcome"] != "passed":
        sections = (f"--- {title} ---\n{text.rstrip()}\n" for title, text in reports[-1].sections)
        result["output"] = ends_of("".join(sections), _MOST_OUTPUT)
    result["seconds"] = float(sum(getattr(report, "duration", 0) for report in whole))
    if properties := reports and getattr(reports[-1], "user_properties", ()):
        result["properties"] = [(f"{name}", f"{value}") for name, value in properties]
    if measured := reports and getattr(reports[-1], MEASURED, None):
        result["measured"] = measured
    return result
