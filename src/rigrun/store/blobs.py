"""Files kept by their SHA-256. Each is checked whenever it is read out."""

import fcntl
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

from rigrun.model.errors import RigrunError
from rigrun.process.output.pipes import write_all
from rigrun.store.records import PARTIAL, aside, clear_abandoned, name_aside, renew

_CHUNK = 1 << 20
_FICLONE = 0x40049409
_DIGEST = re.compile("[0-9a-f]{64}")


class Blobs:
    """`check` is called between chunks, and stops a long copy by raising."""

    def __init__(self, home: Path, check: Callable[[], None] = lambda: None) -> None:
        self._folder = home / "blobs" / "v1"
        self._check = check

    def path(self, digest: str) -> Path:
        return Path(self._place(digest))

    def _place(self, digest: str) -> str:
        """As `path`. For a small file, making a few Path objects takes as long as the copy."""
        if not _DIGEST.fullmatch(digest):
            raise RigrunError(f"'{digest}' is not a SHA-256 digest")
        return f"{self._folder}/{digest[:2]}/{digest}"

    def put(self, source: BinaryIO) -> tuple[str, int]:
        """Store a stream; return its digest and size."""
        with self._copy(source, str(self._folder), 0o444) as (partial, digest, size):
            self.keep(partial, digest)
        return digest, size

    def aside(self, kind: str = "") -> AbstractContextManager[Path]:
        """Where to write a file for `keep`."""
        return aside(self._folder, kind)

    def keep(self, partial: Path | str, digest: str) -> None:
        if not self.holds(digest):
            path = self._place(digest)
            try:
                os.replace(partial, path)
            except FileNotFoundError:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.replace(partial, path)

    def partials(self, kind: str = "") -> Iterator[Path]:
        return self._folder.glob(f"{PARTIAL}{kind}*")

    def holds(self, digest: str) -> bool:
        """Whether it has a sound copy, which then counts as just uploaded."""
        return self._is_sound(digest) and self.renew(digest)

    def renew(self, digest: str) -> bool:
        """False if it is gone. gc spares a recent blob, which a record is about to name."""
        return renew(self._place(digest))

    def clear_abandoned(self) -> None:
        clear_abandoned(self.partials())

    def verify(self, digest: str, label: str) -> None:
        """For a caller that reads the blob by its path."""
        with self._open(digest, label) as blob:
            if self._hash(blob)[0] != digest:
                raise self._corrupt(digest, label)

    def put_bytes(self, data: bytes) -> str:
        return self.put(io.BytesIO(data))[0]

    def read_bytes(self, digest: str, label: str) -> bytes:
        with self._open(digest, label) as blob:
            data = blob.read()
        if hashlib.sha256(data).hexdigest() != digest:
            raise self._corrupt(digest, label)
        return data

    def copy_out(
        self, digest: str, target: Path | str, label: str, *, executable: bool = False
    ) -> None:
        """Put a copy at `target`, replacing any file or link there. `label` names it in errors."""
        folder, mode = os.path.dirname(target) or ".", 0o777 if executable else 0o666
        with self._open(digest, label) as blob, self._copy(blob, folder, mode) as copy:
            partial, copied, _ = copy
            if copied != digest:
                raise self._corrupt(digest, label)
            os.replace(partial, target)

    def _open(self, digest: str, label: str) -> BinaryIO:
        try:
            return open(self._place(digest), "rb", buffering=0)
        except FileNotFoundError:
            raise RigrunError(
                f"{label} is missing from the store: there is no {self.path(digest)}",
                "Run the job that uploaded it again.",
            ) from None

    def _corrupt(self, digest: str, label: str) -> RigrunError:
        return RigrunError(
            f"{label} is corrupt in the store: {self.path(digest)} does not match its SHA-256",
            "Run the job that uploaded it again, which repairs the store, and check the disk.",
        )

    @contextmanager
    def _copy(self, source: BinaryIO, folder: str, mode: int) -> Iterator[tuple[str, str, int]]:
        """Copy to a name aside in a folder, and give that name with the digest and the size.

        The digest is the copy's, even if the source is still changing.
        """
        with name_aside(folder) as partial:
            descriptor = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
            with open(descriptor, "r+b", buffering=0) as copy:
                hashed = self._hash(copy) if reflink(source, copy) else self._hash(source, copy)
            yield partial, *hashed

    def _is_sound(self, digest: str) -> bool:
        try:
            with open(self._place(digest), "rb", buffering=0) as blob:
                return self._hash(blob)[0] == digest
        except FileNotFoundError:
            return False

    def _hash(self, source: BinaryIO, copy: BinaryIO | None = None) -> tuple[str, int]:
        digest, size = hashlib.sha256(), 0
        while True:
            self._check()
            chunk = source.read(_CHUNK)
            if not chunk:
                return digest.hexdigest(), size
            digest.update(chunk)
            size += len(chunk)
            if copy:
                write_all(copy.fileno(), chunk)


def reflink(source: BinaryIO, target: BinaryIO) -> bool:
    """Have an empty file share another's blocks until either is written, where that is possible."""
    try:
        return source.tell() == 0 and fcntl.ioctl(target, _FICLONE, source.fileno()) == 0
    except OSError:
        return False
