"""Notes the modules that a process imports or looks for, and the functions that it uses."""

from __future__ import annotations

import sys
from _thread import get_ident
from itertools import takewhile
from os import getpid
from types import CodeType, FunctionType, ModuleType

from .files import FileWatcher
from .functions import FirstCalls, first_calls, inner_code
from .log import InputLogWriter, absolute, caller, is_installed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

# Code with one of these names can tell things about functions that it never calls.
REFLECTION = {
    "docstrings": frozenset({"__doc__", "getdoc", "doctest"}),
    "signatures": frozenset({"__annotations__", "get_type_hints", "get_annotations"}),
    "names": frozenset({"dir", "vars", "globals", "getmembers", "__all__"}),
    "subclasses": frozenset({"__subclasses__"}),
}
# This is noted with the name of a class, since pickle makes instances without calling __init__.
UNPICKLED = "unpickled "
_ANY_REFLECTION = frozenset().union(*REFLECTION.values())
# These functions of inspect and typing take a function's code, and never look at its body.
_READ_ONLY_THE_HEAD = ("_signature_from_function", "_has_code_flag", "getfile", "overload")
_IS_A_FUNCTION = 0x2  # CO_NEWLOCALS


class CodeWatcher:
    def __init__(self, log: InputLogWriter, files: FileWatcher) -> None:
        self._log = log
        self._files = files
        self._calls: FirstCalls | None = None
        # The project's modules. Code may name its file from an earlier folder.
        self._executed: dict[str, str] = {}
        self._modules: set[str] = set()
        # One text, since a fork copies the page of each object that it touches.
        self._top_level_names = ""
        self._threads_reading_code: set[int] = set()
        self.audited: dict[str, Callable[..., None]] = {
            "exec": self._on_exec,
            "object.__getattr__": self._on_attribute,
            "code.__new__": self._on_new_code,
            "import": self._on_import,
            "pickle.find_class": self._on_unpickling,
        }

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Iterable[str] | None = None, target: object = None
    ) -> None:
        """It finds nothing. A file of this name that appears in one of the folders is a change."""
        if self._log.path:
            self._note_search(sys.path if path is None else path, name.rpartition(".")[2])

    def invalidate_caches(self) -> None:
        """importlib asks every finder to."""

    def _note_search(self, folders: Iterable[str], names: str) -> None:
        """The names are joined by slashes."""
        for folder in folders:
            if isinstance(folder, str) and not is_installed(f"{folder}/"):
                self._log.add_once("imports", absolute(folder), names)

    def note_fork(self) -> None:
        if self._calls and not self._calls.reports_at_once:
            self._log.add("counting", getpid())

    def collect(self) -> None:
        """Notes what no event has shown."""
        if self._calls:
            self._calls.collect()
        self.note_modules()
        # A fork server found these before the session added its own folders to sys.path.
        self._note_search(sys.path, self._top_level_names[1:])

    def note_modules(self) -> None:
        """Also those that were imported while nothing was recorded."""
        for name, module in self._new_modules():
            self._modules.add(name)
            if "." not in name:
                self._top_level_names += f"/{name}"
            # Asking the module itself could make a lazy one import something.
            if issubclass(type(module), ModuleType):
                path = object.__getattribute__(module, "__dict__").get("__file__")
                if isinstance(path, str) and path.startswith("/") and path not in self._executed:
                    self._files.note("file", absolute(path))

    def _new_modules(self) -> list[tuple[str, object]]:
        """They are at the end of sys.modules, which spares a fork touching thousands of others."""
        while True:
            try:
                newest_first = reversed(sys.modules.items())
                return list(takewhile(lambda each: each[0] not in self._modules, newest_first))
            except RuntimeError:  # Another thread has imported one meanwhile.
                continue

    def _on_exec(self, code: object) -> None:
        if not isinstance(code, CodeType) or not code.co_filename.endswith(".py"):
            return
        if code.co_filename.startswith("<"):  # It was generated.
            return
        if is_installed(path := absolute(code.co_filename)):
            self._files.note("file", path)
            return
        self._executed[code.co_filename] = path
        self._files.note("module", path)
        if not self._calls:
            self._calls = first_calls(self._note_function)
            self.note_fork()
        for each in inner_code(code):
            if each.co_flags & _IS_A_FUNCTION:
                self._calls.watch(each)

    def _note_function(self, code: CodeType) -> None:
        path = self._executed.get(code.co_filename) or absolute(code.co_filename)
        self._log.add_once("function", path, code.co_firstlineno)
        for kind, names in REFLECTION.items() if _ANY_REFLECTION & {*code.co_names} else ():
            if names.intersection(code.co_names):
                self._log.add_once("reflection", kind)
        # Such a function runs for each new subclass, and may keep a registry of them.
        if code.co_name == "__init_subclass__" or "bases" in code.co_varnames[: code.co_argcount]:
            self._log.add_once("reflection", "subclasses")

    def _on_attribute(self, subject: object, name: str) -> None:
        """TorchScript, Dynamo, Triton, Numba and cloudpickle use a function without running it."""
        if type(subject) is not FunctionType or not self._executed:
            return
        reading, thread = self._threads_reading_code, get_ident()
        if thread in reading:
            return
        reading.add(thread)  # Reading the code comes back to this hook.
        try:
            code = subject.__code__
        finally:
            reading.discard(thread)
        if (path := self._executed.get(code.co_filename)) and (frame := caller(2)):
            is_for_signature = name != "__code__" or frame.f_code.co_name in _READ_ONLY_THE_HEAD
            kind = "signature" if is_for_signature else "function"
            self._log.add_once(kind, path, code.co_firstlineno)

    def _on_new_code(self, instructions: object, file: str, *_: object) -> None:
        """Dynamo runs a rewritten copy of a function in its place, and never the original."""
        if file in self._executed:
            self._files.note("file", self._executed[file])

    def _on_unpickling(self, module: str, name: str) -> None:
        self._log.add_once("reflection", UNPICKLED + name.rpartition(".")[2])

    def _on_import(self, name: str, file: str | None, *_: object) -> None:
        if file:  # It is an extension module.
            self._files.note("library", absolute(file))
