"""Finds secrets in output, also where a program has encoded, wrapped, coloured or shortened them.

Every search is a `bytes.find`, so that Python does work only where a secret may be.
"""

import base64
import json
import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias
from urllib.parse import quote

from rigrun.model.credentials import RANDOM_RUN

Span: TypeAlias = tuple[int, int]

_COLOUR = re.compile(rb"\x1b(?:\[[0-9;:]*[mK]|\(B)")
_UNFINISHED_COLOUR = re.compile(rb"\x1b(?:\[[0-9;:]*|\()?\Z")
_WRAP = re.compile(rb"[\r\n]|\\n?")  # In a repr or in JSON, a line break is escaped.
# What pytest, unittest and rich put in the place of the text that they leave out.
_ELLIPSIS = rb"(?:\.\.\.|\xe2\x80\xa6|\[\d{1,9} chars\])"
_ELLIPSIS_AFTER = re.compile(rb"%s(?P<more>[^\s.])?" % _ELLIPSIS)
_ELLIPSIS_BEFORE = re.compile(rb"(?P<more>[^\s.])?%s\Z" % _ELLIPSIS)
_LONGEST_ELLIPSIS = 20
_RANDOM_RUN = re.compile(RANDOM_RUN.encode())

_SHORTEST_DERIVED = 4  # Masking the "}" line of a JSON secret would wreck every log.
SHORTEST_PIECE = 8
_LONG_PIECE = 16
_RANDOM_PIECE = 5
BY_CHANCE = 3  # So many bytes of a secret may well end a write that has nothing to do with it.
_FALSE_STARTS = 8


