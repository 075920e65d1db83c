"""Changes that break a test, and that a selector of tests can easily miss.

Each trap has a folder of its own, @ stands for its name, and @@ for an @.
"""

# ruff: noqa: E501

import subprocess
import textwrap
from dataclasses import dataclass, field


@dataclass
class Trap:
    name: str
    test: str  # The body of its test.
    files: dict
    # A file, its old text and its new. With no old text it is new, and with no new one it goes.
    edit: tuple = ()
    reason: str = ""  # Part of what rigrun should say.
    variable: str = ""  # One that is set, in place of an edit.
    needs: tuple = ()
    head: str = ""  # What the test file has at its top level.
    is_reusable: bool = True
    libraries: list = field(default_factory=list)  # C files, each built into a .so beside it.

    @property
    def file(self):
        return f"{self.name}/test_{self.name}.py"

    def lay(self, root):
        body = textwrap.indent(textwrap.dedent(self.test).strip(), "    ")
        source = (
            "import os, pathlib, subprocess, sys, pytest\nHERE = pathlib.Path(__file__).parent\n"
            f"{textwrap.dedent(self.head)}\ndef test_it(request, tmp_path):\n{body}\n"
        )
        for name, text in {**self.files, "test_@.py": source}.items():
            self._write(root, name, text)
        self._build(root)

    def spring(self, root):
        """Returns the variables to set."""
        if self.edit:
            name, old, new = self.edit
            path = root / self.name / self._named(name)
            if new is None:
                path.unlink()
            elif isinstance(new, int):
                path.chmod(new)
            elif old is None:
                self._write(root, name, new)
            else:
                old, new = map(self._named, (old, new))
                assert old in path.read_text(), self.name
                path.write_text(path.read_text().replace(old, new))
            self._build(root)
        return {self.variable: "1"} if self.variable else {}

    def _named(self, text):
        return "@".join(part.replace("@", self.name) for part in text.split("@@"))

    def _write(self, root, name, text):
        path = root / self.name / self._named(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self._named(textwrap.dedent(text)))

    def _build(self, root):
        for name in self.libraries:
            argv = ["gcc", "-shared", "-fPIC", "-o", f"{name}.so", f"{name}.c"]
            subprocess.run(argv, cwd=root / self.name, check=True)


ONE = "def one():\n    return 1\n"
# Each edit changes the file's size, since Python trusts bytecode of the same size and second.
TO_TEN = ("@.py", "return 1", "return 10")
SAFETENSORS = '6\0\0\0\0\0\0\0{"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}} a'
READ_IN_C = """
    #include <stdio.h>
    int first(const char *path) { FILE *f = fopen(path, "r"); int c = fgetc(f); fclose(f); return c; }
"""
MODEL = """
    class Base:
        def size(self):
            return 1
    class Model(Base):
        def __init__(self):
            self.depth = 1
"""
OVERRIDE = ("@.py", "depth = 1\n", "depth = 1\n    def size(self):\n        return 2\n")
SKIPS_INIT = "    def __init__(self):\n        pass\n"


def calling(name, module, edit=TO_TEN, reason="changed", call="@.one()", **more):
    """A trap whose test expects 1 from its module."""
    return Trap(name, f"import @\nassert {call} == 1", {"@.py": module}, edit, reason, **more)


def overridden(name, more, call):
    """Its test never runs Model.__init__, and yet notices that Model overrides a method."""
    files = {"@.py": MODEL, "@_more.py": f"import abc, dataclasses, typing, @\n{more}"}
    return Trap(name, f"import @_more as more\nassert {call} == 1", files, OVERRIDE, "changed")


