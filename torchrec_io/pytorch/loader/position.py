"""Where a stream is. It is the one owner of the epoch: loaders and workers are told it."""

from __future__ import annotations

from dataclasses import dataclass

from ...order.shares import Taken
from ...order.state import Cursor
from ...pipeline.plan import Plan


@dataclass(eq=False)
class PassProgress:
    """Of one pass. `multiple` is the batch size under drop_last."""

    plan: Plan
    start: Cursor
    world_size: int
    multiple: int
    follows_a_look: bool
    taken: Taken = 0
    batches: int = 0
    has_ended: bool = False

    @property
    def is_a_look(self) -> bool:
        """As `next(iter(loader))` is."""
        return self.batches <= 1 and not self.has_ended

    def cursor(self) -> Cursor:
        """What follows the last batch that was handed out."""
        if self.has_ended:
            return self.plan.after_epoch(self.start, self.world_size, self.multiple)
        return self.plan.advanced(self.start, self.world_size, self.taken) if self.taken else self.start

    def next_start(self) -> Cursor:
        """One look costs nothing. A loop of them gets a new epoch for each."""
        if self.is_a_look and not self.follows_a_look:
            return self.start
        return self.plan.start_of(self.cursor(), self.start.epoch + 1)


class Position:
    def __init__(self, plan: Plan, start: Cursor) -> None:
        self._plan = plan
        self.move_to(start)

    def move_to(self, cursor: Cursor) -> None:
        self._chosen = cursor
        self.latest: PassProgress | None = None  # the last pass that has started since

    def set_epoch(self, epoch: int) -> None:
        """A loaded position in that epoch is kept."""
        latest, cursor = self.latest, self.next_start()
        if latest and latest.start.epoch == epoch:
            cursor = latest.start if latest.is_a_look else self._plan.start_of(latest.start, epoch)
        self.move_to(cursor if cursor.epoch == epoch else self._plan.start_of(cursor, epoch))

    def cursor(self) -> Cursor:
        return self.latest.cursor() if self.latest else self._chosen

    def next_start(self) -> Cursor:
        return self.latest.next_start() if self.latest else self._chosen

    def start_pass(self, plan: Plan, world_size: int, multiple: int) -> PassProgress:
        start = plan.settled(self.next_start(), world_size, multiple)
        self.latest = PassProgress(plan, start, world_size, multiple, bool(self.latest and self.latest.is_a_look))
        return self.latest
