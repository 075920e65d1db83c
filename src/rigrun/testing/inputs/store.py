"""The passes of earlier runs, in one SQLite file. docs/reference/storage.md has the tables."""

import contextlib
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from rigrun.model.errors import RigrunError
from rigrun.model.events import TestOutcome
from rigrun.testing.inputs.facts import Fact, pack, unpack
from rigrun.testing.inputs.fingerprints import Digests
from rigrun.workspace.kernel_caches import TEST_PASSES

FOLDER = "test-passes"
FILE = "v1.sqlite"

_TABLES = """
CREATE TABLE IF NOT EXISTS passes (
    name TEXT, id TEXT, project TEXT, used REAL, data BLOB, PRIMARY KEY (name, id));
CREATE TABLE IF NOT EXISTS blobs (id TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS digests (path BLOB PRIMARY KEY, stamp TEXT, digest TEXT) WITHOUT ROWID;
"""
_MOST_FOR_A_FILE = 8  # Each branch and each set of arguments may have its own.
_MOST_BYTES = 256 << 20
_MOST_DIGESTS = 50_000
_PATIENCE = 10.0  # For another run that is writing.
_DAMAGE = (zlib.error, msgspec.DecodeError, TypeError)


class StoredTest(Struct, frozen=True, array_like=True):
    id: str
    outcome: TestOutcome
    seconds: float
    message: str
    line: int | None
    properties: tuple[tuple[str, str], ...]


class WholeRun(Struct, frozen=True):
    """What pytest found and judged, so that a run with nothing to do need not start it."""

    root: str
    unselected: list[tuple[str, int]]  # The files that -k or -m left out, and their tests.
    junit: str
    is_verbose: bool
    is_quiet: bool
    passes: list[tuple[str, str]] = []  # The name and id of each file's.


class Pass(Struct, frozen=True, kw_only=True):
    key: dict[str, str]  # How it was run: digests, by what a user would call each part.
    groups: tuple[str, ...]
    reflection: frozenset[str] = frozenset()
    checkout: str = ""  # The project's folder when it ran, as `storable` writes it.
    doubt: str = ""  # If it cannot be reused. It is kept only to say so.
    has_failed: bool = False
    run: int = 0
    file: str = ""
    environment: str = ""
    deselected: int = 0
    tests: tuple[StoredTest, ...] = ()
    whole_run: WholeRun | None = None


def folder_of(home: Path, environ: Mapping[str, str]) -> Path:
    return Path(environ.get(TEST_PASSES) or home / FOLDER)


