"""Records that are drawn by weight, anew each epoch."""

from __future__ import annotations

import hashlib
import math
from typing import Any

import numpy as np

from .._util.arrays import Array, slices_of
from ..order.permutation import Use, derive_key, permute
from ..pipeline.source import Members, SampleMap

_CHUNK = 1 << 20
_KEPT_EPOCHS = 2


class Draws(SampleMap):
    """Systematic sampling: the records' expected counts lie end to end in a random order, and a comb is laid on them.

    So each count is its expectation, rounded up or down. The draws are numbered in the records' order.
    """

    are_batches = False

    def __init__(self, weights: Array, epoch_size: int | None, seed: int) -> None:
        self._weights, self._epoch_size, self._seed = weights, epoch_size, seed
        self._stops_by_epoch: dict[int, Array] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stops_by_epoch": {}}

    @property
    def size(self) -> int:
        return self._epoch_size or len(self._weights)

    def _stops(self, epoch: int) -> Array:
        """For each record, the draws of it and of those before it."""
        chunks = slices_of(len(self._weights), _CHUNK)
        tooth = 2**61 // self.size  # integers, so that every machine rounds alike
        scale = tooth * self.size / math.fsum(np.cumsum(self._weights[chunk])[-1] for chunk in chunks)
        counts = np.empty(len(self._weights), np.int64)
        for chunk in chunks:
            counts[chunk] = self._weights[chunk] * scale
        rounding = int(counts.sum()) - tooth * self.size
        reached = min(max(derive_key(Use.DRAWS, self._seed, epoch) % tooth, -rounding), tooth - 1 - rounding)
        for chunk in chunks:
            own = counts[chunk]
            order = permute(np.arange(len(own)), len(own), derive_key(Use.DRAWS, self._seed, epoch, chunk.start))
            ends = reached + np.cumsum(own[order])
            own[order], reached = np.diff(ends // tooth, prepend=0), int(ends[-1]) % tooth
        return np.cumsum(counts, out=counts)

    def members(self, epoch: int, indexes: Array) -> Members:
        if (stops := self._stops_by_epoch.get(epoch)) is None:
            stops = self._stops(epoch)
            self._stops_by_epoch = dict([*self._stops_by_epoch.items(), (epoch, stops)][-_KEPT_EPOCHS:])
        records = stops.searchsorted(indexes, "right")
        return Members(records, stops[records] - 1 - indexes)

    def fingerprint(self) -> str:
        return "drawn/" + hashlib.sha256(self._weights.data).hexdigest()[:32]

    def among(self, kept: Array) -> Draws:
        return Draws(self._weights[kept], self._epoch_size, self._seed)
