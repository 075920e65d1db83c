"""A pytest plugin: the marks `gpu` and `distributed`, and the `rank` fixture."""

from __future__ import annotations

import functools
import inspect
import os
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from . import topologies

_FORMS = {
    "gpu": '@pytest.mark.gpu(2, memory="10GiB")',
    "distributed": '@pytest.mark.distributed(2), or distributed([2, 4], nodes=1, backend="gloo")',
}
_DESCRIPTIONS = {
    "gpu": "gpu(count=1, memory=None): rigrun runs the test on this many GPUs.",
    "distributed": "distributed(n, nodes=1, backend=None): rigrun runs the test on n ranks.",
}
_BACKENDS = ("auto", "gloo", "nccl")
_SIZE = "_rigrun_ranks"  # The parameter, or on a unittest method the attribute.
_MOST_RANKS = 1024


class BadMark(Exception):
    def __init__(self, name: str, fault: str) -> None:
        super().__init__(f"the {name} mark {fault}. Write {_FORMS[name]}")


class Rank(int):
    """This process's number among the ranks of a test."""

    @property
    def world_size(self) -> int:
        return int(os.environ["WORLD_SIZE"])

    @property
    def local_rank(self) -> int:
        return int(os.environ["LOCAL_RANK"])

    @property
    def backend(self) -> str:
        return os.environ.get("RIGRUN_BACKEND", "gloo")

    @property
    def device(self) -> str:
        on_gpu = "JAX_LOCAL_DEVICE_IDS" in os.environ or self.backend == "nccl"
        return f"cuda:{self.local_rank}" if on_gpu else "cpu"

    @property
    def shared_path(self) -> Path:
        """A temporary folder that is the same on all ranks, as tmp_path is not."""
        if os.environ.get("GROUP_WORLD_SIZE", "1") != "1":
            message = "rank.shared_path is for one node: a cluster's nodes share no folder"
            pytest.fail(f"{message}. Use tmp_path, and send what other ranks need.", pytrace=False)
        return Path(os.environ["RIGRUN_SHARED_PATH"])

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return int, (int(self),)  # Whoever unpickles it may not have this module.


@pytest.fixture(scope="session")
def rank(pytestconfig: pytest.Config) -> Rank:
    """This process's rank, as an int that also has world_size, local_rank, device and more."""
    if "RANK" not in os.environ:
        step = f"Add {_FORMS['distributed']}"
        if is_the_suites_own(pytestconfig, "distributed"):
            step += ". Also put the word rigrun in every description that the suite gives that mark"
        pytest.fail(f"the rank fixture is for tests that run on ranks. {step}", pytrace=False)
    return Rank(os.environ["RANK"])


def _registered(config: pytest.Config, name: str) -> list[str]:
    lines = config.getini("markers")
    return [line for line in lines if line.split(":")[0].split("(")[0].strip() == name]


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    for name, description in _DESCRIPTIONS.items():
        if not _registered(config, name):
            config.addinivalue_line("markers", description)


def is_the_suites_own(config: pytest.Config, name: str) -> bool:
    return any("rigrun" not in line.lower() for line in _registered(config, name))


