"""One stream from several, by weight."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from ..._util.checks import checked_count, optional_count
from ...errors import plural
from ...features.columns import FeaturePath, Rule
from ...order.mixing import quotas_of
from ...order.shares import Placement
from ...pipeline.mix_plan import MixPlan
from ...pipeline.source import Source
from ..adapters.ranks import RankFinder
from ..batches.collation import takes_rows
from ..loader.serving import ServingStream
from ..loader.stream import core_of
from ..loader.stream_core import StreamCore
from ..transforms.processing import Processing
from .argument_types import SampleTransform
from .iterable import IterableRecordDataset


class Mixture(ServingStream):
    """What `mix` returns. Make one with that, which checks the arguments.

    Args:
        streams: As in `mix`.
        weights: As in `mix`.
        epoch_size: As in `mix`.
        seed: As in `mix`.

    Example:
        >>> rio.mix([stream], [1], epoch_size=100).num_records
        100
    """

    _is_self_contained = True

    def __init__(
        self, streams: Sequence[IterableRecordDataset], weights: Sequence[float], epoch_size: int | None, seed: int
    ) -> None:
        cores = [core_of(stream) for stream in streams]
        sources = [core.plan.sources[0] for core in cores]
        # A mix repeats records by its nature, so "auto" pads it.
        remainder = _agreed("remainder", (source.options.remainder.replace("auto", "pad") for source in sources))
        padding = (source.options._replace(wants_padding=True) for source in sources)
        sources = [dataclasses.replace(source, options=own) for source, own in zip(sources, padding, strict=True)]
        placement = _agreed("rank and world_size", (core.ranks.given for core in cores))
        if len({source.as_tuple for source in sources}) > 1:
            raise ValueError("The streams of a mix must have the same as_tuple. Name their features alike, with key=.")
        plan = MixPlan(sources, remainder, quotas_of(weights), epoch_size, seed)
        core = StreamCore(plan, RankFinder(placement), [core.processings[0] for core in cores], sources=cores)
        self._start_stream(core, _agreed("batch_size", (stream.batch_size for stream in streams)))
        self._streams, self._weights, self._epoch_size, self._seed = streams, weights, epoch_size, seed
        if not takes_rows(streams[0].collate):
            self.collate = streams[0].collate  # type: ignore[method-assign]

    @property
    def num_records(self) -> int | None:
        """The records of an epoch on all ranks together. None if the mix is endless."""
        return self._epoch_size

    @property
    def transform(self) -> SampleTransform | list[SampleTransform]:
        """That of its streams, or a list if they differ. Setting it sets theirs."""
        each = [processing.transform for processing in self._processings()]
        return each[0] if all(transform is each[0] for transform in each) else each

    @transform.setter
    def transform(self, transform: SampleTransform) -> None:
        for processing in self._processings():
            processing.set_transform(transform)

    def to_arrow(self, names: str | Sequence[str] | None = None) -> NoReturn:
        """Refused, since a mix repeats some records and leaves out others.

        Args:
            names: Whatever they are, it raises a TypeError. Ask each stream instead.

        Example:
            >>> table = stream.to_arrow(["label"]).read_all()
        """
        raise TypeError("A mix draws records by weight, so it is no table. Call to_arrow() on each of its streams.")

    def __repr__(self) -> str:
        size = "endless" if self._epoch_size is None else f"{self._epoch_size:,} samples an epoch"
        lines = [f"Mixture of {plural(len(self._streams), 'stream')}, {size}"]
        for stream, weight in zip(self._streams, self._weights, strict=True):
            lines += f"{weight / sum(self._weights):.1%}: {stream!r}".split("\n")
        return "\n  ".join(lines)

    def _variant(
        self, change: Callable[[Processing], Processing], placement: Placement | None = None, evaluates: bool = False
    ) -> Mixture:
        streams = [stream._variant(change, self._core.ranks.given or placement) for stream in self._streams]
        variant = Mixture(streams, self._weights, self._epoch_size, self._seed)
        variant.set_epoch(self._core.position.next_start().epoch)
        return variant


def _agreed(name: str, given: Iterable[Any]) -> Any:
    values = set(given) - {None}
    if len(values) > 1:
        raise ValueError(f"The streams of a mix must agree on {name}; got {sorted(values)}.")
    return values.pop() if values else None


def _in_words(rule: Rule) -> str:
    if rule.inferred:
        return "as stored, with no spec"
    if rule.variable_axis is None:
        return "stacked"
    length = "" if rule.max_length is None else f", max_length={rule.max_length}"
    if rule.ragged == "offsets":
        return f"Ragged along axis {rule.variable_axis}{length}"
    return f"Padded along axis {rule.variable_axis} with {float(rule.pad_value)!r}{length}"


def _collation_of(source: Source, path: FeaturePath) -> tuple[str | None, str | None]:
    """How the feature is batched, and what its values are. Either is None where it cannot be told."""
    rules, is_transformed = source.schema.rules, source.transform and source.transform.may_change(path)
    has_rule = path in rules.by_path or (rules.other.inferred and not source.transform)
    return _in_words(rules.at(path)) if has_rule else None, None if is_transformed else source.schema.forms.get(path)


def _check_collation(streams: dict[int, IterableRecordDataset]) -> None:
    """A batch's type, shape and padding must not depend on which streams happen to be in it."""
    if len({getattr(stream.collate, "__func__", stream.collate) for stream in streams.values()}) > 1:
        raise ValueError("The streams of a mix must have the same collate method, since their records share batches.")
    sources = {index: core_of(stream).plan.sources[0] for index, stream in streams.items()}
    for path in dict.fromkeys(path for source in sources.values() for path in source.schema.rules.by_path):
        for aspects in zip(*(_collation_of(source, path) for source in sources.values()), strict=True):
            known = [(index, aspect) for index, aspect in zip(sources, aspects, strict=True) if aspect]
            for (index, aspect), (other_index, other_aspect) in itertools.pairwise(known):
                if aspect != other_aspect:
                    raise ValueError(
                        f"The feature {'/'.join(path)!r} is {aspect} in stream {index} of the mix, and {other_aspect} "
                        f"in stream {other_index}, so its batches would differ. Give it the same spec in both."
                    )


