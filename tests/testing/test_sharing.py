"""Files that run at once: on one card, on the cores, and on the same port."""

import json
import os
import socket
from types import SimpleNamespace

import pytest

from rigrun.model import events
from rigrun.model.work import Cancel
from rigrun.testing.schedule import scheduler
from rigrun.testing.schedule.policy import Limits
from rigrun.testing.schedule.time_spent import describe_time
from rigrun.testing.units import Placement, Rules, SuiteFile, Unit, UnitResult
from tests.support.gpu_pool import status
from tests.support.mocks.nvidia import GIB
from tests.support.project import wait_for

ONE_GPU = {"env": {"RIGRUN_FAKE_GPUS": 1}}
MEET = "def test_{0}(): gpus(); note('{0}'); wait_for('a'); wait_for('b')"
# The first two files to start hold their memory until both have tried to take it.
GREEDY = """
    import cards
    def test_{0}():
        try:
            held = cards.allocate(50 << 30)
        finally:
            note("{0}"); wait_for("a"); wait_for("b")
"""


def why_again(done):
    return sorted(e["superseded"] for test in done.tests.values() for e in test["earlier_attempts"])


def test_files_share_a_card_on_the_first_run(suite):
    suite.add(**{name: MEET.format(name) for name in "ab"})
    done = suite.run("-j2", **ONE_GPU).passed()
    assert [len(test["gpus"]) for test in done.tests.values()] == [1, 1]


def test_a_colleague_gets_a_turn_and_is_never_shared_with(suite, project):
    body = "def test_{0}(): gpus(); note('order', '{0}'); note('{0}'); wait_for('go')"
    suite.add(**{name: body.format(name) for name in "abcd"})
    started = suite.start("-j2", **ONE_GPU)
    wait_for(lambda: len(suite.noted("order")) == 2)
    command = ["sh", "-c", "echo colleague >> $OUT/order"]
    colleague = project.start("gpu", "run", "--memory", "1MiB", "--", *command, **ONE_GPU)
    wait_for(lambda: status(project, **ONE_GPU)["queue"])
    project.write(project.out / "go", "")
    assert (started.wait().code, colleague.wait().code) == (0, 0)
    assert suite.noted("order")[2] == "colleague"


def test_a_suite_that_goes_on_without_the_busy_gpu_does_not_say_that_it_waits(suite, project):
    suite.install("heavy")
    suite.add(**{name: f"import heavy\ndef test_{name}(): pass" for name in "ab"})
    project.write("conftest.py", "import heavy")
    suite.run(**ONE_GPU).passed()  # This shows that its files do not use a GPU.
    colleague = project.start("gpu", "run", "--", "sleep", "600", **ONE_GPU)
    colleague.wait_to_print("leased")
    assert "waiting" not in suite.run(**ONE_GPU).passed().err


def test_a_test_that_lacks_memory_runs_again_alone_and_is_remembered(suite, nvidia, mock_cuda):
    nvidia.add()
    suite.add(**{name: GREEDY.format(name) for name in "ab"})
    assert why_again(suite.run("-j2").passed()) == ["out-of-memory"]
    assert why_again(suite.run("-j2").passed()) == []