def _count(name: str, what: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= _MOST_RANKS:
        wanted = f"a whole number from {least} to {_MOST_RANKS}"
        raise BadMark(name, f"needs {wanted} as {what}, not {value!r}")
    return int(value)


def _gpu(count: object = 1, memory: object = None) -> dict[str, Any]:
    if memory is not None and type(memory) not in (str, int):
        raise BadMark("gpu", f"needs a size as memory, not {memory!r}")
    return {"gpus": _count("gpu", "its count", count, 0), "memory": memory}


def _distributed(n: object, *, nodes: object = 1, backend: object = None) -> dict[str, Any]:
    listed = isinstance(n, (list, tuple, range))
    given = list(n) if isinstance(n, (list, tuple, range)) else [n]
    sizes = [_count("distributed", "its size", size, 1) for size in given]
    if not sizes or len(set(sizes)) < len(sizes):
        raise BadMark("distributed", f"needs each size once, not {n!r}")
    if backend is not None and backend not in _BACKENDS:
        raise BadMark("distributed", f"has the backends {', '.join(_BACKENDS)}, not {backend!r}")
    return {
        "ranks": sizes if listed else sizes[0],
        "nodes": _count("distributed", "nodes", nodes, 1),
        "backend": f"{backend or ''}",
    }


_READERS: dict[str, Callable[..., dict[str, Any]]] = {"gpu": _gpu, "distributed": _distributed}


def _read(config: pytest.Config, name: str, marks: list[pytest.Mark]) -> dict[str, Any]:
    """The closest mark of a name, as values. A bare `distributed` is only a label."""
    meant = [each for each in marks if each.name == name]
    meant = [each for each in meant if name == "gpu" or each.args or each.kwargs]
    if not meant or is_the_suites_own(config, name):
        return {}
    try:
        return _READERS[name](*meant[0].args, **meant[0].kwargs)
    except TypeError as error:
        given = [*map(repr, meant[0].args), *(f"{k}={v!r}" for k, v in meant[0].kwargs.items())]
        raise BadMark(name, f"does not take ({', '.join(given)})") from error


def _sizes(config: pytest.Config, marks: list[pytest.Mark]) -> list[int]:
    try:
        sizes = _read(config, "distributed", marks).get("ranks")
    except BadMark:
        return []  # It fails the test, and not the whole file.
    return sizes if isinstance(sizes, list) else []


def _label(size: int) -> str:
    return f"{size}ranks" if size > 1 else f"{size}rank"


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if sizes := _sizes(metafunc.config, list(metafunc.definition.iter_markers("distributed"))):
        metafunc.fixturenames.append(_SIZE)
        metafunc.parametrize(_SIZE, sizes, ids=_label)


def _marks_on(thing: object) -> list[Any]:
    marks = getattr(thing, "pytestmark", [])
    return [getattr(each, "mark", each) for each in (marks if isinstance(marks, list) else [marks])]


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, obj: Any) -> None:
    """pytest cannot parametrise a unittest method, so each size gets a copy of it."""
    if not (issubclass(type(obj), type) and issubclass(obj, unittest.TestCase)):
        return
    around = [*_marks_on(obj), *collector.iter_markers("distributed")]
    for name in unittest.TestLoader().getTestCaseNames(obj):
        method = getattr(obj, name)
        if not inspect.isfunction(method) or hasattr(method, _SIZE):
            continue
        for size in _sizes(collector.config, [*_marks_on(method), *around]):
            setattr(obj, f"{name}[{_label(size)}]", _copy_for(method, size))
            setattr(obj, name, None)


def _copy_for(method: Any, size: int) -> Any:
    copy = type(method)(
        method.__code__, method.__globals__, None, method.__defaults__, method.__closure__
    )
    copy.__kwdefaults__ = method.__kwdefaults__
    setattr(functools.update_wrapper(copy, method), _SIZE, size)
    return copy


def read_marks(item: pytest.Item) -> dict[str, Any]:
    """What a test asks for, as the values of rigrun's `Marks`."""
    marks = [each for each in item.iter_markers() if each.name in _READERS]
    function, owner = getattr(item, "function", None), getattr(item, "cls", None)
    try:
        values = _read(item.config, "gpu", marks) | _read(item.config, "distributed", marks)
    except BadMark as error:
        return {"error": str(error)}
    reasons = (f"{each.kwargs.get('reason')}" for each in item.iter_markers("skip"))
    if any(not reason.startswith(topologies.REASON) for reason in reasons):
        return {}  # It is skipped wherever it goes.
    if isinstance(values.get("ranks"), list):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        values["ranks"] = parameters.get(_SIZE) or getattr(function, _SIZE, 0)
        if not values["ranks"]:
            fault = "takes a list of sizes only on a function, a class or a module"
            return {"error": str(BadMark("distributed", fault))}
    shape = getattr(function, topologies.ATTRIBUTE, getattr(owner, topologies.ATTRIBUTE, None))
    if isinstance(shape, tuple):
        values["topology"] = shape
    return values
