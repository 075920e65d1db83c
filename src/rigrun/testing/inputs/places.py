"""Names paths by the folder that they are in, so that a record fits a checkout at another path."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from rigrun.store.runs import JOB_HOME

PROJECT = "{project}"
_UNDECODABLE = re.compile("[%\ud800-\udfff]")


class Places:
    def __init__(self, project: Path, environ: Mapping[str, str], python_prefix: str = "") -> None:
        self.project = str(project)
        self.job = environ.get(JOB_HOME, "").rpartition("/rigrun/")[0]
        named = {
            "{home}": environ.get("HOME", ""),
            "{job}": self.job,
            "{python}": python_prefix,
            PROJECT: self.project,
        }
        self._folders = {name: folder.rstrip("/") for name, folder in named.items()}
        self._names = {folder: name for name, folder in self._folders.items() if folder}
        longest_first = sorted(self._names, key=len, reverse=True)
        choices = "|".join(map(re.escape, longest_first)) or "(?!)"
        self._at_start = re.compile(rf"(?:{choices})(?=/|$)")
        self._anywhere = re.compile(rf"(?<![\w./-])(?:{choices})(?![\w.-])")

    def portable(self, path: str) -> str:
        if match := self._at_start.match(path):
            path = self._names[match[0]] + path[match.end() :]
        return storable(path)

    def local(self, subject: str) -> str:
        path = unquote(subject, errors="surrogateescape")
        name, slash, rest = path.partition("/")
        return self._folders[name] + slash + rest if name in self._folders else path

    def in_text(self, text: str) -> str:
        """For a value that may hold paths, such as PATH's."""
        return self._anywhere.sub(lambda match: self._names[match[0]], text)


def storable(name: str) -> str:
    """A name on Linux need not be UTF-8, but a stored text must be."""
    return _UNDECODABLE.sub(lambda match: quote(match[0], errors="surrogateescape"), name)


def shown(subject: str) -> str:
    """As a user would write it."""
    if subject == PROJECT:
        return "the project's folder"
    path = re.sub(r"^\{python\}/(.*/(?=site-packages/))?", "", unquote(subject))
    return path.removeprefix(f"{PROJECT}/").replace("{home}", "~", 1)
