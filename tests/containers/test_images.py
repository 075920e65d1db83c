import subprocess
import sys
from pathlib import Path

from tests.engines import image_archive

PRIVATE = "127.0.0.1:5000/team/private:1"


def test_an_image_is_pulled_with_its_credentials_and_only_when_wanted(project, engine):
    layer = project.write(project.base / "layer.tar", image_archive(["tail"]))
    log = project.base / "requests"
    server = [*engine.inside, sys.executable, Path(__file__).with_name("registry.py"), layer, log]
    project.spawn(server).wait_to_print("listening")

    def run(password):
        log.write_text("")
        credentials = "{username: alice, password: '${{ secrets.P }}'}"
        job = f"container: {{image: '{PRIVATE}', credentials: {credentials}}}"
        return project.steps("- run: echo in", "--secret", "P", job=job, env={"P": password})

    try:
        refused = run("wrong-word")
        assert f"cannot get the image {PRIVATE}" in refused.job()["reason"]
        assert f"{engine.name} login" in refused.job()["reason"]
        assert run("open-sesame").passed().log(step=1) == "in\n"
        run("wrong-word").passed()
        assert log.read_text() == ""
        engine.configure(project, 'pull = "always"')
        run("open-sesame").passed()
        assert "200 /v2/team/private/manifests/1" in log.read_text()
    finally:
        engine("rmi", PRIVATE, check=False)
    search = ["grep", "-rq", "-e", "sesame", "-e", "YWxpY2U6", project.home, project.base / "user"]
    assert subprocess.run(search).returncode == 1


def test_offline_pulls_nothing_and_takes_no_gpu(project, docker):
    done = project.steps("- run: 'true'", "--offline", job=f"container: {PRIVATE}", runs_on="gpu")
    assert f"docker pull {PRIVATE}" in done.job()["reason"]
    assert not done.job()["gpus"]
