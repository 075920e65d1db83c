"""Finds out whether anything that a stored pass used has changed."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from rigrun.guest.inputs.log import is_installed
from rigrun.testing.affected.edits import Edit, compare, effect_on
from rigrun.testing.affected.outline import Outline, outline_of
from rigrun.testing.affected.visibility import EditVisibility, VisibleEditError
from rigrun.testing.inputs.facts import Fact, Question, digest_of
from rigrun.testing.inputs.fingerprints import FILES, GPUS, NATIVE
from rigrun.testing.inputs.places import PROJECT, Places, shown, storable
from rigrun.testing.inputs.store import Pass, PassStore

# Gives each machine's fingerprints, in an environment.
Ask = Callable[[str, Sequence[Question]], Sequence[Sequence[str]]]

_DAMAGED = "its record is damaged"
_LARGEST_TO_SEARCH = 1 << 20  # Code and configuration are smaller.


class ReuseVerdict(Struct, frozen=True):
    change: str = ""  # What stands against reuse.
    inert: dict[str, Edit] = {}  # By module. A group's verdict has these,
    # and a pass's the modules, edited or new, whose import some test file has to try.
    untried: frozenset[str] = frozenset()
    is_of_the_machine: bool = False  # Such a change explains those of the libraries' files.


class PassChecker:
    """For the passes of one environment."""

    def __init__(self, store: PassStore, places: Places, ask: Ask, environment: str) -> None:
        self.facts = functools.cache(store.facts)
        self._text = functools.cache(store.text)
        self._places = places
        self._ask = functools.partial(ask, environment)
        self._answers: dict[Question, set[str]] = {}
        self._verdicts: dict[str, ReuseVerdict] = {}  # By group.
        self._edit = functools.cache(self._find_edit)
        self._spells_out = functools.cache(self._search_for_path)
        self._tie_in = functools.cache(self._find_tie)
        self.visibility = EditVisibility(places, self.facts, self._text)

    def prepare(self, passes: Iterable[Pass]) -> None:
        """Asks about all of them at once, since the machines may be far away."""
        groups = {group for each in passes for group in each.groups} - self._verdicts.keys()
        wanted = {fact.question for group in groups for fact in self.facts(group) or ()}
        if questions := list(wanted - self._answers.keys()):
            by_machine = self._ask(questions)
            for at, question in enumerate(questions):
                self._answers[question] = {answers[at] for answers in by_machine}
        self._verdicts |= {group: self._check_group(group) for group in groups}

    def check(self, stored: Pass) -> ReuseVerdict:
        """Call `prepare` first."""
        verdicts = [self._verdicts[group] for group in stored.groups]
        if changed := [each for each in verdicts if each.change]:
            return max(changed, key=lambda each: each.is_of_the_machine)
        if name := self._file_that_ties(stored):
            return ReuseVerdict(f"{name} has the path of the checkout in which it passed")
        edits = {module: edit for each in verdicts for module, edit in each.inert.items()}
        untried = set(edits)
        for module, edit in edits.items():
            try:
                untried |= self.visibility.new_modules(stored, module, edit)
            except VisibleEditError as how:
                return ReuseVerdict(f"{shown(module)} changed, and {how}")
        return ReuseVerdict(untried=frozenset(untried))

    def is_tried(self, module: str, passes: Iterable[Pass]) -> bool:
        """Whether one of these, which all hold, has imported it as it is now."""
        return any(
            self.visibility.has_imported(each, module) and module not in self.check(each).untried
            for each in passes
        )

    def has_read(self, group: str) -> bool:
        """Whether it is in the store, and whole."""
        return group in self._verdicts and self.facts(group) is not None

    def _file_that_ties(self, stored: Pass) -> str:
        """A file that spells out the path of the pass's checkout, if that is not this one."""
        if stored.checkout in ("", storable(self._places.project)):
            return ""
        ties = (self._tie_in(group, stored.checkout) for group in stored.groups)
        return next(filter(None, ties), "")

    def _find_tie(self, group: str, checkout: str) -> str:
        for fact in self.facts(group) or ():
            subject = fact.question.subject
            is_own = subject.startswith(PROJECT) and not is_installed(subject)
            is_read = fact.question.kind in ("module", "file") and fact.fingerprint.startswith(
                FILES
            )
            if is_own and is_read and self._spells_out(subject, checkout):
                return shown(subject)
        return ""

    def _search_for_path(self, subject: str, checkout: str) -> bool:
        pattern = rb"(?<![\w.-])%s(?![\w.-])" % re.escape(os.fsencode(self._places.local(checkout)))
        with contextlib.suppress(OSError), open(self._places.local(subject), "rb") as file:
            return bool(re.search(pattern, file.read(_LARGEST_TO_SEARCH)))
        return False

    def _check_group(self, group: str) -> ReuseVerdict:
        facts, inert = self.facts(group), {}
        if facts is None:
            return ReuseVerdict(_DAMAGED)
        for fact in facts:
            question, now = fact.question, self._answers[fact.question]
            # A test that passed on one kind of card could be sent to the same kind again.
            if now == {fact.fingerprint} or (question.subject == GPUS and fact.fingerprint in now):
                continue
            found = None
            if question.kind == "module" and len(now) == 1:
                found = self._edit(question.subject, fact.fingerprint, *now)
            if not found:
                return ReuseVerdict(
                    _describe(fact, now), is_of_the_machine=question.kind == "machine"
                )
            edit, old = found
            if effect := effect_on(edit, old, fact.functions, fact.signatures):
                return ReuseVerdict(f"{shown(question.subject)} changed in {effect}")
            if edit.visible_to:
                inert[question.subject] = edit
        return ReuseVerdict(inert=inert)

    def _find_edit(self, subject: str, before: str, now: str) -> tuple[Edit, Outline] | None:
        path = Path(self._places.local(subject))
        texts = self._text(before), text_if_unchanged(path, now)
        old, new = (None if text is None else outline_of(text) for text in texts)
        if not (old and new):
            return None
        return compare(old, new), old


def text_if_unchanged(path: Path, fingerprint: str) -> bytes | None:
    try:
        text = path.read_bytes()
    except OSError:
        return None
    return text if fingerprint.endswith(digest_of(text)) else None


def _describe(fact: Fact, now: set[str]) -> str:
    kind, subject = fact.question.kind, fact.question.subject
    name = shown(subject)
    if kind == "variables":
        of = "that Python or a native library reads " if subject == NATIVE else ""
        return f"a variable {of}has been set or unset"
    if kind == "variable":
        return f"the variable {name} changed"
    if kind in ("listing", "imports"):
        what = "files" if kind == "listing" else "modules that it looks for"
        return f"the {what} in {name} are not the same"
    if kind != "machine" and not fact.fingerprint:
        return f"{name} is new"
    return f"{name} is gone" if now == {""} else f"{name} changed"
