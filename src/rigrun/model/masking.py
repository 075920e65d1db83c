"""Hides secrets in text and in streams."""

import os
import threading
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct, structs

from rigrun.model.credentials import inherited_credentials

if TYPE_CHECKING:
    from rigrun.model.secret_search import SecretSearch
    from rigrun.model.split_secrets import SplitSecrets

STARS = b"***"
# So much of what a stream has passed on is kept, since a secret may turn out to have begun there.
_CONTEXT = 128
# Events repeat the same names and states, and searching them again was a fifth of a step's work.
_MOST_REMEMBERED = 1000
_LONGEST_REMEMBERED = 200

Value = TypeVar("Value")


def to_bytes(text: str) -> bytes:
    """The bytes that a process would get for this text."""
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:
        return text.encode(errors="replace")


class Masker:
    """A growing set of secrets. It starts with the credentials that this process inherited."""

    def __init__(
        self, secrets: Iterable[str] = (), environ: Mapping[str, str] = os.environ
    ) -> None:
        self._search: SecretSearch | None = None
        self._new: list[tuple[bytes, bool]] = []  # Secrets that the search lacks, with `pieces`.
        self._secrets: set[str] = set()
        self._lock = threading.Lock()
        self.add(*secrets, *inherited_credentials(environ).values())

    @classmethod
    def for_strangers(cls, secrets: Iterable[str]) -> "Masker":
        """For text whose author must not learn the secrets, such as errors in a fork's files."""
        masker = cls(environ={})
        masker.add(*secrets, *inherited_credentials(os.environ).values(), pieces=False)
        return masker

    def add(self, *secrets: str, pieces: bool = True) -> None:
        """Without `pieces`, shortened forms are not masked.

        That is for secrets that the writer of the output must not learn. From which of its guesses
        turn into stars, it could otherwise work one out character by character.
        """
        with self._lock:
            new = {each for each in secrets if each.strip()} - self._secrets
            self._secrets |= new
            self._new += [(to_bytes(each), pieces) for each in new]

    @property
    def search(self) -> "SecretSearch | None":
        """None if there is no secret. It is made on first use, to keep it out of the start-up."""
        with self._lock:
            if self._new:
                from rigrun.model.secret_search import SecretSearch

                # It is replaced and not changed, because other threads may be searching.
                self._search, self._new = SecretSearch(self._new, self._search), []
            return self._search

    def holds_secret(self, text: str) -> bool:
        return bool(self.search and self.search.spans(to_bytes(text)))

    def text(self, text: str) -> str:
        """Masked, and valid Unicode whatever bytes it came from."""
        search = self.search
        if (text in search.harmless) if search else text.isascii():
            return text
        masked = self.data(to_bytes(text)).decode(errors="replace")
        if search and masked == text and len(text) <= _LONGEST_REMEMBERED:
            if len(search.harmless) >= _MOST_REMEMBERED:
                search.harmless.clear()
            search.harmless.add(text)
        return masked

    def data(self, data: bytes) -> bytes:
        return MaskedStream(self).flush(data)

    def fields(self, value: Value, *, keep: frozenset[str] = frozenset()) -> Value:
        """A copy with all text masked, except in the struct fields named in `keep`."""
        masked: Any = value
        if isinstance(value, str):
            masked = self.text(value)
        elif isinstance(value, tuple):
            masked = tuple(self.fields(item, keep=keep) for item in value)
        elif isinstance(value, list):
            masked = [self.fields(item, keep=keep) for item in value]
        elif isinstance(value, dict):
            masked = {self.text(key): self.fields(item, keep=keep) for key, item in value.items()}
        elif isinstance(value, Struct):
            changes = {
                name: self.fields(item, keep=keep)
                for name, item in structs.asdict(value).items()
                if item and name not in keep
            }
            masked = structs.replace(value, **changes)
        return masked  # type: ignore[no-any-return]


class MaskedStream:
    """Masks a stream that comes in chunks. It holds back only what may be the start of a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._passed = b""  # The end of what has gone out, as text or as stars.
        self._held = b""
        self._covered = 0  # How much of what is held already went out as stars.
        self._ends_in_stars = False

    @cached_property
    def _split(self) -> "SplitSecrets":
        from rigrun.model.split_secrets import SplitSecrets

        return SplitSecrets()

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def is_completed_by(self, chunk: bytes) -> bool:
        """Whether the chunk has the end of a secret whose start is being held back."""
        search, border = self._masker.search, len(self._held)
        spans = search.spans(self._held + chunk) if search and border else []
        return any(start < border < end for start, end in spans)

    def feed(self, chunk: bytes) -> bytes:
        return self._release(chunk, is_last=False)

    def flush(self, chunk: bytes = b"") -> bytes:
        """End the stream, after a last chunk if there is one."""
        return self._release(chunk, is_last=True)

    def _release(self, chunk: bytes, *, is_last: bool) -> bytes:
        if not (search := self._masker.search):
            return chunk
        data = self._passed + self._held + chunk
        cut = len(data) if is_last else max(search.undecided_from(data), len(self._passed))
        position = len(self._passed) + self._covered
        parts = []
        for start, end in search.spans(data, self._split.spans(search.splittable, data)):
            if start >= cut:
                break
            if end <= position:
                continue
            if start >= position or not self._ends_in_stars:
                parts += [data[position:start], STARS]
            parts.append(search.colours_in(data[max(start, position) : end]))
            position, self._ends_in_stars = end, True
        if position < cut:
            parts.append(data[position:cut])
            self._ends_in_stars = False
        self._passed, self._held = data[max(0, cut - _CONTEXT) : cut], data[cut:]
        self._covered = max(0, position - cut)
        return b"".join(parts)
