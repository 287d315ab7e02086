"""Where a RecordLoader is. It is the one owner of the loader's epoch: `stream.set_epoch` only sends it word."""

from __future__ import annotations

import warnings

from ..._util.checks import checked_count
from ...order.state import Cursor
from ...pipeline.plan import Plan
from .epoch_state import EpochState


class Position:
    """A pass that starts where another has already started begins the next epoch, unless one was chosen since."""

    def __init__(self, cursor: Cursor, stream_state: EpochState) -> None:
        self._stream_state = stream_state
        self._is_untouched = True  # no pass, epoch or state yet
        self._unchosen_pass: object = None
        self._place(cursor, loaded=False)

    def move_to(self, cursor: Cursor, *, loaded: bool = False) -> None:
        if loaded or self._is_loaded:
            self._stream_state.loader_has_position = loaded
        self._is_untouched = False
        self._place(cursor, loaded)

    def _place(self, cursor: Cursor, loaded: bool) -> None:
        self._start, self._taken, self._is_loaded = cursor, 0, loaded
        self._current_pass: object = None
        self._batches = 0
        self._epoch_was_chosen = False
        self._seen_epoch_changes = self._stream_state.epoch_changes

    @property
    def _cursor(self) -> Cursor:
        return self._plan.advanced(self._start, self._world_size, self._taken) if self._taken else self._start

    def set_epoch(self, epoch: int) -> None:
        epoch = checked_count("epoch", epoch, 0)
        if epoch != self._cursor.epoch:
            self.move_to(self._cursor.start_of(epoch))
        self._is_untouched = False
        self._epoch_was_chosen, self._seen_epoch_changes = True, self._stream_state.epoch_changes

    def cursor(self) -> Cursor:
        """What follows the last batch that was handed out."""
        if self._seen_epoch_changes != self._stream_state.epoch_changes:
            self.set_epoch(self._stream_state.epoch)
        return self._cursor

    def next_start(self) -> Cursor:
        cursor = self.cursor()
        if self._current_pass is None:
            return cursor
        return cursor.start_of(cursor.epoch if self._epoch_was_chosen else cursor.epoch + 1)

    def start_pass(self, plan: Plan, world_size: int, is_random: bool) -> object:
        """Returns what `advance` and `finish` know the pass by. They ignore one that a later move has overtaken."""
        start = self.next_start()
        self._warn_of_a_look(world_size)
        is_unchosen = self._is_untouched
        if is_unchosen and is_random:
            self._warn_of_a_replay(start.epoch)
        self.move_to(start, loaded=self._is_loaded and self._current_pass is None)
        self._current_pass, self._plan, self._world_size = object(), plan, world_size
        self._unchosen_pass = self._current_pass if is_unchosen else None
        return self._current_pass

    def advance(self, this_pass: object, taken: int, delivered: bool) -> None:
        if this_pass is self._current_pass:
            self._taken = taken
            self._batches += delivered
            if self._batches == 2:  # one batch is only a look
                self._note_epoch_given()

    def finish(self, this_pass: object) -> None:
        if this_pass is self._current_pass:
            self._note_epoch_given()
            self.move_to(self._cursor.start_of(self._cursor.epoch + 1))

    def _note_epoch_given(self) -> None:
        if self._current_pass is self._unchosen_pass:
            self._stream_state.epoch_that_a_loader_gave = self._cursor.epoch

    def _warn_of_a_replay(self, epoch: int) -> None:
        if self._stream_state.epoch_that_a_loader_gave == epoch:
            warnings.warn(
                f"This new RecordLoader is starting again at epoch {epoch}, which another has given, in the same order "
                "and with the same augmentation. Keep one loader for all epochs, or call loader.set_epoch(epoch).",
                stacklevel=5,
            )

    def _warn_of_a_look(self, world_size: int) -> None:
        if self._batches != 1:
            return
        if self._is_loaded:
            harm = "so the position that load_state_dict() gave it is lost"
        elif world_size > 1 and not self._epoch_was_chosen:
            harm = (
                "and this one starts the next epoch. If other ranks did not do the same, records are lost or repeated"
            )
        else:
            return
        warnings.warn(
            f"The last pass over this RecordLoader was dropped after one batch, {harm}. "
            "To look at a batch, call loader.peek(), which moves nothing.",
            stacklevel=5,
        )
