"""What is wrong with a job's containers, as far as can be told before it runs."""

from collections.abc import Iterator

from rigrun.model.errors import InputError, Problem
from rigrun.model.plan import Constant, Job
from rigrun.workflow.nodes import fields


def container_problems(job: Job) -> Iterator[Problem]:
    if not (job.container or job.services):
        return
    from rigrun.engine.containers.requests import read_options

    for container in (job.container, *fields(job.services).values()):
        options = fields(container).get("options")
        if isinstance(options, Constant) and isinstance(options.value, str):
            try:
                read_options(options.value, options.place)
            except InputError as error:
                yield from error.problems
