"""OneFlow's decorators. Where rigrun is not installed, this module stands in for it."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Test = TypeVar("Test", bound=Callable[..., Any])

ATTRIBUTE = "_rigrun_topology"
REASON = "only under topology"
DEVICES = "ONEFLOW_TEST_DEVICE_NUM"
NODES = "ONEFLOW_TEST_NODE_NUM"
NODE_LIST = "ONEFLOW_TEST_NODE_LIST"


def _current() -> tuple[int, int]:
    nodes = os.environ.get(NODES) or len(os.environ.get(NODE_LIST, "").split(","))
    return int(nodes), int(os.environ.get(DEVICES) or 1)


def _only_under(nodes: int, devices: int) -> Callable[[Test], Test]:
    def decorate(test: Test) -> Test:
        import unittest

        if _current() != (nodes, devices):
            reason = f"{REASON} {nodes}n{devices}d"
            test = unittest.skip(reason)(test)
            # pytest ignores unittest's skip on a plain class, and builds a function's fixtures.
            if pytest := sys.modules.get("pytest"):
                test = pytest.mark.skip(reason=reason)(test)
        setattr(test, ATTRIBUTE, (nodes, devices))
        return test

    return decorate


def skip_unless_1n1d() -> Callable[[Test], Test]:
    """Run a test, or a class of them, only on one node with one device."""
    return _only_under(1, 1)


def skip_unless_1n2d() -> Callable[[Test], Test]:
    """Run it only on one node with exactly two devices."""
    return _only_under(1, 2)


def skip_unless_1n4d() -> Callable[[Test], Test]:
    """Run it only on one node with exactly four devices."""
    return _only_under(1, 4)


def skip_unless_2n1d() -> Callable[[Test], Test]:
    """Run it only on two nodes with one device each."""
    return _only_under(2, 1)


def skip_unless_2n2d() -> Callable[[Test], Test]:
    """Run it only on two nodes with exactly two devices each."""
    return _only_under(2, 2)


def skip_unless_2n4d() -> Callable[[Test], Test]:
    """Run it only on two nodes with exactly four devices each."""
    return _only_under(2, 4)
