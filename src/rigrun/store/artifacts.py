"""Named sets of files that jobs pass on, within a run and to later ones.

A run's index names each artifact's manifest by digest, and a manifest names each file by digest.
Manifests and files are blobs, so an artifact travels to another machine as its digest alone.
"""

import fcntl
import functools
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Protocol, TypeAlias

import msgspec

from rigrun.model.errors import RigrunError
from rigrun.model.events import Artifact
from rigrun.store.artifact_names import check_name, check_path
from rigrun.store.blobs import Blobs
from rigrun.store.records import VersionedRecord, decode_record, read_record, write_record

VERSION = 1

IfExists: TypeAlias = Literal["fail", "replace", "merge"]


class File(msgspec.Struct, frozen=True):
    path: str
    digest: str
    size: int
    executable: bool


class Manifest(VersionedRecord, frozen=True):
    files: tuple[File, ...]  # By path, so that the same files give the same digest.


class Index(VersionedRecord, frozen=True):
    repository: str
    artifacts: tuple[Artifact, ...]  # Oldest first.


class ArtifactOrigin(Protocol):
    """The machine that has a run's index, for a job on another. `check` may stop a transfer."""

    def index(self, run: int) -> Index | None: ...

    def bring(self, digests: Iterable[str], check: Callable[[], None]) -> None:
        """Put these in this machine's blobs, as far as the other has them."""

    def enter(
        self,
        repository: str,
        name: str,
        files: Mapping[str, File],
        if_exists: IfExists,
        check: Callable[[], None],
    ) -> Artifact:
        """As Artifacts.enter, for files in this machine's blobs."""

    def withdraw(self, artifact: Artifact) -> None: ...