# fmt: off
KNOWN = [
    calling("function", ONE, reason="function.py changed in one"),
    Trap("data_file", "assert (HERE / 'n.txt').read_text() == '1'", {"n.txt": "1"}, ("n.txt", "1", "2"), "n.txt changed"),
    Trap("globbed", "assert len(list(HERE.glob('cases/*.json'))) == 1", {"cases/a.json": "{}"}, ("cases/b.json", None, "{}"), "the files in globbed/cases"),
    Trap("variable", "assert not os.environ.get('TRAP_FLAG')", {}, variable="TRAP_FLAG", reason="TRAP_FLAG changed"),
    calling("constant", "SIZE = 1\n", ("@.py", "1", "10"), "runs at its import", "@.SIZE"),
    calling("at_import", ONE + "SIZE = one()\n", reason="changed in one", call="@.SIZE"),
    Trap("script", "assert subprocess.check_output([sys.executable, HERE / 'run.py']) == b'1\\n'", {"run.py": ONE + "print(one())\n"}, ("run.py", "return 1", "return 10"), "run.py changed"),
    Trap("library", "import ctypes\nassert ctypes.CDLL(str(HERE / 'one.so')).one() == 1", {"one.c": "int one() { return 1; }"}, ("one.c", "1", "2"), "one.so changed", libraries=["one"]),
    calling("lru_cache", "import functools\n@@functools.lru_cache\n" + ONE, reason="changed in one", head="def test_first():\n    import @\n    @.one()"),
    Trap("shared_fixture", "assert request.getfixturevalue('size') == 1", {"@.py": ONE, "conftest.py": "import pytest, @\n@@pytest.fixture(scope='session')\ndef size():\n    return @.one()\n"}, TO_TEN, "changed in one", head="def test_first(size): pass"),
    calling("torchscript", "import torch\n@@torch.jit.script\ndef one() -> int:\n    return 1\n", needs=("torch",)),
    Trap("dynamo_inlines", "import torch, @\nassert torch.compile(lambda x: x + @.one(), backend='eager', fullgraph=True)(torch.zeros(1)) == 1", {"@.py": ONE}, TO_TEN, "changed", needs=("torch",)),
]

