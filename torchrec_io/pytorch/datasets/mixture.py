"""One stream from several, by weight."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from ..._util.checks import checked_count, optional_count
from ...errors import plural, printable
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
        source: As in `mix`.

    Example:
        >>> rio.mix([stream], [1], epoch_size=100).num_records
        100
    """

    _is_self_contained = True

    def __init__(
        self,
        streams: Mapping[Any, IterableRecordDataset],
        weights: Sequence[float],
        epoch_size: int | None,
        seed: int,
        source: str | None,
    ) -> None:
        cores = [core_of(stream) for stream in streams.values()]
        sources = [core.plan.sources[0] for core in cores]
        # A mix repeats records by its nature, so "auto" pads it.
        remainder = _agreed("remainder", (own.options.remainder.replace("auto", "pad") for own in sources))
        sources = [dataclasses.replace(own, options=own.options._replace(wants_padding=True)) for own in sources]
        placement = _agreed("rank and world_size", (core.ranks.given for core in cores))
        if len({source.as_tuple for source in sources}) > 1:
            raise ValueError("The streams of a mix must have the same as_tuple. Name their features alike, with key=.")
        if len({own.is_bucketed for own in sources}) > 1:
            raise ValueError("Some of these streams give batches, and some records. Call bucket() on all or on none.")
        names = [name for name in streams if isinstance(name, str)]
        plan = MixPlan(sources, remainder, quotas_of(weights), epoch_size, seed, names)
        processings = [
            dataclasses.replace(own, transform=None, earlier=own, place=(source, place) if source else None)
            for place, own in enumerate(core.processings[0] for core in cores)
        ]
        core = StreamCore(plan, RankFinder(placement), processings, sources=cores)
        self._start_stream(core, _agreed("batch_size", (stream.batch_size for stream in streams.values())))
        self._streams, self._weights, self._epoch_size, self._seed = streams, weights, epoch_size, seed
        self._source_name = source
        if not takes_rows(collate := next(iter(streams.values())).collate):
            self.collate = collate  # type: ignore[method-assign]

    @property
    def num_records(self) -> int | None:
        """The records of an epoch on all ranks together. None if the mix is endless."""
        return self._epoch_size

    @property
    def transform(self) -> SampleTransform:
        """The mix's own. It runs after each stream's."""
        return self._processings()[0].transform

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
        for (name, stream), weight in zip(self._streams.items(), self._weights, strict=True):
            label = printable(f" {name}") if isinstance(name, str) else ""
            lines += f"{weight / sum(self._weights):.1%}{label}: {stream!r}".split("\n")
        if self.transform is not None:
            lines += dict.fromkeys(line for own in self._processings() for line in own.account())
        return "\n  ".join(lines)

    def _variant(
        self, change: Callable[[Processing], Processing], placement: Placement | None = None, evaluates: bool = False
    ) -> Mixture:
        placement = self._core.ranks.given or placement
        streams = {name: stream._variant(Processing.copy, placement) for name, stream in self._streams.items()}
        variant = Mixture(streams, self._weights, self._epoch_size, self._seed, self._source_name)
        pairs = zip(self._processings(), variant._processings(), strict=True)
        variant._core.processings = [change(dataclasses.replace(own, earlier=new.earlier)) for own, new in pairs]
        start = self._core.position.next_start()
        variant._core.move_to(self._core.plan.start_of(start, start.epoch))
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
    rules, is_transformed = source.schema.rules, source.may_change(path)
    has_rule = path in rules.by_path or (rules.other.inferred and not source.transform)
    return _in_words(rules.at(path)) if has_rule else None, None if is_transformed else source.schema.forms.get(path)


def _check_collation(streams: Mapping[Any, IterableRecordDataset]) -> None:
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
                        f"The feature {'/'.join(path)!r} is {aspect} in stream {index!r} of the mix, and "
                        f"{other_aspect} in stream {other_index!r}, so its batches would differ. Give it one spec."
                    )


