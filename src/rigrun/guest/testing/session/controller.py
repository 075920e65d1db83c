"""The one session that hears every report of a run, and so gives pytest's verdict on it.

It has looked for the test files, and runs none of them. Then:

rigrun sends:                                       It answers ("answer", value, stop), with:
    ("node", id, count)                                 the worker's `workerinput`
    ("replay", id, transcripts, workeroutput)           nothing
    ("leave-gpus",)                                     whether it may want them again to finish

A stop says why a hook wants the run to end. After ("finish", stop, coverage folders, whether every
test ran), it prints `SUMMARY` and pytest's summary, and ends as any session does.
"""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from collections.abc import Callable
from typing import Any

import pytest

from ...cuda import destroy_contexts
from ...inputs.log import is_installed
from ..link import Link
from ..pytest_internals import make_basetemp
from ..variables import MASKS
from .adapters import InController
from .isolation import Wrapper, conftests_of, source_of
from .transcript import Player, pack, unpack
from .xdist import XdistNode, has_xdist_hooks

SUMMARY = "\0pytest's summary follows\0"
_FINISHING_HOOKS = ("pytest_sessionfinish", "pytest_terminal_summary", "pytest_unconfigure")
# rigrun's own summary has these, with the tests' GPUs and attempts.
_SHOWN_BY_RIGRUN = ("summary_errors", "summary_failures", "summary_stats")
# In a `workerinput`. Only the controller knows what the project's hook has made the rest of.
FROM_THE_PROJECT = "rigrun_from_the_project"


def configure_node(config: pytest.Config, node: XdistNode) -> bytes:
    """The `workerinput` that this session's plugins give a worker."""
    adapters = InController(config)
    if has_xdist_hooks(config):  # Plain pytest may lack them.
        hook = adapters.node_hook("pytest_configure_node")
        before = dict(node.workerinput)
        hook(node=node)
        files = (each.function.__code__.co_filename for each in hook.get_hookimpls())
        if node.workerinput != before and not all(map(is_installed, files)):
            node.workerinput[FROM_THE_PROJECT] = True
    adapters.add_to_input(node.workerinput)
    return pack(node.workerinput)


class ControllerPlugin:
    """A pytest plugin."""

    def __init__(self, order: dict[str, Any], link: Link) -> None:
        self._link = link
        self._run = order["run"]
        self._nodes: dict[str, XdistNode] = {}
        self._early: list[object] = []  # What this session met itself, and every worker will too.
        self._failures = 0
        self._has_set_up = False
        self._summary: dict[str, Any] = {}

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        if not self._has_set_up:
            each = warning_message
            names = (each.category.__module__, each.category.__name__)
            self._early.append((f"{each.message}", names, each.filename, each.lineno))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not self._has_set_up:
            self._early.append((report.nodeid, report.outcome))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        self._session, self._config = session, session.config
        self._adapters = InController(session.config)
        yield  # Into `serve`, and then through pytest-cov's report.
        coverage, shortfall = self._adapters.take_coverage_report(self._failures, session)
        self._summary |= {"coverage": coverage, "shortfall": shortfall}

    def serve(self) -> None:
        session, config = self._session, self._config
        self._player = Player(session)
        for key in self._early:
            self._player.is_new(key)
        if config.option.basetemp:
            with contextlib.suppress(OSError):  # rigrun will meet that too, and say what it is.
                make_basetemp(config)
        self._has_set_up = True
        handlers: dict[str, Callable[..., object]] = {
            "node": self._add_node,
            "replay": self._replay,
            "leave-gpus": self._leave_gpus,
        }
        stop = None
        while (request := self._link.receive())[0] in handlers:
            answer = None
            try:
                answer = handlers[request[0]](*request[1:])
            except pytest.exit.Exception as error:
                stop = stop or ("exit", f"{error.msg}", error.returncode)
            stop = stop or self._wish_to_stop()
            self._link.send("answer", answer, stop)
        given, coverage, is_whole = request[1:] or (None, [], False)
        self._adapters.prepare_to_finish(coverage, is_whole=is_whole and not stop)
        session.testscollected, self._failures = len(self._player.tests), session.testsfailed
        self._summary |= {"suite_properties": list(self._adapters.suite_properties)}
        if stop := given or stop:
            self._stop(*stop)

    def _wish_to_stop(self) -> tuple[str, str, None] | None:
        if self._session.shouldstop:
            return "interrupt", f"{self._session.shouldstop}", None
        return ("fail", f"{self._session.shouldfail}", None) if self._session.shouldfail else None

    def _stop(self, kind: str, message: str, code: int | None) -> None:
        if kind == "exit":
            pytest.exit(message, code)
        raise (self._session.Failed if kind == "fail" else self._session.Interrupted)(message)

    def _add_node(self, id: str, count: int) -> bytes:
        hook = self._adapters.node_hook
        node = XdistNode(self._config, id, count, self._run)
        if not self._nodes:
            hook("pytest_xdist_setupnodes")(config=self._config, specs=node.nodemanager.specs)
        self._nodes[id] = node
        workerinput = configure_node(self._config, node)
        hook("pytest_testnodeready")(node=node)
        return workerinput

    def _replay(self, id: str, transcripts: list[Any], output: bytes | None) -> None:
        ids = []
        for each in transcripts:
            for kind, value in unpack(each) if isinstance(each, bytes) else [("verdict", each)]:
                ids += [value[0]] if kind in ("start", "verdict") else []
                self._player.play(kind, value)
                self._adapters.play(kind, value)
        self._adapters.log.remove_copied()
        if node := self._nodes.get(id):
            hook = self._adapters.node_hook
            hook("pytest_xdist_node_collection_finished")(node=node, ids=ids)
            if output is not None:
                vars(node)["workeroutput"] = workeroutput = unpack(output)
                self._adapters.snapshots.add(workeroutput)
            error = "its process ended early" if output is None else None
            hook("pytest_testnodedown")(node=node, error=error)

    def _leave_gpus(self) -> bool:
        destroy_contexts()
        conftests = conftests_of(self._config)
        finishing = (e.__file__ for e in conftests if any(hasattr(e, h) for h in _FINISHING_HOOKS))
        may_want_them = bool(re.search(r"(?i)cuda|gpu", source_of(*finishing)))
        if not may_want_them:
            os.environ.update({name: "" for name in MASKS if name in os.environ})
        return may_want_them

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        config = session.config
        self._summary["failures"] = session.testsfailed
        if terminal := config.pluginmanager.get_plugin("terminalreporter"):
            has_asked = config.option.reportchars != "fE"
            for name in (*_SHOWN_BY_RIGRUN, *([] if has_asked else ["short_test_summary"])):
                setattr(terminal, name, lambda: None)
        if self._has_set_up:
            print(SUMMARY, flush=True)
        yield

    def summary(self) -> dict[str, Any]:
        return self._summary
