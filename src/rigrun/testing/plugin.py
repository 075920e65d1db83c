"""The plugin that plain pytest loads where rigrun is installed. It acts only on marked tests."""

import os
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from rigrun.guest.testing import marks

if TYPE_CHECKING:
    from rigrun.testing.delegation import Delegation

_DELEGATION: "pytest.StashKey[Delegation]" = pytest.StashKey()
# One of rigrun's own, whose arguments name this plugin. It must not hand its tests on for ever.
_IN_A_SESSION = "_rigrun_guest" in sys.modules
_ENVIRON = pytest.StashKey[dict[str, str]]()


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    if not _IN_A_SESSION:
        pluginmanager.register(marks, "rigrun-marks")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # Before any of the suite's code has changed them: a new session will run that code again.
    early_config.stash[_ENVIRON] = dict(os.environ)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    wish = {} if _IN_A_SESSION else marks.wish_of(item)
    if wish.keys() <= {"topology"} or item.config.getoption("setuponly", False):
        return None
    if _DELEGATION not in item.config.stash:
        from rigrun.testing.delegation import Delegation

        environ = item.config.stash.get(_ENVIRON, dict(os.environ))
        item.config.stash[_DELEGATION] = delegation = Delegation(item.session, environ)
        item.config.add_cleanup(delegation.close)
    return item.config.stash[_DELEGATION].run(item, nextitem) or None


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, Any, None]:
    yield
    if _DELEGATION in session.config.stash:
        session.config.stash[_DELEGATION].hand_over_coverage()
