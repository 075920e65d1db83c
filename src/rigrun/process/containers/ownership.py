"""Lets rigrun and a container's user, who may differ, each work on the files of the other."""

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path


def open_to_all(folders: Iterable[Path]) -> None:
    """As `chmod -R a+rwX`. The job's folder, above these, keeps the host's other users out."""
    for folder in folders:
        for parent, _, files in os.walk(folder):
            for path in (parent, *(os.path.join(parent, name) for name in files)):
                with contextlib.suppress(OSError):  # The container's user owns it already.
                    mode = os.lstat(path).st_mode
                    wanted = 0o777 if mode & stat.S_IXUSR else 0o666
                    if not stat.S_ISLNK(mode) and mode & wanted != wanted:
                        os.chmod(path, wanted)