class SecretSearch:
    """A fixed set of secrets: the given ones, none of which is blank, and those of `earlier`."""

    def __init__(
        self, secrets: Iterable[tuple[bytes, bool]], earlier: "SecretSearch | None"
    ) -> None:
        """Each secret comes with whether its shortened forms count."""
        # The starts and the ends of the whole secrets are searched for too.
        self._whole: set[bytes] = set(earlier._whole if earlier else ())
        self._spellings: set[bytes] = set(earlier._spellings if earlier else ())
        self._wrappable: set[bytes] = set(earlier._wrappable if earlier else ())
        self.splittable: set[bytes] = set(earlier.splittable if earlier else ())
        # Texts that masking left as they were. A search for more secrets must not inherit them.
        self.harmless: set[str] = set()
        for secret, pieces in secrets:
            self._add(secret, pieces)
        self._spellings -= self._whole
        longest = max(map(len, self._whole | self._spellings | self._wrappable), default=0)
        # The most output that one secret is taken to cover, even with a colour for each byte.
        self._reach = 32 * (longest + _LONGEST_ELLIPSIS)

    def _add(self, raw: bytes, pieces: bool) -> None:
        secret = os.fsdecode(raw)
        # Without its blanks, so that masking never swallows a line ending.
        whole = raw.strip()
        (self._whole if pieces and len(whole) > SHORTEST_PIECE else self._spellings).add(whole)
        if pieces and len(whole) > 2 * BY_CHANCE:
            self.splittable.add(whole)
        spellings = [
            *raw.splitlines(),
            quote(raw, safe="").encode(),
            json.dumps(secret)[1:-1].encode(),
            os.fsencode(json.dumps(secret, ensure_ascii=False)[1:-1]),
            raw.replace(b"'", b"'\\''"),  # As `set -x` quotes it.
            os.fsencode(" ".join(secret.split())),  # As it is in a job's name.
        ]
        if len(lines := base64.encodebytes(raw).split()) > 1:
            # These are found even if each line has been indented or given a prefix.
            spellings += [line for line in lines if len(line) >= _LONG_PIECE]
        encoded = [base64.b64encode(raw)]
        if len(raw) % 3:  # The last byte then shares a character with the newline that `echo` adds.
            encoded.append(base64.b64encode(raw + b"\n"))
        for shift in range(3):
            # Inside longer base64 text, the characters at either end depend on the neighbours.
            shifted = base64.b64encode(bytes(shift) + raw)
            encoded.append(shifted[(shift * 4 + 2) // 3 : (shift + len(raw)) * 4 // 3])
        encoded += [form.replace(b"+", b"-").replace(b"/", b"_") for form in encoded]  # URL-safe.
        if len(whole) >= _LONG_PIECE and b"\n" not in whole:
            # A terminal's width may wrap the secret itself, and a repr adds backslashes to it.
            encoded.append(_unwrapped(whole))
        for forms, new in ((self._spellings, spellings), (self._wrappable, encoded)):
            forms.update(form.strip() for form in new if len(form.strip()) >= _SHORTEST_DERIVED)

    def spans(self, data: bytes, further: Iterable[Span] = ()) -> list[Span]:
        """Where secrets are, in order. Ones that overlap are joined, so no part of either shows."""
        found = self._spans(data)
        if b"\x1b" in data:
            found += _restored(self._spans(_COLOUR.sub(b"", data)), _COLOUR, data)
        joined: list[Span] = []
        for start, end in sorted([*found, *further]):
            if joined and start < joined[-1][1]:
                joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
            else:
                joined.append((start, end))
        return joined

    def _spans(self, data: bytes) -> list[Span]:
        found = _exact(self._spellings, data)
        for secret in self._whole:
            found += _pieces(secret, data)
        joined, wrapped = _unwrapped(data), []
        for form in self._wrappable:
            if spans := _exact([form], joined):
                # Mapping positions back is slow, and needless if every one stands unbroken.
                intact = [s for s in _exact([form], data) if not data.endswith(b"\\", 0, s[0])]
                if len(intact) == len(spans):
                    found += intact
                else:
                    wrapped += spans
        return found + _restored(wrapped, _WRAP, data)

    @staticmethod
    def colours_in(hidden: bytes) -> bytes:
        """These codes must still reach the terminal, or a colour would never be turned off."""
        return b"".join(_COLOUR.findall(hidden))

    def undecided_from(self, data: bytes) -> int:
        """Where the earliest secret could start that the data ends in the middle of."""
        offset = max(0, len(data) - self._reach)
        end = data[offset:]
        start = self._undecided_from(end)
        if b"\x1b" in end:
            finished = _UNFINISHED_COLOUR.sub(b"", end)
            plain = _COLOUR.sub(b"", finished)
            if (coloured := self._undecided_from(plain)) < len(plain):
                start = min(start, _positions(_COLOUR, finished)(coloured))
        return offset + start

    def _undecided_from(self, data: bytes) -> int:
        starts = [_prefix_at_end(form, data) for form in (*self._whole, *self._spellings)]
        starts += [_piece_at_end(secret, data) for secret in self._whole]
        joined = _unwrapped(data)
        start = min((_prefix_at_end(form, joined) for form in self._wrappable), default=len(joined))
        # A finished line is not held back for a likeness that may be chance.
        if len(joined) - start > (BY_CHANCE if data.endswith((b"\n", b"\r")) else 0):
            starts.append(_positions(_WRAP, data)(start))
        return min(starts, default=len(data))


def occurrences(form: bytes, data: bytes) -> Iterator[int]:
    """A search for the first byte alone is many times faster, unless that byte is common."""
    start = -1
    for _ in range(_FALSE_STARTS):
        if (start := data.find(form[0], start + 1)) < 0:
            return
        if data.startswith(form, start):
            yield start
    while (start := data.find(form, start + 1)) >= 0:
        yield start


def _exact(forms: Iterable[bytes], data: bytes) -> list[Span]:
    return [(start, start + len(form)) for form in forms for start in occurrences(form, data)]


def _pieces(secret: bytes, data: bytes) -> Iterator[Span]:
    """The secret itself, and its start or its end where the rest was cut off."""
    for start in occurrences(secret[:SHORTEST_PIECE], data):
        end = start + common_length(secret, data[start : start + len(secret)])
        ellipsis = _ELLIPSIS_AFTER.match(data, end)
        if end - start == len(secret):
            yield start, end
        elif _is_cut_off(data[start:end], ellipsis) or _reaches_random_part(secret, end - start):
            yield start, end
            if ellipsis:  # pytest's summary cuts the end once more, so it is no longer an end.
                start = ellipsis.start("more") if ellipsis["more"] else ellipsis.end()
                size = _longest_part(secret, data[start : start + len(secret)])
                if size > BY_CHANCE:
                    yield start, start + size
    for last in occurrences(secret[-SHORTEST_PIECE:], data):
        end = last + SHORTEST_PIECE
        start = end - common_length(secret[::-1], data[max(0, end - len(secret)) : end][::-1])
        ellipsis = _ELLIPSIS_BEFORE.search(data, max(0, start - _LONGEST_ELLIPSIS), start)
        # When stdout is flushed in the middle of a secret, lines of stderr come before the rest.
        if data[start - 1 : start] == b"\n" or _is_cut_off(data[start:end], ellipsis):
            yield start, end


def _is_cut_off(piece: bytes, ellipsis: re.Match[bytes] | None) -> bool:
    """A secret may start with a word or an address that other text has too: "production..."."""
    if ellipsis and (ellipsis["more"] or len(piece) >= _LONG_PIECE):
        return True
    return bool(_RANDOM_RUN.search(piece))


def _reaches_random_part(secret: bytes, size: int) -> bool:
    """Whether so much of its start is more than a prefix that other keys have too."""
    run = _RANDOM_RUN.search(secret)
    return bool(run and size >= run.start() + _RANDOM_PIECE and not re.fullmatch(b"[a-z]+", run[0]))


def common_length(one: bytes, other: bytes) -> int:
    return bisect_right(
        range(len(one)), False, key=lambda last: one[: last + 1] != other[: last + 1]
    )


def _longest_part(secret: bytes, text: bytes) -> int:
    """How much of the start of the text occurs somewhere in the secret."""
    return bisect_right(range(len(text)), False, key=lambda last: text[: last + 1] not in secret)


def _prefix_at_end(form: bytes, data: bytes) -> int:
    start = data.find(form[0], max(0, len(data) - len(form) + 1))
    while start >= 0 and not form.startswith(data[start:]):
        start = data.find(form[0], start + 1)
    return len(data) if start < 0 else start


def _piece_at_end(secret: bytes, data: bytes) -> int:
    """Where a piece starts that the rest of an unfinished line may show to be cut off."""
    line = data[-(len(secret) + _LONGEST_ELLIPSIS) :].rpartition(b"\n")[2]
    head = line.find(secret[:SHORTEST_PIECE])
    size = len(line) - head if head >= 0 and not line.startswith(secret, head) else 0
    part = _longest_part(secret[-2::-1], line[::-1])
    return len(data) - max(size, part if part > BY_CHANCE else 0)


def _unwrapped(data: bytes) -> bytes:
    """The same as `_WRAP.sub(b"", data)`, and several times as fast."""
    first, *escaped = data.split(b"\\") if b"\\" in data else [data]
    data = b"".join([first, *(part.removeprefix(b"n") for part in escaped)])
    return data.replace(b"\n", b"").replace(b"\r", b"")


def _positions(gap: re.Pattern[bytes], data: bytes) -> Callable[[int], int]:
    """Maps the position of a byte in the data without its gaps to its position in the data."""
    borders, removed = [], [0]
    for match in gap.finditer(data):
        borders.append(match.start() - removed[-1])
        removed.append(removed[-1] + len(match[0]))
    return lambda position: position + removed[bisect_right(borders, position)]


def _restored(spans: list[Span], gap: re.Pattern[bytes], data: bytes) -> list[Span]:
    """Spans that were found with the gaps taken out, as spans of the data itself."""
    if not spans:
        return []
    position = _positions(gap, data)
    return [(position(start), position(end - 1) + 1) for start, end in spans]
