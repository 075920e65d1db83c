"""Imports a package in a warm parent, and finds out whether forking is still safe."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import importlib
import os
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import pytest

from .. import procfs
from . import shortcuts
from .import_scan import Scanner
from .link import Link
from .session import arguments_for
from .tripwire import Changes, Preloaded

_CUDA_NOT_INITIALISED = 3
_HARMLESS_THREADS = (b"jemalloc_bg_thd\n",)  # It starts again in a child.
_REMOVERS = ("cleanup", "rmtree", "remove", "unlink", "rmdir")


class Preloader:
    def __init__(self, link: Link) -> None:
        self.preloaded = Preloaded()
        self.removals: list[Callable[[], object]] = []  # Of files that all children share.
        self._link = link

    def load(self, order: dict[str, Any]) -> dict[str, Any]:
        """Returns the values of rigrun's `Loaded`."""
        loaded: dict[str, Any] = {"readers": {}}
        # With this, torch counts the GPUs without starting CUDA.
        changes = [*order["masks"].items(), ("PYTORCH_NVML_BASED_CUDA_CHECK", "1")]
        with _variables([*changes, *order["variables"]]), _noting_reads(loaded["readers"]):
            if order["package"]:
                loaded |= self._import(order["package"], order["names"], order["variables"])
            else:
                loaded["uses"] = _load_plugins(order["arguments"], order["barred"])
                loaded["hazard"] = _hazard()
        return loaded

    def _import(self, package: str, names: list[str], variables: Changes) -> dict[str, str]:
        before = set(sys.modules)
        for name in dict.fromkeys((package, *names)):
            self._link.send("importing", name)
            with warnings.catch_warnings(record=True) as caught, self._keeping_removals():
                warnings.simplefilter("always")
                try:
                    _resolve(name)
                except BaseException as error:
                    if name == package:  # The child will meet any other failure for itself.
                        return {"failure": f"{type(error).__name__}: {error}"}
            if name == package and package not in before:
                self.preloaded.warnings[package] = caught
            if hazard := _hazard():
                return {"hazard": hazard}
        for name in sys.modules.keys() - before:
            if "." not in name and name not in getattr(sys, "stdlib_module_names", ()):
                self.preloaded.origins[name] = (package, variables)
        return {}

    @contextlib.contextmanager
    def _keeping_removals(self) -> Iterator[None]:
        """A temporary folder that an import made must not go when the first child exits."""
        register, preloading = atexit.register, True

        def divert(function: Any, /, *arguments: Any, **options: Any) -> Any:
            name = getattr(getattr(function, "func", function), "__name__", "")
            if not (preloading and name in _REMOVERS):
                return register(function, *arguments, **options)
            self.removals.append(lambda: function(*arguments, **options))
            return function

        vars(atexit)["register"] = divert
        try:
            yield
        finally:
            vars(atexit)["register"], preloading = register, False


def _resolve(name: str) -> None:
    parts = name.split(".")
    found: object = importlib.import_module(parts[0])
    for depth in range(1, len(parts)):
        if not isinstance(found, ModuleType):
            return
        try:
            found = getattr(found, parts[depth])
        except AttributeError:
            found = importlib.import_module(".".join(parts[: depth + 1]))


class _FarEnough(BaseException):
    pass


def _load_plugins(arguments: list[str], barred: list[str]) -> list[dict[str, Any]]:
    """pytest imports them, so that it rewrites their assertions. It stops before any conftest."""
    uses: list[dict[str, Any]] = []

    class Stop:
        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Iterator[None]:
            uses.extend(Scanner(early_config, barred, []).scan_first_conftests())
            shortcuts.prepare(early_config)
            raise _FarEnough
            yield

    path, finders = list(sys.path), list(sys.meta_path)
    # Whatever is wrong, the session that looks for the tests will meet it too, and say it.
    with contextlib.suppress(BaseException), warnings.catch_warnings():
        pytest.main(arguments_for(arguments), [Stop()])
    shortcuts.build_config(arguments_for(arguments))
    sys.path[:] = path
    sys.meta_path[:] = [
        each for each in sys.meta_path if each in finders or not hasattr(each, "mark_rewrite")
    ]
    return uses


@contextlib.contextmanager
def _variables(changes: Changes) -> Iterator[None]:
    """They are undone, because a child has to find them unset until its own file sets them."""
    before = [(name, os.environ.get(name)) for name, _ in changes]
    set_variables(changes)
    try:
        yield
    finally:
        set_variables(before)


def set_variables(changes: Changes) -> None:
    for name, value in changes:
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def _noting_reads(readers: dict[str, list[str]]) -> Iterator[None]:
    """Notes which packages read which variables. Copying them all does not count."""
    kind: Any = type(os.environ)
    get, iterate = kind.__getitem__, kind.__iter__
    copying: deque[object] = deque()

    def noting_iterate(self: Any) -> Iterator[object]:
        names = list(iterate(self))
        copying.clear()
        copying.extend(names)
        return iter(names)

    def noting_get(self: Any, name: object) -> object:
        if copying and copying[0] == name:
            copying.popleft()
        elif isinstance(name, str):
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
                frame = frame.f_back
            reader = f"{frame.f_globals.get('__name__')}".partition(".")[0]
            if reader not in readers.setdefault(f"{name}", []):
                readers[name].append(reader)
        return get(self, name)

    kind.__getitem__, kind.__iter__ = noting_get, noting_iterate
    try:
        yield
    finally:
        kind.__getitem__, kind.__iter__ = get, iterate


def _hazard() -> str:
    """What has happened that a forked child would not survive."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD | os.RTLD_LAZY)
        if driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALISED:
            return "starts CUDA"
    except (OSError, AttributeError):
        pass  # The driver is not even loaded.
    if threading.active_count() > 1:
        return "starts a thread"
    if _other_threads():
        # A pool that can be forked, such as OpenBLAS's, stops its threads for a fork.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if not (pid := os.fork()):
                os._exit(0)
        os.waitpid(pid, 0)
    for _ in range(20):  # A thread that has been joined is still listed for a moment.
        if not _other_threads():
            return ""
        time.sleep(0.005)
    return "starts a thread pool"


def _other_threads() -> bool:
    others = (task for task in os.listdir("/proc/self/task") if int(task) != os.getpid())
    names = (procfs.read(os.getpid(), f"task/{task}/comm") for task in others)
    return any(name not in _HARMLESS_THREADS for name in names)
