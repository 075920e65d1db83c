"""Divides a Python module into what runs at its import, and its functions.

Comments and layout are in neither part. Whoever reads a module's text depends on it as a file.
"""

import ast
import warnings
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# These leave a function alone until it is called. Any other decorator may read all about it.
_PLAIN_DECORATORS = frozenset(
    {"property", "setter", "getter", "deleter", "cached_property", "staticmethod", "classmethod"}
    | {"abstractmethod", "override", "overload", "final", "contextmanager", "lru_cache", "cache"}
    | {"no_grad", "inference_mode", "enable_grad", "dataclass"}
)
# Calls that only make a value.
_PLAIN_CALLS = frozenset(
    {"getLogger", "get_logger", "TypeVar", "ParamSpec", "NewType", "field", "frozenset", "float"}
    | {"object", "Size"}
)
# Any other keyword of a class is meant for a hook, which may put the class in a registry.
_PLAIN_KEYWORDS = frozenset({"total", "frozen", "kw_only"})
_ON_THE_CLASS = frozenset({"staticmethod", "classmethod", "abstractmethod"})

# All but "other" do nothing but bind a name. "export" is an entry of __all__.
Kind = Literal["import", "function", "method", "class", "value", "export", "other"]


class FunctionOutline(Struct, frozen=True):
    lines: range  # With its decorators.
    signature: str
    docstring: str
    body: str
    defaults: str  # This part of its signature runs at the import.


class Statement(Struct, frozen=True):
    """One thing that the module does at its import."""

    kind: Kind
    text: str
    line: int
    owner: str = ""  # The class in whose body it is.
    name: str = ""  # That it binds.
    # Of an import: its module, with a dot for each level above, and the member if there is one.
    source: tuple[str, str] = ("", "")
    first_base: str = ""  # Of a class.

    @property
    def qualified_name(self) -> str:
        return _qualified(self.owner, self.name)


class Outline(Struct):
    statements: list[Statement] = []
    # By qualified name. A second function of one name ends in "#2".
    functions: dict[str, FunctionOutline] = {}
    docstrings: dict[str, str] = {}  # Of its classes, and under "" its own.
    names_in_use: set[str] = set()
    annotations: str = "evaluated"  # Or "quoted". It is part of whatever has one.

    def function_at(self, line: int) -> str | None:
        return next((name for name, each in self.functions.items() if line in each.lines), None)

    def functions_at(self, lines: Iterable[int]) -> list[str]:
        return sorted(filter(None, map(self.function_at, lines)))

    def is_a_class(self, statement: Statement) -> bool:
        return statement.qualified_name in self.docstrings and bool(statement.name)


