"""All that a loader needs of a stream."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import CorruptRecordError
from ...pipeline.decode import Loss
from ...pipeline.plan import Plan
from ..adapters.ranks import RankFinder
from ..transforms.processing import Processing
from .epoch_state import EpochState

log = logging.getLogger("torchrec_io")


class StreamCore(NamedTuple):
    plan: Plan
    ranks: RankFinder
    state: EpochState
    source_states: tuple[EpochState, ...]  # a mix counts its skips where its streams do
    processings: tuple[Processing, ...]  # of each source

    def up_to_date(self) -> StreamCore:
        """The same object, unless a transform has changed."""
        sources = tuple(
            processing.applied_to(source)
            for processing, source in zip(self.processings, self.plan.sources, strict=True)
        )
        return self if sources == self.plan.sources else self._replace(plan=self.plan.with_sources(sources))

    @property
    def skipped(self) -> int:
        return sum(state.skipped for state in set(self.source_states))

    def start_pass(self, worker: int | None, identity: int | None = None) -> None:
        """The workers of one pass give the same `identity`. Without one, the pass has no other reader."""
        if identity is None:
            identity = int.from_bytes(os.urandom(7), "little")
        for state in (self.state, *self.source_states):
            state.start_pass(identity % 2**63, worker)

    def warn_of_unconfirmed_rank(self) -> None:
        placement = self.ranks.from_environment_alone()
        if placement and self.state.first_rank_warning():
            warnings.warn(
                f"This stream gives only the share of rank {placement.rank} of {placement.world_size}, because RANK "
                "and WORLD_SIZE are set, though there is no process group. If an earlier run left them, pass rank=0, "
                "world_size=1. If they are right, pass them as rank= and world_size= to end this warning.",
                stacklevel=4,
            )

    def report(self, losses: Sequence[Loss], worker: int = 0) -> None:
        for loss in losses:
            state, max_errors = self.source_states[loss.source], self.plan.sources[loss.source].errors.max_errors
            state.count_skip(worker)
            if max_errors is not None and state.skipped > max_errors:
                raise CorruptRecordError(
                    f"More than max_errors={max_errors} records of this epoch are damaged. The latest: {loss.error()}"
                )
            log.warning("Skipped %s", loss.problem)