FURTHER = [
    calling("default", "def one(size=1):\n    return size\n", ("@.py", "size=1", "size=10"), "changed in one"),
    calling("dataclass_field", "import dataclasses\n@@dataclasses.dataclass\nclass Config:\n    size: int = 1\n", ("@.py", "= 1", "= 10"), "runs at its import", "@.Config().size"),
    calling("new_override", MODEL, OVERRIDE, "class Model", "@.Model().size()"),
    calling("override_without_init", "class Base:\n    def size(self):\n        return 1\nclass Model(Base):\n    depth = 1\n", ("@.py", "depth = 1\n", "depth = 1\n    def size(self):\n        return 2\n"), "runs at its import", "@.Model().size()"),
    calling("inspected", "def train(a):\n    pass\n", ("@.py", "(a)", "(a, b)"), "changed in train", "len(__import__('inspect').signature(@.train).parameters)"),
    Trap("refused_call", "import @\nwith pytest.raises(TypeError):\n    @.train(b=1)", {"@.py": "def train(a=0):\n    pass\n"}, ("@.py", "a=0", "a=0, b=0"), "refused_call.py changed"),
    calling("docstring", "def train():\n    'a'\n", ("@.py", "'a'", "'abc'"), call="len(@.train.__doc__)"),
    calling("enumerated", ONE, ("@.py", "def one", "def two():\n    pass\ndef one"), call="len(NAMES)", head="import @\nNAMES = [e for e in dir(@) if e[0] != '_']"),
    calling("looked_for", "", ("@.py", None, "def fast():\n    return 2\n"), call="getattr(@, 'fast', lambda: 1)()"),
    calling("shadowed_builtin", "def one():\n    return abs(-1)\n", ("@.py", "def one", "def abs(x):\n    return x\ndef one"), "runs at its import"),
    calling("broken_default", ONE + "def other(x=int):\n    pass\n", ("@.py", "x=int", "x=Missing"), "can still be imported"),
    calling("broken_syntax", ONE + "def other():\n    pass\n", ("@.py", "pass", "pass (")),
    calling("registry", "MODELS = []\n@@MODELS.append\ndef a():\n    pass\n", ("@.py", "    pass\n", "    pass\n@@MODELS.append\ndef b():\n    pass\n"), "runs at its import", "len(@.MODELS)"),
    Trap("new_module", "import @_package\nassert not os.environ.get('TRAP_FAST')", {"@_package/__init__.py": "", "@_package/fast.py": "import os\nos.environ['TRAP_FAST'] = '1'\n"}, ("@_package/__init__.py", None, "from .fast import os as system\n"), "__init__.py changed"),
    calling("new_subclass", "class Base:\n    known = []\n    def __init_subclass__(cls):\n        cls.known.append(cls)\nclass A(Base):\n    pass\n", ("@.py", "class A(", "class Second(Base):\n    pass\nclass A("), "new_subclass.py changed", "len(@.Base.known)"),
    calling("exported", "__all__ = ['a']\na = b = 1\n", ("@.py", "['a']", "['a', 'other']"), "exported.py changed, and code that it ran inspects names", "len(@.__all__)"),
    Trap("patched_import", "from unittest import mock\nwith mock.patch('@.sqrt'):\n    pass", {"@.py": "from math import sqrt\ndef root():\n    return sqrt(2)\n"}, ("@.py", None, "def root():\n    return 2 ** 0.5\n"), "patched_import.py changed, and patched_import/test_patched_import.py uses sqrt"),
    Trap("star_import", "assert floor(1.5) == 1", {"@.py": "import os\n"}, ("@.py", "import os", "import os\nfrom math import ceil as floor"), "star_import.py changed", head="from math import floor\nfrom @ import *"),
    calling("generator", "def other():\n    return []\n", ("@.py", "return []", "yield [1]"), call="1 - __import__('inspect').isgeneratorfunction(@.other)"),
    calling("class_constant", MODEL + "        width = 1\n", ("@.py", "width = 1", "width = 10"), "class_constant.py changed", "@.Model.width"),
    calling("constant_of_a_class_by_name", MODEL + "        width = 1\n    def width_of(name):\n        return getattr(__import__('@'), name).width\n", ("@.py", "width = 1", "width = 10"), "by_name.py changed", "@.width_of('mODEL'.swapcase())"),
    calling("constant_of_a_subclass", MODEL + "        width = 1\n    class Wide(Model):\n        def __init__(self):\n            pass\n", ("@.py", "width = 1", "width = 10"), "subclass.py changed", "getattr(@.Wide(), 'WIDTH'.lower())"),
    calling("new_class_method", "class Base:\n    @@classmethod\n    def load(cls):\n        return 1\nclass Model(Base):\n    def __init__(self):\n        pass\n", ("@.py", "pass\n", "pass\n    @@classmethod\n    def load(cls):\n        return 2\n"), "new_class_method.py changed", "@.Model.load()"),
    calling("method_looked_for", MODEL + "    def one():\n        return 1 + hasattr(Model, 'fuse')\n", ("@.py", "depth = 1\n", "depth = 1\n    def fuse(self):\n        pass\n"), "method_looked_for.py changed"),
    calling("new_special_method", MODEL, ("@.py", "depth = 1\n", "depth = 1\n    def __len__(self):\n        return 0\n"), "new_special_method.py changed", "1 + issubclass(@.Model, __import__('typing').Sized)"),
    Trap("patched_method", "from unittest import mock\nwith mock.patch('@.Model.fuse'):\n    pass", {"@.py": MODEL + "        def fuse(self):\n            pass\n"}, ("@.py", "def fuse(", "def merge("), "patched_method.py changed"),
    calling("source_text", ONE + "# a\n", ("@.py", "# a", "# a TODO"), call="1 - __import__('inspect').getsource(@).count('TODO')"),
    Trap("optional_module", "with pytest.raises(ImportError):\n    import @_extra", {}, ("@_extra.py", None, ""), "the modules that it looks for"),
    Trap("shadowed_module", "import colorsys\nassert colorsys.ONE_THIRD", {}, ("colorsys.py", None, ""), "the modules that it looks for"),
    Trap("new_conftest", "pass", {}, ("conftest.py", None, "import pytest\n@@pytest.fixture(autouse=True)\ndef bad():\n    raise OSError\n"), "conftest.py is new"),
    Trap("inherited", "pass", {"@.py": "class Base:\n    pass\n"}, ("@.py", "pass", "pass\n    def test_new(self):\n        assert 0"), "runs at its import", head="import @\nclass TestIt(@.Base): pass"),
    Trap("probed", "assert not (HERE / 'flag').exists()", {}, ("flag", None, ""), "flag is new"),
    Trap("removed", "assert os.path.isfile(HERE / 'weights')", {"weights": "1"}, ("weights", "", None), "weights is gone"),
    Trap("file_size", "assert os.path.getsize(HERE / 'weights') == 1", {"weights": "1"}, ("weights", "1", "10"), "weights changed"),
    Trap("permission", "assert not os.access(HERE / 'tool', os.X_OK)", {"tool": ""}, ("tool", "", 0o755), "tool changed"),
    Trap("linked", "os.symlink(HERE / 'data', tmp_path / 'in')\nassert (tmp_path / 'in/n').read_text() == '1'", {"data/n": "1"}, ("data/n", "1", "2"), "data/n changed"),
    Trap("package_data", "import pkgutil\nassert pkgutil.get_data('@_package', 'n') == b'1'", {"@_package/__init__.py": "", "@_package/n": "1"}, ("@_package/n", "1", "2"), "package/n changed"),
    Trap("read_in_c", "import ctypes\nassert ctypes.CDLL(str(HERE / 'read.so')).first(bytes(HERE / 'n')) == ord('1')", {"read.c": READ_IN_C, "n": "1"}, ("n", "1", "2"), "changed", libraries=["read"]),
    Trap("safetensors_file", "import safetensors\nassert safetensors.safe_open(str(HERE / 'w'), 'np').get_tensor('x')[0] == ord('a')", {"w": SAFETENSORS}, ("w", "} a", "} b"), "safetensors_file/w changed", needs=("safetensors", "numpy")),
    Trap("listed_variables", "assert not [e for e in os.environ if e.startswith('TRAP_SET')]", {}, variable="TRAP_SET_A", reason="a variable has been set"),
    calling("thread", ONE, reason="changed in one", call="__import__('concurrent.futures').futures.ThreadPoolExecutor().submit(@.one).result()"),
    Trap("forked", "import multiprocessing, @\nchild = multiprocessing.get_context('fork').Process(target=lambda: sys.exit(@.one()))\nchild.start()\nchild.join()\nassert child.exitcode == 1", {"@.py": ONE}, TO_TEN, "changed in one"),
    Trap("killed_child", "import @\nif not (pid := os.fork()):\n    os.kill(os.getpid(), 9 if @.one() == 1 else 15)\nassert os.waitpid(pid, 0)[1] == 9", {"@.py": ONE}, TO_TEN, "killed_child.py changed"),
    Trap("spawned", "import multiprocessing, @\nchild = multiprocessing.get_context('spawn').Process(target=@.main)\nchild.start()\nchild.join()\nassert child.exitcode == 1", {"@.py": ONE + "def main():\n    raise SystemExit(one())\n"}, TO_TEN, "changed in one"),
    Trap("ranks", "pass", {"@.py": ONE}, TO_TEN, "changed in one", head="@@pytest.mark.distributed(2)\ndef test_ranks(rank):\n    import @\n    assert rank == 0 or @.one() == 1", needs=("rigrun",)),
    Trap("after_a_graph_break", "import torch, @\nassert torch.compile(lambda x: @.outer(x), backend='eager')(torch.zeros(1)) == 1", {"@.py": "import torch\n@@torch.compiler.disable(recursive=False)\ndef outer(x):\n    return inner(x)\ndef inner(x):\n    return x + 1\n"}, ("@.py", "x + 1", "x + 10"), "changed", needs=("torch",)),
    Trap("compiled_variable", "import torch\nassert torch.compile(lambda x: x + len(os.environ.get('TRAP_MODE', '')), backend='eager', fullgraph=True)(torch.ones(1)) == 1", {}, variable="TRAP_MODE", reason="variable", needs=("torch",)),
    calling("numba_kernel", "import numba\n@@numba.njit\n" + ONE, needs=("numba",)),
    Trap("shell", "assert subprocess.check_output(['cat', HERE / 'n']) == b'1'", {"n": "1"}, ("n", "1", "2"), "it ran cat", is_reusable=False),
    Trap("isolated_python", "assert subprocess.call([sys.executable, '-I', HERE / 'run.py']) == 1", {"run.py": "exit(1)"}, ("run.py", "1", "10"), "isolated", is_reusable=False),
]

