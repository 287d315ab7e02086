"""The converters' writer. Its result is whole or absent, and under a team of ranks it writes its own share.

The first shards of a conversion that failed would pass for all of it, so none is published before the end.

The input is cut into parts, which are dealt to the ranks in turn. A part starts a shard, and shards are numbered in
the order of their parts, so the records keep their order.
"""

from __future__ import annotations

import contextlib
import contextvars
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ..features.given_columns import slice_of
from ..payloads.stored import Key, Kind
from .destination import Destination, StagedShard, WriterSettings
from .team import Team
from .writer import UNLIMITED, RecordWriter

_PART_ROWS = 1 << 18  # where neither the number of records nor a shard's is known
_team: contextvars.ContextVar[Team | None] = contextvars.ContextVar("team", default=None)


@contextlib.contextmanager
def shared_among(team: Team) -> Iterator[None]:
    """A conversion inside it is the whole team's."""
    with team:
        previous = _team.set(team)
        try:
            yield
        finally:
            _team.reset(previous)


class ConvertingWriter(RecordWriter):
    """Give it either all rows through `write_columns`, or the records that `own_parts` names."""

    def __init__(self, out: str | os.PathLike[str], options: Mapping[str, Any], folds: int | None = None) -> None:
        self._team, self._folds = _team.get(), folds
        self._rank, self._ranks = (self._team.rank, self._team.size) if self._team else (0, 1)
        self._parts_dealt = 0
        self.takes_names = options.get("format") != "mxnet"  # its image records have no place for one
        super().__init__(out, **options)

    @property
    def destination(self) -> Destination:
        return self._destination

    def own_parts(self, numbers: range, *, fold: int = 0, cuts: bool = True) -> Iterator[range]:
        """This rank's share of some records. They start a new shard, and without `cuts` one rank gets them all."""
        size = self._part_size(-(-len(numbers) // self._ranks) or 1) if cuts else UNLIMITED
        for start in range(0, len(numbers) or 1, size):
            self._parts_dealt += 1
            if self._is_own(self._parts_dealt - 1):
                self._start_part(self._parts_dealt - 1, fold)
                self._count = numbers.start + start
                yield numbers[start : start + size]

    def share_of(self, count: int) -> int | None:
        """For a progress bar."""
        return None if self._team else count

    def _open(self, settings: WriterSettings) -> Destination:
        return Destination(settings, whole=True, folds=self._folds, team=self._team)

    def _check_open(self) -> None:
        super()._check_open()
        if self._team:
            self._team.check()

    def _part_size(self, otherwise: int) -> int:
        if not (self._team and self._is_numbered):
            return UNLIMITED
        return otherwise if self._most_records == UNLIMITED else self._most_records

    def _is_own(self, part: int) -> bool:
        return part % self._ranks == self._rank

    def _start_part(self, part: int, fold: int) -> None:
        self._check_open()
        self._flush()
        self._finish_shard()
        self._part, self._fold = part, fold
        self._start_shard()

    def _write_rows(self, columns: dict[str, Any], rows: int) -> None:
        if not self._team:
            return super()._write_rows(columns, rows)
        size, start = self._part_size(_PART_ROWS), 0
        while start < rows:
            part, within = divmod(self._count, size)
            stop = min(start + size - within, rows)
            if self._is_own(part):
                if not within:
                    self._start_part(part, 0)
                own = {name: slice_of(column, slice(start, stop)) for name, column in columns.items()}
                super()._write_rows(own, stop - start)
            else:
                self._count += stop - start
            start = stop

    def _publish(self) -> dict[str, str]:
        if not self._team:
            return super()._publish()
        if not self._rank:
            self._ensure_a_shard()
        kinds = [[*key, kind] for key, kind in self._encoder.kinds.items()]
        return self._team.conclude({"shards": self._destination.staged, "kinds": kinds}, self._publish_for_all)

    def _publish_for_all(self, reports: list[Any]) -> dict[str, str]:
        for report in reports:
            self._encoder.note_kinds({Key(name, sequence): Kind(kind) for name, sequence, kind in report["kinds"]})
        return self._destination.publish([StagedShard(*shard) for report in reports for shard in report["shards"]])
