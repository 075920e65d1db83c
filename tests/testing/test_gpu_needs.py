"""Which GPUs tests get, and sharing."""

import pytest

from tests.support.gpu_pool import status
from tests.support.project import wait_for

COUNTS = """
    def test_plain(): note("counts", f"plain {len(gpus())}")
    @pytest.mark.gpu(2)
    def test_two(): note("counts", f"two {len(gpus())}")
    @pytest.mark.gpu(0)
    def test_none(): note("counts", f"none {len(gpus())}")
"""


@pytest.mark.parametrize(
    ("flags", "settings", "plain"),
    [
        ([], "", 1),
        (["--gpus=0"], "", 0),
        ([], "test.gpus = 2", 2),
        ([], 'test.gpus = 0\n[test.files."test_[ab].py"]\ngpus = 2', 2),
        (["--gpus=1"], "[test.files.test_a]\ngpus = 2", 1),
    ],
)
def test_a_mark_wins_over_the_flag_and_that_over_the_settings(
    suite, project, flags, settings, plain
):
    project.write("rigrun.toml", settings)
    suite.add(a=COUNTS)
    done = suite.run(*flags).passed()
    assert sorted(suite.noted("counts")) == ["none 0", f"plain {plain}", "two 2"]
    assert [gpu["index"] for gpu in done.tests["test_two"]["gpus"]] == [0, 1]


def test_every_gpu_is_busy_and_none_twice(suite):
    body = """
        def test_{0}():
            os.mkdir(os.environ["OUT"] + "/card" + gpus()[0])
            note("here" + gpus()[0])
            for card in "0123": wait_for("here" + card)
            os.rmdir(os.environ["OUT"] + "/card" + gpus()[0])
    """
    suite.add(**{name: body.format(name) for name in "abcdefgh"})
    assert len(suite.run("-j4", env={"RIGRUN_FAKE_GPUS": 4}).passed().tests) == 8


def test_a_suite_queues_one_waiter_at_a_time(suite, project):
    suite.add(**{name: f"def test_{name}(): wait_for('go')" for name in "abcdef"})
    started = suite.start("--no-share")
    wait_for(
        lambda: all(gpu["holders"] for gpu in status(project)["gpus"]) and status(project)["queue"]
    )
    assert len(status(project)["queue"]) == 1
    project.write(project.out / "go", "")
    started.wait().passed()


def test_inside_a_lease_it_divides_that_lease(suite, project):
    suite.add(a="def test_a(): note('cards', gpus())\n@pytest.mark.gpu(3)\ndef test_b(): pass")
    env = {"RIGRUN_FAKE_GPUS": 4, "CUDA_VISIBLE_DEVICES": "2,3"}
    done = project.rigrun("gpu", "run", "-n2", "rigrun", "test", env=env)
    assert (done.code, "inside a lease of 2 GPUs" in done.out) == (0, True), done
    assert suite.noted("cards") in (["['2']"], ["['3']"])


@pytest.mark.parametrize("mark", ["gpu(4)", "gpu(memory='40GiB')", "distributed(2, nodes=2)"])
def test_too_big_a_test_is_counted_apart_or_fails(suite, mark):
    suite.add(a=f"def test_fits(): pass\n@pytest.mark.{mark}\ndef test_big(): pass")
    assert suite.run().passed().outcomes == {"test_fits": "passed", "test_big": "too-small"}
    done = suite.run("--require-gpus")
    assert (done.code, done.outcomes["test_big"]) == (1, "failed")
    assert suite.run("-k", "big").code == 1


def test_without_gpus_only_marked_tests_are_left_out(suite):
    suite.add(a=COUNTS)
    done = suite.run(env={"RIGRUN_FAKE_GPUS": 0}).passed()
    assert done.outcomes == {"test_plain": "passed", "test_two": "too-small", "test_none": "passed"}


def test_a_skip_under_a_lease_that_was_set_names_a_setting_that_works(suite, project):
    suite.add(
        a="def test_ok(): pass\n@pytest.mark.skipif(len(gpus()) < 2, reason='two')\ndef test_a(): pass"
    )
    project.write("rigrun.toml", "test.gpus = 1")
    lines = [line.strip() for line in suite.run().passed().err.splitlines()]
    at = lines.index('[test.files."test_a.py"]')
    project.write("rigrun.toml", "\n".join(["test.gpus = 1", *lines[at : at + 2]]))
    assert suite.run().outcomes["test_a"] == "passed"


def test_parameters_that_depend_on_the_lease_all_run(suite):
    suite.add(
        a="@pytest.mark.gpu(2)\n@pytest.mark.parametrize('card', range(len(gpus())))\ndef test_a(card): pass"
    )
    assert suite.run().outcomes == {"test_a[0]": "passed", "test_a[1]": "passed"}


def test_a_test_whose_id_changes_is_not_lost_in_a_crash(suite):
    suite.add(
        a="def test_a(): os.abort()\n@pytest.mark.parametrize('pid', [os.getpid()])\ndef test_b(pid): pass"
    )
    assert sorted(suite.run().outcomes.values()) == ["failed", "passed"]