def outline_of(source: bytes) -> Outline | None:
    """None if this Python cannot parse it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        outline = Outline(names_in_use={e.id for e in ast.walk(tree) if isinstance(e, ast.Name)})
        _add_block(outline, tree, "")
    except (SyntaxError, ValueError, RecursionError):
        return None
    return outline


def _add_block(outline: Outline, block: ast.Module | ast.ClassDef, owner: str) -> None:
    outline.docstrings[owner] = outline.docstrings.get(owner, "") + _take_docstring(block)
    for node in block.body:
        if isinstance(node, _Function):
            outline.statements.append(_add_function(outline, node, owner))
        elif isinstance(node, ast.ClassDef):
            outline.statements.append(_class_head(node, owner))
            _add_block(outline, node, _qualified(owner, node.name))
        elif ast.dump(node) == _QUOTED_ANNOTATIONS:
            outline.annotations = "quoted"
        elif isinstance(node, ast.Import | ast.ImportFrom) and not owner:
            outline.statements += _imports(node)
        elif (names := _exports(node)) and not owner:
            outline.statements.append(Statement("other", "__all__", node.lineno))
            outline.statements += (Statement("export", e, node.lineno, "", e) for e in names)
        elif not (isinstance(node, ast.Pass) or _is_for_type_checkers(node)):
            _take_bodies(outline, node, owner)
            name = _assigned_name(node)
            text = ast.dump(node)
            text += outline.annotations if "annotation=" in text or "returns=" in text else ""
            kind: Kind = "value" if name else "other"
            outline.statements.append(Statement(kind, text, node.lineno, owner, name))


_QUOTED_ANNOTATIONS = ast.dump(ast.parse("from __future__ import annotations").body[0])


def _class_head(node: ast.ClassDef, owner: str) -> Statement:
    evaluated = (*node.bases, *node.keywords, *_type_parameters(node))
    head = [node.name, *map(ast.dump, (*node.decorator_list, *evaluated))]
    if node.decorator_list:
        head.append(ast.get_docstring(node) or "")
    is_plain = _is_plain(node.decorator_list, evaluated) and all(
        each.arg in _PLAIN_KEYWORDS or _last_name(each.value) == "ABCMeta" for each in node.keywords
    )
    kind: Kind = "class" if is_plain else "other"
    base = _last_name(node.bases[0]) if node.bases else ""
    return Statement(kind, repr(head), node.lineno, owner, node.name, first_base=base)


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[Statement]:
    for alias in node.names:
        name, source = alias.asname or alias.name.partition(".")[0], (alias.name, "")
        if isinstance(node, ast.ImportFrom):
            source = ("." * node.level + (node.module or ""), alias.name)
        kind: Kind = "other" if name == "*" or source[0] == "__future__" else "import"
        yield Statement(kind, f"{source} {alias.asname}", node.lineno, "", name, source)


def _exports(node: ast.stmt) -> list[str]:
    is_all = isinstance(node, ast.Assign) and _assigned_name(node) == "__all__"
    entries = getattr(getattr(node, "value", None), "elts", ()) if is_all else ()
    are_plain = all(isinstance(each, ast.Constant) for each in entries)
    return [str(each.value) for each in entries] if are_plain else []


def _assigned_name(node: ast.stmt) -> str:
    """If it does nothing but give one name a value."""
    if not isinstance(node, ast.Assign | ast.AnnAssign) or not _is_plain((), [node]):
        return ""
    target, *others = node.targets if isinstance(node, ast.Assign) else [node.target]
    return target.id if isinstance(target, ast.Name) and not others else ""


def _is_for_type_checkers(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and _last_name(node.test) == "TYPE_CHECKING" and not node.orelse


def _add_function(outline: Outline, node: _Function, owner: str) -> Statement:
    """It takes the body out of the node."""
    base = name = _qualified(owner, node.name)
    count = 1
    while name in outline.functions:
        name = f"{base}#{(count := count + 1)}"
    # inspect can tell a generator from a function without calling it.
    yields = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(node))
    evaluated = (node.args, *filter(None, [node.returns]), *_type_parameters(node))
    signature, docstring = repr([yields, *map(ast.dump, evaluated)]), _take_docstring(node)
    signature += outline.annotations if node.returns or "annotation=" in signature else ""
    first = min(each.lineno for each in (node, *node.decorator_list))
    lines = range(first, (node.end_lineno or first) + 1)
    body = repr(list(map(ast.dump, node.body)))
    defaults = filter(None, (*node.args.defaults, *node.args.kw_defaults))
    outline.functions[name] = FunctionOutline(
        lines, signature, docstring, body, " ".join(map(ast.dump, defaults))
    )
    node.body = [ast.Expr(ast.Constant(repr([signature, docstring])))]
    if not _is_plain(node.decorator_list, ()):
        return Statement("other", ast.dump(node), first, owner, node.name)
    text = repr([type(node).__name__, node.name, yields, *map(ast.dump, node.decorator_list)])
    # A default may be a call, which runs at the import. The rest of the signature does not.
    if calls := [ast.dump(e) for e in _with_effects(evaluated)]:
        return Statement("other", repr([text, *calls]), first, owner, node.name)
    is_method = owner and _ON_THE_CLASS.isdisjoint(map(_last_name, node.decorator_list))
    return Statement("method" if is_method else "function", text, first, owner, node.name)


def _take_bodies(outline: Outline, node: ast.AST, owner: str) -> None:
    """Of the functions under an `if` or a `try`. All else about them runs at the import."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            _add_function(outline, child, owner)
        elif isinstance(child, ast.ClassDef):
            _take_bodies(outline, child, _qualified(owner, child.name))
        elif not isinstance(child, ast.expr):
            _take_bodies(outline, child, owner)


def _take_docstring(node: ast.Module | ast.ClassDef | _Function) -> str:
    docstring = ast.get_docstring(node, clean=False)
    if docstring is None:
        return ""
    del node.body[0]
    return repr(docstring)


def _is_plain(decorators: Iterable[ast.expr], evaluated: Iterable[ast.AST]) -> bool:
    """Whether these can fail, at worst, and leave everything else as it was."""
    decorators = list(decorators)
    arguments = (
        e for each in decorators if isinstance(each, ast.Call) for e in (*each.args, *each.keywords)
    )
    are_plain = {*map(_last_name, decorators)} <= _PLAIN_DECORATORS
    return are_plain and not any(_with_effects((*evaluated, *arguments)))


def _with_effects(evaluated: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in (inner for each in evaluated for inner in ast.walk(each)):
        is_a_call = isinstance(node, ast.Call) and _last_name(node) not in _PLAIN_CALLS
        if is_a_call or isinstance(node, ast.NamedExpr):
            yield node


def _last_name(node: ast.expr) -> str:
    named = node.func if isinstance(node, ast.Call) else node
    return f"{getattr(named, 'attr', None) or getattr(named, 'id', '')}"


def _qualified(owner: str, name: str) -> str:
    return f"{owner}.{name}" if owner else name


def _type_parameters(node: ast.AST) -> list[ast.AST]:
    return getattr(node, "type_params", [])  # From Python 3.12.
