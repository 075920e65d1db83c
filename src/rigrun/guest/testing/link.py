"""The socket to rigrun, which every process that it starts or forks finds at descriptor 3."""

from __future__ import annotations

import os
import socket
from collections.abc import Sequence
from os import _exit, getpid  # Bound now, since tests replace them.
from typing import Any

from .. import wire

DESCRIPTOR = 3


class Link:
    def __init__(self) -> None:
        self.socket = socket.socket(fileno=DESCRIPTOR)
        self.socket.settimeout(None)
        self.socket.set_inheritable(False)
        self._owner = getpid()

    def take_over(self, descriptor: int) -> None:
        """After a fork: talk over this descriptor from now on."""
        os.dup2(descriptor, DESCRIPTOR, inheritable=False)
        os.close(descriptor)
        self._owner = getpid()

    @property
    def is_own(self) -> bool:
        return getpid() == self._owner

    def send(self, *message: Any, descriptors: Sequence[int] = ()) -> None:
        if not self.is_own:
            _exit(0)  # A test forked, and its child came back into pytest. It must not report.
        wire.send(self.socket, message, descriptors)

    def receive(self) -> tuple[Any, ...]:
        return wire.receive(self.socket)[0]
