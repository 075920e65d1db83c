"""Has pytest import its plugins in a warm parent, so that it rewrites their assertions."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import pytest

from . import shortcuts
from .import_scan import Scanner
from .session import arguments_for


class _FarEnough(BaseException):
    pass


class PluginLoader:
    """A pytest plugin that stops its session before any conftest."""

    def __init__(self, barred: list[str]) -> None:
        self.uses: list[dict[str, Any]] = []  # What the first conftest files import.
        self.filters: list[tuple[str, bool]] = []  # Of warnings, and whether each is plain text.
        self._barred = barred

    def load(self, arguments: list[str]) -> None:
        finders = list(sys.meta_path)
        sys.argv[:] = ["pytest", *arguments]
        # Whatever is wrong, the session that looks for the tests will meet it too, and say it.
        with contextlib.suppress(BaseException), warnings.catch_warnings():
            pytest.main(arguments_for(arguments), [self])
        shortcuts.build_config(arguments_for(arguments))
        kept = (each for each in sys.meta_path if each in finders or not _is_rewriter(each))
        sys.meta_path[:] = list(kept)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Iterator[None]:
        self.uses = Scanner(early_config, self._barred, []).scan_first_conftests()
        shortcuts.prepare(early_config)
        if early_config.pluginmanager.has_plugin("warnings"):
            given = early_config.known_args_namespace.pythonwarnings or ()
            self.filters = [(each, False) for each in early_config.getini("filterwarnings")]
            self.filters += [(each, True) for each in given]
        raise _FarEnough
        yield


def _is_rewriter(finder: object) -> bool:
    return hasattr(finder, "mark_rewrite")
