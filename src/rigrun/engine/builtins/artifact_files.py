"""Moves files between a job and its run's artifacts, for actions and tasks alike."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from rigrun.engine.builtins.context import ActionContext, warn
from rigrun.model.errors import RigrunError
from rigrun.model.events import Artifact
from rigrun.model.globs import find_files, search_roots
from rigrun.model.units import counted, format_size
from rigrun.process.sandbox import Unreachable
from rigrun.store.artifacts import Artifacts, IfExists
from rigrun.workflow.commands import Print


def open_store(context: ActionContext) -> Artifacts:
    return Artifacts(context.home, context.run.id, context.stop_if_asked, context.origin)


def find(
    context: ActionContext, patterns: Sequence[str], base: Path, *, hidden: bool = True
) -> list[Path]:
    """As globs.find_files, with all paths as steps call them."""
    roots = search_roots(patterns, base)

    def locate(path: str) -> Path:
        try:
            return context.host_path(path)
        except Unreachable as error:
            if Path(path) in roots:
                raise
            warn(context, f"{path} is left out: {error.problems[0].message}.")
            return Path(os.devnull)

    return find_files(patterns, base, hidden=hidden, check=context.stop_if_asked, locate=locate)


def upload(
    context: ActionContext,
    store: Artifacts,
    name: str,
    files: Mapping[str, Path],
    if_exists: IfExists,
    retention_days: int = 0,
) -> Artifact:
    """`files` has what steps call each file, by its path in the artifact."""
    refuse_secret_name(context, name)
    paths = {inside: context.host_path(str(path)) for inside, path in files.items()}
    artifact = store.upload(context.run.source.repository, name, paths, if_exists)
    report_upload(context, artifact, retention_days)
    return artifact


def refuse_secret_name(context: ActionContext, name: str) -> None:
    if context.holds_secret(name):
        raise RigrunError(
            f"the artifact name '{name}' holds a secret, and names are stored unmasked",
            "Choose a name without it.",
        )


def report_upload(context: ActionContext, artifact: Artifact, retention_days: int) -> None:
    context.announce(artifact, retention_days)
    amount = _amount(artifact.files, artifact.size)
    context.apply(Print(f"Uploaded artifact '{artifact.name}' ({amount})"))


def download(
    context: ActionContext, store: Artifacts, artifact: Artifact, path: str, *, own_folder: bool
) -> None:
    target = context.host_path(path, writing=True)
    base, files = artifact.name if own_folder else "", store.files(artifact)
    for name in {os.path.dirname(file.path) for file in files}:
        _refuse_hidden(context, str(Path(path, base, name)), Path(target, base, name))
    store.download(artifact, target, own_folder=own_folder)
    amount = _amount(len(files), sum(file.size for file in files))
    place = context.step_path(target / base)
    context.apply(Print(f"Downloaded artifact '{artifact.name}' ({amount}) to {place}"))


def _amount(files: int, size: int) -> str:
    return f"{counted(files, 'file')}, {format_size(size)}"


def _refuse_hidden(context: ActionContext, inside: str, folder: Path) -> None:
    """What the host writes below a mount point, the container never sees."""
    if os.path.realpath(context.host_path(inside, writing=True)) != os.path.realpath(folder):
        raise RigrunError(
            f"some of the files belong in {inside}, which is on another volume than `path`",
            "Download them to another folder, and move them in a script.",
        )
