"""A pytest plugin that lets pytest find the test files, and stops short of importing them."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import zlib
from pathlib import Path
from typing import Any

import pytest

from ...inputs.recorder import recorder
from .. import marks
from ..imports.guard import ImportGuard
from ..imports.scan import Scanner
from ..link import Link
from ..results import result_of
from .controller import ControllerPlugin, configure_node
from .gpu_use import GpuUseWatcher
from .isolation import Isolation, Wrapper, conftests_of, source_of
from .skips import how_it_counts
from .xdist import XdistNode

# Options of plugins that choose a test by its place among all the others.
_PARTITIONING = ("splits", "test-group-count")
_CHOOSES_BY_PLACE = re.compile(r"(?:len|enumerate)\(items\)|\bitems\[(?!:\])")
_ORDERS_ACROSS_FILES = re.compile(r"mark\.(?:order|run)\(")


def relative(path: Path, config: pytest.Config) -> str:
    return os.path.relpath(path, config.rootpath)


class DiscoveryPlugin:
    def __init__(
        self,
        order: dict[str, Any],
        link: Link,
        isolation: Isolation,
        guard: ImportGuard,
        gpus: GpuUseWatcher,
    ) -> None:
        self.controller = ControllerPlugin(order, link) if order.get("controls") else None
        self._order = order
        self._link = link
        self._isolation = isolation
        self._guard = guard
        self._gpus = gpus
        self._kinds: dict[Path, list[str]] = {}
        self._faults: list[tuple[str, dict[str, Any]]] = []
        self._selectors: dict[Path, list[str]] = {}
        self._whole: list[Path] = []
        self._at_start = set(sys.modules)
        self._collects = False
        self._is_done = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Wrapper:
        config = session.config
        # Every file's session will have come this far, and have set the same variables.
        self._changes = self._guard.changes()
        self._scanner = Scanner(config, self._order["barred"], self._changes)
        self._first_conftests = [Path(each.__file__) for each in conftests_of(config)]
        self._loaded = [name for name in sys.modules if name not in self._at_start and "." in name]
        # A hook that judges the run by its items has to find them in the controller.
        self._collects = bool(self.controller) and "session.items" in source_of(
            *self._first_conftests
        )
        for argument in config.args:
            base, colons, _ = argument.partition("::")
            path = _locate(base, config)
            if colons and not path.is_dir():
                self._selectors.setdefault(path, []).append(argument)
            else:
                self._whole.append(path)
        bases = (each.partition("::")[0] for each in config.args)
        config.args = list(dict.fromkeys(bases))
        if not self._collects:
            _hide_the_empty_collection(config)
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Any:
        if self._order["only_controls"]:  # The files, and their conftest files, are for others.
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        if not isinstance(collector, pytest.File) or isinstance(collector, pytest.Package):
            return None
        self._kinds.setdefault(collector.path, []).append(type(collector).__name__)
        if self._collects:
            recorder.note_whole(collector.path)
        return (
            None if self._collects else pytest.CollectReport(collector.nodeid, "passed", None, [])
        )

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """A plugin may make a test of a file with no collector in between."""
        if not self._collects or item.path not in self._kinds:
            self._kinds.setdefault(item.path, []).append(type(item).__name__)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        is_of_a_file = self._collects and ".py" in report.nodeid
        if not (report.passed or is_of_a_file or self._is_done):
            self._faults.append((report.nodeid or ".", result_of([report], "conftest.py")))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._is_done = True
        self._guard.remove()
        if plugin := session.config.pluginmanager.get_plugin("mark"):  # It parses -k and -m.
            vars(plugin)["pytest_collection_modifyitems"](items=[], config=session.config)
        self._gpus.check()
        facts = self._facts(session.config)
        self._gpus.stop()
        recorder.flush()
        self._link.send("answer", facts, None)
        if self.controller:
            self.controller.serve()
        return True

    def _marks_left_unread(self, config: pytest.Config) -> list[str]:
        """A bare `distributed` is only a label, whether or not the suite registers it."""
        own = [name for name in ("gpu", "distributed") if marks.is_the_suites_own(config, name)]
        if "distributed" in own and not re.search(r"\.distributed\([^)]", source_of(*self._kinds)):
            own.remove("distributed")
        return own

    def _facts(self, config: pytest.Config) -> dict[str, Any]:
        asked, whole = self._isolation.asked, set(self._whole)
        files = [
            {
                "file": relative(path, config),
                "kinds": kinds,
                "selectors": self._selectors.get(path, [])
                if whole.isdisjoint((path, *path.parents))
                else [],
                **_contents(path),
                **(
                    self._scanner.scan_file(path, self._first_conftests)
                    if self._order["scan"]
                    else {}
                ),
            }
            for path, kinds in self._kinds.items()
        ]
        cache = getattr(config, "cache", None)
        if cache and not self._order["makes_cache"] and not asked.get("lf"):
            cache = None
        seed = getattr(config.option, "randomly_seed", None)
        conftests = source_of(*(each.__file__ for each in conftests_of(config)))
        has_order = hasattr(config.option, "order_scope") and len(files) > 1
        return {
            "root": str(config.rootpath),
            "files": files,
            "faults": self._faults,
            "patterns": list(config.getini("python_files")),
            "is_whole": not asked.get("file_or_dir") and Path.cwd() == config.rootpath,
            "named": [f"{each}" for each in asked.get("file_or_dir") or ()],
            "conftests": [relative(each, config) for each in self._first_conftests],
            "cache": str(cache.mkdir("rigrun").parents[1]) if cache else "",
            "own_marks": self._marks_left_unread(config),
            "loaded": self._loaded,
            "variables": self._changes,
            "seed": [f"--randomly-seed={seed}"] if isinstance(seed, int) else [],
            "options": _options(asked, config),
            "counting": how_it_counts(conftests, was_seen=self._gpus.has_counted)
            if re.search("collect_ignore|ignore_collect", conftests)
            else "",
            "needs_survey": any(map(asked.get, _PARTITIONING))
            or bool(_CHOOSES_BY_PLACE.search(conftests))
            or (has_order and bool(_ORDERS_ACROSS_FILES.search(source_of(*self._kinds)))),
            "workerinput": b""
            if self.controller
            else configure_node(config, XdistNode(config, "gw0", 1, self._order["run"])),
        }


def _hide_the_empty_collection(config: pytest.Config) -> None:
    """As in xdist's controller, the suite's hooks are not told that there are no tests."""
    plugins = config.pluginmanager
    for name in ("pytest_collection_modifyitems", "pytest_collection_finish"):
        setattr(config.hook, name, _Silent(getattr(plugins.hook, name)))


class _Silent:
    """A hook that plugins can still register for, and that calls none of them."""

    def __init__(self, hook: object) -> None:
        self._hook = hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hook, name)

    def __call__(self, **_: object) -> list[object]:
        return []


def _contents(path: Path) -> dict[str, int]:
    data = path.read_bytes() if path.suffix == ".py" else b""
    return {"size": path.stat().st_size, "digest": zlib.crc32(data)}


def _options(asked: dict[str, Any], config: pytest.Config) -> dict[str, Any]:
    return {
        "xdist": bool(asked.get("numprocesses") or asked.get("tx")),
        "last_failed": bool(asked.get("lf")),
        "failed_first": bool(asked.get("failedfirst")),
        "none_without_failures": asked.get("last_failed_no_failures") == "none",
        "clear_cache": bool(asked.get("cacheclear")),
        "most_failures": asked.get("maxfail") or 0,
        "narrows": any(map(asked.get, ("keyword", "markexpr", "deselect", "lf"))),
        "keyword": asked.get("keyword") or "",
        "marks": asked.get("markexpr") or "",
        "verbose": (asked.get("verbose") or 0) > 0,
        "quiet": (asked.get("verbose") or 0) < 0,
        "show_output": asked.get("capture") in ("no", "tee-sys"),
        "junit": f"{asked.get('xmlpath') or ''}",
        "basetemp": f"{asked.get('basetemp') or ''}",
        "collect_only": bool(asked.get("collectonly")),
        "coverage": bool(asked.get("cov_source") and not asked.get("no_cov")),
        "counts_warnings": asked.get("max_warnings") is not None
        or bool(_ini(config, "max_warnings")),
        "debugs": bool(asked.get("usepdb") or asked.get("trace")),
    }


def _ini(config: pytest.Config, name: str) -> object:
    try:
        return config.getini(name)
    except ValueError:  # This pytest is too old to know it.
        return None


def _locate(base: str, config: pytest.Config) -> Path:
    if config.option.pyargs and not os.path.exists(base):
        try:
            spec = importlib.util.find_spec(base)
        except (ImportError, ValueError):
            spec = None
        if spec and spec.origin:
            return Path(spec.origin).parent if spec.parent == spec.name else Path(spec.origin)
    return Path(os.path.abspath(config.invocation_params.dir / base))
