"""Copies of paths that only a container has, for rigrun's own actions, which run on the host."""

import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path

from rigrun.guest.containers import call
from rigrun.model.errors import RigrunError
from rigrun.process.containers.client import Engine

_PATIENCE = 6 * 3600.0


class Mirror:
    def __init__(self, engine: Engine, container: str, folder: Path, user: tuple[int, int]) -> None:
        self._user = user
        self.folder = folder
        self._engine = engine
        self._container = container
        self._fetched: list[Path] = []
        self._stamps: dict[Path, int] = {}

    def fetch(self, pattern: str) -> Path:
        """Copy out all that a path, or a pattern, may stand for."""
        fixed = re.sub(r"/[^/]*[*?\[].*", "", pattern).rstrip("/")
        if not fixed:
            hint = "Name a folder below the root, or keep the files in the workspace."
            raise RigrunError(f"'{pattern}' stands for the whole container", hint)
        copy = self.folder / fixed.lstrip("/")
        if not any(copy.is_relative_to(earlier) for earlier in self._fetched):
            self._send_changes()  # They may lie below it.
            shutil.rmtree(copy, ignore_errors=True)
            copy.parent.mkdir(parents=True, exist_ok=True)
            follow = [] if self._engine.is_podman else ["--follow-link"]  # Podman always does.
            words = ["cp", *follow, f"{self._container}:{fixed}", str(copy)]
            code, text = self._engine.attempt(*words, patience=_PATIENCE)
            if code and not re.search(r"(?i)no such|could not (be )?f(ou|i)nd", text):
                raise RigrunError(f"cannot copy {fixed} out of the container: {text}")
            self._fetched.append(copy)
            self._stamps |= {path: path.lstat().st_ctime_ns for path in _below(copy)}
        return self.folder / pattern.lstrip("/")

    def put_back(self) -> None:
        """Have the container take what the host has added or changed, and drop the copies."""
        if self._fetched:
            self._send_changes()
            self._fetched, self._stamps = [], {}
            shutil.rmtree(self.folder, ignore_errors=True)

    def _send_changes(self) -> None:
        def owned(member: tarfile.TarInfo) -> tarfile.TarInfo:
            (member.uid, member.gid), member.uname, member.gname = self._user, "", ""
            return member

        now = {path: path.lstat().st_ctime_ns for copy in self._fetched for path in _below(copy)}
        # A folder that was there keeps its owner and mode.
        changed = [
            path
            for path, stamp in now.items()
            if path not in self._stamps or (stamp != self._stamps[path] and not path.is_dir())
        ]
        self._stamps = now
        if not changed:
            return
        archive = self.folder.with_suffix(".tar")
        with tarfile.open(archive, "w") as tar:
            for path in changed:
                tar.add(path, str(path.relative_to(self.folder)), False, filter=owned)
        copy = [self._engine.program, "cp", "-", f"{self._container}:/"]
        argv = ["/bin/sh", "-c", 'exec "$@" < "$0"', str(archive), *copy]
        code, text = call(argv, self._engine.env, _PATIENCE)
        archive.unlink()
        if code:
            raise RigrunError(f"cannot copy an action's files into the container: {text}")


def _below(top: Path) -> Iterator[Path]:
    if os.path.lexists(top):
        yield top
    for parent, folders, files in os.walk(top) if not top.is_symlink() else ():
        yield from (Path(parent, name) for name in (*folders, *files))
