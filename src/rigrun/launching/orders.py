"""What the outside asks of a running launch: to stop, or to say where its ranks are."""

from rigrun.model.work import Cancel
from rigrun.process import beacons
from rigrun.store.runs import FORCE


class Orders:
    """Signal handlers may call `stop` and `ask_for_report`."""

    def __init__(self) -> None:
        self.cancel = Cancel()
        self.signal = 0  # The one to pass on to the ranks.
        self.exit_code = 1
        self.beacon: int | None = None  # The run's, which `rigrun cancel` rings.
        self._report = Cancel()

    @property
    def stop_reason(self) -> str:
        return self.cancel.reason

    @property
    def forced(self) -> bool:
        return self.cancel.forced

    def stop(
        self, reason: str, *, signal: int = 0, exit_code: int = 1, force: bool = False
    ) -> None:
        if not self.stop_reason:
            self.signal, self.exit_code = signal, exit_code
        self.cancel.request(reason, force=force)

    def ask_for_report(self) -> None:
        self._report.request("asked")

    def take_report_request(self) -> bool:
        asked, self._report.reason = bool(self._report.reason), ""
        return asked

    def descriptors(self) -> list[int]:
        beacon = [] if self.beacon is None else [self.beacon]
        return [self.cancel.fileno(), self._report.fileno(), *beacon]

    def listen(self) -> None:
        """Call when one of the descriptors is readable."""
        if self.beacon is not None and (message := beacons.hear(self.beacon)):
            self.stop("`rigrun cancel`", force=FORCE in message)
        self.cancel.acknowledge()
        self._report.acknowledge()
