"""A pytest plugin for every session that rigrun starts: many run at once, and rigrun leads them."""

from __future__ import annotations

import os
import shlex
from collections.abc import Generator
from typing import Any

import pytest

from ..pytest_internals import avoid_work_of_the_whole_suite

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
# Only the controller sees the whole run, and may judge it, report on it, or clear up before it.
_LEFT_TO_THE_CONTROLLER = {
    "max_warnings": 1 << 62,
    "pastebin": None,
    "session_timeout": 1e9,
    "store_durations": False,
    "fail_on_flaky": False,
    "clean_alluredir": False,
}
# A worker knows to leave these alone, but a session that only looks for tests would write them.
_WITHOUT_REPORTS = {
    "report_log": None,
    "htmlpath": None,
    "json_report": False,
    "log_file": os.devnull,
}
# pytest-order cannot judge an order in a session that lacks some of the tests.
_WITHOUT_ORDER_CHECKS = {"error_on_failed_ordering": False, "fail_all_on_failed_ordering": False}
_CACHE_WRITERS = ("lfplugin", "nfplugin", "stepwiseplugin")
_STEPWISE = "`rigrun test -x --lf` also stops at a failure, and begins there the next time."
_RUNS_NO_TESTS = "It runs no tests, so it needs no GPU: `python -m pytest {arguments}`."
_NEEDS_ONE_PROCESS = "Run pytest itself on a GPU: `rigrun gpu run -- python -m pytest {arguments}`."
_GPU_FOR_EACH_WORKER = "If each worker uses a GPU of its own, put -n and their number after run."
_REFUSED = {
    "stepwise": ("--stepwise", _STEPWISE),
    "stepwise_skip": ("--stepwise-skip", _STEPWISE),
    "looponfail": ("--looponfail", _NEEDS_ONE_PROCESS),
    "testmon": ("--testmon", _NEEDS_ONE_PROCESS),
    "setuponly": ("--setup-only", _NEEDS_ONE_PROCESS),
    "setupplan": ("--setup-plan", _RUNS_NO_TESTS),
    "showfixtures": ("--fixtures", _RUNS_NO_TESTS),
    "show_fixtures_per_test": ("--fixtures-per-test", _RUNS_NO_TESTS),
    "cacheshow": ("--cache-show", _RUNS_NO_TESTS),
    "regen_from": ("--regen-from", _RUNS_NO_TESTS),
    "markers": ("--markers", _RUNS_NO_TESTS),
    "help": ("--help", _RUNS_NO_TESTS),
    "version": ("--version", _RUNS_NO_TESTS),
}


class Isolation:
    def __init__(self, order: dict[str, Any]) -> None:
        self._order = order
        self.asked: dict[str, Any] = {}  # The options, as the user gave them.
        self._restore_pytest = avoid_work_of_the_whole_suite()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Wrapper:
        # pytest-cov starts inside this hook, and reads the options as they stand.
        options = early_config.known_args_namespace
        _replace(options, _WITHOUT_XDIST)
        if getattr(options, "cov_source", None) and not self._order.get("controls"):
            os.environ["COVERAGE_FILE"] = os.path.join(self._order["coverage"], ".coverage")
            _replace(options, {"cov_report": {"": None}, "cov_fail_under": 0, "cov_append": False})
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        options = config.option
        self.asked = dict(vars(options))
        if self._order.get("for_plain_pytest"):  # Which itself takes care of these.
            _replace(options, dict.fromkeys(_REFUSED, False))
        else:
            self._refuse()
        # rigrun draws the progress, which pytest-sugar cannot without knowing of every test.
        _replace(
            options, {**_TAKEN_OVER, **_WITHOUT_XDIST, "no_header": True, "force_sugar": False}
        )
        if not self._order.get("is_interactive"):
            _replace(options, {"usepdb": False, "trace": False})
        if not self._order.get("controls"):
            options.basetemp = self._order["basetemp"]
            _replace(options, _LEFT_TO_THE_CONTROLLER)
            if not self._order.get("workerinput"):
                _replace(options, _WITHOUT_REPORTS)
        if self._order.get("only") or self._order.get("chosen"):
            _replace(options, _WITHOUT_ORDER_CHECKS)
        options.continue_on_collection_errors = True
        if self._order.get("keep_going", True):
            options.maxfail = 0
        yield

    def _refuse(self) -> None:
        refused = [words for name, words in _REFUSED.items() if self.asked.get(name)]
        if self.asked.get("dist") == "each":
            refused.append(("--dist each", f"{_NEEDS_ONE_PROCESS} {_GPU_FOR_EACH_WORKER}"))
        if self.asked.get("max_suite_reruns"):
            refused.append(("--max-suite-reruns", _NEEDS_ONE_PROCESS))
        # Unless it is told to distribute the tests, xdist itself ignores --tx.
        distributes = self.asked.get("distload") or self.asked.get("dist", "no") != "no"
        if distributes and any(not spec.endswith("popen") for spec in self.asked.get("tx") or ()):
            refused.append(("--tx", _NEEDS_ONE_PROCESS))
        for flag, advice in refused:
            advice = advice.format(arguments=shlex.join(self._order["arguments"]))
            raise pytest.UsageError(f"rigrun test cannot honour {flag}. {advice}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._restore_pytest()  # A test may run a pytest of its own in this process.
        plugins = session.config.pluginmanager
        for name in filter(plugins.has_plugin, _CACHE_WRITERS):
            plugins.unregister(name=name)


def _replace(options: object, values: dict[str, Any]) -> None:
    vars(options).update({name: value for name, value in values.items() if name in vars(options)})


def conftests_of(config: pytest.Config) -> list[Any]:
    plugins = config.pluginmanager.get_plugins()
    found = [
        each for each in plugins if f"{getattr(each, '__file__', '')}".endswith("/conftest.py")
    ]
    return sorted(found, key=lambda each: f"{vars(each)['__file__']}")


def source_of(*paths: str | os.PathLike[str]) -> str:
    texts = []
    for path in filter(os.path.isfile, paths):
        with open(path, encoding="utf-8", errors="replace") as file:
            texts.append(file.read())
    return "\n".join(texts)
