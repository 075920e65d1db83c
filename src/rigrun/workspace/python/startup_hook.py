"""Imported at each start of a job's Python: standard library and Python 3.6 only.

It is on the path of every process in the job, so it imports nothing that is not loaded already.
"""

import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

SITE_PACKAGES = os.path.dirname(__file__)
_started: "set[str]" = set()


def start(prefix: str, sites: "list[str]", uv: str, checkout: str, home: str) -> None:
    """Put `sites` below the environment at `prefix`. `uv` is given if there is no pip.

    `checkout` is the user's work tree, if there is one, and `home` is rigrun's.
    """
    if prefix in _started:  # Most versions of Python read an environment's .pth files twice.
        return
    if not _started:
        # Before 3.11 this names the job's link, and environments made from it would die with it.
        vars(sys)["_base_executable"] = os.path.realpath(sys.executable)
        if "rigrun_system" in sys._xoptions:
            _pose_as_system_python()
        _prefer_own_editables()
        sys.meta_path.insert(0, _Watcher(uv))
    _started.add(prefix)
    if os.path.exists(prefix + "/kit/prefix_files") and not os.path.exists(prefix + "/mirrored"):
        _mirror_prefix_files(prefix)
    for folder in sites:
        site.addsitedir(folder)
    if checkout:
        # These may lie in the checkout, and are not its source.
        others = [home, os.path.dirname(os.path.dirname(os.__file__)), *sites]
        _CheckoutWatcher(prefix + "/from-checkout", checkout, others).install()


def _pose_as_system_python() -> None:
    """`uv pip install --system` passes over virtual environments, on to the user's own Python."""
    vars(sys)["real_prefix"] = sys.base_prefix  # Else Debian's Python installs below local/.
    sys.base_prefix = sys.prefix
    sys.base_exec_prefix = sys.exec_prefix


def _prefer_own_editables() -> None:
    """An editable install's finder comes after sys.path, so a copy in the base would beat it."""
    sys.meta_path.sort(key=lambda finder: not _is_editable(finder))


def _is_editable(finder: object) -> bool:
    return finder.__module__.startswith(("__editable__", "editables."))


def _mirror_prefix_files(prefix: str) -> None:
    """Some packages look for their data or their programs below sys.prefix."""
    import fcntl

    with open(prefix + "/pyvenv.cfg") as lock, open(prefix + "/kit/prefix_files", "rb") as listing:
        fcntl.flock(lock, fcntl.LOCK_EX)
        fields = os.fsdecode(listing.read()).split("\0")
        for index in range(0, len(fields), 2):
            try:
                _mirror(fields[index + 1], os.path.join(prefix, fields[index]))
            except OSError:  # The job has its own, or the base has lost it since.
                continue
        open(prefix + "/mirrored", "w").close()


def _mirror(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    # Installers replace a link, but a tool that edits its settings would write through one.
    if os.path.getsize(source) > 65536 or os.access(source, os.X_OK):
        os.symlink(source, target)
        return
    with open(source, "rb") as original, open(target, "xb") as copy:
        copy.write(original.read())


class _Watcher:
    """Steps in when one of two packages is imported."""

    def __init__(self, uv: str) -> None:
        self.uv = uv
        self.compiles_pip = False

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if self.compiles_pip:
            sys.dont_write_bytecode = not name.startswith("pip.")
        if name == "pip":
            return self._find_pip()
        if name == "nvidia":
            return self._find_split_package(name)
        return None

    def _find_pip(self) -> "ModuleSpec | None":
        from importlib.machinery import PathFinder

        # This environment stands in for the user's folder; pip would refuse the flag in it.
        os.environ["PIP_USER"] = "0"
        if "install" in sys.argv:
            sys.argv[:] = [argument for argument in sys.argv if argument != "--user"]
        spec = PathFinder.find_spec("pip")
        if spec is None and self.uv:
            # Debian can leave an interpreter without even the wheel of ensurepip.
            install = ["pip", "install", "--quiet", "--directory", sys.prefix, "pip"]
            os.spawnv(os.P_WAIT, self.uv, [self.uv, *install, "--python", sys.executable])
            sys.path_importer_cache.pop(SITE_PACKAGES, None)
        elif spec and "/python/wheels/" in (spec.origin or ""):
            # This copy is rigrun's own. Without bytecode it would take a second longer to start.
            self.compiles_pip = sys.dont_write_bytecode
        return spec

    def _find_split_package(self, name: str) -> "ModuleSpec | None":
        """Many wheels share this folder, and some put an __init__.py there that hides the rest."""
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name)
        if spec is None or not spec.has_location or spec.submodule_search_locations is None:
            return None
        folders = (os.path.join(entry, name) for entry in sys.path)
        spec.submodule_search_locations = [folder for folder in folders if os.path.isdir(folder)]
        return spec


class _CheckoutWatcher:
    """Notes each package that comes from the user's live checkout, and so not from the snapshot.

    An editable install or PYTHONPATH leads there. It never changes what is imported.
    """

    def __init__(self, notes: str, checkout: str, others: "list[str]") -> None:
        self.notes = notes
        self.checkout = checkout + "/"
        folders = (os.path.realpath(other) + "/" for other in others)
        self.others = tuple(folder for folder in folders if not self.checkout.startswith(folder))
        self.entries = [entry for entry in sys.path if self._is_source(entry)]
        self.editables = [finder for finder in sys.meta_path if _is_editable(finder)]

    def install(self) -> None:
        if self.entries or self.editables:
            # Now, since find_spec would be asked about its own imports.
            from importlib.machinery import PathFinder

            self.by_path = PathFinder
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if path is not None:
            return
        # The few places that could lead there are asked first, which settles nearly every name.
        if not self.by_path.find_spec(name, self.entries) and not any(
            finder.find_spec(name, None) for finder in self.editables
        ):
            return
        finders = (one for one in sys.meta_path if one in (self.by_path, *self.editables))
        spec = next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
        if spec and spec.origin and spec.has_location and self._is_source(spec.origin):
            try:
                os.makedirs(os.path.join(self.notes, name), exist_ok=True)
            except OSError:  # It runs as another user, or has outlived the job.
                return

    def _is_source(self, path: str) -> bool:
        real = os.path.realpath(path) + "/"
        return real.startswith(self.checkout) and not real.startswith(self.others)
