"""What both datasets offer: `num_records`, `shards`, `transform`, `column`, `to_arrow`, `select` and `collate`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

from ..._util.arrays import Array, offsets_of
from ..._util.arrow_extra import require_pyarrow
from ..._util.trees import shallow_copy
from ...derived.common import DerivedRecords
from ...errors import plural, printable
from ...features.columns import FeaturePath, Rules
from ...features.judging import Judge
from ...features.schema import Schema
from ...features.specs import Spec, TensorProto
from ...pipeline.source import Source
from ...records.class_names import classes_of
from ...records.patterns import Paths
from ...records.selection import Everything, Selection
from ...records.shard_records import ShardRecords
from ...records.shard_set import ShardSet
from ...records.snapshots import refuse_unless_one_tensor_each
from ...storage.files import public_url
from ...tfds.description import Leaf
from ..batches.collation import Collating
from ..transforms.processing import Processing, specs_in
from .argument_types import Features, RecordChoice, SampleTransform
from .scans import Scans

if TYPE_CHECKING:
    import pyarrow

Self = TypeVar("Self", bound="DatasetBase")
_MOST_FEATURES_SHOWN = 8
_MAKE_SAMPLES = ("__getitem__", "__getitems__", "__iter__", "collate")


class Shard(NamedTuple):
    """A file of a source, as `dataset.shards` lists them.

    Args:
        path: Its path, or its URL without credentials.
        records: The numbers of its records in the source.

    Example:
        >>> dataset.shards[1].records
        range(32, 64)
    """

    path: str
    records: range


class DatasetBase(Collating):
    _described: Mapping[str, Leaf] = {}  # by key: all that a TFDS folder's metadata lists

    def _open(
        self,
        paths: Paths | ShardSet,
        features: Any,
        transform: Any,
        as_tuple: Sequence[str] | None,
        *,
        seeded: bool,
        **options: Any,
    ) -> None:
        if not isinstance(paths, ShardSet):
            paths = ShardSet.open(paths, hide_bookkeeping=not callable(features), **options)
        if isinstance(features, TensorProto):
            refuse_unless_one_tensor_each(paths)
        self._shard_set = paths
        records = ShardRecords(paths)
        judge, given = Judge(paths), specs_in(features)
        fitted = {path: spec.judged("/".join(path), judge) for path, spec in given.items() if isinstance(spec, Spec)}
        self._processing = Processing(records, features, transform, as_tuple, seeded, given | fitted)
        self._source = self._processing.applied_to(Source(records, Everything(records), Schema()))

    def __repr__(self) -> str:
        noun = "bucket" if self._source.is_bucketed else self._source.records.noun
        count = plural(self.num_records, noun) if self._source.is_counted else "uncounted records"
        size = f"{count} in {plural(len(self._shard_set.files), 'shard')}"
        files = [printable(public_url(file.path)) for file in self._shard_set.files[:1]]
        lines = [
            f"{type(self).__name__} of {size}, from {' '.join(files)}",
            *self._settings(),
            *self._processing.account(),
        ]
        return "\n  ".join(lines)

    def _settings(self) -> list[str]:
        features, as_tuple = self._processing.features, self._processing.as_tuple
        specs = [f"{'/'.join(path)}: {spec!r}" for path, spec in specs_in(features).items()]
        if len(specs) > _MOST_FEATURES_SHOWN:
            specs[_MOST_FEATURES_SHOWN:] = [f"and {len(specs) - _MOST_FEATURES_SHOWN} more"]
        described = ", ".join(specs) or (
            "all, as stored" if features is None else getattr(features, "__name__", "parsed")
        )
        return [printable(f"features: {described}"), *([f"as_tuple: {tuple(as_tuple)}"] if as_tuple else [])]

    def _processings(self) -> Sequence[Processing]:
        return (self._processing,)

    def _rules(self) -> Rules:
        return self._source.rules

    @property
    def features(self) -> Features:
        """As they were given."""
        return self._processing.features

    @property
    def transform(self) -> SampleTransform:
        """As it was given. A new one takes effect from the next pass or index, also in persistent workers."""
        return self._processing.transform

    @transform.setter
    def transform(self, transform: SampleTransform) -> None:
        if "_processing" not in vars(self) or self._makes_its_own_samples():
            raise AttributeError(
                f"{type(self).__name__} might apply this transform a second time. Pass transform= to "
                "super().__init__ to have it applied for you, or keep one that you apply yourself under another name."
            )
        self._processing.set_transform(transform)

    def _makes_its_own_samples(self) -> bool:
        own, plain = type(self), self._plain_class()
        return any(getattr(own, name, None) is not getattr(plain, name, None) for name in _MAKE_SAMPLES)

    def _plain_class(self) -> type:
        """Which of our datasets this is, whatever subclass it has."""
        raise NotImplementedError

    @functools.cached_property
    def class_names(self) -> Mapping[str, list[str]]:
        """By feature: from a TFDS folder's metadata, or for the label from the `classes.json` beside the shards."""
        classes = classes_of(self._shard_set)
        return {self._label_name(): classes} if classes else {}

    def _label_name(self) -> str:
        specs = self._processing.found_specs.items()
        return next(("/".join(path) for path, spec in specs if getattr(spec, "key", None) == "label"), "label")

    @property
    def num_records(self) -> int:
        """The records, steps, rows or buckets of an epoch, on all ranks together."""
        return self._source.size

    @property
    def shards(self) -> list[Shard]:
        """The source's files in order. `select` does not change them."""
        files, edges = self._shard_set.files, offsets_of(self._shard_set.counts).tolist()
        return [Shard(public_url(file.path), range(edges[at], edges[at + 1])) for at, file in enumerate(files)]

    def select(self: Self, records: RecordChoice) -> Self:
        """A view of some records. It keeps every promise, and has a `transform` of its own.

        Args:
            records: Numbers within this dataset, a slice, or a mask of booleans. A record that is named several times
                is augmented anew each time. The view holds a list of numbers, at 8 bytes a record.

        Example:
            >>> dataset.select(slice(10)).num_records
            10
        """
        refuse_if_drawn(self, "select")
        return self._view(selection=self._source.selection.select(records))

    def _view(self: Self, **changes: Any) -> Self:
        view = shallow_copy(self)
        vars(view).pop("targets", None)
        view._processing = self._processing.copy()
        view._source = dataclasses.replace(self._source, **changes)
        return view

    @overload
    def column(self, name: str) -> Array: ...
    @overload
    def column(self, name: list[str] | tuple[str, ...]) -> dict[str, Array]: ...
    def column(self, name: str | Sequence[str]) -> Array | dict[str, Array]:
        """One feature of every record, untransformed, as a NumPy array. It decodes nothing else.

        Text, bytes and values of differing shapes give an array of objects.

        Args:
            name: A feature, or a list of them for a dict of arrays from one pass.

        Returns:
            An array with one row for each record, or a dict of such arrays for a list of names.

        Raises:
            FeatureError: If a record lacks the feature, or does not fit its spec.

        Example:
            >>> rare = dataset.select(dataset.column("label") == 7)
        """
        names = [name] if isinstance(name, str) else list(name)
        columns = self._scans().columns(names) if names else {}
        return columns[name] if isinstance(name, str) else columns

    def lengths(self, name: str) -> Array:
        """How many values or steps each record has. The first call scans the source, and the result is cached.

        Args:
            name: A feature, or the "steps" of RLDS episodes. A single value counts as one, and a skipped record as 0.

        Example:
            >>> episodes = rio.from_tfds("bridge/1.0.0", "train")
            >>> long_enough = episodes.select(episodes.lengths("steps") >= 8)
        """
        return self._scans().lengths(name)

    def image_sizes(self, name: str) -> Array:
        """A row of height and width for each record's image, from its header. The first call scans the source.

        Args:
            name: A feature that holds an image file. An image that is skipped as damaged counts as 1 by 1.

        Example:
            >>> heights, widths = dataset.image_sizes("image").T
        """
        return self._scans().image_sizes(name)

    def to_arrow(self, names: str | Sequence[str] | None = None) -> pyarrow.RecordBatchReader:
        """A `pyarrow.RecordBatchReader` over all records in order, untransformed. It needs the extra `arrow`.

        It streams, and can be read once. Shuffling and ranks do not apply, and nested names are joined by "/".

        Args:
            names: The features to give, by default all of a sample's. One that has no spec comes as stored, which
                takes a first pass over the records to find its type.

        Example:
            >>> frame = dataset.to_arrow(["label"]).read_pandas()
        """
        require_pyarrow("to_arrow()")
        features = self._processing.features
        if names is None and features is bytes:
            return self._scans().arrow_reader_of_payloads()
        if names is None and callable(features):
            raise TypeError(
                "to_arrow() runs no parser of yours. Pass names= of stored features, or use features=bytes."
            )
        if names is None:
            names = self._processing.as_tuple or list(map("/".join, self._processing.found_specs)) or None
        if names is not None and not len(names):
            raise ValueError("names is empty. Pass None for every feature.")
        return self._scans().arrow_reader([names] if isinstance(names, str) else names)

    def _scans(self) -> Scans:
        refuse_if_drawn(self, "column(), lengths(), image_sizes() or to_arrow")
        return Scans(self._shard_set, self._source, self._processing.found_specs, self._described)

    def _derived(self, records: DerivedRecords, features: Any, specs: Mapping[FeaturePath, Any], transform: Any) -> Any:
        """A dataset with these settings, of other samples."""
        derived: Any = object.__new__(self._plain_class())
        derived._shard_set = self._shard_set
        if "class_names" in vars(self):
            derived.class_names = self.class_names
        derived._processing = Processing(records, features, transform, None, self._processing.seeded, specs)
        source = dataclasses.replace(self._source, records=records, selection=Selection(range(len(records))))
        derived._source = derived._processing.applied_to(source)
        return derived


def refuse_if_drawn(dataset: DatasetBase, function: str) -> None:
    if dataset._source.samples:
        raise TypeError(
            f"What sample() or bucket() gives is new in each epoch. Call {function}() on the stream that it comes from."
        )


def refuse_to_derive(dataset: DatasetBase, function: str, *, takes_transform: bool = False) -> None:
    """Where its settings would be lost."""
    refuse_if_drawn(dataset, function)
    if isinstance(dataset._source.records, DerivedRecords):
        raise TypeError(f"{function}() takes a dataset of records, and these are {dataset._source.records.noun}s.")
    if (dataset._processing.transform is not None and not takes_transform) or dataset._processing.as_tuple:
        raise ValueError(
            f"{function}() reads the stored features, so this dataset's transform or as_tuple would be ignored. "
            "Leave them out, and give the result a transform."
        )
