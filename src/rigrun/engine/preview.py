"""What can be said of a run before it starts: for `--dry-run`, and to refuse it early."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from rigrun.engine.actions.checks import action_problems
from rigrun.engine.containers.checks import container_problems
from rigrun.engine.expansion import Placed, expand, place
from rigrun.engine.schedule import ancestors
from rigrun.model.errors import InputError, Problem
from rigrun.model.plan import Job, Node, Plan
from rigrun.model.scope import JobOutcome, Leg, RunFacts, Scope
from rigrun.model.settings import Settings
from rigrun.workflow.dialect import Dialect
from rigrun.workflow.loading import with_source_lines


class JobPreview(Struct, frozen=True):
    job: Job
    legs: list[Placed]
    # What is not known yet. If that is its matrix or runner, `legs` has one guess at most.
    open_question: str = ""
    conditional: bool = False  # A condition, its own or an ancestor's, may keep it from running.
    error: Problem | None = None  # What is sure to fail it, if it does run.


def preview(
    jobs: Sequence[Job], run: RunFacts, dialect: Dialect, settings: Settings
) -> list[JobPreview]:
    by_id = {job.id: job for job in jobs}
    previews = []
    for job in jobs:
        conditional = any(by_id[id].condition for id in ancestors(job, by_id))
        scope = Scope(run, job.id)
        try:
            _try_condition(job, scope, dialect)
            conditional = conditional or bool(job.condition)
            legs, question = _legs(job, scope, dialect, settings)
            previews.append(JobPreview(job, legs, question, conditional))
        except InputError as error:
            previews.append(JobPreview(job, [], "", conditional, error.problems[0]))
    return previews


def _try_condition(job: Job, scope: Scope, dialect: Dialect) -> None:
    if job.condition and not dialect.waits_for_jobs(job.condition):
        passed = dict.fromkeys(job.needs, JobOutcome("success"))
        dialect.holds(job.condition, structs.replace(scope, needs=passed))


def _legs(job: Job, scope: Scope, dialect: Dialect, settings: Settings) -> tuple[list[Placed], str]:
    """Raises InputError only for what no earlier job can put right."""

    def waits(node: Node | None) -> bool:
        return bool(node and job.needs and dialect.waits_for_jobs(node))

    known = structs.replace(
        job,
        name=None if waits(job.name) else job.name,
        continue_on_error=None if waits(job.continue_on_error) else job.continue_on_error,
    )
    if waits(job.strategy):
        return _guess(known, scope, dialect, settings), "its matrix depends on earlier jobs"
    if waits(job.runs_on):
        dialect.legs(job.strategy, scope)
        return _guess(known, scope, dialect, settings), "its runner depends on earlier jobs"
    legs = expand(known, scope, dialect, settings)
    if waits(job.continue_on_error):
        return legs, "whether it may fail depends on earlier jobs"
    runnable = [leg for leg in legs if not leg.other_system]
    layers = [layer for layer in job.env if not waits(layer)]
    limits = [n for n in (job.timeout_minutes, job.cancel_timeout_minutes) if n and not waits(n)]
    for leg in (leg for leg in runnable if not leg.may_fail):
        for layer in layers:
            dialect.texts(layer, leg.scope)
        for limit in limits:
            dialect.number(limit, leg.scope)
    if job.needs and any(leg.demand.waits_for_jobs for leg in runnable):
        return legs, "its GPU need depends on earlier jobs"
    return legs, ""


def _guess(job: Job, scope: Scope, dialect: Dialect, settings: Settings) -> list[Placed]:
    try:
        return [place(job, structs.replace(scope, leg=Leg()), dialect, settings)]
    except InputError:
        return []


def refuse_certain_errors(plan: Plan, previews: Sequence[JobPreview]) -> None:
    if errors := [each.error for each in previews if each.error and not each.conditional]:
        raise InputError.of(with_source_lines(plan, dict.fromkeys(errors)))


def find_unsupported(
    plan: Plan, previews: Sequence[JobPreview], settings: Settings, *, containers: bool
) -> list[Problem]:
    problems = list(plan.unsupported)
    if plan.concurrency:
        problems.append(Problem("`concurrency` is not supported yet", "", plan.concurrency.place))
    for each in previews:
        if each.open_question or each.error or not all(leg.other_system for leg in each.legs):
            problems += _in_job(each.job, containers, settings)
    return with_source_lines(plan, dict.fromkeys(problems))


def _in_job(job: Job, containers: bool, settings: Settings) -> Iterator[Problem]:
    yield from job.unsupported
    for name in ("concurrency", "environment", "call"):
        if part := getattr(job, name):
            what = "A job's `uses` (a reusable workflow)" if name == "call" else f"`{name}`"
            yield Problem(f"{what} is not supported yet", "", part.place)
    yield from container_problems(job, containers=containers)
    yield from action_problems(job, settings)
