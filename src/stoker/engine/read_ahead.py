"""Noticing a trainer that holds one batch more than it has trained on.

Lightning reads a stream of unknown length one batch ahead, and its checkpoints must leave that batch to come.
It gives itself away by announcing its first epoch only after it has taken a batch.
"""

from stoker.engine.cursor import Cursor


class ReadAhead:
    def __init__(self) -> None:
        self.active = False
        #: The epoch that was announced, until a batch is next asked for.
        self._announced: int | None = None
        #: The newest cursor, if it has delivered with no announcement before.
        self._early: Cursor | None = None

    def begin(self) -> None:
        """A new iterator belongs to the same trainer only if its epoch was announced."""
        self.active &= self._announced is not None
        self._early = None

    def commit(self, cursor: Cursor) -> None:
        self._early = cursor if self._announced is None else None
        self._announced = None

    def announce(self, epoch: int) -> None:
        self._announced = epoch
        # An iterator that was dropped has only served a look at the data.
        self.active |= self._early is not None and not self._early.dropped

    def late_epoch(self) -> int | None:
        """The epoch that was announced since the last batch, if any."""
        epoch, self._announced = self._announced, None
        return epoch
