"""Decides whether an edit of a module can change what a test does. These are pure functions.

A test depends on the functions that it used, and on what runs when the module is imported. Taken
strictly, that would rerun a whole suite for each new class or parameter, since most tests import
most modules. So some edits at the top level are *inert*: they only bind or unbind names that
nothing has used, or change a class that nothing has used. `visibility.py` checks that against
each pass. Such an edit can still make the import fail, so one test file has to import the new text.
"""

import builtins
import difflib
import sys
from collections.abc import Iterable

from msgspec import Struct

from rigrun.testing.affected.outline import Outline, Statement

# pytest and unittest look for these by their names.
_FOUND_BY_NAME = ("test", "Test", "pytest", "setup", "teardown", "setUp", "tearDown")
# Python calls these on a class that has no instance.
_HOOKS_OF_A_CLASS = ("__new__", "__init_subclass__", "__class_getitem__")


class Edit(Struct, frozen=True):
    """The difference between two texts of a module."""

    functions: frozenset[str]  # Those that differ in any way, or are gone.
    signatures: frozenset[str]
    line: int  # If what runs at the import differs and is not inert: about where.
    # These are the inert parts.
    classes: frozenset[str]  # Those with a new docstring, or with other members.
    # The last names of those that a test may have used without running any of their functions.
    class_names: frozenset[str]
    added: tuple[Statement, ...]  # Outside classes.
    removed: frozenset[str]  # Names that it had imported for its own use.
    # A test may depend on the edit if code that it has run uses one of these names.
    names: frozenset[str]
    quoted_names: frozenset[str]  # The same, but only as a string, such as hasattr takes.
    visible_to: frozenset[str]  # Kinds of reflection. See guest/inputs/code.py.


def compare(old: Outline, new: Outline) -> Edit:
    pairs = {name: (each, new.functions.get(name)) for name, each in old.functions.items()}
    signatures = {name for name, (a, b) in pairs.items() if not b or a.signature != b.signature}
    docstrings = {name for name, (a, b) in pairs.items() if b and a.docstring != b.docstring}
    bodies = {name for name, (a, b) in pairs.items() if b and a.body != b.body}
    described = {name for name, text in old.docstrings.items() if new.docstrings.get(name) != text}
    removed, added = _difference(old.statements, new.statements)

    active = [each for each in added if not _is_inert_addition(each, old)]
    active += (each for each in removed if not _is_inert_removal(each, old, new))
    holding_data = {_last_part(each) for each in described if _holds_data(each, old)}
    active += (each for each in new.statements if each.name and each.name in holding_data)

    members = [each for each in (*added, *removed) if each.owner in old.docstrings and each.owner]
    owners = {each.owner for each in members}
    # Names such as "forward" are everywhere, so a new method counts by its class, or in quotes.
    methods = [e for e in members if e in added and e.kind == "method" and e.name[:2] != "__"]
    names = {each.name for each in added if not each.owner and each.kind != "import"}
    names.update(*((e.name, _last_part(e.owner)) for e in members if e not in methods))
    # An enum or a model of pydantic's has no __init__, and its docstring goes into schemas.
    without_init = {each for each in described if f"{each}.__init__" not in old.functions}
    visible = {
        "names": added or removed,
        "signatures": signatures,
        "docstrings": docstrings | described,
        "subclasses": any(each.kind == "class" for each in added) or len(members) > len(methods),
    }
    return Edit(
        functions=frozenset(signatures | docstrings | bodies),
        signatures=frozenset(signatures),
        line=active[0].line if active else 0,
        classes=frozenset((described | owners) - {""}),
        class_names=frozenset(map(_last_part, (owners | without_init) - {""})),
        added=tuple(each for each in added if not each.owner),
        removed=frozenset(each.name for each in removed if not each.owner),
        names=frozenset(names),
        quoted_names=frozenset(each.name for each in methods),
        visible_to=frozenset(kind for kind, found in visible.items() if found),
    )


def effect_on(edit: Edit, old: Outline, functions: Iterable[int], signatures: Iterable[int]) -> str:
    """What has changed for a test that used the functions at these lines, or "" if nothing has."""
    used, inspected = old.functions_at(functions), old.functions_at(signatures)
    changed = sorted({*edit.functions.intersection(used), *edit.signatures.intersection(inspected)})
    if changed:
        return changed[0].partition("#")[0]
    if edit.line:
        return f"line {edit.line}, which runs at its import"
    owners = (name.rpartition(".")[0] for name in used)
    return next((f"class {owner}" for owner in owners if owner in edit.classes), "")


def only_binds_names(module: Outline) -> bool:
    return all(each.kind != "other" or each.text == "__all__" for each in module.statements)


def _difference(
    old: list[Statement], new: list[Statement]
) -> tuple[list[Statement], list[Statement]]:
    """The statements that are gone, and the new ones. One that has moved is among both."""
    before, after = ([(each.owner, each.text) for each in side] for side in (old, new))
    removed, added = [], []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(
        None, before, after, autojunk=False
    ).get_opcodes():
        if tag != "equal":
            removed += old[start:end]
            added += new[new_start:new_end]
    return removed, added


def _last_part(qualified_name: str) -> str:
    return qualified_name.rpartition(".")[2]


def _holds_data(owner: str, module: Outline) -> bool:
    """A library may make a schema or a help text of the docstring of such a class."""
    members = [each for each in module.statements if each.owner == owner]
    has_fields = any(each.text.startswith("AnnAssign") for each in members)
    has_methods = any(name.startswith(f"{owner}.") for name in module.functions)
    return f"{owner}.__init__" not in module.functions and (has_fields or not has_methods)


def _is_inert_addition(added: Statement, old: Outline) -> bool:
    name = added.name
    if added.kind == "other":
        return False
    if added.owner and added.owner not in old.docstrings:  # Its whole class is new.
        return not name.startswith("test")
    if added.owner:
        return _is_inert_member(added, old)
    if name.startswith((*_FOUND_BY_NAME, "__")):
        return False
    if added.kind == "export":
        return not any(each.kind == "export" and each.name == name for each in old.statements)
    is_taken = any(
        each.name in (name, "*") or f"'{name}'" in each.text
        for each in old.statements
        if not each.owner
    )
    return not (is_taken or hasattr(builtins, name))


def _is_inert_member(member: Statement, old: Outline) -> bool:
    """A library may want it of any instance, so the class needs an __init__ that shows its use."""
    if member.name.startswith(_FOUND_BY_NAME) or f"{member.owner}.__init__" not in old.functions:
        return False
    if member.kind == "method":
        return member.name not in _HOOKS_OF_A_CLASS
    # A decorator or a metaclass may have read it, or have handed the class to a library.
    heads = (e for e in old.statements if e.qualified_name == member.owner)
    is_plain = member.kind in ("function", "value") and all(e.kind == "class" for e in heads)
    return is_plain and not member.name.startswith("__")


def _is_inert_removal(removed: Statement, old: Outline, new: Outline) -> bool:
    if removed.owner:
        return _is_inert_member(removed, old)
    # An import that the module needed, and needs no more. Its source must still get imported.
    name, module = removed.name, removed.source[0]
    if removed.kind != "import" or name not in old.names_in_use or name in new.names_in_use:
        return False
    if any(each.kind == "export" and each.name == name for each in old.statements):
        return False
    is_still_imported = any(module == each.source[0] for each in new.statements)
    return module in sys.stdlib_module_names or (is_still_imported and bool(removed.source[1]))