def _check_classes(streams: Mapping[Any, IterableRecordDataset]) -> None:
    """A label must mean the same in every stream, unless a stream's own transform may renumber it."""
    longest: dict[str, tuple[Any, list[str]]] = {}
    for index, stream in streams.items():
        source = core_of(stream).plan.sources[0]
        paths = (path for path in source.schema.rules.by_path if not source.may_change(path))
        for name in stream.class_names.keys() & set(map("/".join, paths)):
            classes = stream.class_names[name]
            other_index, others = longest.setdefault(name, (index, classes))
            for label, (own, other) in enumerate(zip(classes, others, strict=False)):
                if own != other:
                    raise ValueError(
                        f"In {name!r}, {label} means {other!r} in stream {other_index!r} of the mix, and {own!r} in "
                        f"stream {index!r}. Give a stream a transform of {name!r} that renumbers its labels."
                    )
            if len(classes) > len(others):
                longest[name] = index, classes


def _weights_of(streams: Mapping[Any, Any], given: Sequence[float] | Mapping[str, float]) -> list[float]:
    if isinstance(given, Mapping) and given.keys() != streams.keys():
        raise ValueError(f"The weights are for {list(given)}, and the streams are {list(streams)}. Name them alike.")
    weights = [float(given[name]) for name in streams] if isinstance(given, Mapping) else list(map(float, given))
    if len(weights) != len(streams) or not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise ValueError(
            f"mix needs a finite weight of 0 or more for each of its {len(streams)} streams, not all 0; got {weights}."
        )
    return weights


def mix(
    streams: Sequence[IterableRecordDataset] | Mapping[str, IterableRecordDataset],
    weights: Sequence[float] | Mapping[str, float],
    *,
    epoch_size: int | None = None,
    seed: int = 0,
    source: str | None = None,
) -> Mixture:
    """One stream that draws samples from `streams` in proportion to `weights`.

    No record comes again until its source is used up, across epochs, breaks and restarts. A saved state loads under
    other weights, and with named streams also after one is added or taken out.

    Args:
        streams: A list, or a dict by name. Batch size, remainder and rank are taken from them, and must agree. Their
            features must batch alike.
        weights: One for each. They hold to a few samples over any stretch, at a resolution of 1 in 262,139.
        epoch_size: In samples over all ranks. With `None` the mix is endless, and has no `len`.
        seed: Fixes the order in which the streams are drawn from.
        source: Adds a feature of this name: the place of the sample's stream in `streams`. In a tuple it comes last.

    Returns:
        A stream. Its own `transform` runs after those of `streams`.

    Example:
        >>> len(rio.mix([stream, rio.IterableRecordDataset("val/*", features)], [0.8, 0.2], epoch_size=1000))
        1000
    """
    if isinstance(streams, Mapping) and not all(isinstance(name, str) for name in streams):
        raise TypeError(f"The names of a mix's streams must be strings; got {list(streams)}.")
    by_name: dict[Any, IterableRecordDataset] = dict(streams if isinstance(streams, Mapping) else enumerate(streams))
    if not all(isinstance(stream, IterableRecordDataset) for stream in by_name.values()):
        raise TypeError("mix takes IterableRecordDatasets. To mix mixes, list their streams and multiply the weights.")
    if not (source is None or (source and isinstance(source, str))):
        raise TypeError(f"source is the name of a feature to add, such as 'source'; got {source!r}.")
    weights = _weights_of(by_name, weights)
    for (name, stream), weight in zip(by_name.items(), weights, strict=True):
        if weight and not stream.num_records:
            raise ValueError(f"Stream {name!r} of the mix has no records. Leave it out, or give it a weight of 0.")
        if any(path[0] == source for path in stream._processing.found_specs):
            raise ValueError(f"Stream {name!r} of the mix has a feature {source!r}. Give source= another name.")
    _check_collation(by_name)
    _check_classes(by_name)
    epoch_size, seed = optional_count("epoch_size", epoch_size, 1), checked_count("seed", seed, -(2**64))
    return Mixture(by_name, weights, epoch_size, seed, source)
