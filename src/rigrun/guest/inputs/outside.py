"""Notes the programs that a process starts, and the sockets that it connects to."""

from __future__ import annotations

import _posixsubprocess
import sys
from _socket import AF_INET, AF_INET6, AF_UNIX, gethostname
from _weakref import ref
from io import FileIO
from os import environ, fsdecode, get_exec_path  # Bound now, since tests replace them.
from posixpath import basename, join

from .files import FileWatcher, state_of
from .log import InputLogWriter, absolute, caller, is_installed, name_in_library, user_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

# These describe the machine, and libraries run them when they are imported.
_QUERIES = frozenset({"uname", "ldconfig", "lscpu", "nproc", "getconf", "nvidia-smi", "rocm-smi"})
# The programs that these run describe the machine, or compile code that they have generated.
_RUN_HARMLESS_PROGRAMS = (
    *("platform.py", "ctypes/util.py", "uuid.py", "cpuinfo/", "matplotlib/font_manager.py"),
    *("torch/_inductor/", "triton/"),
)
_VERSION_FLAGS = (
    ["--version"],
    ["-V"],
    ["-v"],
    ["-dumpversion"],
    ["-dumpfullversion"],
)
_OF_GIT = ["git", "version"]  # GitPython asks when it is imported.
_OF_THE_SYSTEM = ("/usr/", "/bin/", "/opt/rocm", f"{sys.prefix}/")
_LOCAL_HOSTS = ("", "localhost", "::1", "::", "0.0.0.0")


class OutsideWatcher:
    def __init__(self, log: InputLogWriter, files: FileWatcher) -> None:
        self.has_children = False
        self._log = log
        self._files = files
        self._bound: list[Callable[[], Any]] = []
        self.audited: dict[str, Callable[..., None]] = {
            "subprocess.Popen": self._on_popen,
            "os.posix_spawn": self._on_spawn,
            "os.system": self._on_system,
            "os.fork": self.note_children,
            "os.forkpty": self.note_children,
            "socket.bind": self._on_bind,
            "socket.connect": self._on_connect,
            "socket.sendto": self._on_connect,
            "socket.getaddrinfo": self._on_lookup,
            "socket.gethostbyname": self._on_lookup,
        }

    def install(self) -> None:
        """multiprocessing starts its children without an audit event."""
        real: Any = _posixsubprocess.fork_exec

        def fork_exec(argv: Sequence[Any], *rest: object) -> object:
            if self._log.path and user_of(caller(1)) != "subprocess":
                self.note_program(argv[0], argv)
            return real(argv, *rest)

        vars(_posixsubprocess)["fork_exec"] = fork_exec

    def note_children(self) -> None:
        self.has_children = True
        self.note_listeners()
        self._log.flush()  # So that what the child writes comes after what has been made for it.

    def note_listeners(self) -> None:
        """A port that the kernel chooses is not known when the audit event comes."""
        bound, self._bound = self._bound, []
        for socket in filter(None, (each() for each in bound)):
            try:
                self._log.add_once("listens", _endpoint(socket.getsockname()))
            except OSError:  # It has been closed.
                continue

    def _on_popen(self, program: object, argv: Any, folder: object, env: Any) -> None:
        self.note_program(program, argv, env, folder)

    def _on_spawn(self, program: object, argv: Any, env: Any) -> None:
        if user_of(caller(2)) != "subprocess":
            self.note_program(program, argv, env)

    def _on_system(self, command: object) -> None:
        self.note_children()
        self._log.add_once("program", "sh")

    def note_program(self, program: Any, argv: Any, env: Any = None, folder: Any = None) -> None:
        self.note_children()
        path = self._find(fsdecode(program), fsdecode(folder or "."), env)
        name, arguments = basename(path), [fsdecode(each) for each in argv[1:]]
        if not path:
            return
        self._files.note("file", path)
        is_python, interpreter = name.startswith("python"), _interpreter_of(path)
        # A script of the project's may do anything to find its version, and -v may mean verbose.
        is_a_tool = is_python or not interpreter or path.startswith(_OF_THE_SYSTEM)
        is_a_query = is_a_tool and (arguments in _VERSION_FLAGS or [name, *arguments] == _OF_GIT)
        if b"python" in interpreter or (is_python and not is_a_query):
            # Inductor gives its own Pythons another PYTHONPATH, so they record nothing.
            has_our_path = env is None or env.get("PYTHONPATH") == environ.get("PYTHONPATH")
            if has_our_path or not _is_for_a_librarys_own_use():
                self._log.add("python", name)  # It has to answer with a "child".
        elif not (is_a_query or name in _QUERIES or _is_for_a_librarys_own_use()):
            self._log.add_once("program", name)

    def _find(self, program: str, folder: str, env: Any) -> str:
        self._log.add_once("variable", "PATH")
        for each in [""] if "/" in program else get_exec_path(env):
            path = absolute(join(folder, each, program))
            if state_of(path)[0] == "program":
                return path
            self._files.note("probe", path)
        return ""

    def _on_bind(self, socket: Any, address: object) -> None:
        self.note_listeners()
        self._log.add_once("listens", _endpoint(address))
        if hasattr(socket, "__weakref__"):
            self._bound.append(ref(socket))

    def _on_connect(self, socket: Any, address: Any) -> None:
        self.note_listeners()
        if socket.family in (AF_INET, AF_INET6):
            self._on_lookup(address[0])
        if socket.family in (AF_INET, AF_INET6, AF_UNIX):
            self._log.add_once("connects", _endpoint(address))

    def _on_lookup(self, host: Any, *_: object) -> None:
        name = fsdecode(host or "")
        if name not in (*_LOCAL_HOSTS, gethostname()) and not name.startswith("127."):
            self._log.add_once("network", str.__str__(name))


def _library_frames() -> Iterator[tuple[str, str]]:
    """The files and functions of libraries on the stack, as far as the project's own code."""
    frame = caller(1)
    while frame and is_installed(path := frame.f_code.co_filename):
        yield name_in_library(path), frame.f_code.co_name
        frame = frame.f_back


def _is_for_a_librarys_own_use() -> bool:
    """pytest-benchmark, used or not, asks git for the default of an option in every session."""
    return any(
        file.startswith(_RUN_HARMLESS_PROGRAMS) or function == "pytest_addoption"
        for file, function in _library_frames()
    )


def _endpoint(address: Any) -> str:
    if isinstance(address, tuple):
        return f"port {address[1]}" if len(address) > 1 else ""
    return repr(bytes(address) if isinstance(address, (bytearray, memoryview)) else address)


def _interpreter_of(path: str) -> bytes:
    """The first line of a script, and nothing for another file."""
    try:
        with FileIO(path) as file:
            line = file.read(256).partition(b"\n")[0]
    except OSError:
        return b""
    return line if line.startswith(b"#!") else b""
