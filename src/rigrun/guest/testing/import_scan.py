"""Works out which installed packages a test file imports, also through the project's own modules.

It is a guess, which the tripwire checks. The project's modules are never preloaded: pytest may have
to rewrite them, and coverage to measure them.
"""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import os
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import pytest

from .import_statements import Act, Source
from .variables import Changes

_LOADED_ALREADY = ("pytest", "_pytest", "pluggy", "rigrun", "__future__", "__main__")
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_MANY_SESSIONS = re.compile(r"mark\.(distributed|gpu)\b|skip_unless_\dn")


class _Reach:
    """What importing a module leads to, with the project's own modules followed."""

    def __init__(self) -> None:
        self.acts: dict[Act, None] = {}  # In order, and each once.
        self.later: dict[str, None] = {}
        self.meddles = False

    def add(self, other: _Reach) -> None:
        self.acts.update(other.acts)
        self.later.update(other.later)
        self.meddles |= other.meddles


class Scanner:
    def __init__(self, config: pytest.Config, barred: Iterable[str], changes: Changes) -> None:
        self._config = config
        self._root = f"{config.rootpath}/".replace("//", "/")
        self._changes = changes
        self._environ = dict(os.environ)
        self._measures = bool(getattr(config.known_args_namespace, "cov_source", None))
        self._barred = {*_LOADED_ALREADY, *barred, *_measured(config)}
        self._places: dict[tuple[str, str], str | int | None] = {}
        self._reaches: dict[str, _Reach] = {}
        self._busy: set[str] = set()  # Files that are likely to take several sessions.

    def scan_first_conftests(self) -> list[dict[str, Any]]:
        """For the files that pytest loads before it collects. It has not found them yet."""
        config = self._config
        given = config.known_args_namespace.file_or_dir
        here = config.invocation_params.dir
        if not given and here == config.rootpath:
            given = [path for each in config.getini("testpaths") for path in glob.glob(each)]
        anchors = [Path(os.path.abspath(each.partition("::")[0])) for each in given] or [here]
        found: dict[Path, None] = {}
        for anchor in anchors:
            found.update(dict.fromkeys(self._conftests(anchor)))
            found.update(dict.fromkeys(sorted(anchor.glob("test*/conftest.py"))))
        return self._uses(list(found), deferred=False)

    def scan_file(self, path: Path, first_conftests: Sequence[Path]) -> dict[str, Any]:
        own = [path] if path.suffix == ".py" else []
        paths = list(dict.fromkeys([*first_conftests, *self._conftests(path.parent), *own]))
        uses = self._uses(paths, deferred=True)
        return {"uses": uses, "is_busy": str(path) in self._busy}

    def own_packages(self) -> list[str]:
        """Those of the project that were met, other than its tests. The largest comes first."""
        sizes: dict[str, int] = {}
        for (_, top), folder in self._places.items():
            if isinstance(folder, str) and not top.startswith("test") and top not in sizes:
                sizes[top] = sum(path.startswith(f"{folder}/{top}/") for path in self._reaches)
        return sorted(filter(sizes.get, sizes), key=lambda top: -sizes[top])

    def _conftests(self, folder: Path) -> list[Path]:
        cut = Path(os.path.abspath(self._config.known_args_namespace.confcutdir or "/")).parents
        folders = [each for each in (folder, *folder.parents) if each not in cut]
        paths = (each / "conftest.py" for each in reversed(folders))
        return [path for path in paths if str(path) in self._reaches or os.path.isfile(path)]

    def _uses(self, paths: Sequence[Path], *, deferred: bool) -> list[dict[str, Any]]:
        """Each package, with the variables set before it and the names used in it."""
        reach = _Reach()
        for path in paths:
            base, package = path.parent, ""
            while (base / "__init__.py").exists() and base.name:
                base, package = base.parent, f"{base.name}.{package}".rstrip(".")
            with contextlib.suppress(RecursionError), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Parsing warns of bad escapes.
                reach.add(self._reach(str(path), package, str(base), outermost=True))
        changes = dict(self._changes)
        uses: dict[str, dict[str, Any]] = {}
        barred = {act[1] for act in reach.acts if act[0] == "bar"}
        later: list[Act] = [("later", name) for name in reach.later]
        for kind, *values in (*reach.acts, *later):
            if kind == "stop":
                break
            if kind == "set" or (kind == "default" and values[0] not in {*changes, *self._environ}):
                changes[values[0]] = values[1]
            elif kind in ("import", "later") and (top := values[0].partition(".")[0]) not in barred:
                variables = sorted(changes.items())
                if top not in uses and (kind == "import" or (deferred and not reach.meddles)):
                    size = self._places["", top]
                    uses[top] = {"package": top, "variables": variables, "size": size, "names": []}
                if top in uses and uses[top]["variables"] == variables:
                    uses[top]["names"].append(values[0])
        return list(uses.values())

    def _reach(self, path: str, package: str, base: str, *, outermost: bool = False) -> _Reach:
        if path in self._reaches:
            return self._reaches[path]
        reach = self._reaches[path] = _Reach()  # A circular import gets what is known so far.
        source = Source(path, package)
        reach.meddles = source.meddles
        if outermost and _MANY_SESSIONS.search(source.text):
            self._busy.add(path)
        for act in source.at_once:
            if act[0] == "import":
                reach.add(self._follow(act[1], base))
            else:
                reach.acts[act] = None
        for name in source.later:
            if self._is_installed(name, base):
                # Deep in the project, an import inside a function is most often an optional one.
                if outermost or ("import", name.partition(".")[0]) in reach.acts:
                    reach.later[name] = None
            elif outermost:
                inner = self._follow(name.rstrip("?"), base)
                reach.later.update({act[1]: None for act in inner.acts if act[0] == "import"})
                reach.meddles |= inner.meddles
        return reach

    def _follow(self, name: str, base: str) -> _Reach:
        reach, parts = _Reach(), name.split(".")
        if self._is_installed(name, base):
            reach.acts = dict.fromkeys([("import", parts[0]), ("import", name)])
        elif isinstance(folder := self._place(parts[0], base), str):
            for depth in range(1, len(parts) + 1):
                stem = os.path.join(folder, *parts[:depth])
                for path, inside in ((f"{stem}/__init__.py", depth), (f"{stem}.py", depth - 1)):
                    if path in self._reaches or os.path.isfile(path):
                        reach.add(self._reach(path, ".".join(parts[:inside]), base))
                        break
        return reach

    def _is_installed(self, name: str, base: str) -> bool:
        return isinstance(self._place(name.partition(".")[0], base), int)

    def _place(self, top: str, base: str) -> str | int | None:
        """The folder that holds one of the project's packages, or the size of an installed one."""
        if (base, top) not in self._places:
            if base:  # pytest puts a file's own folder first on sys.path.
                beside = PathFinder.find_spec(top, [base])
                self._places[base, top] = base if beside and beside.origin else self._place(top, "")
            else:
                self._places[base, top] = self._find(top)
        return self._places[base, top]

    def _find(self, top: str) -> str | int | None:
        try:
            spec = importlib.util.find_spec(top)
        except (ImportError, ValueError):
            return None
        path = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
        if not path or not os.path.isabs(path):
            return None
        if not _INSTALLED.search(path):
            if path.startswith((sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))):
                return None
            if self._measures or path.startswith(self._root):
                return os.path.dirname(path)
        if top in self._barred or path.rstrip("/") in self._barred:
            return None if top in _LOADED_ALREADY else os.path.dirname(path)
        return 1 + len(glob.glob(os.path.join(glob.escape(path), "*", "*")))


def _measured(config: pytest.Config) -> list[str]:
    """The packages and folders that pytest-cov is to measure."""
    options = config.known_args_namespace
    if not getattr(options, "cov_source", None):
        return []
    sources = [each for each in options.cov_source if isinstance(each, str)]
    with contextlib.suppress(Exception):  # pytest-cov will say what is wrong with its settings.
        coverage = sys.modules.get("coverage") or importlib.import_module("coverage")
        settings = coverage.Coverage(config_file=options.cov_config).config
        sources += [*(settings.source or ()), *settings.source_pkgs]
    return [name for each in sources for name in (each.partition(".")[0], os.path.abspath(each))]
