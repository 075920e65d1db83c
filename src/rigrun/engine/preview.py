"""What can be said of a run before it starts: for `--dry-run`, and to refuse it early."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, structs

from rigrun.engine.actions.registry import MODULES, find_action
from rigrun.engine.expansion import Placed, expand, place
from rigrun.model.errors import InputError, Problem
from rigrun.model.plan import ActionCall, Constant, Entries, Job, Plan
from rigrun.model.scope import Leg, RunFacts, Scope
from rigrun.model.settings import Settings
from rigrun.workflow.dialect import Dialect
from rigrun.workflow.loading import with_source_lines


class JobPreview(Struct, frozen=True):
    job: Job
    legs: list[Placed]
    # Why `legs` is only a guess, or empty. It then has one leg at most, with no matrix values.
    open_question: str = ""


def preview(job: Job, run: RunFacts, dialect: Dialect, settings: Settings) -> JobPreview:
    scope = Scope(run, job.id)
    question = ""
    for what, node in (("matrix", job.strategy), ("runner", job.runs_on)):
        if node and dialect.waits_for_jobs(node):
            question = question or f"its {what} depends on earlier jobs"
    try:
        if not question:
            return JobPreview(job, expand(job, scope, dialect, settings))
    except InputError as error:
        question = str(error).partition("\n")[0]
    try:
        guess = [place(job, structs.replace(scope, leg=Leg()), dialect, settings)]
    except InputError:
        guess = []
    return JobPreview(job, guess, question)


def find_unsupported(
    plan: Plan, previews: Sequence[JobPreview], *, containers: bool
) -> list[Problem]:
    problems = list(plan.unsupported)
    for each in previews:
        if each.open_question or not all(leg.other_system for leg in each.legs):
            problems += _in_job(each.job, containers)
    return with_source_lines(plan, dict.fromkeys(problems))


def _in_job(job: Job, containers: bool) -> Iterator[Problem]:
    yield from job.unsupported
    if job.container and containers:
        hint = "--no-containers runs the job's steps on the host."
        yield Problem("`container` is not supported yet", hint, job.container.place)
    for step in job.steps:
        if not isinstance(call := step.work, ActionCall):
            continue
        action = find_action(call.name)
        if action is None:
            hint = f"The built-in actions are {', '.join(MODULES)}."
            yield Problem(f"the action `{call.name}` is not supported yet", hint, call.place)
            continue
        for key, value in call.inputs.entries if isinstance(call.inputs, Entries) else ():
            if isinstance(key, Constant) and isinstance(value, Constant):
                given = {str(key.value).lower(): "" if value.value is None else str(value.value)}
                for message in unsupported_inputs(call.name, action.unsupported, given):
                    yield Problem(message, "", key.place)


def unsupported_inputs(
    action: str, unsupported: Mapping[str, tuple[str, ...]], given: Mapping[str, str]
) -> list[str]:
    return [
        f"the input `{name}` of {action} is not supported yet"
        for name, value in given.items()
        if name in unsupported and value.lower() not in ("", *map(str.lower, unsupported[name]))
    ]
