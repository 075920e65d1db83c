"""Tells whether a work tree is as it was at another time, without storing or reading its files."""

import os
from pathlib import Path

from rigrun.model.errors import RigrunError
from rigrun.model.files import work_tree_top
from rigrun.process.commands import capture
from rigrun.process.limits import start_thread
from rigrun.workspace.git.command import Git, all_but, fields
from rigrun.workspace.git.repository import git_folders
from rigrun.workspace.shared_caches import key_of

# In `git status --porcelain=v2`, how many fields come before the path in each kind of entry.
_FIELDS_BEFORE_PATH = {"?": 1, "1": 8, "u": 10}


def fingerprint(top: Path, home: Path) -> str:
    """Of HEAD, and of the size and time of each file that differs from it. Empty if git fails."""
    try:
        if not (folders := git_folders(top)):
            return ""
        git = Git.isolated(capture, top, os.environ).with_env(
            GIT_DIR=str(folders.own),
            GIT_WORK_TREE=str(top),
            GIT_OPTIONAL_LOCKS="0",  # Or `git status` would refresh the index.
            GIT_ALLOW_PROTOCOL="none",
        )
        status = git(
            *("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
            *("--untracked-files=all", *all_but(home, top)),
        )
    except (RigrunError, OSError):
        return ""
    parts: list[object] = []
    for entry in fields(status):
        if entry.startswith("# branch.oid"):
            parts.append(entry)
        elif count := _FIELDS_BEFORE_PATH.get(entry[0]):
            path = top / entry.split(" ", count)[-1]
            if "__pycache__" not in path.parts:  # Running the tests writes these.
                parts.append((entry, _stamp(path)))
    return key_of(*parts)


class EarlyFingerprint:
    """Asks git about the work tree around `folder` on a thread, while the caller goes on."""

    def __init__(self, folder: Path, home: Path) -> None:
        self._top, self._home, self._value = work_tree_top(folder), home, ""
        self._thread = start_thread(self._take, "fingerprint")

    def _take(self) -> None:
        self._value = fingerprint(self._top, self._home) if self._top else ""

    def wait(self) -> None:
        """Until git is done. It opens the files whose times it cannot trust."""
        self._thread.join()

    def of(self, top: Path) -> str:
        """The work may have turned out to be in another work tree."""
        if top != self._top:
            return fingerprint(top, self._home)
        self.wait()
        return self._value


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