def mix(
    streams: Sequence[IterableRecordDataset], weights: Sequence[float], *, epoch_size: int | None = None, seed: int = 0
) -> Mixture:
    """One stream that draws records from `streams` in proportion to `weights`.

    A source is used up before any of its records comes again, and each epoch starts every source afresh.

    Args:
        streams: Batch size, remainder and rank are taken from them, and must agree. A feature that several have must
            batch alike in each.
        weights: One for each. They hold to a few records over any part of an epoch, at a resolution of 1 in 262,139.
        epoch_size: In records over all ranks. With `None` the mix is endless, and has no `len`.
        seed: Fixes the order in which the streams are drawn from.

    Example:
        >>> len(rio.mix([stream, rio.IterableRecordDataset("val/*", features)], [0.8, 0.2], epoch_size=1000))
        1000
    """
    streams, weights = list(streams), [float(weight) for weight in weights]
    if not all(isinstance(stream, IterableRecordDataset) for stream in streams):
        raise TypeError("mix takes IterableRecordDatasets. To mix mixes, list their streams and multiply the weights.")
    if len(weights) != len(streams) or not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise ValueError(
            f"mix needs a finite weight of 0 or more for each of its {len(streams)} streams, not all 0; got {weights}."
        )
    for index, (stream, weight) in enumerate(zip(streams, weights, strict=True)):
        if weight and not stream.num_records:
            raise ValueError(f"Stream {index} of the mix has no records. Leave it out, or give it a weight of 0.")
    _check_collation(dict(enumerate(streams)))
    return Mixture(streams, weights, optional_count("epoch_size", epoch_size, 1), checked_count("seed", seed, -(2**64)))
