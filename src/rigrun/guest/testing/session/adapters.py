"""What particular plugins need besides xdist's protocol. Their private names are used only here.

The differential tests run each of these against the plugin's newest release.
"""

from __future__ import annotations

import glob
import json
import os
import shutil
import sys
from types import SimpleNamespace
from typing import Any

import pytest

from ...inputs.recorder import recorder
from ..variables import under
from . import snapshots
from .isolation import Wrapper
from .log_file import ControllerLog, WorkerLog
from .transcript import Entry
from .xdist import WORKER

_DEADLINE = "rigrun_session_timeout"
_TOX = "TOX_PARALLEL_ENV"
_FLAKY = 7  # pytest-rerunfailures' exit status.


class InWorker:
    """A pytest plugin. `entries` gives what the controller's copies of the plugins have to know."""

    def __init__(self, order: dict[str, Any]) -> None:
        self._log = WorkerLog(order["log"], is_remote=order["is_remote"])
        self._passed = order.get("passed", ())
        self._listed = {id: at for at, id in enumerate(order.get("listed", ()))}
        self._told: set[object] = set()
        self._entries: list[Entry] = []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        self._config = config
        if _log_file(config):
            config.option.log_file = self._log.path
        if module := sys.modules.get("pytest_rerunfailures"):
            # That is for rerunning crashes through xdist's scheduler, by a socket to its machine.
            vars(module)["HAS_PYTEST_HANDLECRASHITEM"] = False
            # In a worker it reports no rerun, unless it finds a recent xdist installed.
            vars(module)["works_with_current_xdist"] = lambda: True
        if "pytest_django" in sys.modules and os.environ.get("RANK", "0") != "0":
            # It adds this to the names of its databases, which a worker's ranks would share.
            os.environ[_TOX] = f"{os.environ.get(_TOX, '')}rank{os.environ['RANK']}"
        if module := sys.modules.get("pytest_benchmark.session"):
            _let_benchmarks_run(module.BenchmarkSession)
        if coverage := config.pluginmanager.get_plugin("_cov"):
            # It has measured since before the conftest files, and as a worker would start anew.
            vars(coverage)["_is_worker"] = lambda session: False
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config = session.config
        artifacts = sys.modules.get("pytest_regressions._artifacts")
        if artifacts and (recorder := config.stash.get(artifacts._RECORDER_KEY, None)):
            # It is named after the worker, and the next file's process would overwrite it.
            recorder._index = recorder._index.with_name(f"index-{os.urandom(8).hex()}.json")
        module = sys.modules.get("pytest_timeout")  # An environment group may have other plugins.
        limit = getattr(config, "workerinput", {}).get(_DEADLINE)
        if module and limit and hasattr(module, "SESSION_EXPIRE_KEY"):
            config.stash[module.SESSION_TIMEOUT_KEY], config.stash[module.SESSION_EXPIRE_KEY] = (
                limit
            )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        if "pytest_dependency" in sys.modules:
            # Under pytest, the tests that follow it in its file would not have run yet.
            place = self._listed.get(item.nodeid, len(self._listed))
            for id, name in self._passed:
                if self._listed.get(id, -1) < place and (item.parent, id) not in self._told:
                    self._told.add((item.parent, id))
                    note_passed_dependency(item, id, name)
        yield

    def pytest_runtest_logfinish(self) -> None:
        snapshots.write_pending(self._config)

    @pytest.fixture(scope="session")
    def record_testsuite_property(self) -> Any:
        """Adds a property to the JUnit report's <testsuite>."""
        recorder.doubt("it adds a property to the JUnit report's test suite")
        return lambda name, value: self._entries.append(("suite-property", (name, f"{value}")))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        yield
        snapshots.publish(session.config, getattr(session.config, "workeroutput", {}))

    def entries(self) -> list[Entry]:
        entries, self._entries = self._entries, []
        benchmarks = getattr(self._config, "_benchmarksession", None)
        while benchmarks and benchmarks.benchmarks:
            entries.append(("benchmark", _describe_benchmark(benchmarks.benchmarks.pop(0))))
        if self._config.getoption("log_file", None) == self._log.path:
            entries += self._log.entries()
        return entries


