"""A pytest plugin for a run's last session, in which pytest-cov reports on all the others."""

from __future__ import annotations

import glob
import os
import shutil
from typing import Any

import pytest

from .link import Link
from .taming import Wrapper


def gather(config: pytest.Config, folders: list[str]) -> None:
    """Put the data in `folders` where this session's pytest-cov will combine it with its own."""
    plugin: Any = config.pluginmanager.get_plugin("_cov")
    if not plugin or not plugin.cov_controller:
        return
    own = os.path.abspath(plugin.cov_controller.cov.config.data_file)
    os.makedirs(os.path.dirname(own), exist_ok=True)
    for folder in folders:
        for path in glob.glob(os.path.join(glob.escape(folder), "*", ".coverage*")):
            if not path.endswith("-journal"):
                shutil.move(path, f"{own}.rigrun-{os.urandom(8).hex()}")


class Combining:
    def __init__(self, order: dict[str, Any], link: Link) -> None:
        self._order = order
        self._link = link

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        gather(session.config, self._order["folders"])
        before = session.testsfailed = int(self._order["failed"])  # For --no-cov-on-fail.
        yield
        plugin: Any = session.config.pluginmanager.get_plugin("_cov")
        shortfall = ""
        if session.testsfailed > before:
            floor = plugin.options.cov_fail_under
            shortfall = f"coverage is {plugin.cov_total:.2f}%, below the {floor:g}% required"
        self._link.send("combined", plugin.cov_report.getvalue(), shortfall)