@pytest.mark.parametrize(
    ("mark", "form"),
    [
        ("gpu(-1)", "gpu(2, memory="),
        ("gpu('two')", "gpu(2, memory="),
        ("gpu(memory=10)", 'memory="10GiB"'),
        ("gpu(cards=2)", "does not take (cards=2)"),
        ("distributed(0)", "distributed(2)"),
        ("gpu(2000)", "from 0 to 1024 as its count, not 2000"),
        ("distributed([])", "distributed(2)"),
        ("distributed(world_size=2)", "distributed(2)"),
        ("distributed(2, backend='mpi')", "gloo, nccl"),
    ],
)
def test_a_bad_mark_names_the_test_and_the_form(suite, mark, form):
    suite.add(a=f"def test_good(): pass\n@pytest.mark.{mark}\ndef test_bad(): pass")
    done = suite.run("--", "--strict-markers")
    assert done.outcomes == {"test_good": "passed", "test_bad": "error"}
    assert "test_a.py::test_bad" in done.tests["test_bad"]["message"]
    assert form in done.tests["test_bad"]["message"]


def test_the_suites_own_marks_and_fixture_keep_their_meaning(suite, project):
    project.write("pytest.ini", "[pytest]\nmarkers = gpu(kind): our own\n")
    project.write("conftest.py", "import pytest\n@pytest.fixture\ndef rank(): return 'captain'")
    suite.add(
        a="""
            @pytest.mark.gpu("a100")
            @pytest.mark.distributed
            def test_a(rank): assert (rank, len(gpus()), "RANK" in os.environ) == ("captain", 1, False)
        """
    )
    assert "registers the mark 'gpu' itself" in suite.run().passed().notes


def test_the_suites_own_distributed_mark_is_mentioned_only_if_it_has_arguments(suite, project):
    project.write("pytest.ini", "[pytest]\nmarkers = distributed: our own\n")
    for arguments in ("", "(2)"):
        suite.add(a=f"@pytest.mark.distributed{arguments}\ndef test_a(): pass")
        assert ("registers the mark" in suite.run().passed().notes) == bool(arguments)


def test_the_rank_fixture_says_why_a_distributed_mark_was_not_read(suite, project):
    project.write("pytest.ini", "[pytest]\nmarkers =\n distributed: rigrun's\n distributed: ours\n")
    suite.add(a="@pytest.mark.distributed(2)\ndef test_a(rank): pass")
    assert "rigrun in every description" in suite.run().tests["test_a"]["message"]


def test_declared_memory_shares_only_when_sharing_is_on(suite, project):
    project.write("rigrun.toml", '[test.files."*"]\nmemory = "10GiB"')
    suite.add(**{name: f"def test_{name}(): note('{name}'); wait_for('go')" for name in "ab"})
    one = {"env": {"RIGRUN_FAKE_GPUS": 1}}
    for flag, running in (("--no-share", 1), ("--share", 2)):
        for path in project.out.iterdir():
            path.unlink()
        started = suite.start(flag, "-j2", **one)
        wait_for(lambda n=running: len(suite.noted("a") + suite.noted("b")) == n)
        wait_for(lambda n=running: len(status(project, **one)["queue"]) == 2 - n)
        project.write(project.out / "go", "")
        started.wait().passed()


def test_out_of_memory_while_sharing_runs_again_alone(suite):
    suite.add(
        a="""
            import json
            @pytest.mark.gpu(memory="1GiB")
            def test_a():
                if json.load(open(os.environ["RIGRUN_LEASE"] + ".json"))["need"].get("memory"):
                    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
            @pytest.mark.gpu(memory="1GiB")
            def test_b(): raise RuntimeError("CUDA out of memory")
        """
    )
    done = suite.run("--share")
    assert done.outcomes == {"test_a": "passed", "test_b": "failed"}
    for test in done.tests.values():
        assert [each["superseded"] for each in test["earlier_attempts"]] == ["out-of-memory"]


def test_a_test_that_strays_onto_another_card_fails(suite, nvidia):
    from rigrun.process.trees import is_first_pid_namespace
    from tests.support.corpus import missing

    if not is_first_pid_namespace():
        missing("NVML's pids mean something only in the host's namespace")
    nvidia.add(2)
    suite.add(
        a="""
            def test_a():
                other = os.path.join(os.environ["MOCK_NVML"], str(1 - int(gpus()[0])))
                open(other + "/processes", "w").write(f"{os.getpid()} 1000")
                time.sleep(600)
        """
    )
    assert "outside its lease" in suite.run().tests["test_a"]["message"]


def test_what_exists_only_under_the_larger_lease_is_not_lost(suite):
    suite.add(
        a="""
            pytestmark = pytest.mark.gpu(2)
            def test_slow(): pass
            @pytest.mark.parametrize("card", range(len(gpus())))
            def test_card(card): assert card == 0
            if len(gpus()) > 1:
                def test_pair(): pass
                class TestBroken:
                    @pytest.mark.parametrize("absent", [1])
                    def test_it(self): pass
        """
    )
    assert suite.run("--ignore=test_a.py::test_slow").outcomes == {
        "test_card[0]": "passed",
        "test_card[1]": "failed",
        "test_pair": "passed",
        "TestBroken": "error",
    }
    assert suite.run("test_a.py::test_card[1]").outcomes == {"test_card[1]": "failed"}
    assert suite.run("--lf").outcomes["test_card[1]"] == "failed"
    assert suite.run("test_a.py::test_card[2]").outcomes == {"test_card[2]": "error"}
