"""Which edits of a module affect a test that has called `Model.__init__` and `used`."""

import pytest

from rigrun.testing.affected import mentions
from rigrun.testing.affected.edits import compare, effect_on
from rigrun.testing.affected.outline import outline_of

MODULE = '''"""Models."""
import functools
import math
from .layers import Dense, Norm
from . import tools
__all__ = ["used"]
SIZE = 1
def used(a=1):
    def inner():
        return a
    return inner()
def unused(a=1):
    "Does nothing."
    return None, functools.partial(Norm)
@register
def registered(a=1):
    "Is listed."
    return 2
class Model:
    def __init__(self):
        self.depth = 3
    @property
    def width(self):
        return 4
    @width.setter
    def width(self, value):
        pass
class Other:
    "Is another."
    def __init__(self):
        self.other = 5
class Settings:
    "Holds data."
    rate: float = 0.1
@register
class Listed:
    limit = 7
    def __init__(self):
        pass
class Metric(Model):
    "Has methods."
    def update(self, c=count()):
        "Counts."
if math.pi:
    def conditional(b=1):
        return 6
'''
LINES = MODULE.splitlines()
USED = [LINES.index(line) + 1 for line in ("def used(a=1):", "    def __init__(self):")]
IMPORT = "runs at its import"


def outcome(old, new):
    assert old in MODULE
    before, after = outline_of(MODULE.encode()), outline_of(MODULE.replace(old, new, 1).encode())
    edit = compare(before, after)
    return effect_on(edit, before, USED, ()) or " ".join(sorted(edit.visible_to))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("SIZE = 1", "\n\n# The size.\nSIZE = (1)", ""),
        ("return None", "return 7", ""),
        ("return 2", "return 7", ""),
        ("return 6", "return 7", ""),
        ("return 4", "return 7", ""),
        ("        return a", "        return -a", "used"),
        ("def used(a=1)", "def used(a=2)", "used"),
        ("depth = 3", "depth = 4", "Model.__init__"),
        ("def unused(a=1)", "def unused(a=1, b: int = SIZE)", "signatures"),
        ("Does nothing", "Does little", "docstrings"),
        ("Is another", "Is a second", "docstrings"),
        ("Models.", "Networks.", "docstrings"),
        ("SIZE = 1", "SIZE = 1\ndef helper(): pass", "names"),
        ("import math", "import math, os", "names"),
        ("SIZE = 1", "SIZE = 1\nLIMIT = 2 * SIZE", "names"),
        (
            "SIZE = 1",
            "SIZE = 1\nclass New(Dense):\n    size = 1\n    def __len__(self): pass",
            "names subclasses",
        ),
        ('["used"]', '["unused", "used"]', "names"),
        ("SIZE = 1", "SIZE = 1\nif TYPE_CHECKING:\n    import numpy", ""),
        ("import Dense", "import Conv, Dense", "names"),
        ("other = 5", "other = 5\n    def forward(self): pass", "names"),
        ("depth = 3", "depth = 3\n    def forward(self): pass", "class Model"),
        ("    @property\n", "", "class Model"),
        ("depth = 3", "depth = 3\n    size = 1", "class Model"),
        ("other = 5", "other = 5\n    @classmethod\n    def load(cls): pass", "names subclasses"),
        ("other = 5", "other = 5\n    def __len__(self): pass", "names subclasses"),
        ("SIZE = 1", "SIZE = 1\nclass New(TypedDict, total=False): pass", "names subclasses"),
        ("Has methods", "Has one method", "docstrings"),
        ("Counts.", "Adds one.", "docstrings"),
        ("c=count()", "c=count(), d=1", "signatures"),
    ],
)
def test_an_edit_that_the_import_does_not_depend_on(old, new, expected):
    assert outcome(old, new) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SIZE = 1", "SIZE = 2"),
        ("SIZE = 1", "SIZE = 1\n@register\nclass New: pass"),
        ("SIZE = 1", "SIZE = 1\nclass New(metaclass=Registry): pass"),
        ("SIZE = 1", "SIZE = 1\nclass New(SQLModel, table=True): pass"),
        ("SIZE = 1", "SIZE = 1\nclass New:\n    size = count()"),
        ("SIZE = 1", "SIZE = 1\nLIMIT = count()"),
        ("SIZE = 1", "SIZE = 1\ntools.limit = 1"),
        ("SIZE = 1", "SIZE = 1\nSIZE = 2"),
        ('["used"]', "[]"),
        ("import math\n", ""),
        ("Dense, Norm", "Norm"),
        ("Dense, Norm", "Dense"),
        ("SIZE = 1", "SIZE = 1\ndef SIZE(): pass"),
        ("SIZE = 1", "SIZE = 1\ndef Dense(): pass"),
        ("SIZE = 1", "SIZE = 1\ndef len(x): pass"),
        ("SIZE = 1", "SIZE = 1\ndef __getattr__(name): pass"),
        ("SIZE = 1", "SIZE = 1\ndef pytest_configure(): pass"),
        ("import functools", "from __future__ import annotations\nimport functools"),
        ("import math", "import math\nfrom os import *"),
        (".layers", ".blocks"),
        ("def unused(a=1)", "def unused(a=count())"),
        ("def unused(a=1)", "async def unused(a=1)"),
        ("def unused(", "def renamed("),
        ("return None", "yield None"),
        ("registered(a=1)", "registered(a=2)"),
        ("Is listed", "Is shown"),
        ("Holds data", "Has data"),
        ("0.1", "0.2"),
        ("0.1", "0.1\n    def check(self): pass"),
        ("other = 5", "other = 5\n    def __init_subclass__(cls): pass"),
        ("other = 5", "other = 5\n    __slots__ = ()"),
        ("other = 5", "other = 5\n    size = count()"),
        ("limit = 7", "limit = 8"),
        ("c=count()", "c=count(2)"),
        ("class Other:", "class Other(Model):"),
        ("conditional(b=1)", "conditional(b=2)"),
    ],
)
def test_an_edit_that_counts_for_whoever_imports_the_module(old, new):
    assert IMPORT in outcome(old, new)


