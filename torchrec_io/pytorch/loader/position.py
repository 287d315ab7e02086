"""Where a stream is. It is the one owner of the epoch: loaders and workers are told it."""

from __future__ import annotations

from dataclasses import dataclass

from ...order.state import Cursor
from ...pipeline.plan import Plan
from ...pipeline.request import Taken


@dataclass(eq=False)
class Progress:
    """Of one pass."""

    plan: Plan
    start: Cursor
    world_size: int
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
            return self.start.start_of(self.start.epoch + 1)
        return self.plan.advanced(self.start, self.world_size, self.taken) if self.taken else self.start

    def next_start(self) -> Cursor:
        """One look costs nothing. A loop of them gets a new epoch for each."""
        return self.start if self.is_a_look and not self.follows_a_look else self.start.start_of(self.start.epoch + 1)


class Position:
    def __init__(self, start: Cursor) -> None:
        self.move_to(start)

    def move_to(self, cursor: Cursor) -> None:
        self._chosen = cursor
        self.latest: Progress | None = None  # the last pass that has started since

    def set_epoch(self, epoch: int) -> None:
        """A loaded position in that epoch is kept."""
        start = self.latest.start if self.latest and self.latest.is_a_look else self.next_start()
        self.move_to(start if start.epoch == epoch else start.start_of(epoch))

    def cursor(self) -> Cursor:
        return self.latest.cursor() if self.latest else self._chosen

    def next_start(self) -> Cursor:
        return self.latest.next_start() if self.latest else self._chosen

    def start_pass(self, plan: Plan, world_size: int) -> Progress:
        self.latest = Progress(plan, self.next_start(), world_size, bool(self.latest and self.latest.is_a_look))
        return self.latest
