"""Names a file's tests, and describes them to rigrun."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from .. import marks

_PLUGIN_HEAD_START = 5.0  # pytest-timeout gets the first try, since it lets fixtures clean up.
_NUMBER = r"\d+(?:\.\d+)?"
ORDER_MARKS = ("order", "run", "first", "last")
_KEPT_TOGETHER = (*ORDER_MARKS, "dependency", "depends", "incremental", "xdist_group", "snapshot")


def file_of(item: pytest.Item) -> Path | None:
    files = (node for node in item.listchain() if isinstance(node, pytest.File))
    return next((node.path for node in files if not isinstance(node, pytest.Package)), None)


def name_tests(items: Sequence[pytest.Item], file: str) -> dict[str, pytest.Item]:
    """By id: pytest's own, but always unique, and always with the path from the root."""
    named: dict[str, pytest.Item] = {}
    for item in items:
        first = id = f"{file}::{_name(item)}"
        number = 1
        while id in named:
            number += 1
            id = f"{first} #{number}"
        named[id] = item
    return named


def _name(item: pytest.Item) -> str:
    return item.nodeid.partition("::")[2] or item.name


class Positions:
    """A pytest plugin that names each test as "function#2": the same even if its id is random."""

    def __init__(self) -> None:
        self._numbers: dict[pytest.Item, int] = {}
        self._counts: Counter[tuple[Path, str]] = Counter()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.of(item)

    def of(self, item: pytest.Item) -> str:
        function = _name(item).partition("[")[0]
        if item not in self._numbers:
            self._numbers[item] = self._counts[item.path, function]
            self._counts[item.path, function] += 1
        return f"{function}#{self._numbers[item]}"


def with_earlier_names(
    named: dict[str, pytest.Item], positions: Positions, earlier: dict[str, str], cards: int
) -> dict[str, pytest.Item]:
    """A test whose id is random keeps the id that it had first. `earlier` is by position."""
    now = {positions.of(item): id for id, item in named.items()} if earlier else {}
    sizes = [Counter(position.partition("#")[0] for position in each) for each in (earlier, now)]
    known, random = set(earlier.values()), set()
    for position, id in now.items():
        function = position.partition("#")[0]
        is_counted = cards > 1 and _has_count(id, earlier.get(position, ""), cards)
        if id not in known and sizes[0][function] == sizes[1][function] and not is_counted:
            random.add(function)
    renamed = {id: earlier.get(at, id) for at, id in now.items() if at.partition("#")[0] in random}
    return {renamed.get(id, id): item for id, item in named.items()}


def _has_count(id: str, earlier_id: str, cards: int) -> bool:
    """An id with the number of GPUs in it is that of another test. Random hex has digits too."""
    parameters, before = id.partition("[")[2], earlier_id.partition("[")[2]
    has_the_same_words = re.split(_NUMBER, parameters) == re.split(_NUMBER, before)
    parts = re.findall(_NUMBER if has_the_same_words else r"[A-Za-z\d.]+", parameters)
    return str(cards) in parts


def describe(item: pytest.Item) -> dict[str, Any]:
    """The values of rigrun's `Marks`."""
    values = marks.read_marks(item) | _limit(item)
    names = {*getattr(item, "fixturenames", ()), *(mark.name for mark in item.iter_markers())}
    if not names.isdisjoint(("benchmark", "perf")):
        values["is_benchmark"] = True
    if not names.isdisjoint(_KEPT_TOGETHER):
        values["stays_with_its_file"] = True
    if "worker_id" in names:
        values["uses_worker_id"] = True
        # As any worker but the first, such a test would wait for a rank 0 that never comes.
        has_rank = any("rank" in name.split("_") for name in getattr(item, "fixturenames", ()))
        if has_rank and not (values.get("ranks") or values.get("topology")):
            values["takes_worker_for_rank"] = True
    if "xdist_group" in names:
        found = item.iter_markers("xdist_group")
        groups = (m.args[0] if m.args else m.kwargs.get("name", "default") for m in found)
        values["groups"] = sorted({f"{group}" for group in groups})
    return values


def line_of(item: pytest.Item) -> int | None:
    line = item.location[1]
    return line + 1 if isinstance(line, int) and line >= 0 else None


def _limit(item: pytest.Item) -> dict[str, float]:
    """The seconds in a `timeout` mark. pytest-timeout cannot end a hang that holds the GIL."""
    mark = item.get_closest_marker("timeout")
    seconds = mark and (mark.args[0] if mark.args else mark.kwargs.get("timeout"))
    if not isinstance(seconds, (int, float)):
        return {}
    plugin = item.config.pluginmanager.has_plugin("timeout")
    if plugin and mark and mark.kwargs.get("func_only", item.config.getini("timeout_func_only")):
        return {"limit": 0.0}  # Its fixtures may take any time.
    return {"limit": seconds + _PLUGIN_HEAD_START * plugin if seconds > 0 else 0.0}
