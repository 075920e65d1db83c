"""The entries of actions/cache: which there are, which one a key finds, and which have to go.

An entry is one file. It appears by a link, which fails if another job was first, and whoever has
it open can read on after its eviction. So nothing needs a lock.
"""

import hashlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from rigrun.model.errors import RigrunError
from rigrun.model.units import format_size
from rigrun.store import cache_format
from rigrun.store.cache_format import DamagedError, Header
from rigrun.store.cache_paths import Pattern, select
from rigrun.store.cache_unpacking import unpack
from rigrun.store.records import PARTIAL, aside, clear_abandoned


class Paths(Struct, frozen=True):
    """A `path` input, as one job sees it."""

    version: tuple[str, ...]  # Its lines, in a form that is the same in every job.
    patterns: tuple[Pattern, ...]
    folders: Mapping[str, bytes]  # The job's own folders by role, as its steps name them.


class Cache:
    """One repository's entries for one list of paths.

    `check` is called often, and stops the work by raising. Keys ignore case.
    """

    def __init__(
        self,
        home: Path,
        repository: str,
        paths: Paths,
        warn: Callable[[str], None],
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self._folder = home / "cache" / "v1"
        self._repository = repository
        self._paths = paths
        self._warn = warn
        self._check = check

    def restore(
        self, refs: Sequence[str], keys: Sequence[str], *, look_only: bool = False
    ) -> Header | None:
        """Restore the best entry that is sound. All keys are tried on a ref before the next ref."""
        for ref in dict.fromkeys(refs):
            headers = dict(self._entries(ref))
            for path in dict.fromkeys(p for key in keys for p in _ranked(headers, key.lower())):
                if self._restore(path, headers[path], look_only):
                    return headers[path]
        return None

    def save(self, ref: str, key: str, max_size: int, keep_free: int = 0) -> int | None:
        """The new entry's size, or None if the key is taken: an entry never changes."""
        path = self._folder / f"{self._prefix(ref)}{_digest(key.lower())}"
        if path.exists():
            return None
        found = select(self._paths.patterns, self._folder.parents[1], self._check)
        if not found:
            raise RigrunError("nothing is at its paths", "Relative paths start at the workspace.")
        self._folder.mkdir(parents=True, exist_ok=True)
        clear_abandoned(self._folder.glob(PARTIAL + "*"))
        size = sum(each.status.st_size for each in found if stat.S_ISREG(each.status.st_mode))
        _check_size(size, max_size)
        if size > (room := shutil.disk_usage(self._folder).free - keep_free):
            raise RigrunError(
                f"it takes {format_size(size)}, and the disk can spare {format_size(max(room, 0))}",
                "Free some space, or lower the setting `cache.max-size`.",
            )
        header = Header(cache_format.VERSION, self._repository, ref, key, time.time())
        with aside(self._folder) as partial:
            # Private, as some of the files in it may be.
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                cache_format.write_entry(file, header, found, self._paths.folders, self._check)
                size = file.tell()
            _check_size(size, max_size)
            _mark_used(partial)
            try:
                os.link(partial, path)
            except FileExistsError:
                return None
        self._evict(max_size)
        return size

    def _prefix(self, ref: str) -> str:
        return _digest(self._repository, ref, self._paths.version) + "-"

    def _entries(self, ref: str) -> Iterator[tuple[Path, Header]]:
        for path in self._folder.glob(self._prefix(ref) + "*"):
            try:
                with path.open("rb") as file:
                    header = cache_format.read_header(file)
            except FileNotFoundError:
                continue
            except DamagedError as error:
                self._discard(path, path.name, error)
                continue
            if header:
                yield path, header
            else:
                self._warn(f"The cache entry {path} is of a newer rigrun, and was passed over.")

    def _restore(self, path: Path, header: Header, look_only: bool) -> bool:
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return False
        with file:
            _mark_used(path)
            try:
                contents = cache_format.read_contents(file, self._check)
                if not look_only:
                    unpack(file, contents, self._paths.patterns, self._paths.folders, self._check)
            except DamagedError as error:
                self._discard(path, header.key, error)
                return False
        return True

    def _discard(self, path: Path, name: str, error: DamagedError) -> None:
        """That frees its key for a sound one."""
        path.unlink(missing_ok=True)
        self._warn(f"The cache entry '{name}' is damaged, and was removed: {error}.")

    def _evict(self, max_size: int) -> None:
        """The limit is for all repositories together."""
        entries = []
        for path in self._folder.glob("[!.]*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > max_size:
                path.unlink(missing_ok=True)


def _ranked(headers: Mapping[Path, Header], key: str) -> list[Path]:
    """The entry with that key, then those whose key starts with it, the newest first."""
    found = [path for path, header in headers.items() if header.key.lower().startswith(key)]
    return sorted(found, key=lambda path: (headers[path].key.lower() != key, -headers[path].saved))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _mark_used(path: Path) -> None:
    now = time.time_ns()  # The file system's own clock is too coarse to order entries by.
    with suppress(OSError):
        os.utime(path, ns=(now, now))


def _check_size(size: int, max_size: int) -> None:
    if size > max_size:
        raise RigrunError(
            f"it takes {format_size(size)}, and the whole cache may take {format_size(max_size)}",
            "Narrow `path`, or raise the setting `cache.max-size`.",
        )
