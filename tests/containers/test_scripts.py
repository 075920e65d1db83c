"""A step's own `docker run`."""

import shutil

import pytest

from tests.engines import IMAGE


def test_it_gets_the_lease_and_ends_with_the_job(project, engine):
    project.env["RIGRUN_FAKE_GPUS"] = "3"
    project.start("gpu", "run", "--", "sh", "-c", "echo held; exec sleep 600").wait_to_print("held")
    run = f"{engine.name} run --rm"
    steps = f"""
        - run: |
            echo $CUDA_VISIBLE_DEVICES
            show='echo "[$CUDA_VISIBLE_DEVICES]" "$@"'
            {run} --gpus all -e CUDA_VISIBLE_DEVICES {IMAGE} sh -c "$show" sh --gpus 7
            {run} {IMAGE} sh -c "$show"
            echo piped | {run} -i {IMAGE} cat
            {run} -d {IMAGE} sleep 600 > /dev/null
    """
    done = project.steps(steps, runs_on="gpu-2").passed()
    assert done.log() == "1,2\n[0,1] --gpus 7\n[]\npiped\n"


def test_gpus_without_a_lease_name_the_setting(project, docker):
    project.write("run.sh", f"docker run --gpus all {IMAGE} env")
    done = project.steps("- uses: actions/checkout@v4\n- run: sh run.sh")
    assert done.job()["steps"][1]["exit_code"] == 125
    assert "no lease; set jobs.main.gpus in rigrun.toml to 1" in done.log(step=2)


def test_a_container_that_is_not_the_jobs_is_left_alone(project, docker):
    other = docker("run", "--detach", IMAGE, "sleep", "600")
    project.steps(f"- run: docker run -d {IMAGE} sleep 600; docker exec {other} env").passed()
    assert docker.remove_everything() == [other[:12]]


@pytest.mark.full
def test_a_job_inside_a_job_has_both_guards(project, docker):
    project.write(
        "inner.yml",
        f"""
        on: push
        jobs:
          a: {{runs-on: gpu, container: "{IMAGE}", steps: [run: echo "job $CUDA_VISIBLE_DEVICES"]}}
          b: {{runs-on: gpu, steps: [run: "docker run --gpus all {IMAGE} env"]}}
        """,
    )
    steps = "- uses: actions/checkout@v4\n- run: rigrun run inner.yml"
    log = project.steps(steps, runs_on="gpu-2").passed().log()
    assert "[a] job 0\n" in log
    assert "[b] CUDA_VISIBLE_DEVICES=0\n" in log


def test_no_docker_appears_where_there_is_none(project):
    tools = project.base / "tools"
    tools.mkdir()
    for name in ("git", "bash"):
        (tools / name).symlink_to(shutil.which(name))
    project.steps("- run: '! command -v docker podman'", env={"PATH": tools}).passed()
