"""Finds stored runs and reads their events, also while they are being written."""

import os
from pathlib import Path

import msgspec

from rigrun.model.errors import InputError
from rigrun.model.events import FORMAT, Event, RunStarted
from rigrun.store.runs import RunFolder

_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


def list_runs(home: Path) -> list[RunFolder]:
    """Newest first."""
    try:
        names = os.listdir(home / "runs")
    except FileNotFoundError:
        return []
    ids = sorted((int(name) for name in names if name.isascii() and name.isdigit()), reverse=True)
    return [RunFolder(home, id) for id in ids]


def find_run(runs: list[RunFolder], reference: str) -> RunFolder:
    """By its id or the last digits of it; the newest for "last"."""
    found = runs[:1] if reference == "last" else [r for r in runs if str(r.id).endswith(reference)]
    if len(found) == 1:
        return found[0]
    if found:
        examples = ", ".join(str(run.id) for run in found[:3])
        raise InputError(f"several runs end in '{reference}': {examples}", "Give more digits.")
    missing = f"there is no run '{reference}'" if runs else "there are no runs yet"
    raise InputError(missing, "`rigrun runs` lists them." if runs else "Start one: rigrun run FILE")


class EventReader:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._offset = 0

    def read(self) -> list[Event]:
        """The events since the last call. A line that a crash tore is passed over."""
        events = []
        try:
            with open(self._folder.events, "rb") as file:
                file.seek(self._offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._offset += len(line)
                    if event := self._decode(line):
                        events.append(event)
        except FileNotFoundError:
            pass
        return events

    def _decode(self, line: bytes) -> Event | None:
        try:
            event = _DECODER.decode(line)
        except ValueError:
            return None
        if isinstance(event, RunStarted) and event.format > FORMAT:
            raise InputError(
                f"run {self._folder.id} was stored by rigrun {event.rigrun} in a newer format",
                "Upgrade rigrun to read it.",
            )
        return event


def last_lines(path: Path, count: int) -> list[str]:
    """The end of a log, in bounded memory."""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 65536))
            return lines_at_end(file.read(65536), count)
    except OSError:
        return []


def lines_at_end(output: bytes, count: int, width: int = 400) -> list[str]:
    """As a terminal would have left them."""
    text = output.decode(errors="replace")
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.rstrip().split("\n") if text]
    return [
        line if len(line) <= width else f"{line[: width // 2]} ... {line[-width // 2 :]}"
        for line in lines[-count:]
    ]