def test_an_import_may_go_with_its_last_use():
    tidied = (
        MODULE.replace("import functools\n", "")
        .replace(", Norm", "")
        .replace(", functools.partial(Norm)", "")
    )
    edit = compare(outline_of(MODULE.encode()), outline_of(tidied.encode()))
    assert (edit.line, edit.removed, edit.functions) == (0, {"functools", "Norm"}, {"unused"})


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def ran(x: Model) -> Model: return isinstance(x, Model)", set()),
        ("pass\ndef idle(): return Model.__new__(Model)", set()),
        ("from models import Model as Old", {"Old"}),
        ("MODELS = {'small': models.Model}", {"MODELS"}),
        ("class Wide(Model, Mixin): pass", {"Wide"}),
        ("@register\nclass Wide(Mixin, Model):\n    def __init__(self): pass", {"Wide"}),
        ("class Job:\n    model: Model", {"Job"}),
        ("def ran(cls=Model): return cls", "used"),
        ("def ran(): return isinstance(Model, type)", "used"),
        ("class Wide(Mixin, Model): pass", "used"),
        ("register(Model)", "used"),
    ],
)
def test_whether_a_module_uses_a_class_or_only_leads_to_it(code, expected):
    module = outline_of(code.encode())
    is_used = mentions.uses_class(module, "Model", [1])
    assert ("used" if is_used else mentions.names_leading_to(module, "Model")) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("class Model:\n    width = 1", False),
        ("class Wide:\n    width = 2 * Model.width", True),
        ("def idle(): return Model.width", False),
        ("def idle(width=1): pass", False),
        ("def idle(size=Model.width): pass", True),
    ],
)
def test_whether_an_import_looks_a_name_up(code, expected):
    assert mentions.looks_up(outline_of(code.encode()), "width", []) == expected


def test_the_encoding_and_the_line_ends_do_not_count():
    saved_on_windows = b"\xef\xbb\xbf" + MODULE.replace("\n", "\r\n").encode()
    assert outline_of(saved_on_windows) == outline_of(MODULE.encode())


@pytest.mark.parametrize("text", [b"def broken(", b"\0", b"\xff = 1", b"(" * 10_000])
def test_a_text_that_cannot_be_parsed_has_no_outline(text):
    assert outline_of(text) is None
