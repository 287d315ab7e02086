"""Whether the samples of a mix's sources can share a batch. A rare source would show it only late in a run."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping

import numpy as np

from ...errors import CorruptRecordError, FeatureError
from ...features.columns import FeaturePath
from ...features.schema import flatten
from ...pipeline.run import read_records
from ...pipeline.source import Source
from ..batches.samples import to_torch


def _features_of(source: Source) -> dict[FeaturePath, type | None] | None:
    """With the type of those that a transform has made a string. None if they cannot be told."""
    if source.schema.rules.other.inferred:
        return None
    if not source.may_change(()):
        return dict.fromkeys(source.schema.rules.by_path) or None
    with contextlib.suppress(CorruptRecordError):
        sample = to_torch(read_records(source, source.selection.first(), np.zeros(1, np.uint64)).row(0))
        if isinstance(sample, Mapping) and all(isinstance(name, str) for name in sample):
            return {path: type(value) if type(value) in (str, bytes) else None for path, value in flatten(sample)}
    return None


def refuse_unlike_samples(sources: Mapping[int, Source]) -> None:
    known = [(index, features) for index, source in sources.items() if (features := _features_of(source))]
    for pair in itertools.pairwise(known):
        for (index, features), (other_index, others) in itertools.permutations(pair):
            for path, kind in features.items():
                name, other_kind = "/".join(path), others.get(path)
                if path not in others and not any(path[: len(own)] == own[: len(path)] for own in others):
                    raise FeatureError(
                        f"Stream {index} of the mix has the feature {name!r}, and stream {other_index} lacks it, so "
                        "they cannot share a batch. Give it a default= there, leave it out, or pass a collate_fn."
                    )
                if kind and other_kind and kind is not other_kind:
                    raise FeatureError(
                        f"The feature {name!r} is {kind.__name__} in stream {index} of the mix, and "
                        f"{other_kind.__name__} in stream {other_index}. Make it the same in both."
                    )
