"""Runs a step in a container of its own."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from rigrun.engine.running_job import RunningJob
from rigrun.model.errors import RigrunError
from rigrun.process.keeper import Exit
from rigrun.process.streams import Reader


class ContainerStep(Struct, frozen=True):
    image: str = ""
    dockerfile: Path | None = None
    entrypoint: str = ""
    args: tuple[str, ...] = ()


def run_container_step(
    job: RunningJob, step: ContainerStep, env: Mapping[str, str], output: Reader, errors: Reader
) -> Exit:
    raise RigrunError("steps in containers are not supported yet")
