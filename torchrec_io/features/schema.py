"""A whole `features` argument: payloads in, columns out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._util.arrays import offsets_of
from ..errors import FeatureError, LimitError
from ..images.geometry import Operation
from ..payloads.messages import BadPayloadError
from ..payloads.stored import Key, Kind, describe_record, kind_of
from ..records.payloads import Payloads
from ..records.shard_set import ShardSet
from .columns import Column, FeaturePath, Jagged, Objects, Rule, split
from .decoders import Context, decoder_for
from .parsing import Field, Parser, RowError, features_of, row_error


def flatten(tree: Mapping[str, Any], path: FeaturePath = ()) -> Iterator[tuple[FeaturePath, Any]]:
    for name, value in tree.items():
        if not isinstance(name, str):
            raise TypeError(f"Feature names must be strings; got {name!r}.")
        if isinstance(value, Mapping):
            yield from flatten(value, (*path, name))
        else:
            yield (*path, name), value


class Schema:
    """This one gives each payload unparsed."""

    rules: Mapping[FeaturePath, Rule] = {}
    other_rule = Rule()
    parser: Parser | None = None

    def decode(self, context: Context) -> dict[FeaturePath, Column]:
        """Raises RowError."""
        return {(): Objects(context.payloads.spans.strings())}


class SpecSchema(Schema):
    parser: Parser

    def __init__(self, specs: Mapping[FeaturePath, Any], fused: Mapping[FeaturePath, Sequence[Operation]]) -> None:
        if not specs:
            raise ValueError("features is empty. Pass None to read every feature.")
        self._decoders = {path: decoder_for(spec, "/".join(path), fused.get(path, ())) for path, spec in specs.items()}
        self.parser = Parser([field for decoder in self._decoders.values() for field in decoder.fields])
        self.rules = {path: decoder.rule for path, decoder in self._decoders.items()}

    def decode(self, context: Context) -> dict[FeaturePath, Column]:
        stored, columns, at = context.stored or self.parser.parse(context.payloads), {}, 0
        for path, decoder in self._decoders.items():
            columns[path] = decoder.build(stored[at : (at := at + len(decoder.fields))], context)
        return columns


def as_stored(features: Mapping[Key, Any]) -> dict[str, Any]:
    def name(key: Key) -> str:
        return f"feature_lists/{key.name}" if key.sequence and Key(key.name) in features else key.name

    def plain(values: Any) -> Any:
        return [] if values is None else values

    return {
        name(key): list(map(plain, features[key])) if key.sequence else plain(features[key]) for key in sorted(features)
    }


class OpenSchema(Schema):
    """Every feature, as stored."""

    other_rule = Rule(inferred=True)

    def decode(self, context: Context) -> dict[FeaturePath, Column]:
        payloads = context.payloads
        records: list[dict[str, Any]] = []
        try:
            if _native.records and len(payloads.numbers) > 1 and (columns := _like_the_first(payloads)):
                return columns
            records.extend(as_stored(features_of(payloads, row)) for row in range(len(payloads.numbers)))
        except (BadPayloadError, LimitError) as error:
            raise row_error(len(records), error) from None
        return {(): Objects(records)}


def _like_the_first(payloads: Payloads) -> dict[FeaturePath, Column] | None:
    """The C path, for records that all have the first one's features."""
    first = dict(features_of(payloads, 0))
    if any(key.sequence or values is None for key, values in first.items()):
        return None
    fields = [Field(key, kind_of(first[key])) for key in sorted(first)]
    stored = Parser(fields).parse_natively(payloads, no_other_keys=True)
    if not stored or any(column.any_missing for column in stored):
        return None
    columns: dict[FeaturePath, Column] = {}
    for field, column in zip(fields, stored, strict=True):
        offsets = offsets_of(column.counts)
        is_bytes = field.kind == Kind.BYTES
        columns[field.key.name,] = (
            Objects(split(column.values.strings(), offsets)) if is_bytes else Jagged(column.values, offsets)
        )
    return columns


def decode_payloads(schema: Schema, context: Context, shards: ShardSet) -> dict[FeaturePath, Column]:
    try:
        return schema.decode(context)
    except RowError as error:
        try:
            holdings = "" if error.kind else describe_record(features_of(context.payloads, error.row))
        except (BadPayloadError, LimitError):
            holdings = ""
        lines = [
            f"{shards.describe(int(context.payloads.numbers[error.row]))}: {error.problem}.",
            holdings,
            error.advice,
        ]
        raise (error.kind or FeatureError)("\n".join(filter(None, lines))) from None


def plain_context(payloads: Payloads) -> Context:
    """For decoding outside any epoch."""
    return Context(
        payloads.numbers,
        lambda: payloads,
        np.ones(len(payloads.numbers), bool),
        lambda: payloads.numbers.astype(np.uint64),
    )
