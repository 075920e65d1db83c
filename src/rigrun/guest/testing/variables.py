"""Sets environment variables for a while, and watches who uses them."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

Changes = list[tuple[str, Any]]  # Variables and their values, with None for "unset".


@contextlib.contextmanager
def under(changes: Changes) -> Iterator[None]:
    """They are undone, because a child has to find them unset until its own file sets them."""
    before = [(name, os.environ.get(name)) for name, _ in changes]
    set_variables(changes)
    try:
        yield
    finally:
        set_variables(before)


def set_variables(changes: Changes) -> None:
    for name, value in changes:
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def noting_use(readers: dict[str, list[str]], written: dict[str, str]) -> Iterator[None]:
    """Notes which packages read which variables, and the writes. A copy of all is no read."""
    kind: Any = type(os.environ)
    get, iterate, put = kind.__getitem__, kind.__iter__, kind.__setitem__
    copying: deque[object] = deque()

    def noting_iterate(self: Any) -> Iterator[object]:
        names = list(iterate(self))
        copying.clear()
        copying.extend(names)
        return iter(names)

    def noting_get(self: Any, name: object) -> object:
        if copying and copying[0] == name:
            copying.popleft()
        elif isinstance(name, str):
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
                frame = frame.f_back
            reader = f"{frame.f_globals.get('__name__')}".partition(".")[0]
            if reader not in readers.setdefault(f"{name}", []):
                readers[name].append(reader)
        return get(self, name)

    def noting_put(self: Any, name: Any, value: Any) -> None:
        put(self, name, value)
        if self is os.environ:
            written[f"{name}"] = f"{value}"

    kind.__getitem__, kind.__iter__, kind.__setitem__ = noting_get, noting_iterate, noting_put
    try:
        yield
    finally:
        kind.__getitem__, kind.__iter__, kind.__setitem__ = get, iterate, put
