"""The variables that a job's container gives its steps."""

from rigrun.engine.running_job import RunningJob
from rigrun.gpus import masks
from rigrun.model.plan import Constant, Entries, Node


def declare_container_variables(job: RunningJob, node: Node) -> None:
    """A real container has them itself, but for its masks, which are positions in the lease."""
    if job.spec.containers and "id" not in job.runner.containers.get("container", {}):
        return
    if not job.spec.containers:
        container = job.dialect.data(node, job.scope())
        details = container if isinstance(container, dict) else {"image": container}
        if not details.get("image"):
            return
        message = f"runs on the host, and not in the container {details['image']}"
        if isinstance(volumes := details.get("volumes"), list):
            message += "; it lacks the volumes " + ", ".join(map(str, volumes))
        job.warn(message)
    for key, value in node.entries if isinstance(node, Entries) else ():
        if isinstance(key, Constant) and key.value == "env":
            # The workflow's and the job's own variables win over the container's.
            values = job.dialect.texts(value, job.scope())
            names = values.keys() - job.declared.values.keys()
            new = {n: values[n] for n in names if n in masks.NAMES or not job.spec.containers}
            job.declared = job.declare(job.declared, new, value)
