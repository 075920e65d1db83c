"""Imports a package in a warm parent, and finds out whether forking is still safe."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from .hazards import find_hazard
from .link import Link
from .plugin_loading import PluginLoader
from .tripwire import Preloaded
from .variables import Changes, noting_use, under

_REMOVERS = ("cleanup", "rmtree", "remove", "unlink", "rmdir")
_COUNT_WITHOUT_CUDA = "PYTORCH_NVML_BASED_CUDA_CHECK"


class Preloader:
    def __init__(self, link: Link) -> None:
        self.preloaded = Preloaded()
        self.removals: list[Callable[[], object]] = []  # Of files that all children share.
        self._link = link
        self._filters: list[tuple[str, bool]] = []

    def load(self, order: dict[str, Any]) -> dict[str, Any]:
        """Returns the values of rigrun's `Loaded`."""
        loaded: dict[str, Any] = {"readers": {}}
        written: dict[str, str] = {}
        changes = [*order["masks"].items(), (_COUNT_WITHOUT_CUDA, "1"), *order["variables"]]
        with under(changes), noting_use(loaded["readers"], written):
            before = dict(os.environ)
            if order["package"]:
                loaded |= self._import(order["package"], order["names"], order["variables"])
            else:
                loader = PluginLoader(order["barred"])
                loader.load(order["arguments"])
                self._filters = loader.filters
                loaded |= {"uses": loader.uses, "hazard": find_hazard()}
            loaded["writes"] = [n for n in written if os.environ.get(n) != before.get(n)]
        if _COUNT_WITHOUT_CUDA in written:
            os.environ[_COUNT_WITHOUT_CUDA] = written[_COUNT_WITHOUT_CUDA]
        return loaded

    def _import(self, package: str, names: list[str], variables: Changes) -> dict[str, str]:
        before = set(sys.modules)
        for name in dict.fromkeys((package, *names)):
            if name.rstrip("?") in sys.modules and name != package:
                continue
            self._link.send("importing", name.rstrip("?"))
            with self._filtering_warnings(), self._keeping_removals():
                try:
                    _resolve(name)
                except BaseException as error:
                    if name == package:  # The child will meet any other failure for itself.
                        return {"failure": f"{type(error).__name__}: {error}"}
            if hazard := find_hazard():
                return {"hazard": hazard}
        for name in sys.modules.keys() - before:
            if "." not in name and name not in getattr(sys, "stdlib_module_names", ()):
                self.preloaded.origins[name] = (package, variables)
        return {}

    @contextlib.contextmanager
    def _filtering_warnings(self) -> Iterator[None]:
        """Where the suite makes a warning an error, the import must fail here too."""
        with warnings.catch_warnings(record=True):
            for text, is_plain in self._filters:
                category = [*text.split(":"), "", ""][2].strip()
                # Parsing would import the category's module, which is not for us to do.
                if "." not in category or category.rpartition(".")[0] in sys.modules:
                    with contextlib.suppress(Exception):
                        parse = sys.modules["_pytest.config"].parse_warning_filter
                        warnings.filterwarnings(*parse(text, escape=is_plain))
            yield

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
    parts = name.rstrip("?").split(".")
    found: object = importlib.import_module(parts[0])
    for depth in range(1, len(parts)):
        if not isinstance(found, ModuleType):
            return
        try:
            found = getattr(found, parts[depth])
        except AttributeError:
            if name.endswith("?"):
                return  # A file that forgot an import has to fail.
            found = importlib.import_module(".".join(parts[: depth + 1]))
