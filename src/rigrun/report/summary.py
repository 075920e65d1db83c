"""What a person needs to know when a run is over."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

from rigrun.model.units import counted, format_duration, format_size
from rigrun.report.record import JobRecord, RunRecord, StepRecord
from rigrun.report.words import job_details, state_colour, state_word, without_controls
from rigrun.store.run_reading import last_lines

Paint: TypeAlias = Callable[[str, str], str]  # Text and a colour's name.

_TAIL = 20
_MOST_REMARKS = 20


def summarise(run: RunRecord, paint: Paint) -> str:
    order = {id: position for position, id in enumerate(run.needs)}
    jobs = sorted(run.jobs, key=lambda job: order.get(job.job, 0))
    sections = [
        *(list(_failure(run, job, paint)) for job in jobs if job.state == "failure"),
        *(list(_step_summary(job, step)) for job in jobs for step in job.steps if step.summary),
        list(_remarks(run, paint)),
        [*_table(jobs, paint), *_unreached(run), *_artifacts(run)],
        [_verdict(run, paint)],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _failure(run: RunRecord, job: JobRecord, paint: Paint) -> Iterator[str]:
    steps = [s for s in job.steps if s.state in ("failure", "cancelled") and not s.allowed]
    if not steps or not job.reason.startswith("step "):
        yield paint(f"{job.name}: {job.reason}", state_colour(job.state, job.allowed))
    for step in steps:
        heading = f"{job.name}: step {step.number}, {step.name} ({step.place}): {step.reason}"
        yield paint(heading, state_colour(job.state, job.allowed))
        yield from (f"  | {without_controls(line)}" for line in last_lines(Path(step.log), _TAIL))
    if steps:
        yield f"  The whole log: rigrun logs {run.id} {job.key}"


def _step_summary(job: JobRecord, step: StepRecord) -> Iterator[str]:
    yield f"{job.name}: summary from {step.name}"
    lines = step.summary.strip().splitlines()
    yield from (f"  {without_controls(line)[:400]}" for line in lines[:_TAIL])
    if len(lines) > _TAIL:
        yield f"  ({counted(len(lines) - _TAIL, 'more line')} in `rigrun runs RUN --json`)"


def _remarks(run: RunRecord, paint: Paint) -> Iterator[str]:
    names = {job.key: job.name for job in run.jobs}
    jobs: dict[tuple[str, str], list[str]] = {}
    for each in run.annotations:
        place = each.file + (f":{each.line}" if each.file and each.line else "")
        text = ": ".join(part for part in (place, each.title, each.message) if part)
        jobs.setdefault((each.level, text), []).append(names.get(each.key, ""))
    gravest_first = sorted(jobs, key=lambda each: ("error", "warning", "notice").index(each[0]))
    for level, text in gravest_first[:_MOST_REMARKS]:
        named = [name for name in dict.fromkeys(jobs[level, text]) if name]
        who = f"[{named[0] if len(named) == 1 else counted(len(named), 'job')}] " if named else ""
        label = paint(level, "red" if level == "error" else "yellow")
        yield f"{label}: {who}{without_controls(text)[:1000]}"
    if len(jobs) > _MOST_REMARKS:
        yield f"({len(jobs) - _MOST_REMARKS} more in `rigrun runs {run.id} --json`)"


def _table(jobs: list[JobRecord], paint: Paint) -> Iterator[str]:
    words = [state_word(job.state, job.allowed) for job in jobs]
    word_width = max(map(len, words), default=0)
    name_width = min(max((len(job.name) for job in jobs), default=0), 60)
    for job, word in zip(jobs, words, strict=True):
        took = format_duration(job.ended - job.started) if job.started and job.ended else ""
        details = [job.describe_gpus(), job_details(job), *_partly(job)]
        state = paint(word.ljust(word_width), state_colour(job.state, job.allowed))
        line = f"{state}  {job.name:{name_width}}  {took:>6}  {'; '.join(filter(None, details))}"
        yield line.rstrip()


def _partly(job: JobRecord) -> Iterator[str]:
    """What a pass does not cover."""
    if job.state != "success":
        return
    for label, names in (
        ("failed but allowed", [step.name for step in job.steps if step.allowed]),
        ("skipped", [step.name for step in job.steps if step.state == "skipped"]),
    ):
        if names:
            yield f"{label}: " + ", ".join(f"'{name}'" for name in names)


def _unreached(run: RunRecord) -> Iterator[str]:
    reached = {job.job for job in run.jobs}
    if rest := [id for id in run.needs if id not in reached]:
        yield f"not started: {', '.join(rest)}"


def _artifacts(run: RunRecord) -> Iterator[str]:
    for each in run.artifacts:
        yield f"artifact {each.name}: {counted(each.files, 'file')}, {format_size(each.size)}"


def _verdict(run: RunRecord, paint: Paint) -> str:
    counts = Counter(state_word(job.state, job.allowed) for job in run.jobs)
    tally = ", ".join(f"{count} {word}" for word, count in counts.items())
    took = f" in {format_duration(run.ended - run.started)}" if run.ended else ""
    verdict = paint(f"Run {run.id} {state_word(run.state)}{took}", state_colour(run.state))
    return verdict + (f": {run.reason}" if run.reason else "") + (f" ({tally})" if tally else "")
