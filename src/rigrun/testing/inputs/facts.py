"""What a pass rests on. These values are stored."""

import hashlib
import zlib
from collections.abc import Callable, Iterable
from typing import Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Struct

# "module" is a source file of the project, which counts function by function.
# "settings" is one of pytest's, and "exists" counts a path's kind, and where a link leads.
# "imports" is what a folder has under the names that imports have looked for in it.
# "variables" is which variables of a set are defined, and "machine" is the Python or the GPUs.
Kind: TypeAlias = Literal[
    "module", "file", "settings", "exists", "listing", "imports", "variable", "variables", "machine"
]
Stored = TypeVar("Stored")


class Question(Struct, frozen=True, array_like=True):
    """Something that a machine can give the present fingerprint of."""

    kind: Kind
    subject: str  # A path starts with its place, such as {project}, if it has one.
    names: tuple[str, ...] = ()


class Fact(Struct, frozen=True, array_like=True):
    question: Question
    fingerprint: str
    # Of a module: the first lines of the functions that were used, or only inspected.
    functions: tuple[int, ...] = ()
    signatures: tuple[int, ...] = ()


class Inputs(Struct, frozen=True):
    """What some processes have used.

    Facts are packed in groups, each under its digest. Most groups are a fork server's or a
    library's, and are the same for many test files, so they are stored and checked only once.
    """

    groups: dict[str, bytes] = {}
    reflection: frozenset[str] = frozenset()  # See guest/inputs/code.py.
    doubt: str = ""  # Why they may have used more than this, as a sentence about "it".
    outputs: tuple[str, ...] = ()  # The files that they have left behind.

    @staticmethod
    def together(parts: Iterable["Inputs"]) -> "Inputs":
        every = list(parts)
        return Inputs(
            {id: data for each in every for id, data in each.groups.items()},
            frozenset().union(*(each.reflection for each in every)),
            next((each.doubt for each in every if each.doubt), ""),
            tuple(path for each in every for path in each.outputs),
        )


ReadInputs = Callable[[], Inputs]


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def pack(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value), 1)


def unpack(data: bytes, kind: type[Stored]) -> Stored:
    """Raises zlib.error or msgspec.DecodeError."""
    return msgspec.msgpack.decode(zlib.decompress(data), type=kind)


def group_of(facts: Iterable[Fact]) -> dict[str, bytes]:
    ordered = sorted(facts, key=lambda each: (each.question.subject, each.question.kind))
    data = pack(ordered)
    return {digest_of(data): data} if ordered else {}
