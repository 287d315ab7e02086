"""Decodes documents into their places in packed rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._util.arrays import Array, offsets_of, runs_of
from .._util.recycling import Recycler
from ..errors import FeatureError
from ..features import specs
from ..features.columns import Column, Columns, Dense, FeaturePath, Jagged, Objects, Rule, Rules
from ..features.decoders import Context
from ..features.footprint import Footprint
from ..features.parsing import native_key
from ..features.schema import Schema, SpecSchema
from ..payloads.dtypes import numpy_dtype
from ..payloads.stored import Key
from ..records.payloads import Composites, Payloads
from ..records.shard_set import ShardSet
from .length_tables import decode_column, lengths_of

POSITIONS, SEGMENTS = ("position_ids",), ("segment_ids",)
_INT64 = np.dtype(np.int64)


class RowFormat(NamedTuple):
    specs: Mapping[FeaturePath, Any]  # of the packed features. Each is a list of numbers.
    width: int
    eos: Mapping[FeaturePath, Array] | None
    pad_values: Mapping[FeaturePath, Array]
    tokenise: Callable[[FeaturePath, Payloads], Column] | None = None  # where the features are not stored


class RowSchema(Schema):
    def __init__(self, format: RowFormat, wanted: Mapping[FeaturePath, Any], shards: ShardSet) -> None:
        self._format, self._wanted, self._shards = format, dict(wanted), shards
        self._schemas = {path: SpecSchema({path: spec}, {}) for path, spec in format.specs.items()}
        self._recyclers = {path: Recycler() for path in (*format.specs, POSITIONS, SEGMENTS)}
        dtypes = {path: spec.dtype for path, spec in format.specs.items()} | {POSITIONS: "int64", SEGMENTS: "int64"}
        self.is_native = bool(_native.records)
        self.rules = Rules(dict.fromkeys(wanted, Rule()))
        self.forms = {path: f"{dtype} of shape {(format.width,)}" for path, dtype in dtypes.items()}
        self.footprint = Footprint(format.width * sum(numpy_dtype(dtype).itemsize for dtype in dtypes.values()))

    def decode(self, context: Context, describe: Callable[[int], str]) -> Columns:
        rows = context.payloads
        assert isinstance(rows, Composites)
        size, width = len(rows.numbers), self._format.width
        lengths, skips, takes, starts_segment = np.ascontiguousarray(rows.facts.T)
        offsets = offsets_of(takes)
        filled = np.diff(offsets[rows.edges])
        places = offsets[:-1] + np.repeat(np.arange(size) * width - offsets[rows.edges[:-1]], np.diff(rows.edges))
        stored_takes = np.minimum(takes, lengths - skips)  # less the end mark
        slices = np.stack([lengths, skips, stored_takes, places], axis=1)
        padding = runs_of(np.arange(size) * width + filled, width - filled)

        firsts, stored = np.flatnonzero(starts_segment), np.flatnonzero(stored_takes)
        segment_takes = np.diff(offsets[firsts], append=offsets[-1])
        arrays = self._segment_numbers(segment_takes, places[firsts], firsts.searchsorted(rows.edges), padding)
        parts, slices = (rows.parts, slices) if len(stored) == len(takes) else (rows.parts.take(stored), slices[stored])
        for path, spec in self._format.specs.items():
            if path in self._wanted:
                out = arrays[path] = self._recyclers[path].empty(size * width, numpy_dtype(spec.dtype))
                self._fill(out, path, parts, slices)
                out[padding] = self._format.pad_values[path]
                if self._format.eos:
                    out[(places + stored_takes)[stored_takes < takes]] = self._format.eos[path]
        columns: dict[FeaturePath, Column] = {
            path: Dense(arrays[path].reshape(size, width) if path in arrays else context.valid.copy())
            for path in self._wanted
        }
        return Columns(columns, size)

    def _segment_numbers(self, takes: Array, places: Array, edges: Array, padding: Array) -> dict[FeaturePath, Array]:
        width, counts = self._format.width, np.diff(edges)
        positions = self._recyclers[POSITIONS].empty(len(counts) * width, _INT64)
        segments = self._recyclers[SEGMENTS].empty(len(counts) * width, _INT64)
        if _native.records:
            _native.records.number_segments(takes, edges, width, positions, segments)
        else:
            tokens = runs_of(places, takes)
            positions[tokens] = tokens - places.repeat(takes)
            segments[tokens] = runs_of(np.ones_like(counts), counts).repeat(takes)
            positions[padding] = segments[padding] = 0
        return {POSITIONS: positions, SEGMENTS: segments}

    def _fill(self, out: Array, path: FeaturePath, documents: Payloads, slices: Array) -> None:
        spec = self._format.specs[path]
        is_plain = isinstance(spec, specs.Int64) and spec.dtype == "int64" and not spec.sequence
        if _native.records and is_plain and not (self._format.tokenise or documents.contents.any()):
            key = native_key(Key(str(spec.key or "/".join(path))))
            if _native.records.parse_slices(*documents.spans, key, slices, out):
                return
        places = 2 * documents.spans.starts + (documents.spans.sizes > 0)
        _, distinct, uses = np.unique(places, return_index=True, return_inverse=True)
        if self._format.tokenise:
            column = self._format.tokenise(path, documents.take(distinct))
        else:
            column = decode_column(self._schemas[path], documents.take(distinct), self._shards)
        found = lengths_of(column)
        lengths, skips, takes, places = slices.T
        if len(changed := documents.numbers[found[uses] != lengths]):
            raise FeatureError(
                f"{self._shards.describe(int(changed[0]))}: its length is not the one that was counted. "
                "Delete the *.riofeature files in the cache folder. A transform must give a record one length."
            )
        if isinstance(column, Dense | Jagged):
            values = column[0].ravel()
        else:
            values = np.concatenate([out[:0], *(column.row(row) for row in range(len(distinct)))])
        out[runs_of(places, takes)] = values[runs_of(offsets_of(found)[uses] + skips, takes)]


class TokenisedRowSchema(RowSchema):
    """It leaves the rows to `finish`. Until then, each of them stands for the payloads of all."""

    def __init__(self, format: RowFormat, wanted: Mapping[FeaturePath, Any], shards: ShardSet) -> None:
        super().__init__(format, wanted, shards)
        self.finish, self.is_native = self._finish, False

    def decode(self, context: Context, describe: Callable[[int], str]) -> Columns:
        return Columns({(): Objects([context] * len(context.numbers))}, len(context.numbers))

    def _finish(self, columns: Columns) -> Columns:
        return super().decode(columns.row(0), self._shards.describe) if columns.size else columns