# A class can matter although its own __init__ never runs. Swapped cases stand for a name in a config.
OF_CLASSES = [
    overridden("skips_super", "class Wide(@.Model):\n" + SKIPS_INIT, "getattr(more, 'wIDE'.swapcase())().size()"),
    overridden("skips_super_of_an_alias", "from @ import Model as Old\nclass Middle(Old): pass\nclass Wide(Middle):\n" + SKIPS_INIT, "getattr(more, 'wIDE'.swapcase())().size()"),
    overridden("mixin", "class Net(dict, @.Model): pass", "getattr(more, 'nET'.swapcase())().size()"),
    overridden("dataclass_subclass", "@@dataclasses.dataclass\nclass Net(@.Model):\n    rate: int = 1", "getattr(more, 'nET'.swapcase())().size()"),
    overridden("made_by_new", "def empty():\n    return object.__new__(@.Model)", "more.empty().size()"),
    overridden("is_overridden", "def inherits():\n    return @.Model.size is @.Base.size", "more.inherits()"),
    Trap("unpickled", "import pickle\nassert pickle.loads((HERE / 'checkpoint').read_bytes()).size() == 1", {"@.py": MODEL, "checkpoint": "ccopyreg\n_reconstructor\n(c@\nModel\ncbuiltins\nobject\nNtR."}, OVERRIDE, "unpickled.py changed"),
    Trap("abstract", "import @\nwith pytest.raises(TypeError):\n    @.Model()", {"@.py": "import abc\nclass Base(abc.ABC):\n    @@abc.abstractmethod\n    def size(self): ...\nclass Model(Base):\n    def __init__(self):\n        self.depth = 1\n"}, OVERRIDE, "abstract.py changed"),
    Trap("protocol", "import @\nassert not issubclass(@.Model, @.Sized)", {"@.py": "import typing\n@@typing.runtime_checkable\nclass Sized(typing.Protocol):\n    def size(self): ...\nclass Model:\n    def __init__(self):\n        self.depth = 1\n"}, OVERRIDE, "protocol.py changed"),
    Trap("subclass_of_one_name", "import @_more as more\nassert getattr(getattr(more, 'mODEL'.swapcase())(), 'WIDTH'.lower()) == 1", {"@.py": MODEL + "        width = 1\n", "@_more.py": "import @\nclass Model(@.Model):\n" + SKIPS_INIT}, ("@.py", "width = 1", "width = 10"), "one_name.py changed"),
    Trap("constant_in_a_default", "import @_more", {"@.py": MODEL + "        width = 1\n", "@_more.py": "import @\ndef idle(width=@.Model.width):\n    pass\n", "test_@_alone.py": "def test_it():\n    import @\n"}, ("@.py", "width = 1", "breadth = 1"), "default.py changed"),
    calling("first_subclass", "KNOWN = [0]\nclass Base:\n    def __init_subclass__(cls, name):\n        KNOWN.append(name)\n", ("@.py", "(name)\n", "(name)\nclass First(Base, name='a'):\n    pass\n"), "runs at its import", "len(@.KNOWN)"),
    calling("first_plain_subclass", "KNOWN = [0]\nclass Base:\n    def __init_subclass__(cls):\n        KNOWN.append(cls)\n", ("@.py", "append(cls)\n", "append(cls)\nclass First(Base):\n    pass\n"), "plain_subclass.py changed", "len(@.KNOWN)"),
    calling("architectures", ONE, ("@.py", "def one", "def two():\n    pass\ndef one"), "architectures.py changed", "len([e for e in @.__dict__ if e[0] != '_'])"),
    calling("schema", "import enum, pydantic\nclass Mode(enum.Enum):\n    'a'\n    FAST = 1\n    def label(self): ...\nclass Job(pydantic.BaseModel):\n    mode: Mode\n", ("@.py", "'a'", "'abc'"), "schema.py changed", "len(@.Job.model_json_schema()['$defs']['mODE'.swapcase()]['description'])", needs=("pydantic",)),
]

