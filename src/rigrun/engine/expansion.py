"""Turns a job that has become ready into legs, each with its name, labels and need."""

import os
import re

from msgspec import Struct, structs

from rigrun.engine.demand import GPU_LABEL, Demand, gpus_needed
from rigrun.model.plan import Job, Template
from rigrun.model.scope import Leg, Scope
from rigrun.model.settings import Settings
from rigrun.model.work import Need
from rigrun.workflow.dialect import Dialect

_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64"}


class Placed(Struct, frozen=True):
    key: str
    name: str
    job: Job
    scope: Scope
    labels: tuple[str, ...]
    demand: Demand
    other_system: str  # "macOS" or "Windows" for a leg that cannot run here.
    unknown_labels: tuple[str, ...]
    may_fail: bool

    @property
    def leg(self) -> Leg:
        return self.scope.leg or Leg()

    @property
    def need(self) -> Need:
        return Need(self.demand.count)

    def explain(self, refusal: str) -> str:
        """An executor's refusal of the need, with its cause and the way out."""
        return (
            f"because of {self.demand.reason}, it {refusal};"
            f" `[jobs.{self.job.id}] gpus = N` in rigrun.toml sets its need"
        )


def expand(job: Job, scope: Scope, dialect: Dialect, settings: Settings) -> list[Placed]:
    legs = dialect.legs(job.strategy, scope)
    return [place(job, structs.replace(scope, leg=leg), dialect, settings) for leg in legs]


def place(job: Job, scope: Scope, dialect: Dialect, settings: Settings) -> Placed:
    leg = scope.leg or Leg()
    labels = dialect.labels(job.runs_on, scope) if job.runs_on else ()
    name = " ".join((dialect.text(job.name, scope) if job.name else "").split()) or job.id
    if leg.label and not isinstance(job.name, Template):
        name += f" ({' '.join(leg.label.split())})"
    return Placed(
        key=f"{job.id}.{leg.index + 1}" if leg.values else job.id,
        name=name,
        job=job,
        scope=scope,
        labels=labels,
        demand=gpus_needed(job, labels, scope, dialect, settings),
        other_system=_other_system(labels),
        unknown_labels=tuple(label for label in labels if not _is_known(label, dialect, settings)),
        may_fail=bool(job.continue_on_error and dialect.flag(job.continue_on_error, scope)),
    )


def _other_system(labels: tuple[str, ...]) -> str:
    for system in ("macOS", "Windows"):
        if any(system.lower() in re.split(r"[^a-z]+", label.lower()) for label in labels):
            return system
    return ""


def _is_known(label: str, dialect: Dialect, settings: Settings) -> bool:
    label, machine = label.lower(), os.uname().machine
    if dialect.hosted_machine(label) == machine:
        return True
    architecture = _ARCHITECTURES.get(machine, "")
    known = {"self-hosted", "linux", architecture, *(name.lower() for name in settings.runners)}
    return label in known or bool(re.fullmatch(GPU_LABEL, label))
