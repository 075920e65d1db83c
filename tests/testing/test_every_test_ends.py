"""Whatever a file's tests do, and whichever units follow, each ends once and as under pytest.

The code that leads a session is real. The sessions are a model, so that many files can be tried.
"""

from collections import Counter
from types import SimpleNamespace

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct, structs

from rigrun.model import events
from rigrun.model.work import Need
from rigrun.testing.schedule import history
from rigrun.testing.schedule.scheduler import Done
from rigrun.testing.select.placement import first_unit, lease_for
from rigrun.testing.session.executor import session_of
from rigrun.testing.session.unit_run import UnitRun
from rigrun.testing.session.worker import Worker
from rigrun.testing.units import FileHistory, Listed, ParsedMarks, Part, Rules, SuiteFile

MOST_UNITS = 150
PASSED = {"outcome": "passed"}


def failed(message):
    return {"outcome": "failed", "message": message}


class Case(Struct, frozen=True):
    """A test. It is hidden, or skips itself, with fewer GPUs than it `needs`."""

    does: str = "pass"
    needs: int = 1
    lacking: str = "decorator"
    mark: int | None = None
    is_greedy: bool = False

    def result(self, gpus, is_sharing, left_behind):
        """None is a crash."""
        if gpus < self.needs:
            skip = {"skip": self.lacking, "asks_for_more": self.lacking == "count"}
            return {"outcome": "skipped", "message": "not here", **skip}
        if self.does == "skip":
            return {"outcome": "skipped", "message": "no network", "skip": "other"}
        if self.does == "crash":
            return None
        if self.does == "ruin":
            return failed("a kernel failed") | {"has_ruined_cuda": True}
        if self.does == "too-large" or (self.is_greedy and is_sharing):
            return failed("CUDA out of memory")
        if self.does == "port":
            return failed("Address already in use")
        if self.does == "fail" or (self.does == "read" and "write" not in left_behind):
            return failed("wrong")
        return PASSED


class ModelWorker(Worker):
    exit, dump, last_output = None, b"", ""

    def __init__(self, cases, unit, is_sharing, counting):
        super().__init__(0, lambda _: None)
        self._cases, self._is_sharing = cases, is_sharing
        order, probe = session_of(unit, refusal_on(unit.rules.machine_gpus)).order, unit.probe
        self._gpus = probe.gpus if probe else unit.placement.need.count
        self._stops = not order["keep_going"] and "-x" in unit.rules.arguments
        tests = [
            Listed(
                id,
                1,
                ParsedMarks(gpus=case.mark),
                f"{id}#0",
                bool(probe) and self._gpus < case.needs,
            )
            if case.lacking == "decorator"
            else Listed(id, 1, ParsedMarks(gpus=case.mark), f"{id}#0")
            for id, case in cases.items()
            if case.lacking != "hidden" or self._gpus >= case.needs
            if id in (order["only"] or cases)
        ]
        collection = {"tests": tests, "deselected": 0, "counting": counting * order["may_grow"]}
        self.note("collected", [msgspec.to_builtins(collection)])

    def tell(self, kind, *values):
        if kind == "go":
            self.exit = self.exit or SimpleNamespace(code=0)
            return
        left_behind, status = set(), 0
        for id in values[0]:
            self.note("started", [id])
            result = self._cases[id].result(self._gpus, self._is_sharing, left_behind)
            if result is None:
                self.exit = SimpleNamespace(code=1)
                return
            self.note("ended", [id, result | {"transcript": b"reports"}])
            if result == PASSED:
                left_behind.add(self._cases[id].does)
            status |= result["outcome"] == "failed"
            if result.get("has_ruined_cuda") or (status and self._stops):
                break
        self.note("finished", [{"status": status}])


