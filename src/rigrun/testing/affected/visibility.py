"""Decides whether the code of one pass could notice an inert edit. See edits.py."""

import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from rigrun.guest.inputs.code import REFLECTION, UNPICKLED
from rigrun.guest.inputs.log import is_installed
from rigrun.testing.affected import mentions
from rigrun.testing.affected.edits import Edit, only_binds_names
from rigrun.testing.affected.outline import Outline, Statement, outline_of
from rigrun.testing.inputs.facts import Fact
from rigrun.testing.inputs.fingerprints import FILES
from rigrun.testing.inputs.places import PROJECT, Places, shown
from rigrun.testing.inputs.store import Pass

# A test that expects this error may have passed only because a signature refused its call.
_EXPECTS_A_BAD_CALL = re.compile(rb"(?:aises\w*\(\W*|except\W+)TypeError")
_MAY_REFLECT = re.compile(rf"\b({'|'.join(sorted(set().union(*REFLECTION.values())))})\b".encode())
# As ast.dump writes them: these look only at the module that they stand in.
_OF_ITS_OWN = re.compile(
    r"Name\(id='__\w+__'"
    r"|Name\(id='(globals|vars|dir)', ctx=Load\(\)\)(, args=\[\], keywords=\[\])?\)"
)
_outline_of = functools.lru_cache(256)(outline_of)


class VisibleEditError(Exception):
    """The pass may depend on the edit. The message says how, to follow "X changed, and"."""


class EditVisibility:
    """It remembers its answers, since most groups of facts are the same in many passes."""

    def __init__(
        self,
        places: Places,
        facts: Callable[[str], list[Fact] | None],
        text: Callable[[str], bytes | None],
    ) -> None:
        self._places = places
        self._facts = facts
        self._text = text
        self._sources = functools.cache(self._find_sources)
        self._packages = functools.cache(self._find_packages)
        self._group_notices = functools.cache(self._search_group)
        self._source_notices = functools.cache(self._search_source)
        self._class_in_group = functools.cache(self._search_for_class)
        self._outline_at = functools.cache(_outline_at)

    def has_imported(self, stored: Pass, module: str) -> bool:
        return any(module in self._sources(group) for group in stored.groups)

    def new_modules(self, stored: Pass, module: str, edit: Edit) -> set[str]:
        """Those that the edited module brings in. Raises VisibleEditError."""
        new: dict[str, Outline] = {}
        self._follow(stored, Path(self._places.local(module)), edit.added, new)
        defines_classes = any(e.kind == "class" for each in new.values() for e in each.statements)
        visible_to = edit.visible_to | ({"subclasses"} if defines_classes else set())
        if kinds := visible_to & stored.reflection:
            raise VisibleEditError(f"code that it ran inspects {min(kinds)}")
        for group in stored.groups:
            if how := self._group_notices(group, module, edit, visible_to):
                raise VisibleEditError(how)
        self._check_classes(stored, edit.class_names)
        return set(new)

    def _check_classes(self, stored: Pass, edited: frozenset[str]) -> None:
        """The pass must not have used them, nor anything that leads to them, such as a subclass."""
        seen, left = set[str](), set(edited)
        while left:
            seen.add(name := left.pop())
            if UNPICKLED + name in stored.reflection:
                raise VisibleEditError(f"it has unpickled the class {name}")
            for group in stored.groups:
                found = self._class_in_group(group, name)
                if found is None:
                    raise VisibleEditError(f"code that it ran uses {name}")
                left |= found - seen

    def _search_for_class(self, group: str, name: str) -> set[str] | None:
        """The names that lead to it, or None if the group's code may have used it."""
        found = set[str]()
        for fact in self._sources(group).values():
            text = self._text(fact.fingerprint) or b""
            if name.encode() in text and re.search(rf"\b{re.escape(name)}\b".encode(), text):
                outline = _outline_of(text) if fact.question.kind == "module" else None
                if not outline or mentions.uses_class(outline, name, fact.functions):
                    return None
                found |= mentions.names_leading_to(outline, name)
        return found

    def _follow(
        self, stored: Pass, importer: Path, statements: Iterable[Statement], new: dict[str, Outline]
    ) -> None:
        """Each import must be of what the pass had loaded, or of a module that only binds names."""
        for source, member in (each.source for each in statements if each.kind == "import"):
            top, files = source.partition(".")[0], list(_files_for(importer, source, member))
            is_loaded = any(top in self._packages(group) for group in stored.groups)
            if not (files or is_loaded or top in sys.stdlib_module_names):
                raise VisibleEditError(f"brings in {top}")
            for path in files:
                subject = self._places.portable(str(path))
                if subject not in new and not self.has_imported(stored, subject):
                    outline = self._outline_at(path)
                    if not (outline and only_binds_names(outline)):
                        raise VisibleEditError(f"brings in {shown(subject)}, which runs code")
                    new[subject] = outline
                    self._follow(stored, path, outline.statements, new)

    def _find_sources(self, group: str) -> dict[str, Fact]:
        return {each.question.subject: each for each in self._facts(group) or () if is_source(each)}

    def _find_packages(self, group: str) -> set[str]:
        """The names at the top of the libraries that it has loaded."""
        subjects = (each.question.subject for each in self._facts(group) or ())
        installed = {re.split("[/.]", e.rpartition("-packages/")[2])[0] for e in subjects}
        return installed | {
            Path(e).parent.name for e in self._sources(group) if e.endswith("/__init__.py")
        }

    def _search_group(self, group: str, module: str, edit: Edit, visible_to: frozenset[str]) -> str:
        """How its code could notice the edit, or "" if it could not."""
        for subject, fact in self._sources(group).items():
            if how := self._source_notices(fact, module, edit, visible_to):
                return f"{shown(subject)} {how}"
        return ""

    def _search_source(
        self, fact: Fact, module: str, edit: Edit, visible_to: frozenset[str]
    ) -> str:
        text, is_edited = self._text(fact.fingerprint), fact.question.subject == module
        if text is None:
            return "is missing from its record"
        if kinds := visible_to & _reflection_at_import(text, is_edited=is_edited):
            return f"inspects {min(kinds)}"
        if fact.question.kind == "file" and edit.signatures and _EXPECTS_A_BAD_CALL.search(text):
            return "expects a TypeError"
        if "subclasses" in visible_to and b"def __init_subclass__" in text:
            return "inspects subclasses"  # That has not run yet if the new class is the first.
        # A name that was looked for in vain may be found now.
        if name := _looked_up(text, fact, edit.names) or _quoted(text, fact, edit.quoted_names):
            return f"uses {name}"
        if is_edited or not (edit.added or edit.removed):
            return ""
        stem = Path(module.removesuffix("/__init__.py")).stem
        if re.search(_all_names_of(stem), text):
            return "may take all of that module's names"
        # Imported names are in use all over a project, so they count only beside the module's.
        imported = (*sorted(edit.removed), *(each.name for each in edit.added))
        return next((f"uses {e}" for e in imported if re.search(_through(stem, e), text)), "")


