"""`rigrun run --dry-run`."""

from collections.abc import Iterator

import click
from msgspec import Struct

from rigrun.cli.printing import paint, print_json, table
from rigrun.engine.expansion import Placed
from rigrun.engine.preview import JobPreview
from rigrun.engine.runs import Run
from rigrun.model.units import counted
from rigrun.model.work import Executor, JobResult, JobSpec


class LegReport(Struct):
    name: str
    labels: tuple[str, ...]
    gpus: int
    gpus_reason: str
    notes: tuple[str, ...]


class JobReport(Struct):
    id: str
    needs: tuple[str, ...]
    condition: str
    open_question: str
    legs: tuple[LegReport, ...]


class Report(Struct):
    workflow: str
    file: str
    event: str
    jobs: tuple[JobReport, ...]
    unsupported: tuple[str, ...]


def show_preview(run: Run, executor: Executor[JobSpec, JobResult], as_json: bool) -> None:
    facts = run.setup.run
    jobs = tuple(_job(each, executor) for each in run.setup.previews)
    unsupported = tuple(str(problem) for problem in run.unsupported)
    report = run.masker.fields(Report(facts.workflow, facts.file, facts.event, jobs, unsupported))
    if as_json:
        print_json(report)
    else:
        click.echo("\n".join(_lines(report)))


def _job(preview: JobPreview, executor: Executor[JobSpec, JobResult]) -> JobReport:
    job = preview.job
    legs = tuple(
        LegReport(leg.name, leg.labels, leg.need.count, leg.need_reason, _notes(leg, executor))
        for leg in preview.legs
    )
    condition = " ".join(job.condition.text.split()) if job.condition else ""
    return JobReport(job.id, job.needs, condition, preview.open_question, legs)


def _notes(leg: Placed, executor: Executor[JobSpec, JobResult]) -> tuple[str, ...]:
    if leg.other_system:
        return (f"not run: it needs {leg.other_system}",)
    notes = [f"unknown label '{label}': runs here" for label in leg.unknown_labels]
    if refusal := executor.refusal(leg.need):
        notes.append(f"would fail: it {refusal}")
    return tuple(notes)


def _lines(report: Report) -> Iterator[str]:
    yield f"{report.workflow} ({report.file}, {report.event})"
    for job in report.jobs:
        yield ""
        yield paint(job.id, "cyan") + (f"  <- {', '.join(job.needs)}" if job.needs else "")
        if job.condition:
            yield f"  if {job.condition}"
        if job.open_question:
            yield f"  not known yet: {job.open_question}"
        rows = [
            (
                f"  {leg.name}",
                counted(leg.gpus, "GPU") if leg.gpus else "no GPU",
                "; ".join((leg.gpus_reason, *(paint(note, "yellow") for note in leg.notes))),
            )
            for leg in job.legs
        ]
        if rows:
            yield table(rows)
    if report.unsupported:
        yield paint("\nA real run would be refused:", "red")
        yield from report.unsupported
