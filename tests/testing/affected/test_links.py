"""`rigrun test --affected` in a checkout that has symbolic links."""

import contextlib
import os
import sys

from rigrun.guest.inputs.log import absolute
from rigrun.testing.inputs import fingerprints
from rigrun.testing.inputs.facts import Question
from rigrun.testing.inputs.opens import OpenWatcher
from rigrun.testing.inputs.places import shown


def relink(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def test_a_link_to_another_file_of_the_same_size_and_times_is_a_change(tmp_path, monkeypatch):
    """git writes many files within one tick of the kernel's clock."""
    real = os.stat

    def in_one_tick(path, **options):
        return os.stat_result((*real(path, **options)[:7], 0, 0, 0), times)

    times = {"st_ctime": 0.0, "st_mtime_ns": 0, "st_ctime_ns": 0}
    digests = {}
    machine = fingerprints.Fingerprints(tmp_path, sys.executable, os.environ, "", digests)
    monkeypatch.setattr(os, "stat", in_one_tick)
    answers = set()
    for name in "ab":
        (tmp_path / name).write_text(name)
        relink(tmp_path / "current", name)
        answers.add(machine.answer_afresh(Question("file", "{project}/current")))
    assert digests
    assert len(answers) == 2


def test_a_file_that_native_code_opens_counts_under_each_of_its_names(tmp_path):
    (tmp_path / "v1").mkdir()
    (tmp_path / "blob").touch()
    (tmp_path / "unread").touch()
    links = {"v1/weights": "../blob", "latest": "v1", "other": "unread", "loop": "loop", "top": "."}
    for link, target in links.items():
        relink(tmp_path / link, target)
    with contextlib.closing(OpenWatcher(str(tmp_path))) as opens:
        mark = opens.mark()
        (tmp_path / "latest/weights").read_bytes()
        names = {os.path.relpath(path, tmp_path) for path in opens.since(mark)}
    assert names == {"blob", "v1/weights", "latest/weights"}


def test_a_path_goes_up_from_the_target_of_a_link(tmp_path):
    (tmp_path / "other/code").mkdir(parents=True)
    relink(tmp_path / "link", "other/code")
    for path in ("link/../a", "link/../../a", "./link/./../code/../a", "other/code/../a"):
        named = absolute(f"{tmp_path}/{path}")
        assert os.path.realpath(named) == os.path.realpath(tmp_path / path)
    assert absolute(f"{tmp_path}//other/code/../..a/") == f"{tmp_path}/other/..a"
    assert absolute("/../..") == "/"


def test_a_file_of_the_environment_is_shown_without_a_placeholder():
    assert shown("{python}/lib/python3.9/site-packages/pk/a.py") == "site-packages/pk/a.py"
    assert shown("{python}/lib/libz.so") == "lib/libz.so"


def test_a_resolved_link_to_a_folder_counts_by_where_it_leads(suite, project):
    for version in "12":
        project.write(project.base / f"v{version}/size", version)
    relink(project.root / "data", project.base / "v1")
    suite.add(
        resolves="def test_resolves(): assert open(os.path.realpath('data') + '/size').read() == '1'",
        reads="def test_reads(): assert os.readlink('data').endswith('1')",
    )
    suite.run().passed()
    assert len(suite.run("--affected").passed().reused) == 2
    relink(project.root / "data", project.base / "v2")
    assert set(suite.run("--affected").outcomes.values()) == {"failed"}