def is_source(fact: Fact) -> bool:
    """Whether it is about a Python file of the project, whose text is stored with it."""
    question = fact.question
    if question.kind == "file" and question.subject.endswith(".py"):
        is_own = question.subject.startswith(PROJECT) and not is_installed(question.subject)
        return is_own and fact.fingerprint.startswith(FILES)
    return question.kind == "module" and fact.fingerprint.startswith(FILES)


def _looked_up(text: bytes, fact: Fact, names: Iterable[str]) -> str:
    found = (e for e in names if re.search(rf"\b{re.escape(e)}\b".encode(), text))
    return min((e for e in found if _has_run(mentions.looks_up, e, text, fact)), default="")


def _quoted(text: bytes, fact: Fact, names: Iterable[str]) -> str:
    found = (e for e in names if re.search(rf"""['".]{re.escape(e)}['"]""".encode(), text))
    return min((e for e in found if _has_run(mentions.quotes, e, text, fact)), default="")


def _has_run(
    search: Callable[[Outline, str, Iterable[int]], bool], name: str, text: bytes, fact: Fact
) -> bool:
    """Whether a mention of the name is in code that has run. Any code of a whole file may have."""
    outline = _outline_of(text) if fact.question.kind == "module" else None
    return not outline or search(outline, name, (*fact.functions, *fact.signatures))


def _all_names_of(module: str) -> bytes:
    """Matches a star import from the module, and its __dict__."""
    module = re.escape(module)
    namespace = rf"\b{module}(?: as (\w+)\b(?s:.*)\b\1)?\.__dict__"
    return rf"(?:{module}|\.) import \*|{namespace}".encode()


def _through(module: str, name: str) -> bytes:
    """Matches the name when it is imported from the module, is its attribute, or is in quotes."""
    module, name = re.escape(module), re.escape(name)
    imported = rf"(?:{module}|\s\.+) import (?:\([^)]*|[^\n]*)\b{name}\b"
    attribute = rf"(?:{module}|\b{module} as \w(?s:.*))\.{name}\b"
    return rf"""{imported}|{attribute}|['"]{name}['"]""".encode()


@functools.lru_cache(4096)
def _reflection_at_import(text: bytes, *, is_edited: bool) -> frozenset[str]:
    if not _MAY_REFLECT.search(text):
        return frozenset()
    if not (outline := _outline_of(text)):
        return frozenset(REFLECTION)
    code = "\n".join(each.text for each in outline.statements)
    code = code if is_edited else _OF_ITS_OWN.sub("", code)
    return frozenset(
        kind for kind, names in REFLECTION.items() if any(f"='{name}'" in code for name in names)
    )


def _files_for(importer: Path, source: str, member: str) -> Iterator[Path]:
    """The project's files that an import runs. It finds none for a library's."""
    parts = [*filter(None, (*source.split("."), member))]
    level = len(source) - len(source.lstrip("."))
    for folder in importer.parents[level - 1 : level] if level else importer.parents:
        is_inside_a_package = not level and (folder / "__init__.py").exists()
        if is_inside_a_package or not (level or _file_of(folder / parts[0])):
            continue
        paths = [_file_of(folder.joinpath(*parts[:n])) for n in range(not level, len(parts) + 1)]
        if not all(paths[:-1] if member else paths):  # It is missing, or is no Python file.
            raise VisibleEditError(f"brings in {source}")
        yield from filter(None, paths)
        return


def _file_of(module: Path) -> Path | None:
    files = (module / "__init__.py", module.with_name(f"{module.name}.py"))
    return next((each for each in files if each.is_file()), None)


def _outline_at(path: Path) -> Outline | None:
    try:
        return outline_of(path.read_bytes())
    except OSError:
        return None
