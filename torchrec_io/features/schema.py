"""A whole `features` argument: payloads in, columns out."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from .. import _native
from .._util.arrays import offsets_of, slices_between
from ..errors import FeatureError, LimitError
from ..images.recipe import ImagePlan
from ..payloads.messages import BadPayloadError
from ..payloads.stored import Key, Kind, describe_record, kind_of
from ..payloads.tensor_proto import decode_tensor
from ..records.payloads import Payloads
from .columns import Column, Columns, FeaturePath, Jagged, Objects, Rule, Rules, split
from .decoders import Context
from .footprint import Footprint
from .parsing import (
    DirectRead,
    Field,
    MissingFeatureError,
    Parser,
    RowError,
    Stored,
    features_of,
    missing_error,
    row_error,
)
from .specs import TensorProto, decoder_for

Finish: TypeAlias = Callable[[Columns], Columns]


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

    rules = Rules()
    footprint = Footprint(growth=1)
    forms: Mapping[FeaturePath, str | None] = {}
    is_random = can_read_directly = is_native = False
    users_paths: Sequence[FeaturePath] = ()  # of the features that the user's code decodes
    finish: Finish | None = None  # completes what `decode` gives, with code of the user's, so not on our threads

    def decode(self, context: Context, describe: Callable[[int], str]) -> Columns:
        """`describe` says where a record is, for an error."""
        assert isinstance(context.payloads, Payloads)
        try:
            return Columns(self._columns(context, context.payloads), len(context.numbers))
        except RowError as error:
            raise _worded(error, context.payloads, describe) from None

    def read_directly(self, reads: Sequence[DirectRead], context: Context) -> Columns | None:
        """Without the payloads. None at anything unusual, which `decode` then deals with."""
        return None

    def decodes_like(self, other: Schema) -> bool:
        return False

    def _columns(self, context: Context, payloads: Payloads) -> dict[FeaturePath, Column]:
        return {(): Objects(payloads.spans.strings())}


class TensorSchema(Schema):
    """Each payload is a bare tensor."""

    rules = Rules({(): Rule(keeps_lists=True)})
    footprint = Footprint(inflates=True)

    def __init__(self, spec: TensorProto) -> None:
        if repr(spec) != "TensorProto()":
            raise ValueError(f"Records that are bare tensors are read by TensorProto() with no options; got {spec!r}.")

    def _columns(self, context: Context, payloads: Payloads) -> dict[FeaturePath, Column]:
        tensors: list[Any] = []
        try:
            tensors.extend(map(decode_tensor, payloads.spans.views()))
        except LimitError as error:
            raise row_error(len(tensors), error) from None
        except BadPayloadError as error:
            advice = "Pass features=bytes for the payload itself. `torchrec-io inspect` prints features that read it."
            raise RowError(len(tensors), str(error), advice) from None
        return {(): Objects(tensors)}


class SpecSchema(Schema):
    def __init__(
        self,
        specs: Mapping[FeaturePath, Any],
        fused: Mapping[FeaturePath, ImagePlan],
        all_specs: Mapping[FeaturePath, Any] | None = None,
    ) -> None:
        """`all_specs` also has those that are not wanted, for annotations to find their image."""
        if not specs:
            raise ValueError("features is empty. Pass None to read every feature.")
        by_name = {"/".join(path): spec for path, spec in (all_specs or specs).items()}
        names = {path: "/".join(path) for path in specs}
        self._decoders = {path: decoder_for(specs[path], names[path], by_name, fused.get(path)) for path in specs}
        self._settings, decoders = (dict(specs), dict(fused)), self._decoders.values()
        self._parser = Parser([field for decoder in decoders for field in decoder.fields])
        edges = itertools.accumulate((len(decoder.fields) for decoder in decoders), initial=0)
        self._field_slices = dict(zip(specs, slices_between(edges), strict=True))
        rules = {path: decoder.rule for path, decoder in self._decoders.items()}
        self.rules = Rules(rules, has_annotations=any(spec.annotates for spec in specs.values()))
        self.forms = {path: decoder.form for path, decoder in self._decoders.items()}
        self.footprint = Footprint.of_all(decoder.footprint for decoder in decoders)
        self.users_paths = [path for path, decoder in self._decoders.items() if decoder.is_the_users]
        self._leader = next((path for path, plan in fused.items() if plan.followers and path in specs), None)
        self.is_random = any(decoder.is_random for decoder in decoders)
        self.is_native = bool(_native.records) and all(decoder.is_native for decoder in decoders)
        needs_payloads = any(decoder.needs_payloads for decoder in decoders)
        self.can_read_directly = self._parser.only_fixed_numbers and not needs_payloads

    def read_directly(self, reads: Sequence[DirectRead], context: Context) -> Columns | None:
        stored = self._parser.read_and_parse(reads, len(context.numbers))
        try:
            return Columns(self._build(stored, context), len(context.numbers)) if stored else None
        except RowError:
            return None

    def decodes_like(self, other: Schema) -> bool:
        try:
            return isinstance(other, SpecSchema) and self._settings == other._settings
        except (ValueError, RuntimeError):  # defaults that are arrays
            return False

    def _columns(self, context: Context, payloads: Payloads) -> dict[FeaturePath, Column]:
        return self._build(self._parser.parse(payloads), context)

    def _build(self, stored: list[Stored], context: Context) -> dict[FeaturePath, Column]:
        own = {path: stored[part] for path, part in self._field_slices.items()}
        columns = {path: self._decoders[path].build(own[path], context) for path in own if path != self._leader}
        if self._leader is not None:  # its crop may depend on its boxes
            leader: Any = self._decoders[self._leader]
            columns |= leader.build_with_followers(self._leader, own[self._leader], context, columns)
            return {path: columns[path] for path in own}
        return columns


def as_stored(features: Mapping[Key, Any]) -> dict[str, Any]:
    def name(key: Key) -> str:
        return f"feature_lists/{key.name}" if key.sequence and Key(key.name) in features else key.name

    def plain(values: Any) -> Any:
        return [] if values is None else values

    in_order = ((key, features[key]) for key in sorted(features))
    return {name(key): list(map(plain, values)) if key.sequence else plain(values) for key, values in in_order}


class OpenSchema(Schema):
    """Every feature, as stored."""

    rules = Rules({}, Rule(inferred=True))
    footprint = Footprint(growth=8, pads=True)

    def _columns(self, context: Context, payloads: Payloads) -> dict[FeaturePath, Column]:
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
        rows = Objects(split(column.values.strings(), offsets)) if is_bytes else Jagged(column.values, offsets)
        columns[field.key.name,] = rows
    return columns


def _worded(error: RowError, payloads: Payloads, describe: Callable[[int], str]) -> Exception:
    try:
        if isinstance(error, MissingFeatureError):
            error = missing_error(payloads, error.row, error.key, error.role)
        holdings = "" if error.kind else describe_record(features_of(payloads, error.row))
    except (BadPayloadError, LimitError):
        holdings = ""
    lines = [f"{describe(int(payloads.numbers[error.row]))}: {error.problem}.", holdings, error.advice]
    return (error.kind or FeatureError)("\n".join(filter(None, lines)))
