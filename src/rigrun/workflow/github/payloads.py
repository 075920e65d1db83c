"""The webhook payload that GitHub would have sent for a run."""

from rigrun.model.plan import Data
from rigrun.model.scope import RunFacts, Source
from rigrun.workflow.github.expressions.values import to_text

_NO_COMMIT = "0" * 40


def payload(run: RunFacts) -> dict[str, Data]:
    event: dict[str, Data] = {
        "ref": run.source.ref,
        "repository": _repository(run.source),
        "sender": {"login": run.actor, "type": "User"},
    }
    if run.event == "push":
        event |= _push(run)
    elif run.event == "workflow_dispatch":
        inputs: dict[str, Data] = {name: to_text(value) for name, value in run.inputs.items()}
        event |= {"inputs": inputs or None, "workflow": run.file}
    return event | run.event_data


def refs(run: RunFacts) -> dict[str, Data]:
    """The properties of the `github` context that say where the event happened."""
    ref = run.source.ref
    return {
        "ref": ref,
        "ref_name": ref.split("/", 2)[-1],
        "ref_type": "tag" if ref.startswith("refs/tags/") else "branch",
        "base_ref": "",
        "head_ref": "",
    }


def _repository(source: Source) -> Data:
    owner, _, name = source.repository.rpartition("/")
    url = f"{source.server_url}/{source.repository}"
    return {
        "name": name,
        "full_name": source.repository,
        "owner": {"login": owner, "name": owner},
        "default_branch": source.default_branch,
        "html_url": url,
        "clone_url": f"{url}.git",
        "fork": False,
    }


def _push(run: RunFacts) -> dict[str, Data]:
    source = run.source
    author: Data = {"name": source.author_name, "email": source.author_email}
    commit: Data = {
        "id": source.commit,
        "message": source.message,
        "author": author,
        "committer": author,
        "url": f"{source.server_url}/{source.repository}/commit/{source.commit}",
    }
    # Uncommitted changes are what this push adds. Without any, it is like a branch's first push.
    before = source.head if source.head not in ("", source.commit) else _NO_COMMIT
    return {
        "before": before,
        "after": source.commit,
        "created": before == _NO_COMMIT,
        "deleted": False,
        "forced": False,
        "commits": [commit],
        "head_commit": commit,
        "pusher": {"name": run.actor, "email": source.author_email},
    }
