"""Takes the place of a built-in function of `os` that raises no audit event."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Listener = Callable[[tuple[Any, ...], dict[str, Any]], None]


class StandIn:
    """It passes for the built-in, and like that does not become a method when a class holds it.

    pyfakefs, for one, looks for built-ins of `posix` among the names that each module has bound.
    """

    def __init__(self, name: str, before: Listener) -> None:
        real = self.__wrapped__ = getattr(os, name)
        self.__name__ = self.__qualname__ = name
        self.__module__, self.__doc__ = real.__module__, real.__doc__
        self._before = before

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

    @property
    def __self__(self) -> object:
        return self.__wrapped__.__self__

    def __call__(self, *arguments: object, **options: object) -> object:
        self._before(arguments, options)
        return self.__wrapped__(*arguments, **options)

    def __reduce__(self) -> tuple[object, ...]:
        return eval, (f"__import__('os').{self.__name__}",)
