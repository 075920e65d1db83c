"""Which changes start a run under `rigrun test --watch`."""

import itertools
import os
import shutil

import pytest
import watchfiles

from rigrun.testing.affected.saves import SaveWatcher
from tests.support.project import wait_for


@pytest.fixture
def saves(project):
    watcher = SaveWatcher(str(project.root))
    yield watcher
    watcher.close()


def next_save(saves):
    """It gives up after a minute or more, so that a missed save fails the test."""
    turns = itertools.count()
    return saves.wait(lambda: next(turns) > 4000)


def after_a_run(saves, *read):
    saves.begin([])
    saves.during_the_run(set(map(str, read)), set())


def test_a_module_of_another_checkout_is_watched_without_what_lies_beside_it(saves, project):
    module = project.write(project.base / "other/library.py", "")
    after_a_run(saves, module)
    project.write(project.base / "other/notes.txt", "")
    module.write_text("SIZE = 2")
    assert next_save(saves) == [str(module)]


@pytest.mark.parametrize(("target", "name"), [("other", "link/a.yaml"), ("other/a.yaml", "link")])
def test_the_target_of_a_link_is_watched(saves, project, target, name):
    real = project.write(project.base / "other/a.yaml", "")
    (project.root / "link").symlink_to(project.base / target)
    after_a_run(saves, project.root / name)
    real.write_text("size: 2")
    assert next_save(saves) == [str(project.root / name)]


def test_a_save_in_another_checkout_during_the_first_run_starts_another(saves, project):
    saves.begin([])
    module = str(project.write(project.base / "other/library.py", ""))
    assert saves.during_the_run({module}, set()) == [module]


def test_a_library_that_is_rebuilt_during_a_run_starts_another_and_a_checkpoint_none(
    saves, project
):
    saves.begin([])
    library, checkpoint = project.root / "ops.so", project.root / "model.safetensors"
    for path, start in ((checkpoint, b"6\0"), (library, b"\x7fELF\0")):
        (project.base / "draft").write_bytes(start)
        (project.base / "draft").rename(path)
    read = {str(library), str(checkpoint)}
    assert wait_for(lambda: saves.during_the_run(read, set())) == [str(library)]


def test_a_growing_log_that_git_ignores_starts_no_run_unless_a_test_read_it(saves, project):
    project.write(".gitignore", "*.log")
    training, fixture = (project.write(name, "") for name in ("training.log", "fixture.log"))
    after_a_run(saves, fixture)
    training.write_text("loss 0.1")
    turns = itertools.count()
    assert saves.wait(lambda: next(turns) > 5) == []
    fixture.write_text("loss 0.1")
    assert next_save(saves) == [str(fixture)]


def test_what_editors_keep_for_themselves_starts_no_run(saves, project):
    after_a_run(saves)
    for name in ("#a.py#", "4913", ".a.py.swp", ".vscode/settings.json", ".ipynb_checkpoints/a"):
        project.write(name, "")
    saved = project.write("a.py", "")
    assert next_save(saves) == [str(saved)]


def test_a_project_inside_a_folder_with_an_ignored_name_is_watched(project):
    module = project.write(".git/work/a.py", "")
    saves = SaveWatcher(str(module.parent))
    after_a_run(saves)
    module.write_text("SIZE = 2")
    assert next_save(saves) == [str(module)]
    saves.close()


def test_it_outlasts_names_that_are_not_utf8(saves, project):
    name = os.fsdecode(b"caf\xe9")
    (project.root / name).mkdir()
    after_a_run(saves)
    project.write(f"{name}.txt", "")
    assert next_save(saves) == [str(project.root)]
    saved = project.write("a.py", "")
    assert next_save(saves) in ([str(saved)], [str(project.root)])


def test_it_outlasts_a_folder_that_goes_while_it_starts(saves, project, monkeypatch):
    folder, real = project.write("old/a.py", "").parent, watchfiles.watch

    def watch_too_late(*folders, **options):
        shutil.rmtree(folder, ignore_errors=True)
        return real(*folders, **options)

    monkeypatch.setattr(watchfiles, "watch", watch_too_late)
    after_a_run(saves)
    saved = project.write("a.py", "")
    assert next_save(saves) == [str(saved)]
