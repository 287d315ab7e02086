"""What the plan asks of the later stages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .._util.arrays import Array
from ..order.shares import Taken
from ..records.payloads import Payloads


@dataclass(eq=False)
class Window:
    """Under block order: records that are read together, because they lie in few blocks."""

    epoch: int
    stored: int
    positions: Array
    numbers: Array
    repeats: Array | None
    valid: bool
    edges: Array | None  # where samples are batches: of each position's records

    def take(self, part: slice) -> Window:
        edges = None if self.edges is None else self.edges[part.start : part.stop + 1] - self.edges[part.start]
        own = part if self.edges is None else slice(self.edges[part.start], self.edges[part.stop])
        repeats = None if self.repeats is None else self.repeats[own]
        return Window(self.epoch, self.stored, self.positions[part], self.numbers[own], repeats, self.valid, edges)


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
    stored: int = 0  # as in its order
    fetched: Payloads | None = None  # where it took reading them to know that they exist

    def take(self, part: slice | Array) -> Request:
        in_window = self.in_window and self.in_window._replace(rows=self.in_window.rows[part])
        arrays = self.numbers[part], self.valid[part], self.seeds[part], self.rows[part]
        fetched = self.fetched and self.fetched.take(part)
        return Request(self.source, self.epoch, *arrays, in_window, self.in_blocks, self.stored, fetched)

    def between(self, start: int, stop: int) -> Request:
        """Its share of a job that is cut down to these rows."""
        share = self.take(slice(*self.rows.searchsorted([start, stop])))
        return share._replace(rows=share.rows - start)


class BatchPlan(NamedTuple):
    rows: slice  # of its job
    taken: Taken  # the positions that each rank has been through in this pass, once the batch is handed out


class Job(NamedTuple):
    """Batches that are decoded together, so that Python's share of the work stays small."""

    requests: list[Request]
    batches: list[BatchPlan]
    stored_bytes: int = 0
    expected_bytes: int = 0  # at most, as stored and as decoded together
    leaves_out_damaged: bool = False  # else an intact record takes a damaged one's place
    keeps_empty_batches: bool = False
    refills_lost_batches: bool = False  # with one intact record, where damaged ones are left out
    threads: int = 1  # that may share its images

    @property
    def size(self) -> int:
        return self.batches[-1].rows.stop
