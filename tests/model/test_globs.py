import os

import pytest

from rigrun.model.errors import InputError
from rigrun.model.globs import find_files, search_roots

FILES = [".env", ".git/config", "a.py", "b.txt", "src/.hide/h.py", "src/c.py", "src/deep/d.py"]


@pytest.fixture
def tree(tmp_path):
    base = tmp_path / "a [base]*"
    create(base, *FILES)
    return base


def create(base, *names):
    for name in names:
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        (base / name).write_text(name)


def found(base, *patterns, **options):
    return [str(path.relative_to(base)) for path in find_files(patterns, base, **options)]


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["*.py"], ["a.py"]),
        (["?.txt"], ["b.txt"]),
        (["[a-b].*"], ["a.py", "b.txt"]),
        (["[!a].*"], ["b.txt"]),
        (["[z-a].py"], []),
        (["**/*.py"], ["a.py", "src/.hide/h.py", "src/c.py", "src/deep/d.py"]),
        (["src/**/d.py"], ["src/deep/d.py"]),
        (["src/deep"], ["src/deep/d.py"]),
        (["s*/d*"], ["src/deep/d.py"]),
        (["."], FILES),
        (["**"], FILES),
        (["./a.py", "a.py"], ["a.py"]),
        (["a.py/"], []),
        (["src/*/"], ["src/.hide/h.py", "src/deep/d.py"]),
        (["{a,b}.*"], []),
        (["missing", "missing/**"], []),
        (["src/deep/../c.py"], ["src/c.py"]),
        (["# a.py", "", "  b.txt  "], ["b.txt"]),
        (["b.txt\r\na.py"], ["b.txt", "a.py"]),
        (["src", "!src/deep", "!**/.hide"], ["src/c.py"]),
        (["src", "!src", "src/deep/*.py"], ["src/deep/d.py"]),
        (["!src/c.py", "src/c.py"], ["src/c.py"]),
        (["!!a.py"], ["a.py"]),
    ],
)
def test_patterns_select_files(tree, patterns, expected):
    assert found(tree, *patterns) == expected


def test_hidden_files_and_folders_can_be_left_out(tree):
    assert found(tree, ".", hidden=False) == ["a.py", "b.txt", "src/c.py", "src/deep/d.py"]
    assert found(tree, ".env", hidden=False) == []


def test_a_dot_folder_above_the_search_root_hides_nothing(tree):
    assert found(tree, "src/.hide/h.py", hidden=False) == ["src/.hide/h.py"]


def test_wildcards_can_be_escaped(tmp_path):
    create(tmp_path, "a*", "ab", "[x")
    assert found(tmp_path, r"a\*") == found(tmp_path, "a[*]") == ["a*"]
    assert found(tmp_path, "[x") == ["[x"]


def test_a_tilde_is_the_home_folder(tree, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tree))
    assert find_files(["~/*.py"], tmp_path / "elsewhere") == [tree / "a.py"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    create(tmp_path, "real/file")
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "real/up").symlink_to("..")
    (tmp_path / "broken").symlink_to("nowhere")
    (tmp_path / "self").symlink_to("self")
    os.mkfifo(tmp_path / "pipe")
    assert found(tmp_path, "**") == ["link/file", "real/file"]


def test_links_to_folders_can_be_left_out(tmp_path):
    create(tmp_path, "real/folder/file")
    (tmp_path / "real/folder-link").symlink_to("folder")
    (tmp_path / "real/file-link").symlink_to("folder/file")
    (tmp_path / "base").symlink_to("real")
    assert found(tmp_path / "base", "**", follow_links=False) == ["file-link", "folder/file"]


def test_many_stars_do_not_take_exponential_time(tmp_path):
    create(tmp_path, "a" * 200)
    assert found(tmp_path, "*a" * 40 + "b") == []


def test_search_roots_are_the_outermost_literal_prefixes(tree):
    patterns = ["src/deep/*.py", "dist/x.whl", "src/**", "!docs/**", "src/*.c"]
    assert search_roots(patterns, tree) == [tree / "dist/x.whl", tree / "src"]


@pytest.mark.parametrize("pattern", ["!", "*/../a.py"])
def test_a_pattern_without_meaning_is_refused(tree, pattern):
    with pytest.raises(InputError, match="The pattern"):
        find_files([pattern], tree)


def test_a_search_can_be_stopped_though_nothing_matches(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)

    def stop():
        raise InterruptedError

    with pytest.raises(InterruptedError):
        find_files(["**/*.log"], tmp_path, check=stop)
