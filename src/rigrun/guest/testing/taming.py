"""A pytest plugin for every session that rigrun starts: many run at once, and none is the whole."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest

Wrapper = Generator[None, Any, None]

# rigrun does these for the run as a whole.
_TAKEN_OVER = {
    "lf": False,
    "failedfirst": False,
    "newfirst": False,
    "cacheclear": False,
    "xmlpath": None,
    "collectonly": False,
}
_WITHOUT_XDIST: dict[str, Any] = {"numprocesses": None, "dist": "no", "distload": False, "tx": []}
_CACHE_WRITERS = ("lfplugin", "nfplugin", "stepwiseplugin")
_REFUSED = {
    "usepdb": "--pdb",
    "trace": "--trace",
    "stepwise": "--stepwise",
    "stepwise_skip": "--stepwise-skip",
    "looponfail": "--looponfail",
    "setuponly": "--setup-only",
    "setupplan": "--setup-plan",
    "showfixtures": "--fixtures",
    "show_fixtures_per_test": "--fixtures-per-test",
    "cacheshow": "--cache-show",
    "markers": "--markers",
    "help": "--help",
}


class Taming:
    def __init__(self, order: dict[str, Any]) -> None:
        self._order = order
        self.asked: dict[str, Any] = {}  # The options, as the user gave them.

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Wrapper:
        # pytest-cov starts inside this hook, and reads the options as they stand.
        options = early_config.known_args_namespace
        _replace(options, _WITHOUT_XDIST)
        if getattr(options, "cov_source", None) and self._order["task"] != "coverage":
            os.environ["COVERAGE_FILE"] = os.path.join(self._order["coverage"], ".coverage")
            _replace(options, {"cov_report": {"": None}, "cov_fail_under": 0, "cov_append": False})
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        self.asked = dict(vars(config.option))
        for name, flag in _REFUSED.items():
            if self.asked.get(name) and self._order.get("lenient"):
                setattr(config.option, name, False)
            elif self.asked.get(name):
                raise pytest.UsageError(f"rigrun test cannot honour {flag}; give it to pytest")
        _replace(config.option, {**_TAKEN_OVER, **_WITHOUT_XDIST, "no_header": True})
        config.option.basetemp = self._order["basetemp"]
        config.option.continue_on_collection_errors = True
        if self._order.get("keep_going", True):
            config.option.maxfail = 0
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        plugins = session.config.pluginmanager
        for name in filter(plugins.has_plugin, _CACHE_WRITERS):
            plugins.unregister(name=name)


def _replace(options: object, values: dict[str, Any]) -> None:
    vars(options).update({name: value for name, value in values.items() if name in vars(options)})
