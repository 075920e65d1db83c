"""Small versioned JSON files that a reader sees whole or not at all."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from rigrun.model.errors import RigrunError
from rigrun.model.files import remove_path

PARTIAL = ".partial-"  # Starts the name of what is still being written.
ABANDONED_AFTER = 6 * 3600  # Seconds without a write.


class VersionedRecord(msgspec.Struct, frozen=True):
    version: int


Record = TypeVar("Record", bound=VersionedRecord)


@contextmanager
def aside(folder: Path, kind: str = "") -> Iterator[Path]:
    """An unused name in a folder. Whatever still has that name at the end is removed."""
    with name_aside(str(folder), kind) as path:
        yield Path(path)


@contextmanager
def name_aside(folder: str, kind: str = "") -> Iterator[str]:
    """As `aside`, for callers that write so many files that Path objects would slow them down."""
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    path = f"{folder}/{PARTIAL}{kind}{os.urandom(8).hex()}"
    try:
        yield path
    finally:
        with suppress(FileNotFoundError):
            os.unlink(path)


def clear_abandoned(partials: Iterable[Path]) -> None:
    """Remove the half-written files and folders that killed processes have left."""
    for path in partials:
        with suppress(OSError):  # It was finished meanwhile.
            if time.time() - path.stat().st_mtime > ABANDONED_AFTER:
                remove_path(path)


def renew(path: Path | str) -> bool:
    """Note a use in the file's time, by which gc clears what is old. False if it is gone."""
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    return True


def write_whole(path: Path, data: bytes) -> None:
    with aside(path.parent) as partial:
        partial.write_bytes(data)
        partial.replace(path)


def write_record(path: Path, record: VersionedRecord) -> None:
    write_whole(path, msgspec.json.encode(record))


def read_record(path: Path, kind: type[Record], newest: int) -> Record | None:
    """The record in a file, or None if there is no such file."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    return decode_record(data, kind, newest, path)


def decode_record(data: bytes, kind: type[Record], newest: int, path: Path) -> Record:
    try:
        # The version comes first, because a newer record need not have today's fields.
        version = msgspec.json.decode(data, type=VersionedRecord).version
        if version > newest:
            raise RigrunError(
                f"{path} has format version {version}, and this rigrun reads up to {newest}",
                "Upgrade rigrun, or set RIGRUN_HOME to another folder.",
            )
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RigrunError(f"{path} is damaged: {error}", "Delete it and run again.") from error
