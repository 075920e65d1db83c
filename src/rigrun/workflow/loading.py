"""The way in: a file becomes a plan, and a plan names its dialect."""

import os
from collections.abc import Iterable
from pathlib import Path

from rigrun.model.errors import InputError, Problem, suggest
from rigrun.model.plan import Plan
from rigrun.workflow.dialect import Dialect
from rigrun.workflow.github.dialect import GitHubDialect

_DIALECTS: dict[str, Dialect] = {"github": GitHubDialect()}


def load_plan(path: Path) -> Plan:
    """Raises InputError with every problem in the file."""
    # Importing the YAML parser takes longer than reading a file, and running a plan needs neither.
    from rigrun.workflow.document import Document
    from rigrun.workflow.github.reader import read_workflow
    from rigrun.workflow.yaml_tree import read_yaml

    document = Document.read(path)
    return read_workflow(read_yaml(document), document)


def dialect_named(name: str) -> Dialect:
    if name not in _DIALECTS:
        raise InputError(f"There is no workflow dialect '{name}'.", suggest(name, _DIALECTS))
    return _DIALECTS[name]


def with_source_lines(plan: Plan, problems: Iterable[Problem]) -> list[Problem]:
    """For problems that were found in a plan, after its file was read."""
    from rigrun.workflow.document import Document

    found = list(problems)
    if not found or not os.path.isfile(plan.file):
        return found
    document = Document.read(Path(plan.file))
    return [document.problem(p.message, p.place, p.hint) if p.place else p for p in found]
