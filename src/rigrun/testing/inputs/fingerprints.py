"""Answers questions about one machine as it is now: its files, variables, Python and GPUs."""

import ast
import contextlib
import functools
import hashlib
import os
import time
import tomllib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

from rigrun.gpus import masks
from rigrun.gpus.pool import LEASE
from rigrun.guest.inputs.files import listing_of, state_of
from rigrun.guest.inputs.variables import BY_PREFIX
from rigrun.model.errors import RigrunError
from rigrun.process.commands import capture
from rigrun.testing.inputs.facts import Fact, Question, digest_of
from rigrun.testing.inputs.places import Places, storable

FILES = ("file", "program")
PYTHON, PACKAGES, GPUS = "Python", "the installed packages", "the GPUs or their driver"
# Sets of variables: those that interpreters and native libraries read unseen, and all of them.
NATIVE, ALL = "native", "all"

_READ_UNSEEN = (
    *("PYTHON", "PYTEST_", "LD_", "LANG", "LC_", "TZ", "MALLOC_", "GLIBC_"),
    *("CUDA", "CUBLAS", "CUDNN", "NCCL_", "NVIDIA_", "HIP", "HSA_", "ROC", "MIOPEN_", "GLOO_"),
    *("OMP_", "KMP_", "MKL_", "OPENBLAS_", "RAYON_", "DNNL_", "ONEDNN_", "TOKENIZERS_"),
    *("TORCH", "PYTORCH_", "ATEN_", "TRITON_", "XLA_", "TF_", "FLAGS_", "ORT_"),
    *("GOMP_", "BLIS_", "NPY_", "ARROW_", "POLARS_", "OPENCV_", "GRPC_", "UCX_", "FI_", "NVTE_"),
    *("CUFFT", "CUSOLVER", "CUSPARSE", "CUTLASS_", "C10_", "KINETO_", "NVSHMEM_", "AMD_", "RCCL_"),
    *BY_PREFIX.values(),
)
# Each terminal and each CI run has its own of these. They count only if they are read by name.
_VOLATILE = (
    *("RIGRUN_", "GITHUB_", "RUNNER_", "ACTIONS_", "BUILD_", "SYSTEM_", "AGENT_", "CI_", "SLURM_"),
    *("SSH_", "TERM", "TMUX", "XDG_SESSION", "VSCODE_", "WINDOWID", "DISPLAY", "DBUS_", "HOSTNAME"),
    *("OLDPWD", "SHLVL", "COLUMNS", "LINES", "INVOCATION_ID", "JOURNAL_STREAM", "RAY_"),
)
# Which cards a test gets makes no difference.
_OF_THE_LEASE = frozenset((*masks.NAMES, LEASE, "NVIDIA_VISIBLE_DEVICES"))
_LARGEST_TO_READ = 64 << 20  # Of data outside the project, such as weights.
_WORTH_A_THREAD = 8 << 20
_COARSEST_CLOCK = 2.0  # A file that is younger could change again without a new time.
_DESCRIBE = "import sys; print(ascii((sys.version, sys.prefix, sys.path[1:])))"

# By path: a file's inode, size and times, and its digest then.
Digests = dict[str, tuple[str, str]]


