"""What the three cache actions make of their inputs and their job."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rigrun.engine.actions.context import ActionContext
from rigrun.model.errors import RigrunError
from rigrun.store.cache import Cache, Paths
from rigrun.store.cache_paths import Pattern
from rigrun.workflow.commands import Annotate

_LONGEST_KEY = 512


def required(context: ActionContext, name: str) -> str:
    if name not in context.inputs:
        raise RigrunError(f"input '{name}' is required", "Check that its value is not empty.")
    return context.inputs[name]


def listed(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def check_key(key: str) -> None:
    """These would work here, but the workflow would then fail on GitHub."""
    if len(key) > _LONGEST_KEY:
        raise RigrunError(f"a cache key has more than {_LONGEST_KEY} characters", "Shorten it.")
    if "," in key:
        raise RigrunError(f"the cache key '{key}' holds a comma", "Replace it, with '-' perhaps.")


def refs(context: ActionContext) -> list[str]:
    """Whose entries the job may restore, in order. It saves only to the first."""
    source = context.run.source
    branches = filter(None, (context.env.get("GITHUB_BASE_REF"), source.default_branch))
    return [context.env.get("GITHUB_REF") or source.ref, *(f"refs/heads/{b}" for b in branches)]


@contextmanager
def only_warning(context: ActionContext, what: str) -> Iterator[None]:
    """A job can do without its cache, so trouble with that does not fail it."""
    try:
        yield
    except OSError as error:
        _warn(context, f"{what}: {error}.")
    except RigrunError as error:
        context.stop_if_asked()
        _warn(context, f"{what}: {error.problems[0].message}. {error.problems[0].hint}".strip())


def open_cache(context: ActionContext, *, writing: bool = False) -> Cache:
    source = context.run.source
    # Without an origin, the name is made up from the folder's, which others may have too.
    repository = f"{source.server_url if source.origin else source.store}/{source.repository}"
    return Cache(
        context.home,
        repository.lower(),
        _paths(context, writing),
        lambda message: _warn(context, message),
        context.stop_if_asked,
    )


def _warn(context: ActionContext, message: str) -> None:
    context.apply(Annotate("warning", message))


def _paths(context: ActionContext, writing: bool) -> Paths:
    workspace = context.step_path(context.workspace)
    folders = {
        "workspace": workspace,
        "work": os.path.dirname(workspace),
        "temp": context.env.get("RUNNER_TEMP", ""),
        "private": context.step_path(context.private),
    }
    folders = {role: folder for role, folder in folders.items() if folder.strip("/")}
    lines = [line for line in listed(required(context, "path")) if not line.startswith("#")]
    version, patterns = [], []
    for number, line in enumerate(lines):
        text = line.lstrip("! ")
        if not text:
            raise RigrunError(f"the path '{line}' is empty", "Put a path after the '!'.")
        excludes = line.removesuffix(text).count("!") % 2 == 1
        role, start, rest = _split_at_folder(text, folders)
        version.append(f"{'!' * excludes}{role}:{rest}")
        fixed, wild = _split_at_wildcard(rest)
        try:
            root = context.host_path(start + fixed or ".", follow=False, writing=writing)
            real = root if excludes else _past_links(context, root, follow_last=bool(wild))
        except RigrunError as error:
            if not excludes:
                problem = error.problems[0]
                _warn(context, f"'{line}' is not cached: {problem.message}. {problem.hint}".strip())
            continue
        patterns.append(Pattern(number, root, real, wild, excludes))
    if all(pattern.excludes for pattern in patterns):
        raise RigrunError("none of its paths can be cached")
    own = {role: os.fsencode(folder) for role, folder in folders.items()}
    return Paths(tuple(version), tuple(patterns), own)


def _split_at_folder(text: str, folders: Mapping[str, str]) -> tuple[str, str, str]:
    """A path such as `${{ runner.temp }}/x` is the same one in every job, though not as text."""
    for role, folder in sorted(folders.items(), key=lambda pair: -len(pair[1])):
        if (text + "/").startswith(folder + "/"):
            return role, folder, text.removeprefix(folder)
    return "", "", text


def _split_at_wildcard(text: str) -> tuple[str, str]:
    match = re.search(r"(?:^|(?<=/))[^/]*?[*?\[\\]", text)
    if match is None:
        return text, ""
    fixed, wild = text[: match.start()], text[match.start() :]
    if ".." in wild.split("/"):
        raise RigrunError(f"the path '{text}' has '..' after a wildcard", "Name the folder itself.")
    return fixed, wild


def _past_links(context: ActionContext, root: Path, *, follow_last: bool) -> Path:
    """Links that are the machine's, such as a ~/.cache on another disk, are followed.

    Those among the job's own files come from its source or from another entry, or mean something
    else in its container. They may not lead out.
    """
    job = Path(os.path.commonpath([context.workspace, context.private]))
    if not root.is_relative_to(job) or root == job:
        return Path(os.path.realpath(root))
    if follow_last:
        real = Path(os.path.realpath(root))
    else:
        real = Path(os.path.realpath(root.parent), root.name)
    if not real.is_relative_to(os.path.realpath(job)):
        raise RigrunError(
            f"a symbolic link leads from there to {real}", "Name that folder itself in `path`."
        )
    return real