def has_news(workeroutput: dict[str, Any]) -> bool:
    """Whether the controller would miss something if this file were not run."""
    own = ("metadata", snapshots.KEY)  # The first is pytest-metadata's, and describes the machine.
    has_snapshots = workeroutput.get(snapshots.KEY, {}).get("snapshots")
    return bool(has_snapshots) or any(workeroutput[name] for name in workeroutput.keys() - own)


def _log_file(config: pytest.Config) -> str:
    if not config.pluginmanager.has_plugin("logging"):
        return ""
    return f"{config.getoption('log_file') or config.getini('log_file') or ''}"


def _let_benchmarks_run(session_class: Any) -> None:
    """It turns itself off in an xdist worker. Here a benchmark has its cards to itself."""
    original = session_class.__init__

    def __init__(self: Any, config: pytest.Config) -> None:
        with under([(WORKER, None)]):
            original(self, config)
        self.json = self.save = self.autosave = self.compare = self.histogram = None
        self.compare_fail = None

    session_class.__init__ = __init__


def _describe_benchmark(benchmark: Any) -> dict[str, Any]:
    utils = sys.modules["pytest_benchmark.utils"]
    fields = json.loads(utils.safe_dumps(benchmark.as_dict(stats=False, include_data=False)))
    profile = benchmark.cprofile_stats
    return {
        "fields": {name: value for name, value in fields.items() if name != "cprofile"},
        "iterations": benchmark.iterations,
        "data": list(benchmark.stats.data),
        "has_error": benchmark.has_error,
        "profile": profile and profile.stats,
    }


def _add_benchmark(config: pytest.Config, described: dict[str, Any]) -> None:
    fields = described["fields"]
    profile = described["profile"] and SimpleNamespace(stats=described["profile"])
    fixture = SimpleNamespace(**fields, cprofile_stats=profile, has_error=described["has_error"])
    make = sys.modules["pytest_benchmark.stats"].Metadata
    benchmark = make(fixture, described["iterations"], fields["options"])
    benchmark.stats.data = described["data"]
    vars(config)["_benchmarksession"].benchmarks.append(benchmark)


def dependency_name(item: pytest.Item) -> str | None:
    """What pytest-dependency knows a test by, with "" for its id. None if it does not know it."""
    module = sys.modules.get("pytest_dependency")
    mark = module and item.get_closest_marker("dependency")
    if mark:
        return f"{mark.kwargs.get('name') or ''}"
    return "" if module and module._automark else None


def passed_dependencies(item: pytest.Item) -> list[tuple[str, str]]:
    """The ids and names of the tests that pytest-dependency has seen pass in this process."""
    module = sys.modules.get("pytest_dependency")
    results = module.DependencyManager.getManager(item, "session").results if module else {}
    names = ((each.nodeid, dependency_name(each)) for each in item.session.items if results)
    known = ((id, name) for id, name in names if name is not None and (name or id) in results)
    return [(id, name) for id, name in known if results[name or id].isSuccess()]


def note_passed_dependency(item: pytest.Item, id: str, name: str) -> None:
    """Tells the scopes around `item` of a test that has passed in another process."""
    manager_class = sys.modules["pytest_dependency"].DependencyManager
    for scope, node_class in manager_class.ScopeCls.items():
        if not (node := item.getparent(node_class)):
            continue
        prefixes = {"session": "", "package": f"{node.nodeid}/".removeprefix("./")}
        if id.startswith(prefixes.get(scope, f"{node.nodeid}::")):
            manager = manager_class.getManager(item, scope)
            for when in ("setup", "call", "teardown"):
                passed = SimpleNamespace(when=when, outcome="passed")
                manager.addResult(SimpleNamespace(nodeid=id), name, passed)