class ModelSession:
    """The worker is always ahead, so what is waited for either has happened or never will."""

    allocation, peak, gpus, has_waited_for_port = None, None, (), False
    cancel, wish_to_stop = SimpleNamespace(reason=""), None
    group = SimpleNamespace(
        stop_state=SimpleNamespace(expired=False), confirm=lambda: None, check_gpus=lambda: None
    )

    def __init__(self, worker, is_sharing):
        self.workers, self.is_sharing, self.tell = [worker], is_sharing, worker.tell

    def wait(self, until, seconds=0):
        assert until(), "it would wait for ever"
        return ""


def refusal_on(machine):
    return lambda need, nodes=1: "too many" * (need.count > machine)


def run_file(cases, source, rules, parts, counting, is_always_shared):
    """The results that count, and what the run has learned."""
    refusal, results, done = refusal_on(rules.machine_gpus), [], []

    def hear(event):
        if isinstance(event, events.TestEnded) and not event.superseded:
            results.append((event.id, event.outcome))

    units = [structs.replace(first_unit(source, rules, refusal, 1), part=part) for part in parts]
    while units:
        assert len(done) < MOST_UNITS, "the units never end"
        unit = units.pop(0)
        is_sharing = is_always_shared or bool(lease_for(unit, refusal).memory)
        session = ModelSession(ModelWorker(cases, unit, is_sharing, counting), is_sharing)
        result = UnitRun(unit, session, refusal, hear, None).run()
        units += result.follow_ups
        done.append(Done(unit, result, 0))
    return results, history.learn(source, done)


def expected(cases, machine, is_always_shared):
    """As one pytest process with the whole machine, except that a mark sets a test's GPUs."""
    outcomes, left_behind = {}, set()
    for id, case in cases.items():
        gpus = min(case.mark or machine, machine)
        if case.lacking == "hidden" and gpus < case.needs:
            continue
        if (case.mark or 0) > machine:
            outcomes[id] = "too-small"
            continue
        result = case.result(gpus, is_always_shared, left_behind)
        outcomes[id] = result["outcome"] if result else "failed"
        if result == PASSED:
            left_behind.add(case.does)
    return outcomes


DEEDS = st.sampled_from(
    ["pass", "fail", "skip", "crash", "ruin", "too-large", "port", "write", "read"]
)
CASES = st.builds(
    Case,
    does=DEEDS,
    is_greedy=st.sampled_from([False, False, True]),
    needs=st.sampled_from([1, 1, 2, 3, 5]),
    lacking=st.sampled_from(["decorator", "count", "hidden"]),
    mark=st.sampled_from([None, None, None, 1, 2, 3]),
)


def is_judged(case):
    """No lease is found for what a test leaves behind only if it has more GPUs than it asks for."""
    return case.does not in ("write", "read") or case.needs == 1


@settings(max_examples=600, report_multiple_bugs=False, phases=["generate", "shrink"])
@given(
    cases=st.lists(CASES.filter(is_judged), min_size=1, max_size=6),
    machine=st.sampled_from([1, 2, 4]),
    retries=st.integers(0, 1),
    is_split=st.booleans(),
    counting=st.sampled_from(["python", "driver"]),
    is_always_shared=st.booleans(),
    arguments=st.sampled_from([(), ("-x",)]),
)
def test_each_test_ends_once_with_pytests_outcome(
    cases, machine, retries, is_split, counting, is_always_shared, arguments
):
    cases = {f"f.py::t{at}": case for at, case in enumerate(cases)}
    rules = Rules(
        arguments=arguments,
        retries=retries,
        share=True,
        usual_share=1 << 30,
        machine_gpus=machine,
        is_parallel=True,
    )
    source = SuiteFile(file="f.py", kinds=(), need=Need(1), may_grow=True, history=FileHistory())
    odd = frozenset(f"{id}#0" for id in list(cases)[1::2])
    parts = [Part(odd, is_the_rest=True), Part(odd)] if is_split else [None]
    for run in ("first", "from the history"):
        results, learned = run_file(cases, source, rules, parts, counting, is_always_shared)
        assert max(Counter(id for id, _ in results).values(), default=1) == 1, run
        assert dict(results) == expected(cases, machine, is_always_shared), run
        source = structs.replace(source, history=learned)
