"""What the plan asks of the later stages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array
from ..order.state import Cursor


@dataclass(eq=False)
class Window:
    """Under block order: records that are read together, because they lie in few blocks."""

    positions: Array
    numbers: Array
    repeats: Array | None
    valid: bool


class WindowRows(NamedTuple):
    window: Window
    rows: Array
    following: Window | None


class Request(NamedTuple):
    """Records of one source in one of its epochs. Each array has an entry for each."""

    source: int
    epoch: int
    numbers: Array
    valid: Array
    seeds: Array
    rows: Array  # in the job, rising
    in_window: WindowRows | None = None
    in_blocks: bool = False  # whether its source has block order

    def take(self, part: slice | Array) -> Request:
        in_window = self.in_window and self.in_window._replace(rows=self.in_window.rows[part])
        arrays = self.numbers[part], self.valid[part], self.seeds[part], self.rows[part]
        return Request(self.source, self.epoch, *arrays, in_window, self.in_blocks)

    def between(self, start: int, stop: int) -> Request:
        """Its share of a job that is cut down to these rows."""
        share = self.take(slice(*self.rows.searchsorted([start, stop])))
        return share._replace(rows=share.rows - start)


class Job(NamedTuple):
    """Whole batches that go through the stages together, so that Python's share of the work stays small."""

    requests: list[Request]
    size: int
    batch_size: int
    stored_bytes: int = 0
    expected_bytes: int = 0  # at most, as stored and as decoded together
    leaves_out_damaged: bool = False  # else an intact record takes a damaged one's place
    keeps_empty_batches: bool = False
    cursors: tuple[Cursor, ...] = ()  # that follow each batch, for a loader that keeps one
    threads: int = 1  # that may share its images

    @classmethod
    def of_records(cls, numbers: Array, seeds: Array, epoch: int, in_blocks: bool) -> Job:
        """Outside any pass."""
        size = len(numbers)
        return cls(
            [Request(0, epoch, numbers, np.ones(size, bool), seeds, np.arange(size), None, in_blocks)], size, size
        )
