"""What is wrong with a job's containers, as far as can be told before it runs."""

from collections.abc import Iterator

from rigrun.model.errors import InputError, Problem
from rigrun.model.plan import Constant, Entries, Job, Node


def container_problems(job: Job, *, containers: bool) -> Iterator[Problem]:
    if not containers or not (job.container or job.services):
        return
    from rigrun.engine.containers.requests import read_options

    for container in (job.container, *_values(job.services).values()):
        options = _values(container).get("options")
        if isinstance(options, Constant) and isinstance(options.value, str):
            try:
                read_options(options.value, options.place)
            except InputError as error:
                yield from error.problems


def _values(node: Node | None) -> dict[str, Node]:
    entries = node.entries if isinstance(node, Entries) else ()
    return {str(key.value): value for key, value in entries if isinstance(key, Constant)}