class PassStore:
    """For one thread at a time. A damaged row reads as missing. It raises RigrunError."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._connection: sqlite3.Connection | None = None
        self._digests: Digests = {}

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def passes(self, name: str, project: str) -> Iterator[tuple[str, Pass]]:
        """With their ids, and the likeliest to fit first."""
        order = "ORDER BY project = ? DESC, used DESC"
        for id, data in self._rows(f"id, data FROM passes WHERE name = ? {order}", name, project):
            with contextlib.suppress(*_DAMAGE):
                yield id, unpack(data, Pass)

    def find(self, name: str, id: str) -> Pass | None:
        with contextlib.suppress(*_DAMAGE):
            for (data,) in self._rows("data FROM passes WHERE name = ? AND id = ?", name, id):
                return unpack(data, Pass)
        return None

    def facts(self, group: str) -> list[Fact] | None:
        with contextlib.suppress(*_DAMAGE):
            for (data,) in self._rows("data FROM blobs WHERE id = ?", group):
                return unpack(data, list[Fact])
        return None

    def text(self, fingerprint: str) -> bytes | None:
        """Of a source file."""
        with contextlib.suppress(*_DAMAGE):
            for (data,) in self._rows("data FROM blobs WHERE id = ?", fingerprint):
                return zlib.decompress(data)
        return None

    def has_blob(self, id: str) -> bool:
        return bool(self._rows("1 FROM blobs WHERE id = ?", id))

    def digests(self) -> Digests:
        rows = self._rows("path, stamp, digest FROM digests WHERE typeof(path) = 'blob'")
        self._digests = {os.fsdecode(path): (stamp, digest) for path, stamp, digest in rows}
        return dict(self._digests)

    def save_digests(self, digests: Digests) -> None:
        if new := [(os.fsencode(p), *e) for p, e in digests.items() if self._digests.get(p) != e]:
            with self._transaction() as db:
                if len(digests) > _MOST_DIGESTS:  # Most are then of jobs' folders, which are gone.
                    db.execute("DELETE FROM digests")
                db.executemany("REPLACE INTO digests VALUES (?, ?, ?)", new)

    def save(
        self,
        project: str,
        passes: Mapping[tuple[str, str], Pass],
        blobs: Mapping[str, bytes],
        reused: Iterable[tuple[str, str]],
        wrong: Iterable[tuple[str, str]],
    ) -> None:
        """Passes go by their name and id."""
        now = time.time()
        with self._transaction() as db:
            db.executemany("DELETE FROM passes WHERE name = ? AND id = ?", wrong)
            db.executemany("REPLACE INTO blobs VALUES (?, ?)", blobs.items())
            rows = [(*names, project, now, pack(each)) for names, each in passes.items()]
            db.executemany("REPLACE INTO passes VALUES (?, ?, ?, ?, ?)", rows)
            db.executemany(
                "UPDATE passes SET used = ? WHERE name = ? AND id = ?", ((now, *e) for e in reused)
            )
            db.executemany(
                "DELETE FROM passes WHERE rowid IN (SELECT rowid FROM passes"
                " WHERE name = ? AND project = ? ORDER BY used DESC LIMIT -1 OFFSET ?)",
                ((name, project, _MOST_FOR_A_FILE) for name, _ in passes),
            )
        while self.path.stat().st_size > _MOST_BYTES and (times := self._rows("used FROM passes")):
            self.forget_before(sorted(times)[len(times) // 2][0])

    def count_before(self, moment: float) -> int:
        return len(self._rows("1 FROM passes WHERE used <= ?", moment))

    def forget_before(self, moment: float) -> None:
        """Removes the passes that were last used by then, and all that only they needed."""
        with self._transaction() as db:
            db.execute("DELETE FROM passes WHERE used <= ?", [moment])
            groups: set[str] = set()
            for (data,) in db.execute("SELECT data FROM passes"):
                with contextlib.suppress(*_DAMAGE):
                    groups.update(unpack(data, Pass).groups)
            texts = {fact.fingerprint for each in groups for fact in self.facts(each) or ()}
            unneeded = {id for (id,) in db.execute("SELECT id FROM blobs")} - groups - texts
            db.executemany("DELETE FROM blobs WHERE id = ?", ([id] for id in unneeded))
            db.execute("DELETE FROM digests")
        with self._database() as db:
            db.execute("VACUUM")

    def _rows(self, query: str, *values: object) -> list[tuple]:  # type: ignore[type-arg]
        if not (self._connection or self.path.exists()):
            return []
        with self._database() as db:
            return db.execute(f"SELECT {query}", values).fetchall()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._database() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            if not self._connection:
                # It holds the project's source.
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._connection = sqlite3.connect(
                    self.path, _PATIENCE, isolation_level=None, check_same_thread=False
                )
                # A power cut may then damage the file, which costs only one full run.
                self._connection.executescript(f"PRAGMA synchronous = OFF; {_TABLES}")
            yield self._connection
        except (sqlite3.Error, OSError) as error:
            self.close()
            code = getattr(error, "sqlite_errorcode", None)
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                self.path.unlink(missing_ok=True)
                raise RigrunError(
                    f"{self.path} was damaged, so rigrun starts a new one: {error}"
                ) from error
            raise RigrunError(f"cannot use {self.path}: {error}") from error
