"""A batch's last step to the trainer: pinning it, or copying it to a device."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from stoker.base.timer import profiled
from stoker.engine.device import Transfer, pin
from stoker.engine.stats import Tally
from stoker.engine.task import Result


class Handover:
    def __init__(self, transfer: Transfer | None, tally: Tally) -> None:
        self._transfer, self._tally = transfer, tally
        #: The next result, and its copy to the device that is under way.
        self._sent: tuple[Result, Any] | None = None

    def __call__(self, result: Result, peek: Callable[[], Result | None]) -> Any:
        """`peek()` gives the result after this one, if it has come."""
        transfer, started = self._transfer, perf_counter()
        with profiled("hand-over"):
            batch = self._copied(transfer, result) if transfer else pin(result.batch)
        self._tally.note_stage("hand-over", perf_counter() - started)
        if transfer and (following := peek()) is not None and following.size:
            self._sent = (following, transfer.start(following.batch))
        return batch

    def _copied(self, transfer: Transfer, result: Result) -> Any:
        sent, self._sent = self._sent, None
        return transfer.finish(sent[1] if sent and sent[0] is result else transfer.start(result.batch))

    def forget(self) -> None:
        self._sent = None