class Artifacts:
    """One run's artifacts. `check` is called often, and stops the work by raising."""

    def __init__(
        self,
        home: Path,
        run: int,
        check: Callable[[], None] = lambda: None,
        origin: ArtifactOrigin | None = None,
    ) -> None:
        self.blobs = Blobs(home, check)
        self._run = run
        self._check = check
        self._origin = origin
        self._folder = home / "artifacts" / str(run)

    def index(self) -> Index | None:
        """None until the run has uploaded something."""
        if self._origin:
            return self._origin.index(self._run)
        return read_record(self._folder / "index.json", Index, VERSION)

    def upload(
        self, repository: str, name: str, paths: Mapping[str, Path], if_exists: IfExists = "fail"
    ) -> Artifact:
        """Store files, given by their paths in the artifact. Readers see all of them or none."""
        check_name(name)
        for path in paths:
            check_path(path)
        # Checked again under the lock; this only saves copying gigabytes in vain.
        self._others_and_namesake(name, if_exists)
        self.blobs.clear_abandoned()
        try:
            files = {path: self._store(path, source) for path, source in paths.items()}
            if self._origin:
                return self._origin.enter(repository, name, files, if_exists, self._check)
            return self.enter(repository, name, files, if_exists)
        except OSError as error:
            raise RigrunError(
                f"cannot store artifact '{name}': {error}",
                "Check that its files are readable, and that rigrun's home folder has free space.",
            ) from error

    def combine(self, repository: str, name: str, files: Mapping[str, File]) -> Artifact:
        """Make a new artifact of files that the run's other artifacts have."""
        check_name(name)
        if self._origin:
            return self._origin.enter(repository, name, files, "fail", self._check)
        return self.enter(repository, name, files, "fail")

    def enter(
        self, repository: str, name: str, files: Mapping[str, File], if_exists: IfExists
    ) -> Artifact:
        """The end of an upload: the files are among the blobs."""
        with self._locked():
            others, old = self._others_and_namesake(name, if_exists)
            # At random, so that it is unique across runs and machines with no counter.
            number = int.from_bytes(os.urandom(5)) + 1
            if old and if_exists == "merge":
                return self._enter(repository, others, old.id, name, files, self.files(old))
            return self._enter(repository, others, number, name, files)

    def withdraw(self, artifact: Artifact) -> None:
        """Take it off the run's list, unless another upload has changed it since."""
        if self._origin:
            self._origin.withdraw(artifact)
            return
        with self._locked():
            if index := self.index():
                rest = tuple(each for each in index.artifacts if each != artifact)
                write_record(self._folder / "index.json", Index(VERSION, index.repository, rest))

    def adopt(self, repository: str, artifact: Artifact, earlier: Collection[int]) -> Artifact:
        """Take over one upload of another run, without copying a file.

        It replaces a namesake whose id is another of the `earlier` ones, and merges with any other.
        """
        files = {file.path: file for file in self.files(_part_of(artifact))}
        with self._locked():
            others, old = self._others_and_namesake(artifact.name, "merge")
            if old and (old.id == artifact.id or old.id not in earlier):
                return self._enter(repository, others, old.id, old.name, files, self.files(old))
            return self._enter(repository, others, artifact.id, artifact.name, files)

    def is_whole(self, artifact: Artifact) -> bool:
        """Whether `adopt` would find all of its files."""
        return all(self.blobs.renew(file.digest) for file in self.files(_part_of(artifact)))

    def files(self, artifact: Artifact) -> tuple[File, ...]:
        if self._origin:
            self._origin.bring([artifact.digest], self._check)
        data = self.blobs.read_bytes(artifact.digest, f"artifact '{artifact.name}'")
        return decode_record(data, Manifest, VERSION, self.blobs.path(artifact.digest)).files

    def download(self, artifact: Artifact, target: Path, *, own_folder: bool = False) -> None:
        """Copy an artifact's files into `target`, or into a folder of its name there."""
        check_name(artifact.name)
        top = Path(os.path.realpath(target))
        base = top / artifact.name if own_folder else top
        files = self.files(artifact)
        try:
            if self._origin:
                self._origin.bring([file.digest for file in files], self._check)
            real_path = functools.cache(os.path.realpath)  # Thousands of files may share a folder.
            for file in files:
                check_path(file.path)
                path = f"{base}/{file.path}"
                # A link in the place of the file itself is replaced, not followed.
                real = real_path(os.path.dirname(path))
                if not os.path.join(real, "").startswith(os.path.join(top, "")):
                    raise RigrunError(
                        f"'{file.path}' of artifact '{artifact.name}' would be written outside "
                        f"{target}, because {os.path.dirname(path)} leads to {real}",
                        "Remove the symbolic link, or download to another path.",
                    )
                label = f"'{file.path}' of artifact '{artifact.name}'"
                self.blobs.copy_out(file.digest, path, label, executable=file.executable)
        except OSError as error:
            raise RigrunError(
                f"cannot put artifact '{artifact.name}' in {target}: {error}",
                "Check that nothing there is in the way, and that the disk has free space.",
            ) from error

    def _enter(
        self,
        repository: str,
        others: list[Artifact],
        id: int,
        name: str,
        given: Mapping[str, File],
        below: Sequence[File] = (),
    ) -> Artifact:
        files = {file.path: file for file in below} | dict(given)
        size, part = sum(file.size for file in files.values()), self._list(given) if below else ""
        artifact = Artifact(id, name, self._list(files), len(files), size, part)
        write_record(self._folder / "index.json", Index(VERSION, repository, (*others, artifact)))
        return artifact

    def _list(self, files: Mapping[str, File]) -> str:
        manifest = Manifest(VERSION, tuple(files[path] for path in sorted(files)))
        return self.blobs.put_bytes(msgspec.json.encode(manifest))

    def _others_and_namesake(
        self, name: str, if_exists: IfExists
    ) -> tuple[list[Artifact], Artifact | None]:
        index = self.index()
        by_name = {artifact.name: artifact for artifact in index.artifacts} if index else {}
        old = by_name.pop(name, None)
        if old and if_exists == "fail":
            raise RigrunError(
                f"this run already has an artifact named '{name}'",
                "Give each upload its own name, in a matrix by adding the matrix values, "
                "or set `overwrite: true`.",
            )
        return list(by_name.values()), old

    def _store(self, path: str, source: Path) -> File:
        with open(source, "rb", buffering=0) as stream:
            executable = bool(os.fstat(stream.fileno()).st_mode & stat.S_IXUSR)
            return File(path, *self.blobs.put(stream), executable)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _part_of(artifact: Artifact) -> Artifact:
    return msgspec.structs.replace(artifact, digest=artifact.part or artifact.digest)