class Fingerprints:
    """Threads may share it. It remembers its answers, so each run needs a new one."""

    def __init__(
        self, project: Path, python: str, environ: Mapping[str, str], gpus: str, digests: Digests
    ) -> None:
        """Raises RigrunError if that Python does not start. It adds to `digests`."""
        self._version, prefix, self._path = _describe(python, environ)
        self.places = Places(project, environ, prefix)
        self.sites = [
            each for each in self._path if each.endswith(("/site-packages", "/dist-packages"))
        ]
        self._environ = environ
        self.paths: set[str] = set()  # Those that it has been asked about.
        self._gpus = gpus
        self._digests = digests
        self.answer = functools.cache(self.answer_afresh)
        self._names_in = functools.cache(_names_in)

    def fact(self, question: Question) -> Fact:
        return Fact(question, self.answer(question))

    def of_the_machine(self) -> list[Fact]:
        """What every test depends on."""
        subjects = (PYTHON, PACKAGES, GPUS)
        return [*(self.fact(Question("machine", e)) for e in subjects), *self.of_variables(NATIVE)]

    def of_variables(self, which: str) -> list[Fact]:
        each = (Question("variable", storable(name)) for name in self._variables(which))
        return list(map(self.fact, (*each, Question("variables", which))))

    def answer_afresh(self, question: Question) -> str:
        kind, subject = question.kind, question.subject
        if kind == "machine":
            return _digest(self._machine(subject))
        if kind == "variables":
            return _digest(self._variables(subject))
        if kind == "variable":
            name = unquote(subject, errors="surrogateescape")
            value = None if name in _OF_THE_LEASE else self._environ.get(name)
            return "" if value is None else _digest([name, self.places.in_text(value)])
        path = self.places.local(subject)
        self.paths.add(path)
        if kind == "listing":
            return listing_of(path)
        if kind == "imports":
            return _digest(self.importable(path, question.names))
        if kind == "exists":
            return state_of(path)[0] + self.target_of(path)
        if kind == "settings" and path.endswith("/pyproject.toml"):
            with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
                return _digest([ascii(tomllib.load(file).get("tool", {}).get("pytest"))])
        return self._contents(path)

    def read_ahead(self, libraries: Iterable[str]) -> None:
        """A new install of torch for CUDA has gigabytes of them, so all cores share the work."""
        large = [each for each in libraries if state_of(each)[1] > _WORTH_A_THREAD]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            threads.map(self._contents, large)

    def target_of(self, path: str) -> str:
        """Empty unless it is a symbolic link. Code that resolves it goes on under another name."""
        if not os.path.islink(path):
            return ""
        return f" -> {self.places.portable(os.path.realpath(path))}"

    def importable(self, folder: str, names: Iterable[str]) -> list[str]:
        by_stem = self._names_in(folder)
        return sorted(entry for name in by_stem.keys() & {*names, ""} for entry in by_stem[name])

    def _contents(self, path: str) -> str:
        kind, size, changed = state_of(path)
        if kind not in FILES:
            return kind
        is_code = path.startswith(self.places.project) or ".so" in os.path.basename(path)
        if size > _LARGEST_TO_READ and not is_code:
            return f"{kind}:{size}:{changed}"
        try:
            status = os.stat(path)
            # Files of one checkout have the same times, and a link may lead to another of them.
            stamp = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
            known, digest = self._digests.get(path, ("", ""))
            if known != stamp:
                with open(path, "rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()[:24]
                if time.time() - status.st_ctime > _COARSEST_CLOCK:
                    self._digests[path] = (stamp, digest)
        except OSError:
            return "unreadable"
        return f"{kind}:{digest}"

    def _variables(self, which: str) -> list[str]:
        names = self._environ.keys() - _OF_THE_LEASE - {"_"}
        if which == NATIVE:
            return sorted(name for name in names if name.startswith(_READ_UNSEEN))
        return sorted(name for name in names if not name.startswith(_VOLATILE))

    def _machine(self, subject: str) -> list[str]:
        if subject == GPUS:
            return [self._gpus]
        if subject == PYTHON:
            return [self._version, os.uname().machine, *map(self.places.portable, self._path)]
        return [self.places.in_text(line) for site in self.sites for line in _installed_in(site)]


def _digest(texts: Iterable[str]) -> str:
    return digest_of(os.fsencode("\0".join(texts)))


def _describe(python: str, environ: Mapping[str, str]) -> tuple[str, str, list[str]]:
    said = capture([python, "-c", _DESCRIBE], env=environ, check=False)[1]
    try:
        version, prefix, path = ast.literal_eval(said.splitlines()[-1])
    except (IndexError, SyntaxError, ValueError) as error:
        raise RigrunError(f"{python} does not say where its packages are") from error
    return version, prefix, path


def _names_in(folder: str) -> dict[str, list[str]]:
    """What can be imported from it, by module name. Under "" are its distributions' metadata."""
    by_stem: dict[str, list[str]] = {}
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name.endswith((".dist-info", ".egg-info")):
                by_stem.setdefault("", []).append(name)
            elif name.endswith((".py", ".pyc", ".so")):
                by_stem.setdefault(name.partition(".")[0], []).append(name)
            elif "." not in name and entry.is_dir():
                is_package = os.path.exists(f"{entry.path}/__init__.py")
                by_stem.setdefault(name, []).append(f"{name}/__init__.py" if is_package else name)
    return by_stem


def _installed_in(site: str) -> Iterable[str]:
    """An editable install counts by where it leads, since its version may follow the commit."""
    for name in sorted(os.listdir(site)) if os.path.isdir(site) else ():
        path = Path(site, name)
        if name.endswith(".pth") or name.startswith("__editable__"):
            text = _text_of(path)
            yield "" if text.startswith("import __editable__") else text
        elif name.endswith(".dist-info") and '"editable"' in _text_of(path / "direct_url.json"):
            yield name.partition("-")[0]
        elif name != "__pycache__":
            yield name


def _text_of(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
