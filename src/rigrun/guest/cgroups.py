"""A cgroup (v2) per tree, where this user may make one. No controller is needed."""

from __future__ import annotations

import os


def current() -> str:
    """The folder of this process's cgroup, or "" if there is none that it may divide."""
    try:
        with open("/proc/self/cgroup") as file:
            own = next(line[3:].rstrip("\n") for line in file if line.startswith("0::"))
        with open("/proc/self/mountinfo") as file:
            # On a hybrid system the v2 tree is not at /sys/fs/cgroup itself.
            mounts = [line.split() for line in file if " - cgroup2 " in line]
    except (OSError, StopIteration):
        return ""
    for fields in mounts:
        root, mount_point = fields[3].rstrip("/"), fields[4]
        if (own + "/").startswith(root + "/") and "/.." not in own:
            folder = (mount_point + own[len(root) :]).rstrip("/")
            if os.access(folder, os.W_OK) and os.access(folder + "/cgroup.procs", os.W_OK):
                return folder
    return ""


def _write(path: str, text: str) -> bool:
    try:
        descriptor = os.open(path, os.O_WRONLY)
        try:
            os.write(descriptor, text.encode())
        finally:
            os.close(descriptor)
    except OSError:
        return False
    return True


def move(pid: int, folder: str) -> bool:
    return _write(folder + "/cgroup.procs", str(pid))


def kill(folder: str) -> bool:
    """SIGKILL every member, whoever owns it. Needs Linux 5.14."""
    return _write(folder + "/cgroup.kill", "1")


def members(folder: str) -> set[int]:
    pids: set[int] = set()
    for below, _, _ in os.walk(folder):
        try:
            with open(below + "/cgroup.procs") as file:
                pids.update(int(line) for line in file)
        except OSError:
            continue
    return pids


def remove(folder: str) -> None:
    """Remove an empty cgroup, with those that a nested rigrun made in it."""
    for below, _, _ in os.walk(folder, topdown=False):
        try:
            os.rmdir(below)
        except OSError:
            return
