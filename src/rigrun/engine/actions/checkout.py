"""actions/checkout."""

import hashlib
import os
import re
import shutil
from pathlib import Path

from rigrun.engine.actions.context import Action, ActionContext, flag
from rigrun.guest.borrowers import BORROWERS
from rigrun.model.errors import RigrunError
from rigrun.workflow.commands import AddMask, Annotate, Print, SetOutput
from rigrun.workspace import credentials, urls
from rigrun.workspace.checkout import Checkout, Options
from rigrun.workspace.clone import Target
from rigrun.workspace.credentials import Setting
from rigrun.workspace.git import Git
from rigrun.workspace.sources import open_store


def perform(context: ActionContext) -> None:
    folder = _folder(context)
    # By folder, so that a later checkout there replaces the credentials of an earlier one.
    secrets = context.private / f"checkout-{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
    persist = flag(context, "persist-credentials", True)
    try:
        shutil.rmtree(secrets, ignore_errors=True)
        target = _check_out(context, folder, secrets, persist)
    except OSError as error:
        raise RigrunError(
            f"cannot check out into {folder}: {error}",
            "Check that nothing there is in the way, and that the disk has free space.",
        ) from error
    finally:
        if not persist:
            shutil.rmtree(secrets, ignore_errors=True)

    source = context.run.source
    what = f"{target.ref} at {target.commit[:12]}" if target.ref else target.commit[:12]
    dirty = ", with uncommitted changes" if target.commit == source.commit != source.head else ""
    context.apply(Print(f"Checked out {what}{dirty}"))
    context.apply(SetOutput("ref", target.ref and context.inputs.get("ref", target.ref)))
    context.apply(SetOutput("commit", target.commit))


def _check_out(context: ActionContext, folder: Path, secrets: Path, persist: bool) -> Target:
    inputs, source = context.inputs, context.run.source
    repository = inputs.get("repository", source.repository)
    server = inputs.get("github-server-url", source.server_url).rstrip("/")
    server = urls.shareable(server, context.workspace)
    own = repository.lower() == source.repository.lower() and (
        "github-server-url" not in inputs
        or urls.host(server) in (urls.host(source.server_url), urls.host(source.origin))
    )
    if not own and not re.fullmatch(r"(?!\.\.?/)[\w.-]+/(?!\.\.?$)[\w.-]+", repository):
        raise RigrunError(f"input 'repository' must be owner/name, not '{repository}'")

    git = Git.isolated(context.call, context.workspace, context.env)
    store = open_store(context.home, source.store) if own else None
    if store and "token" not in inputs and (login := credentials.origin_login(git, store)):
        git = git.with_config(*_sign_in(context, source.origin, login))
    settings = _settings(context, server, secrets)
    include = ""
    if settings and persist:
        # Outside the workspace, so that an upload of the workspace does not carry them.
        credentials.save(secrets / "config", settings)
        include = context.step_path(secrets / "config")
    if "ssh-key" not in inputs and ("token" in inputs or not urls.is_ssh(source.origin)):
        # For submodules. Someone whose origin uses SSH, and who gave no token, has a key for them.
        settings.append((f"url.{server}/.insteadOf", f"git@{urls.host(server)}:"))

    checkout = Checkout(
        git.with_config(*settings),
        _options(context, include),
        warn=lambda message: context.apply(Annotate("warning", message)),
    )
    ref = inputs.get("ref", "")
    if store:
        return checkout.own(folder, source, store, ref)
    if "ssh-key" in inputs and urls.host(server):
        url = f"{inputs.get('ssh-user', 'git')}@{urls.host(server)}:{repository}.git"
        return checkout.fetch(folder, url, ref)
    return checkout.fetch(folder, f"{server}/{repository}", ref)


def _folder(context: ActionContext) -> Path:
    path = context.inputs.get("path", ".")
    folder = Path(os.path.realpath(context.host_path(path, follow=False)))
    if not folder.is_relative_to(os.path.realpath(context.workspace)):
        raise RigrunError(
            f"input 'path' must stay inside the workspace, but '{path}' leads to {folder}",
            "Use a relative path without '..' or symbolic links.",
        )
    return folder


def _settings(context: ActionContext, server: str, secrets: Path) -> list[Setting]:
    inputs = context.inputs
    settings = []
    if "token" in inputs:
        context.apply(AddMask(inputs["token"]))
        settings += _sign_in(context, server + "/", f"x-access-token:{inputs['token']}")
    if "ssh-key" in inputs:
        hosts, strict = inputs.get("ssh-known-hosts", ""), flag(context, "ssh-strict", True)
        settings += credentials.ssh_settings(secrets, inputs["ssh-key"], hosts, strict)
    return settings


def _sign_in(context: ActionContext, url: str, login: str) -> list[Setting]:
    encoded = credentials.encode(login)
    context.apply(AddMask(encoded))
    return credentials.http_settings(url, encoded)


def _options(context: ActionContext, include: str) -> Options:
    inputs = context.inputs
    depth = inputs.get("fetch-depth", "1")
    if not re.fullmatch("-?[0-9]{1,10}", depth):
        raise RigrunError(
            f"input 'fetch-depth' must be a whole number, not '{depth}'", "0 gives all history."
        )
    submodules = inputs.get("submodules", "false").lower()
    if submodules not in ("false", "true", "recursive"):
        raise RigrunError(
            f"input 'submodules' must be true, false or recursive, not '{inputs['submodules']}'"
        )
    sparse = (line.strip() for line in inputs.get("sparse-checkout", "").split("\n"))
    return Options(
        depth=max(0, int(depth)),
        tags=flag(context, "fetch-tags", False),
        clean=flag(context, "clean", True),
        lfs=flag(context, "lfs", False),
        submodules=submodules != "false",
        recursive=submodules == "recursive",
        sparse=tuple(filter(None, sparse)),
        cone=flag(context, "sparse-checkout-cone-mode", True),
        filter=inputs.get("filter", ""),
        include=include,
        spared=tuple(context.mount_points),
        borrowers=context.private / BORROWERS,
    )


ACTION = Action(
    perform,
    inputs=frozenset(
        {
            "clean",
            "fetch-depth",
            "fetch-tags",
            "filter",
            "github-server-url",
            "lfs",
            "path",
            "persist-credentials",
            "ref",
            "repository",
            "sparse-checkout",
            "sparse-checkout-cone-mode",
            "ssh-key",
            "ssh-known-hosts",
            "ssh-strict",
            "ssh-user",
            "submodules",
            "token",
            "allow-unsafe-pr-checkout",  # A local run is not started by a fork's pull request.
            "set-safe-directory",  # Steps run as the user who owns the checkout.
            "show-progress",
        }
    ),
)
