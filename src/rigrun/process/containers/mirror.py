"""Copies of paths that only a container has, for rigrun's own actions, which run on the host."""

import os
import re
import shutil
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from rigrun.model.errors import RigrunError
from rigrun.process.containers.client import Engine

_PATIENCE = 6 * 3600.0


class Mirror:
    def __init__(self, engine: Engine, container: str, folder: Path) -> None:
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

    def put_back(self, owner: tuple[int, int], unpack: Callable[[Path], None]) -> None:
        """Have the container take what the host has added or changed, and drop the copies."""

        def owned(member: tarfile.TarInfo) -> tarfile.TarInfo:
            (member.uid, member.gid), member.uname, member.gname = owner, "", ""
            return member

        if not self._fetched:
            return
        changed = [
            path
            for copy in self._fetched
            for path in _below(copy)
            if path not in self._stamps
            or (not path.is_dir() and path.lstat().st_ctime_ns != self._stamps[path])
        ]
        if changed:
            archive = self.folder.with_suffix(".tar")
            with tarfile.open(archive, "w") as tar:
                for path in changed:
                    tar.add(path, str(path.relative_to(self.folder)), False, filter=owned)
            unpack(archive)
            archive.unlink()
        self._fetched, self._stamps = [], {}
        shutil.rmtree(self.folder, ignore_errors=True)


def _below(top: Path) -> Iterator[Path]:
    if os.path.lexists(top):
        yield top
    for parent, folders, files in os.walk(top) if not top.is_symlink() else ():
        yield from (Path(parent, name) for name in (*folders, *files))
