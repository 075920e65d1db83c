"""Measures, pads and cuts text by the columns that a terminal gives it."""

import unicodedata


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_columns, text))


def pad(text: str, columns: int) -> str:
    return text + " " * (columns - width(text))


def cut_middle(text: str, columns: int) -> str:
    """The legs of a matrix tend to differ at the end of their names."""
    if width(text) <= columns:
        return text
    head = _start(text, (columns - 1) // 2)
    return f"{head}…{_start(text[::-1], columns - 1 - width(head))[::-1]}"


def _start(text: str, columns: int) -> str:
    for at, character in enumerate(text):
        columns -= _columns(character)
        if columns < 0:
            return text[:at]
    return text


def _columns(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
