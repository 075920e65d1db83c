"""A test run on this machine alone."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import structs

from rigrun.gpus.inventory.discovery import has_broken_driver
from rigrun.gpus.pool import Pool
from rigrun.model.errors import InputError, RigrunError
from rigrun.model.work import Cancel, Need
from rigrun.testing.backend import SuiteBackend
from rigrun.testing.discover.discovery import Discovery
from rigrun.testing.forkserver.interpreters import Interpreters
from rigrun.testing.inputs.facts import Inputs, Question
from rigrun.testing.request import Request
from rigrun.testing.schedule import host
from rigrun.testing.schedule.policy import Limits
from rigrun.testing.session.local_executor import LocalExecutor

_MOST_OF_THE_MEMORY = 0.9


class LocalSuiteBackend(SuiteBackend):
    """`note` is for what belongs in the summary."""

    def __init__(
        self,
        request: Request,
        environ: Mapping[str, str],
        say: Callable[[str], None],
        note: Callable[[str], None],
    ) -> None:
        super().__init__(request, environ, say)
        pool = Pool(request.settings, environ)
        self._pool = pool
        self._interpreters = Interpreters(request, self.python, self.environ, note, pool)
        self.executor = LocalExecutor(pool, self._interpreters.opened)
        cards = pool.candidates(Need(1))
        self.gpus = len(cards)
        sizes = [cards[gpu.uuid] for gpu in pool.gpus if gpu.uuid in cards and not gpu.is_exclusive]
        self.limits = Limits(
            request.settings.test.jobs,
            host.usable_cores(),
            self.gpus,
            host_memory=int(host.usable_memory() * _MOST_OF_THE_MEMORY),
            card_memory=min(sizes, default=0),
        )
        on_cpu = request.rules.listing or 0 in (request.gpus, request.settings.test.gpus)
        if not on_cpu and has_broken_driver(pool.inventory):
            raise InputError(pool.inventory.driver, "--gpus 0 runs the tests without the GPUs.")
        self._check_sizes()
        if self.gpus and not request.rules.listing:
            pool.open()

    def close(self) -> None:
        try:
            self.end_run()
        finally:
            self._interpreters.close()

    def begin_again(self) -> bool:
        """Gets ready for a further run. False if that needs a new backend."""
        self.end_run()
        self.found, self.steps, self.broken = {}, {}, {}
        try:
            return self._interpreters.begin_again()
        except RigrunError:
            return False

    def end_run(self) -> None:
        """Afterwards it holds no GPU, and only its fork servers are left."""
        controller, self.controller = self.controller, None
        if controller:
            controller.close()

    def folders_of_packages(self) -> list[str]:
        assert self._interpreters.machine
        return self._interpreters.machine.fingerprints("").sites

    def files_read(self) -> set[str]:
        """Those that the tests of the last run depend on, and did not write."""
        machine = self._interpreters.machine
        return machine.paths_in_question() - self.files_written() if machine else set()

    def files_written(self) -> set[str]:
        """Those that the tests of the last run have left behind."""
        recordings = filter(None, (each.recording for each in self._interpreters.opened.values()))
        return {path for each in recordings for path in each.outputs}

    def narrow(self, need: Need) -> Need:
        return structs.replace(need, labels=())

    def discover(self, cancel: Cancel) -> None:
        super().discover(cancel)
        if not (self.controller or self.request.rules.listing):
            self._discovery(min(self.found), cancel, controls=True)

    def _ask(self, name: str, cancel: Cancel) -> None:
        self._discovery(name, cancel, controls=not (name or self.request.rules.listing))

    def _discovery(self, name: str, cancel: Cancel, *, controls: bool) -> None:
        request, need = self.request, Need(self._count_for_discovery)
        interpreter = self._interpreters.open(name, cancel, self._say)
        discovery = Discovery(
            interpreter, self._pool, request.rules, need, self._say, self.most_for_one_test
        )
        try:
            self.found[name] = discovery.discover(request.settings.test, cancel, controls=controls)
        finally:
            self.controller = self.controller or discovery.controller
        self.steps[name] = discovery.steps

    def answers(self, environment: str, questions: Sequence[Question]) -> list[list[str]]:
        assert self._interpreters.machine
        return [self._interpreters.machine.answers(environment, questions)]

    def record_only_after(self, wait: Callable[[], None]) -> None:
        assert self._interpreters.machine
        self._interpreters.machine.wait_for_own_reads = wait

    def inputs_without_tests(self) -> Inputs | None:
        opened = self._interpreters.opened
        if opened.keys() != {""} or not (recording := opened[""].recording):
            return None
        return Inputs.together(read() for read in recording.without_tests)

    def coverage_folders(self) -> list[str]:
        return [str(each.scratch / "coverage") for each in self._interpreters.opened.values()]
