"""The settings of actions, called workflows and the cache."""

from rigrun.model.tables import Size, Table
from rigrun.model.units import GIB


class ActionSettings(Table, frozen=True):
    map: dict[str, str] = {}  # "owner/repo", with a path or "@ref" if need be, to a folder.
    skip: tuple[str, ...] = ()
    node: str = ""


class CacheSettings(Table, frozen=True):
    max_size: Size = Size(50 * GIB)
