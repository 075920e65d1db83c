"""GitHub's own cases for its workflow reader, and its starter workflows."""

import json
import re

from rigrun.model.errors import InputError
from rigrun.workflow.loading import load_plan
from tests.shared import shared_path


def refusal(path):
    try:
        load_plan(path)
    except InputError as error:
        return str(error)
    return None


def reader_cases(folder):
    """Each case's file, whether GitHub accepts it, and whether it calls other files."""
    for case in sorted(shared_path("corpus/languageservices/workflow-parser").rglob("*.yml")):
        _, workflow, *called, result = re.split(r"\r?\n---\r?\n", case.read_text("utf-8"))
        (folder / case.name).write_text(workflow, "utf-8")
        yield folder / case.name, not json.loads(result).get("errors"), bool(called)


def test_every_valid_case_is_accepted(tmp_path):
    valid = [path for path, is_valid, _ in reader_cases(tmp_path) if is_valid]
    assert len(valid) == 107
    assert list(filter(None, map(refusal, valid))) == []


def test_every_case_that_is_invalid_by_itself_is_refused(tmp_path):
    invalid = [path for path, valid, calls in reader_cases(tmp_path) if not valid and not calls]
    # That case dates from before GitHub supported anchors.
    assert [path.name for path in invalid if not refusal(path)] == ["errors-anchor-tag.yml"]


def test_starter_workflows_are_accepted_unless_a_placeholder_breaks_them():
    files = sorted(shared_path("corpus/starter-workflows").rglob("*.y*ml"))
    assert len(files) == 175
    refused = [path.name for path in files if refusal(path)]
    assert refused == ["codeql.yml", "nowsecure-mobile-sbom.yml", "nowsecure.yml"]


def test_the_reference_pipelines_are_accepted():
    for name in ("gptqmodel-unit-tests.yml", "llmc-ci.yml"):
        assert refusal(shared_path(f"pipelines/{name}")) is None
