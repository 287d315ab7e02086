"""The assemble stage: from the columns of all sources, through the user's transforms, to batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Array
from ..features.columns import Columns, concat
from ..order.state import Cursor
from .clock import USER_CODE, Clock
from .decode import DecodedJob, Loss
from .source import Source


class Samples(NamedTuple):
    """Those of a job that were not left out, in order."""

    columns: Columns
    rows: Array  # in the job
    seeds: Array


class Batch(NamedTuple):
    content: Any  # Columns at first, and in the end what the caller gets.
    size: int  # 0 if all its records were damaged; the Columns then hold a placeholder
    seed: int
    losses: list[Loss]
    cursor: Cursor
    is_kept: bool = True  # else it only moves the cursor on


def assemble(sources: Sequence[Source], decoded: DecodedJob, clock: Clock) -> Samples:
    parts = [part for part in decoded.parts if part.columns.size] or decoded.parts[:1]
    transformed = []
    with clock.timing(USER_CODE):
        for request, columns in parts:
            transform = sources[request.source].transform
            transformed.append(transform(columns, request.numbers, request.seeds) if transform else columns)
    if len(parts) == 1:
        return Samples(transformed[0], parts[0].request.rows, parts[0].request.seeds)
    with clock.timing("assemble"):
        places = [part.request.rows for part in parts]
        rows = np.arange(decoded.job.size)
        if sum(map(len, places)) < len(rows):
            rows = np.sort(np.concatenate(places))
            places = [rows.searchsorted(own) for own in places]
        seeds = np.empty(len(rows), np.uint64)
        for part, own in zip(parts, places, strict=True):
            seeds[own] = part.request.seeds
        return Samples(concat(transformed, places), rows, seeds)


def cut_into_batches(samples: Samples, decoded: DecodedJob) -> list[Batch]:
    job = decoded.job
    starts = range(0, job.size, job.batch_size)
    edges = samples.rows.searchsorted([*starts, job.size]).tolist()
    losses: list[list[Loss]] = [[] for _ in starts]
    for loss in decoded.losses:
        losses[loss.row // job.batch_size].append(loss)
    batches = []
    for index, start in enumerate(starts):
        first, stop = edges[index], edges[index + 1]
        if first == stop:
            batches.append(Batch(None, 0, 0, losses[index], job.cursors[index], is_kept=False))
            continue
        size = 0 if start in decoded.placeholders else stop - first
        seed = int(samples.seeds[first])  # a resumed run knows the batch's first record too
        batches.append(Batch(samples.columns.take(slice(first, stop)), size, seed, losses[index], job.cursors[index]))
    return batches
