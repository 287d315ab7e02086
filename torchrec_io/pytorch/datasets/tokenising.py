"""Lists of numbers that a stream's transform makes, as a tokeniser does, and their lengths."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ..._util.recent import Recent
from ...derived.length_tables import LengthTables, Measure, decode_intact, lengths_of
from ...errors import CorruptRecordError, FeatureError
from ...features import specs
from ...features.columns import FeaturePath, Objects
from ...features.judging import sampled_payloads
from ...features.schema import flatten
from ...records.payloads import Payloads
from ...records.reads import read_payloads
from ...records.shard_tables import UNREADABLE
from ..batches.samples import to_torch
from ..loader.stream import core_of
from .iterable import IterableRecordDataset

_FIRST_DOCUMENTS, _SEARCHED_DOCUMENTS, _LONGEST_DOCUMENTS = 16, 1 << 20, 4


class Tokeniser:
    """Its randomness depends on the seed and the record alone, so that a document has one length."""

    def __init__(self, stream: IterableRecordDataset, names: Sequence[str]) -> None:
        self._source, self._shards = core_of(stream).plan.sources[0], stream._shard_set
        self._source.index()
        self.paths, self._recent = [tuple(name.split("/")) for name in names], Recent()
        self._dtypes: dict[FeaturePath, np.dtype[Any]] = {}
        first = self._intact(self._source.selection.as_array(slice(_FIRST_DOCUMENTS)))
        for path in self.paths:
            found = [tokens.dtype for tokens in self(path, first).items if len(tokens)]
            self._dtypes[path] = np.result_type(*found) if found else np.dtype(np.int64)
        self._first = first.numbers

    def _intact(self, numbers: Array) -> Payloads:
        """The scan reports the others."""
        payloads, rows = read_payloads(self._shards, numbers).intact(), []
        for row in range(len(payloads.numbers)):
            with contextlib.suppress(CorruptRecordError):
                self(self.paths[0], payloads.take(slice(row, row + 1)))
                rows.append(row)
        return payloads.take(np.array(rows, np.int64))

    @property
    def specs(self) -> dict[FeaturePath, Any]:
        kinds = {path: specs.Float if dtype.kind == "f" else specs.Int64 for path, dtype in self._dtypes.items()}
        return {path: kind((None,), self._dtypes[path].name) for path, kind in kinds.items()}

    def __call__(self, path: FeaturePath, documents: Payloads) -> Objects:
        numbers = documents.numbers.tolist()
        found = {number: self._recent.get(number) for number in numbers}
        lacking = {number: row for row, number in enumerate(numbers) if found[number] is None}
        if lacking:
            payloads, source = documents.take(np.array(list(lacking.values()))), self._source
            seeds = source.seeds(0, payloads.numbers, None)
            columns = decode_intact(source.schema, payloads, self._shards, seeds)
            columns = source.transform(columns, payloads.numbers, seeds) if source.transform else columns
            for row, number in enumerate(lacking):
                found[number] = self._tokens_in(to_torch(columns.row(row)), number)
                self._recent.put(number, found[number], sum(tokens.nbytes for tokens in found[number].values()))
        return Objects([found[number][path] for number in numbers])

    def _tokens_in(self, sample: Any, number: int) -> dict[FeaturePath, Array]:
        by_name = {"/".join(path): value for path, value in flatten(sample)} if isinstance(sample, Mapping) else {}
        found = {}
        for path in self.paths:
            if (name := "/".join(path)) not in by_name:
                given = list(by_name) if by_name else f"a {type(sample).__name__}"
                raise FeatureError(f"{self._shards.describe(number)}: the transform gives {given}, with no {name!r}.")
            tokens = np.asarray(by_name[name])
            tokens = tokens[0] if tokens.ndim == 2 and len(tokens) == 1 else tokens  # as return_tensors= gives them
            tokens = tokens.astype(np.float32) if isinstance(by_name[name], list) and tokens.dtype == float else tokens
            fits = not tokens.size or np.can_cast(tokens.dtype, self._dtypes.get(path, tokens.dtype))
            if tokens.ndim != 1 or tokens.dtype.kind not in "biuf" or not fits:
                raise FeatureError(
                    f"{self._shards.describe(number)}: the transform gives {name!r} as {tokens.dtype} of shape "
                    f"{tokens.shape}. Give a list of numbers, of the same type for every record."
                )
            found[path] = tokens
        return found

    def _lengths(self, path: FeaturePath, documents: Payloads) -> Array:
        return lengths_of(self(path, documents))

    def _tables_named_by(self, numbers: Array) -> LengthTables:
        payloads, measures = self._intact(numbers), []
        for path in self.paths:
            digest = hashlib.sha256(self._lengths(path, payloads).data)
            digest.update(b"".join(tokens.tobytes() for tokens in self(path, payloads).items))
            measures.append(Measure(["tokens", *path, digest.hexdigest()], functools.partial(self._lengths, path)))
        return LengthTables(self._shards, measures, self._source.selection, has_user_code=True)

    def tables(self) -> LengthTables:
        """Code has no fingerprint, so its output on some documents names them. The longest show a new truncation."""
        selection = self._source.selection
        searched = selection.as_array(slice(_SEARCHED_DOCUMENTS))
        named_by = np.union1d(self._first, np.intersect1d(sampled_payloads(self._shards).numbers, searched))
        while True:
            tables = self._tables_named_by(named_by)
            counts = tables.counts(0, searched) % UNREADABLE
            longest = self._intact(searched[np.argsort(-counts, kind="stable")[:_LONGEST_DOCUMENTS]])
            is_current = (self._lengths(self.paths[0], longest) == tables.counts(0, longest.numbers)).all()
            if is_current or np.isin(longest.numbers, named_by).all():
                return tables
            named_by = np.union1d(named_by, longest.numbers)


def tokenised_lengths(stream: IterableRecordDataset, name: str) -> Array:
    source = stream._source
    return Tokeniser(stream, [name]).tables().checked_counts(0, source.selection, source.errors.skips)
