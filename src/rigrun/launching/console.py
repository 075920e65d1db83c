"""Shows many ranks' output, each line with its rank in front, and never two ranks in one line."""

import re
from collections.abc import Callable

from rigrun.launching.outlet import Outlet

_LONGEST_LINE = 1 << 20


class Console:
    """Stdout and stderr. They may be one terminal or file, so an unfinished line concerns both."""

    def __init__(self, write: Callable[[int, bytes], None], terminals: set[int]) -> None:
        self.outlet = Outlet(write)
        self._write = self.outlet.write
        self._terminals = terminals
        self._streams: list[RankStream] = []
        self._open: RankStream | None = None  # Whose line is on show, unfinished.

    def stream(self, number: int, prefix: str) -> "RankStream":
        self._streams.append(RankStream(self, number, prefix.encode(errors="replace")))
        return self._streams[-1]

    @property
    def has_prompts(self) -> bool:
        """Whether a person is looking at a terminal that lacks the start of a line."""
        return any(each.held and each.number in self._terminals for each in self._streams)

    def show_prompts(self) -> None:
        """Progress bars and debuggers never finish their lines."""
        for each in self._streams:
            if each.number in self._terminals:
                each.flush()

    def say(self, text: str) -> None:
        """Write rigrun's own words to stderr."""
        self.end_line()
        self._write(2, text.encode(errors="replace") + b"\n")

    def show_everything(self) -> None:
        for each in self._streams:
            each.flush()
        self.end_line()

    def end_line(self) -> None:
        if self._open:
            self._write(self._open.number, b"\n")
            self._open = None

    def show(self, stream: "RankStream", data: bytes) -> None:
        if self._open is not stream:
            self.end_line()
        prefix = stream.prefix
        body = data[:-1].replace(b"\n", b"\n" + prefix) + data[-1:]
        if b"\r" in body and stream.number in self._terminals:
            body = re.sub(rb"\r(?=[^\n])", lambda _: b"\r" + prefix, body)
        self._write(stream.number, body if self._open else prefix + body)
        self._open = None if data.endswith(b"\n") else stream


class RankStream:
    def __init__(self, console: Console, number: int, prefix: bytes) -> None:
        self.number = number
        self.prefix = prefix
        self.held = b""
        self._console = console

    def feed(self, chunk: bytes) -> None:
        whole, newline, self.held = (self.held + chunk).rpartition(b"\n")
        if newline:
            self._console.show(self, whole + newline)
        if not chunk or len(self.held) > _LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        if self.held:
            held, self.held = self.held, b""
            self._console.show(self, held)
