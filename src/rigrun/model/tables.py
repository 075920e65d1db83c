"""What the tables of the settings are made of."""

from msgspec import Struct


class Size(int):
    """Bytes, written with a unit."""


class Table(Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    pass
