"""Splits an expression into tokens."""

import math
import re
from typing import Literal

from msgspec import Struct

from rigrun.model.plan import Scalar
from rigrun.workflow.github.expressions.values import to_number

_WORD_END = r"\s()\[\],!<>=&|"
_TOKEN = rf"""(?x)
    (?P<symbol> [!<>=]= | && | \|\| | [()\[\],*!<>] )
  | (?P<text> '(?>(?:[^']|'')*)' )
  | (?P<number> [-+.0-9][^{_WORD_END}]* )
  | (?P<name> [A-Za-z_][A-Za-z0-9_-]*+ (?![^{_WORD_END}.]) )
  | (?P<invalid> '[\s\S]* | \S[^{_WORD_END}.]* )
"""
_KEYWORDS: dict[str, Scalar] = {
    "null": None,
    "true": True,
    "false": False,
    "NaN": math.nan,
    "Infinity": math.inf,
}


class Token(Struct, frozen=True):
    kind: Literal["symbol", "literal", "name", "invalid", "end"]
    text: str
    offset: int
    value: Scalar = None


def tokenize(text: str) -> list[Token]:
    """The tokens, then one of kind "end". An invalid one is left for the parser to report."""
    pattern = re.compile(_TOKEN)
    tokens: list[Token] = []
    position = 0
    while match := pattern.search(text, position):
        token = _token(match, tokens[-1] if tokens else None)
        tokens.append(token)
        position = token.offset + len(token.text)
    return [*tokens, Token("end", "", len(text))]


def _token(match: re.Match[str], previous: Token | None) -> Token:
    text, offset = match[0], match.start()
    if text[0] == "." and previous and (previous.kind != "symbol" or previous.text in ")]*."):
        return Token("symbol", ".", offset)
    match match.lastgroup:
        case "symbol":
            return Token("symbol", text, offset)
        case "text":
            return Token("literal", text, offset, text[1:-1].replace("''", "'"))
        case "number" if not math.isnan(number := to_number(text)):
            return Token("literal", text, offset, number)
        case "name" if text in _KEYWORDS and not (previous and previous.text == "."):
            return Token("literal", text, offset, _KEYWORDS[text])
        case "name":
            return Token("name", text, offset)
    return Token("invalid", text, offset)
