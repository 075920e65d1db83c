"""Searches the part of a module that has run for a name. These are pure functions.

That part is whatever runs at the import, and the functions at the given lines. An outline holds
code as `ast.dump` writes it, so that is what the patterns here match.
"""

import re
from collections.abc import Iterable

from rigrun.testing.affected.outline import Outline, Statement

# Matches as far as the class in isinstance(x, Class), which does not look at the class's members.
_ISINSTANCE = re.compile(
    r"Name\(id='isinstance', ctx=Load\(\)\), args=\["
    r"(Name\(id='\w+'), ctx=Load\(\)\), Name\(id='\w+'"
)


def looks_up(module: Outline, name: str, lines: Iterable[int]) -> bool:
    """Whether the code does more with the name than bind it."""
    pattern = re.compile(rf"\b{re.escape(name)}\b")
    if any(map(pattern.search, _code_that_ran(module, name, lines))):
        return True
    return any(_refers_to(name, each.defaults) for each in module.functions.values())


def quotes(module: Outline, name: str, lines: Iterable[int]) -> bool:
    """Whether the code has the name as a string, such as hasattr and mock.patch take."""
    pattern = re.compile(rf"value=\W+(?:[\w.]*\.)?{re.escape(name)}\b")
    return any(map(pattern.search, _code_that_ran(module, name, lines)))


def uses_class(module: Outline, name: str, lines: Iterable[int]) -> bool:
    """Whether the code may have used a class in a way that does not run the class's __init__."""
    for qualified in module.functions_at(lines):
        function = module.functions[qualified]
        is_its_method = name in qualified.split(".")[:-1]
        if is_its_method or _refers_to(
            name, function.defaults + _ISINSTANCE.sub(r"\1", function.body)
        ):
            return True
    return any(
        _may_skip_init(module, each, name) if module.is_a_class(each) else each.kind == "other"
        for each in module.statements
        if _refers_to(name, each.text)
    )


def names_leading_to(module: Outline, name: str) -> set[str]:
    """Those of a class's subclasses and aliases, and of the tables and classes that hold it."""
    return {
        each.name if module.is_a_class(each) or not each.owner else each.owner.rpartition(".")[2]
        for each in module.statements
        if each.source[1] == name or _refers_to(name, each.text)
    } - {""}


def _may_skip_init(module: Outline, subclass: Statement, base: str) -> bool:
    """Whether it can have an instance while neither its own __init__ nor that of the base runs."""
    if f"{subclass.qualified_name}.__init__" in module.functions:
        return False
    is_decorated = subclass.kind == "other" or "dataclass" in subclass.text
    return is_decorated or subclass.first_base != base


def _code_that_ran(module: Outline, name: str, lines: Iterable[int]) -> list[str]:
    """It leaves out the statements that only bind the name."""
    functions = (module.functions[each] for each in module.functions_at(lines))
    texts = [each.signature + each.body for each in functions]
    return texts + [
        each.text
        for each in module.statements
        if each.kind == "other" or each.name != name or _refers_to(name, each.text)
    ]


def _refers_to(name: str, code: str) -> bool:
    """Whether it reads a variable or an attribute of that name, or imports it."""
    pattern = rf"\b(?:id|attr|name)=\\*'{re.escape(name)}\\*'(?!, ctx=Store)"
    return name in code and bool(re.search(pattern, code))
