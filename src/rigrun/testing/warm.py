"""The tree of warm parents in one interpreter, which grows as sessions ask for paths."""

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from types import EllipsisType

from msgspec import Struct, structs

from rigrun.gpus import masks
from rigrun.gpus.pool import LEASE
from rigrun.model.work import Cancel
from rigrun.testing.parent import Loaded, Parent
from rigrun.testing.preload_plan import Use
from rigrun.testing.units import Step

_PLUGINS = Step("")  # The first step of every path: pytest's plugins.
_ANY_COUNT = -1  # Of GPUs, but not none: CUDA may have noted that there are none.
_OF_THE_LEASE = frozenset((*masks.NAMES, LEASE))
_MOST_PATHS = 8  # With GPUs, and as many without.


class Wanted(Struct, frozen=True):
    """What a session needs of its parent."""

    steps: Sequence[Step]
    import_order: Sequence[str]  # Of the packages, in the file's source.
    gpus: int
    own_variables: Collection[str]  # Those that it has other values for, besides the lease's.
    # Gives the variables of a lease. An import may start CUDA, and must not on another's card.
    borrow_gpus: Callable[[], AbstractContextManager[dict[str, str]]]
    cancel: Cancel


class WarmParents:
    def __init__(
        self,
        root: Parent,
        arguments: Sequence[str],
        never: Sequence[str],
        limit: float,
        note: Callable[[str], None],
    ) -> None:
        self.first_uses: list[Use] = []
        self._root = root
        self._arguments = list(arguments)
        self._never = list(never)
        self._limit = limit
        self._note = note
        self._barred: set[tuple[bool, str]] = set()  # With or without GPUs, and a dotted name.
        self._asked_once: set[Step] = set()
        # The branches with GPUs and without are apart, so a wait for a card stalls no CPU work.
        self._growing = {False: threading.Lock(), True: threading.Lock()}

    def find(self, wanted: Wanted) -> Parent | None:
        """The deepest parent on the path that fits. None if only a fresh interpreter does."""
        found = self._walk(wanted, None)
        if found is ...:
            with self._growing[wanted.gpus > 0], contextlib.ExitStack() as stack:
                borrowed: list[dict[str, str]] = []

                def lease() -> dict[str, str]:
                    borrowed[:] = borrowed or [stack.enter_context(wanted.borrow_gpus())]
                    return borrowed[0]

                found = self._walk(wanted, lease)
                self._trim(wanted.gpus > 0)
        assert found is not ...
        return found

    def _walk(
        self, wanted: Wanted, lease: Callable[[], dict[str, str]] | None
    ) -> Parent | EllipsisType | None:
        """Without `lease`, it gives ... in place of growing the tree."""
        parent = self._root
        if parent.is_lost:
            return None
        places = {package: at for at, package in enumerate(wanted.import_order)}
        latest = -1  # In the source, of the packages that have been imported.
        for whole in (_PLUGINS, *wanted.steps):
            branch = None
            while not branch and (step := self._allowed(whole, wanted.gpus)):
                counts = (wanted.gpus, _ANY_COUNT) if wanted.gpus else (0,)
                existing = (parent.branches.get((step, count)) for count in counts)
                branch = next((each for each in existing if each and not each.is_lost), None)
                if not branch and not lease:
                    return ...
                if not branch and step.learned and step not in self._asked_once:
                    self._asked_once.add(step)
                    return parent
                if not branch and lease:
                    branch = self._grow(parent, step, wanted, lease())
            if branch and branch.came_too_late and places.get(whole.package, latest) < latest:
                steps = sorted(wanted.steps, key=lambda each: places.get(each.package, -1))
                return self._walk(structs.replace(wanted, steps=steps, import_order=()), lease)
            latest = max(latest, places.get(whole.package, -1)) if branch else latest
            if branch and not branch.reads.isdisjoint(wanted.own_variables):
                break
            if not branch and whole is _PLUGINS:
                break
            parent = branch or parent
            parent.last_used = time.monotonic()
        return None if parent is self._root else parent

    def _allowed(self, step: Step, gpus: int) -> Step | None:
        def is_barred(name: str) -> bool:
            name = name.rstrip("?")
            above = (name.rsplit(".", cut)[0] for cut in range(name.count(".") + 1))
            return any(each in self._never or (gpus > 0, each) in self._barred for each in above)

        if is_barred(step.package) or (step.observed and any(map(is_barred, step.names))):
            return None
        if step.observed or not (self._barred or self._never):
            return step
        return structs.replace(step, names=tuple(n for n in step.names if not is_barred(n)))

    def _grow(
        self, parent: Parent, step: Step, wanted: Wanted, lease: dict[str, str]
    ) -> Parent | None:
        branch = parent.branch()
        order = structs.asdict(step) | {"masks": lease, "barred": self._never}
        try:
            loaded = branch.load(order | {"arguments": self._arguments}, wanted.cancel, self._limit)
        except BaseException:
            branch.kill()
            raise
        self.first_uses = self.first_uses or loaded.uses
        name, hazard = branch.importing, loaded.hazard
        if not hazard and wanted.gpus and (variable := _mask_kept_by(loaded)):
            name, hazard = step.package, f"reads {variable} when it is imported"
        if hazard or loaded.failure:
            branch.kill()
            self._bar(name or step.package, hazard, wanted.gpus)
            return None
        for key, each in parent.branches.copy().items():
            if each.is_lost and bool(key[1]) == bool(wanted.gpus):
                _close(parent.branches.pop(key))
        counted = not wanted.gpus or not branch.reads.isdisjoint(_OF_THE_LEASE)
        parent.branches[step, wanted.gpus if counted else _ANY_COUNT] = branch
        return branch

    def _bar(self, name: str, hazard: str, gpus: int) -> None:
        """An import that merely fails is left for the file to meet, and to report."""
        if hazard and (not gpus, name) not in self._barred:
            if name:
                self._note(f"{name} is not preloaded, because it {hazard}. Each file imports it.")
            else:
                self._note(f"Each file starts a fresh interpreter: a pytest plugin {hazard}.")
        self._barred.add((gpus > 0, name))

    def _trim(self, with_gpus: bool) -> None:
        while True:
            edges = (edge for edge in _edges(self._root) if bool(edge[1][1]) == with_gpus)
            leaves = [(parent, key) for parent, key in edges if not parent.branches[key].branches]
            if len(leaves) <= _MOST_PATHS:
                return
            parent, key = min(leaves, key=lambda edge: edge[0].branches[edge[1]].last_used)
            parent.branches.pop(key).close()

    def close(self) -> None:
        _close(self._root)


def _close(top: Parent) -> None:
    for parent, key in _edges(top):
        parent.branches[key].close()
    top.close()


def _mask_kept_by(loaded: Loaded) -> str:
    """torch reads the mask only to count the GPUs. Another package may remember which they are."""
    read = sorted(_OF_THE_LEASE & loaded.readers.keys())
    return next((name for name in read if loaded.readers[name] != ["torch"]), "")


def _edges(parent: Parent) -> Iterator[tuple[Parent, tuple[Step, int]]]:
    for key, branch in parent.branches.copy().items():
        yield parent, key
        yield from _edges(branch)
