"""Removes a folder that a job has had its way with."""

from __future__ import annotations

import os


def remove(path: str) -> bool:
    """Remove a folder, read-only subfolders included. False if something stays."""
    import shutil

    shutil.rmtree(path, ignore_errors=True)
    if not os.path.lexists(path):
        return True
    _unlock(path)
    for parent, names, _ in os.walk(path):
        for name in names:
            _unlock(os.path.join(parent, name))
    shutil.rmtree(path, ignore_errors=True)
    return not os.path.lexists(path)


def _unlock(folder: str) -> None:
    try:
        if not os.path.islink(folder):
            os.chmod(folder, 0o700)
    except OSError:
        return