# What the recorder could overlook in how processes start, end and find their files.
OF_PROCESSES = [
    Trap("in_ml_packages", "assert not (HERE / 'ml-packages/flag').exists()", {}, ("ml-packages/flag", None, ""), "flag is new"),
    Trap("named_like_subprocess", "import subprocess_helpers\nassert not subprocess_helpers.flag()", {"subprocess_helpers.py": "import os\ndef flag():\n    return os.getenv('TRAP_HELPER')\n"}, variable="TRAP_HELPER", reason="TRAP_HELPER changed"),
    Trap("globbed_by_name", "assert not list(HERE.glob('cases/*/config'))", {"cases/a/other": ""}, ("cases/a/config", None, ""), "cases/a"),
    Trap("size_from_a_listing", "assert [e.stat().st_size for e in os.scandir(HERE / 'data')] == [1]", {"data/n": "1"}, ("data/n", "1", "10"), "data"),
    Trap("restarted", "assert subprocess.call([sys.executable, HERE / 'run.py']) == 1", {"run.py": "import os, sys, @\nos.execv(sys.executable, [sys.executable, '-c', f'exit({@.one()})'])\n", "@.py": ONE}, TO_TEN, "changed"),
    Trap("version_of_a_script", "(tmp_path / 'cli').write_text(f'#!{sys.executable}\\nimport @\\nexit(@.one())')\n(tmp_path / 'cli').chmod(0o700)\nassert subprocess.call([tmp_path / 'cli', '--version'], env={'PYTHONPATH': str(HERE)}) == 1", {"@.py": ONE}, TO_TEN, "isolated", is_reusable=False),
    Trap("verbose_script", "(tmp_path / 'check').write_text(f'#!/bin/sh\\ngrep -qx \".*return 1\" \"{HERE}/@.py\"')\n(tmp_path / 'check').chmod(0o700)\nassert subprocess.call([tmp_path / 'check', '-v']) == 0", {"@.py": ONE}, TO_TEN, "it ran check", is_reusable=False),
]
# fmt: on
TRAPS = KNOWN + FURTHER + OF_CLASSES + OF_PROCESSES
