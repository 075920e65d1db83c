"""What is wrong with a job's containers, as far as can be told before it runs."""

from collections.abc import Iterator

from rigrun.model.errors import Problem
from rigrun.model.plan import Job


def container_problems(job: Job, *, containers: bool) -> Iterator[Problem]:
    if job.container and containers:
        hint = "--no-containers runs the job's steps on the host."
        yield Problem("`container` is not supported yet", hint, job.container.place)
    if job.services:
        yield Problem("`services` is not supported yet", "", job.services.place)
