"""What each file took before: its seconds, and its peak GPU memory."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from rigrun.store.records import Versioned, read_record, write_whole

VERSION = 1
_PIN_AGE = 30 * 86400  # As long as a CI run can be run again.


class Taken(Struct, frozen=True, omit_defaults=True):
    seconds: float
    gpu_memory: int | None = None


class Durations(Versioned, frozen=True):
    files: dict[str, Taken]


def own_file(home: Path, root: Path, environ: Mapping[str, str]) -> Path:
    """In CI the checkout's folder changes from job to job, and the repository does not."""
    workspace, repository = environ.get("GITHUB_WORKSPACE"), environ.get("GITHUB_REPOSITORY")
    project = str(root)
    if workspace and repository and root.is_relative_to(workspace):
        project = f"{repository}:{root.relative_to(workspace)}"
    return home / "durations" / f"{hashlib.sha256(os.fsencode(project)).hexdigest()[:20]}.json"


def pinned(path: Path, environ: Mapping[str, str]) -> Path:
    """The file as the first shard of this CI run found it, so that all shards split alike."""
    run = environ.get("GITHUB_RUN_ID", "")
    if not run.isdecimal():
        return path
    pin = path.with_suffix(f".{run}.pin")
    with _locked(path):
        for old in path.parent.glob("*.pin"):
            with contextlib.suppress(OSError):
                if time.time() - old.stat().st_mtime > _PIN_AGE:
                    old.unlink()
        if not pin.exists():
            _write(pin, load(path))
    return pin


def load(path: Path) -> dict[str, Taken]:
    record = read_record(path, Durations, VERSION)
    return record.files if record else {}


def update(
    path: Path, whole: Mapping[str, Taken], partial: Mapping[str, Taken], root: Path
) -> None:
    """`partial` has the files of which only some tests ran. Deleted files are forgotten."""
    with _locked(path):
        known = load(path)
        for name, taken in partial.items():
            before = known.get(name, taken)
            peaks = (each.gpu_memory for each in (before, taken) if each.gpu_memory is not None)
            # Part of a file says nothing of the memory that the rest takes, but for a floor.
            is_known = name in known and before.gpu_memory is not None
            known[name] = Taken(before.seconds, max(peaks) if is_known else None)
        for name, taken in whole.items():
            kept = known.get(name, taken).gpu_memory
            known[name] = Taken(
                taken.seconds, kept if taken.gpu_memory is None else taken.gpu_memory
            )
        present = (name for name in sorted(known) if _exists(root, name))
        _write(path, {name: known[name] for name in present})


def _exists(root: Path, name: str) -> bool:
    return any(os.path.exists(root / each) for each in (name, name.rpartition(" [")[0] or name))


def _write(path: Path, files: dict[str, Taken]) -> None:
    text = msgspec.json.format(msgspec.json.encode(Durations(VERSION, files)), indent=1)
    write_whole(path, text + b"\n")


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # On NFS. The worst is then one run's figures lost.
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def estimate(sizes: Mapping[str, int], known: Mapping[str, Taken]) -> dict[str, float]:
    """Seconds for each file. One without a history is taken as average, more so if it is large."""
    seconds = [known[name].seconds for name in sizes if name in known]
    usual = sum(seconds) / len(seconds) if seconds else 1.0
    usual_size = sum(sizes.values()) / max(len(sizes), 1) or 1
    return {
        name: known[name].seconds if name in known else usual * (1 + size / usual_size) / 2
        for name, size in sizes.items()
    }