def refuse_failed_ordering(items: list[pytest.Item]) -> None:
    """Only a session with all the tests can tell which of them pytest-order would fail."""
    for item in items:
        if "fail_after_cannot_order" in getattr(item, "fixturenames", ()):
            raise pytest.UsageError(
                f"{item.nodeid} cannot be put in its order, and rigrun test cannot honour"
                " --error-on-failed-ordering for one test. Mend its mark, or leave the flag out."
            )


def _gather_coverage(config: pytest.Config, folders: list[str]) -> None:
    """Puts the data in `folders` where this session's pytest-cov will combine it with its own."""
    plugin: Any = config.pluginmanager.get_plugin("_cov")
    if not plugin or not plugin.cov_controller:
        return
    own = os.path.abspath(plugin.cov_controller.cov.config.data_file)
    os.makedirs(os.path.dirname(own), exist_ok=True)
    for folder in folders:
        for path in glob.glob(os.path.join(glob.escape(folder), "*", ".coverage*")):
            if not path.endswith("-journal"):
                shutil.move(path, f"{own}.rigrun-{os.urandom(8).hex()}")


class _FailOnFlaky:
    """A pytest plugin. pytest-rerunfailures looks for reruns only among its session's own tests."""

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        session.exitstatus = session.exitstatus or _FLAKY


class InController:
    def __init__(self, config: pytest.Config) -> None:
        self.suite_properties: dict[tuple[str, str], None] = {}
        self.snapshots = snapshots.Gathered(config)
        self.log = ControllerLog()
        self._has_rerun = False
        self._config = config

    def node_hook(self, name: str) -> Any:
        plugins = self._config.pluginmanager
        coverage = plugins.get_plugin("_cov")  # Its data is gathered from the workers' folders.
        return plugins.subset_hook_caller(name, [coverage] if coverage else [])

    def add_to_input(self, workerinput: dict[str, Any]) -> None:
        # These plugins give a worker its seed only if xdist was there when they were configured.
        for name in ("randomly_seed", "random_order_seed"):
            if hasattr(self._config.option, name):
                workerinput.setdefault(name, getattr(self._config.option, name))
        module, stash = sys.modules.get("pytest_timeout"), self._config.stash
        expiry = getattr(module, "SESSION_EXPIRE_KEY", None)
        if module and expiry and expiry in stash:
            workerinput[_DEADLINE] = (stash[module.SESSION_TIMEOUT_KEY], stash[expiry])

    def play(self, kind: str, value: Any) -> None:
        config = self._config
        if kind == "benchmark" and hasattr(config, "_benchmarksession"):
            _add_benchmark(config, value)
        elif kind == "report":
            self._has_rerun |= value["outcome"] == "rerun"
        elif kind == "suite-property":
            self.suite_properties[value] = None
        elif kind == "log" and (plugin := config.pluginmanager.get_plugin("logging-plugin")):
            self.log.copy(value, vars(plugin)["log_file_handler"].stream)

    def prepare_to_finish(self, coverage: list[str], *, is_whole: bool) -> None:
        """`is_whole` says that every test which pytest would have run has reported."""
        _gather_coverage(self._config, coverage)
        self.snapshots.hand_over(is_whole=is_whole)
        if self._has_rerun and self._config.getoption("fail_on_flaky", False):
            self._config.pluginmanager.register(_FailOnFlaky())

    def take_coverage_report(
        self, failures_before: int, session: pytest.Session
    ) -> tuple[str, str]:
        """pytest-cov's table, and why it fails the run if it does."""
        plugin: Any = self._config.pluginmanager.get_plugin("_cov")
        if not plugin or plugin.cov_total is None:
            return "", ""
        shortfall = ""
        if session.testsfailed > failures_before:
            floor = plugin.options.cov_fail_under
            shortfall = f"coverage is {plugin.cov_total:.2f}%, below the {floor:g}% required"
        plugin.cov_total = None  # So that its summary does not print the table again.
        return plugin.cov_report.getvalue(), shortfall