def test_peaks_are_learned_while_sharing(suite, project, nvidia, mock_cuda):
    nvidia.add()
    body = "import cards\nheld = []\ndef test_{}(): held.append(cards.allocate({} << 30))"
    suite.add(a=body.format("a", 20), b=body.format("b", 10))
    suite.run("-j2", "--save-durations", "times.json").passed()
    saved = json.loads((project.root / "times.json").read_text())["files"]
    assert [each["gpu_memory"] // GIB for each in saved.values()] == [20, 10]


IS_SHARED = """
    import json
    is_shared = bool(json.load(open(os.environ["RIGRUN_LEASE"] + ".json"))["need"].get("memory"))
"""


@pytest.mark.parametrize(
    ("trouble", "why"),
    [
        ("raise RuntimeError('CUBLAS_STATUS_NOT_INITIALIZED when calling cublasCreate')", "memory"),
        ("raise RuntimeError('cuDNN error: CUDNN_STATUS_INTERNAL_ERROR')", "memory"),
        ("raise RuntimeError('RESOURCE_EXHAUSTED: failed to allocate')", "memory"),
        ("raise ValueError('Free memory is less than desired GPU memory utilization')", "memory"),
        ("pytest.skip('needs 40 GB of free memory')", "memory"),
        ("time.sleep(600)", "timeout"),
    ],
)
def test_trouble_that_sharing_may_have_caused_gets_a_try_alone(suite, trouble, why):
    body = f"{IS_SHARED}    @pytest.mark.timeout(1)\n    def test_a():\n        if is_shared: {trouble}"
    suite.add(a=body, b="def test_b(): pass")
    done = suite.run("-j2", **ONE_GPU).passed()
    assert done.outcomes["test_a"] == "passed"
    assert [each.rpartition("-")[2] for each in why_again(done)] == [why]


def test_tests_that_take_worker_id_for_their_rank_run_as_the_first_worker(suite):
    """The larger files start first, and test_a.py keeps gw0 until two others have failed."""
    ranked = "def test_{0}(worker_id): note('{0}', worker_id); assert worker_id == 'gw0'"
    holder = "def test_a(): wait_for('b'); wait_for('c')\n" + "#" * 9000
    suite.add(a=holder, b=ranked.format("b"), c=ranked.format("c"))
    assert why_again(suite.run("-j2").passed()) == ["worker", "worker"]
    assert suite.noted("b") == suite.noted("c") == ["gw1", "gw0"]

    # With that evidence, new files do not have to fail first.
    suite.add(d=ranked.format("d"), e=ranked.format("e"))
    assert why_again(suite.run("-j4").passed()) == []
    assert suite.noted("d") == suite.noted("e") == ["gw0"]


def test_a_rank_fixture_made_from_worker_id_never_sees_another_worker(suite, project):
    """A lone rank 1 does not fail. It waits for rank 0, so a second try would come too late."""
    project.write(
        "conftest.py", "import pytest\n@pytest.fixture\ndef local_rank(worker_id): return worker_id"
    )
    ranked = "def test_{0}(local_rank): note('ranks', local_rank)"
    # The largest file starts first, as gw0, and keeps that name until a file has been gw1.
    holder = "def test_a(): wait_for('collected')\n" + "#" * 9000
    suite.add(a=holder, b="note('collected')\n" + ranked.format("b"), c=ranked.format("c"))
    assert why_again(suite.run("-j2").passed()) == []
    assert suite.noted("ranks") == ["gw0", "gw0"]


def test_a_file_that_needs_the_first_worker_gets_it_before_a_longer_file():
    def unit(file, **fields):
        source = SuiteFile(file=file, kinds=())
        return Unit(source=source, rules=Rules(), placement=Placement(), **fields)

    limits = Limits(jobs=2, cores=2, gpus=0)
    schedule = scheduler.Scheduler(
        lambda *_: UnitResult(), lambda need, nodes=1: "", limits, {}, lambda event: None
    )
    units = [unit("long", seconds=9), unit("ranked", seconds=1, traits=frozenset({"first-worker"}))]
    schedule.run(units, Cancel())
    assert {e.unit.source.file: e.unit.worker for e in schedule.done} == {"ranked": 0, "long": 1}


def test_no_other_failure_gets_a_second_try(suite):
    body = "def test_a():\n    note('tries')\n    assert False, 'wrong'  # Never out of memory."
    suite.add(a=body, b="def test_b(): pass")
    assert (suite.run("-j2", **ONE_GPU).code, suite.noted("tries")) == (1, [""])


def test_a_benchmark_has_its_card_to_itself(suite):
    suite.add(a=f"{IS_SHARED}    def test_a(perf): assert not is_shared", b="def test_b(): pass")
    suite.run("-j2", **ONE_GPU).passed()


def test_a_card_in_exclusive_mode_is_not_shared(suite, nvidia, mock_cuda):
    nvidia.add(compute_mode=3)
    suite.add(**{name: f"{IS_SHARED}    def test_{name}(): assert not is_shared" for name in "ab"})
    suite.run("-j2").passed()


def test_each_file_gets_its_share_of_the_cores(suite):
    body = """
        import torch
        def test_{}(): note("threads", (os.environ["OMP_NUM_THREADS"], os.environ.get("MKL_NUM_THREADS"), torch.get_num_threads()))
    """
    suite.add(**{name: body.format(name) for name in "ab"})
    cores, unset = len(os.sched_getaffinity(0)), {"OMP_NUM_THREADS": None, "MKL_NUM_THREADS": None}
    suite.run("-j1", env=unset).passed()
    suite.run("-j1", env=unset | {"OMP_NUM_THREADS": 1}).passed()
    assert (
        suite.noted("threads")
        == [str((str(cores), str(cores), cores))] * 2 + ["('1', None, 1)"] * 2
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_files_take_turns_on_a_fixed_port(suite, start):
    body = """
        import socket
        def test_{0}():
            note("{0}"); wait_for("a"); wait_for("b")
            with socket.create_server(("127.0.0.1", {1})):
                note("order", "{0}"); time.sleep(0.2); note("order", "{0}")
    """
    port = free_port()
    suite.add(**{name: body.format(name, port) for name in "ab"})
    done = suite.run("-j2", *start).passed()
    assert ("".join(suite.noted("order")) in ("aabb", "bbaa"), why_again(done)) == (True, [])


def test_ranks_on_the_same_master_port_meet_only_their_own_file(suite):
    body = """
        import torch, torch.distributed as dist, torch.multiprocessing as mp
        def work(rank):
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="{port}")
            dist.init_process_group("gloo", rank=rank, world_size=2)
            value = torch.tensor([{value}])
            dist.all_reduce(value)
            assert value.item() == 2 * {value}
            dist.destroy_process_group()
        def test_{name}():
            note("{name}"); wait_for("a"); wait_for("b")
            mp.start_processes(work, nprocs=2, start_method="fork")
    """
    port = free_port()
    suite.add(**{n: body.format(name=n, port=port, value=ord(n)) for n in "ab"})
    assert why_again(suite.run("-j2").passed()) == []


def test_files_that_want_each_others_ports_do_not_wait_for_ever(suite):
    body = """
        import socket
        def test_{0}():
            with socket.create_server(("127.0.0.1", {1})):
                note("{0}"); wait_for("a"); wait_for("b")
                socket.create_server(("127.0.0.1", {2})).close()
    """
    first, second = free_port(), free_port()
    suite.add(a=body.format("a", first, second), b=body.format("b", second, first))
    assert set(why_again(suite.run("-j2").passed())) == {"port"}


def test_a_file_that_used_no_gpu_does_not_wait_for_one(suite, project):
    suite.add(
        a="def test_cpu(): pass",
        b="state = []\ndef test_first(): state.append(1)\ndef test_later():\n"
        "    if os.environ.get('WANTS'): assert state and len(gpus()) == 1",
    )
    suite.run(**ONE_GPU).passed()
    hold = ["sh", "-c", "touch $OUT/held; until [ -e $OUT/go ]; do sleep 0.05; done"]
    holder = project.start("gpu", "run", "--", *hold, **ONE_GPU)
    wait_for((project.out / "held").exists)
    assert [test["gpus"] for test in suite.run(**ONE_GPU).passed().tests.values()] == [[]] * 3
    started = suite.start(env={"RIGRUN_FAKE_GPUS": 1, "WANTS": 1})
    wait_for(lambda: status(project, **ONE_GPU)["queue"])
    project.write(project.out / "go", "")
    assert (holder.wait().code, len(started.wait().passed().tests["test_later"]["gpus"])) == (0, 1)


def test_a_file_that_starts_to_use_the_driver_never_skips_for_the_lack(suite, project, mock_cuda):
    project.write("library.py", "def has_gpu(): return True")
    suite.add(a="import library\ndef test_a():\n    if not library.has_gpu(): pytest.skip()")
    suite.run().passed()
    project.write("library.py", "import cards\ndef has_gpu(): return cards.device_count()")
    assert suite.run().outcomes == {"test_a": "passed"}


LONG = """
    state = []
    @pytest.mark.parametrize("n", range(8))
    def test_n(n):
        note("pids", os.getpid()); time.sleep(0.15); state.append(n)
        assert len(state) == n + 1 or not os.environ.get("IN_ORDER")
"""


def processes_of(suite, project, **env):
    (project.out / "pids").unlink(missing_ok=True)
    done = suite.run("-j2", env=env).passed()
    assert list(done.outcomes.values()) == ["passed"] * 8
    return len(set(suite.noted("pids")))


def test_a_long_file_is_split_until_it_changes(suite, project):
    suite.add(a=LONG)
    assert [processes_of(suite, project) for _ in range(2)] == [1, 2]
    assert len(suite.noted("pids")) == 8
    suite.add(a=LONG + "    # Edited.")
    assert processes_of(suite, project) == 1


def test_a_file_whose_tests_depend_on_their_order_is_not_split_again(suite, project):
    suite.add(a=LONG)
    first, second, third = (processes_of(suite, project, IN_ORDER=1) for _ in range(3))
    assert (first, second > 2, third) == (1, True, 1)


def test_k_starts_a_session_only_for_the_files_that_match(suite):
    body = "note('imports', '{0}')\ndef test_{0}(): pass"
    suite.add(**{name * 3: body.format(name * 3) for name in "abcdefg"}, broken="1 / 0")
    done = suite.run("-k", "ccc")
    assert done.outcomes == {"test_ccc": "passed", "test_broken.py": "error"}
    assert len(suite.noted("imports")) == 7 + 1
    assert sum(file["deselected"] for file in done.record["files"]) == 6


def test_the_summary_says_where_the_time_went(suite):
    suite.add(a="def test_slow(): time.sleep(3)", b="def test_quick(): pass")
    line = suite.run("-j2").passed().record["time_spent"]
    assert ("in tests" in line, line.endswith("shorten test_a.py::test_slow.")) == (True, True), (
        line
    )


def test_a_session_is_timed_from_its_lease_and_not_by_when_it_was_cleaned_up(monkeypatch):
    """Otherwise it would seem to overlap the session that got its GPU next."""
    clock = [0]
    monkeypatch.setattr(scheduler, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def execute(unit, cancel, emit):
        clock[0] += 1
        emit(events.JobStarted(unit.key, "here"))
        clock[0] += 4 + 2 * (unit.source.file == "a")  # The first one is slow to clean up.
        return UnitResult(seconds=4)

    limits = Limits(jobs=1, cores=1, gpus=0)
    schedule = scheduler.Scheduler(
        execute, lambda need, nodes=1: "", limits, {}, lambda event: None
    )
    files = (SuiteFile(file=name, kinds=()) for name in "ab")
    schedule.run([Unit(source=f, rules=Rules(), placement=Placement()) for f in files], Cancel())
    assert describe_time(schedule.done, limits, 0, 12).startswith(
        "Time: 1s before the first file, 8s in tests, 3s waiting for GPUs, imports and reports."
        " On average, 1.0 files ran at a time."
    )


def test_a_try_alone_comes_after_the_tests_that_may_have_spoilt_it(suite):
    suite.add(
        a="""
            leaked = []
            def test_leaks(): leaked.append(1)
            def test_large():
                if leaked: raise RuntimeError("CUDA out of memory")
        """,
        b="def test_b(): pass",
    )
    done = suite.run("-j2", **ONE_GPU)
    assert (done.outcomes["test_large"], why_again(done)) == ("failed", ["out-of-memory"])


@pytest.mark.parametrize("trouble", ["raise RuntimeError('out of memory')", "time.sleep(600)"])
def test_a_test_gets_what_one_that_was_crowded_out_would_have_left(suite, trouble):
    body = f"""
    state = []
    @pytest.mark.timeout(1)
    def test_trains():
        if is_shared: {trouble}
        state.append(1)
    def test_evaluates(): assert state
    """
    suite.add(a=IS_SHARED + body, b="def test_b(): pass")
    assert set(suite.run("-j2", **ONE_GPU).outcomes.values()) == {"passed"}


def test_a_file_that_lacks_memory_for_its_imports_leaves_no_gap(suite):
    body = "    if is_shared: raise RuntimeError('out of memory')\n    def test_a(): pass"
    suite.add(a=IS_SHARED + body, b="def test_b(): pass")
    assert suite.run("-j2", **ONE_GPU).outcomes == {"test_a": "passed", "test_b": "passed"}


def test_a_remembered_skip_hides_none_that_has_another_reason(suite):
    body = """
    def test_a():
        if not os.environ.get("LARGE"): pytest.skip("takes much memory")
        if is_shared: pytest.skip("needs 40 GB")
    """
    suite.add(a=IS_SHARED + body, b="def test_b(): pass")
    assert [len(why_again(suite.run("-j2", **ONE_GPU))) for _ in range(2)] == [1, 0]
    done = suite.run("-j2", env={"RIGRUN_FAKE_GPUS": 1, "LARGE": 1})
    assert done.outcomes["test_a"] == "passed"


def test_no_file_waits_for_a_port_that_the_controller_has_used(suite, project):
    bind = f"socket.create_server(('127.0.0.1', {free_port()})).close()"
    project.write("conftest.py", f"import socket\ndef pytest_configure(): {bind}")
    suite.add(a="def test_a(): pass", b="def test_b(): pass")
    suite.run("-j2", "--timeout=5").passed()


def test_a_hook_that_looks_for_a_gpu_after_the_tests_fails_no_file_that_had_none(suite, project):
    suite.add(a="def test_a(): pass")
    suite.run().passed()
    project.write("conftest.py", "import os\ndef pytest_sessionfinish(): os.system('true')")
    assert suite.run().passed().outcomes == {"test_a": "passed"}


@pytest.mark.parametrize(
    ("files", "named"), [("aa", "of a."), ("ab", "of 2 files, such as a.")], ids=["one", "two"]
)
def test_the_advice_on_slow_imports_counts_files_and_not_their_sessions(files, named):
    units = (
        Unit(source=SuiteFile(file=name, kinds=()), rules=Rules(), placement=Placement())
        for name in files
    )
    result = UnitResult(seconds=5, start_up=4.5)
    done = [scheduler.Done(unit=unit, result=result, began=0) for unit in units]
    line = describe_time(done, Limits(jobs=2, cores=2, gpus=0), 0, 5)
    assert line.endswith(f"shorten the imports {named}")
