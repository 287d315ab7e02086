"""Arrow batches as columns that records can hold. Importing this needs pyarrow."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._util.arrays import Array, offsets_of
from ..errors import FeatureError, printable
from ..features import specs
from ..features.columns import split
from .arrow_sources import MOST_ROWS, Batches
from .rounding import Rounding
from .table_file import check_types

_CASTS = {"int": pa.int64(), "float": pa.float64(), "text": pa.large_string()}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_STRINGS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class _ListLevel(NamedTuple):
    offsets: Array
    is_null: Array
    is_fixed: bool


class _FlatColumn(NamedTuple):
    """Plain values, and the lists around them, outermost first."""

    name: str
    values: Any
    levels: tuple[_ListLevel, ...]

    def row_of(self, item: int, depth: int | None = None) -> int:
        for level in reversed(self.levels[:depth]):
            item = int(level.offsets.searchsorted(item, "right")) - 1
        return item


def _flattened(name: str, array: Any, levels: tuple[_ListLevel, ...] = ()) -> Iterator[_FlatColumn]:
    """A list of structs becomes a list for each member, as in TFDS."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        yield from _flattened(name, array.storage, levels)
    elif pa.types.is_dictionary(kind):
        yield from _flattened(name, _without_views(array.dictionary).take(array.indices), levels)
    elif pa.types.is_run_end_encoded(kind):
        yield from _flattened(name, pc.run_end_decode(array), levels)
    elif pa.types.is_map(kind):
        yield from _flattened(name, array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))), levels)
    elif pa.types.is_struct(kind) and kind.num_fields:
        for field, member in zip(kind, array.flatten(), strict=True):
            yield from _flattened(f"{name}/{field.name}", member, levels)
    elif pa.types.is_struct(kind):
        yield _FlatColumn(name, pa.nulls(len(array)), levels)
    elif isinstance(kind, _LISTS):
        offsets = offsets_of(pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64))
        level = _ListLevel(offsets, _null_mask(array), pa.types.is_fixed_size_list(kind))
        yield from _flattened(name, array.flatten(), (*levels, level))
    else:
        yield _FlatColumn(name, _without_views(array), levels)


def _without_views(array: Any) -> Any:
    """Polars gives strings as views, which few of Arrow's functions take."""
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if pa.types.is_binary_view(array.type) else array


def _null_mask(array: Any) -> Array:
    return array.is_null().to_numpy(zero_copy_only=False)


def _is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _is_string(kind: Any) -> bool:
    return kind in _STRINGS or pa.types.is_fixed_size_binary(kind)


def _as_rows(values: Any, levels: tuple[_ListLevel, ...]) -> Any:
    """Numbers stay NumPy's, since a spec may need their dtype."""
    if _is_number(values.type):
        items = values.drop_null().to_numpy(zero_copy_only=False)
        if values.null_count:
            present = iter(items)
            items = [None if is_null else next(present) for is_null in _null_mask(values)]
    else:
        items = values.to_pylist()
    for level in reversed(levels):
        if level.is_fixed and isinstance(items, np.ndarray) and items.size and not level.is_null.any():
            items = items.reshape(len(level.is_null), -1, *items.shape[1:])
        else:
            rows = zip(split(items, level.offsets), level.is_null.tolist(), strict=True)
            items = [None if is_null else row for row, is_null in rows]
    return items


class ArrowColumns:
    """`features` are the caller's specs, and those that the columns' types call for."""

    def __init__(
        self, source: Batches, types: Mapping[str, str], features: Mapping[str, Any], rounding: Rounding
    ) -> None:
        self._source, self._types, self._given, self._rounding = source, types, features, rounding
        self._first_row = 0
        columns = [column for field in source.schema for column in _flattened(field.name, pa.nulls(0, field.type))]
        names = [column.name for column in columns]
        if not names:
            raise FeatureError(f"{source.name} has no columns.")
        if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
            raise FeatureError(f"{source.name}: two columns would both be stored as {repeated[0]!r}. Rename one.")
        check_types(types, names, _CASTS)
        needed = {column.name: self._spec_for(column) for column in columns if column.name not in features}
        self.features = {name: spec for name, spec in needed.items() if spec} | dict(features)
        for column in columns:
            self._checked_values(column)

    def _place(self, row: int | None) -> str:
        return self._source.name + ("" if row is None else f", {self._source.place_of(self._first_row + row)}")

    def _error(self, column: _FlatColumn, row: int | None, problem: str) -> FeatureError:
        return FeatureError(f"{self._place(row)}: column {column.name!r} {problem}.")

    def _spec_for(self, column: _FlatColumn) -> specs.Spec | None:
        """Lists of lists become feature lists, which keep each inner length."""
        if all(level.is_fixed for level in column.levels[1:]):
            return None
        if not all(level.is_fixed for level in column.levels[2:]):
            advice = "Flatten a level, or give it a Raw or TensorProto spec in features="
            raise self._error(column, None, f"has lists {len(column.levels)} deep, and records hold 2. {advice}")
        kind = _CASTS.get(self._types.get(column.name, ""), column.values.type)
        if _is_string(kind):
            return specs.Bytes((None,), sequence=True)
        return (specs.Float if pa.types.is_floating(kind) else specs.Int64)((None,), sequence=True)

    def _cast(self, column: _FlatColumn, wanted: str) -> Any:
        values = column.values
        try:
            if wanted == "int" and pa.types.is_temporal(values.type):
                values = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
            return values.cast(_CASTS[wanted], safe=wanted != "float")
        except pa.ArrowException as error:
            problem = f"cannot become {wanted!r} ({printable(str(error)[:200])}). Give it another type"
            raise self._error(column, None, problem) from None

    def _checked_values(self, column: _FlatColumn) -> Any:
        name, wanted = column.name, self._types.get(column.name)
        values = self._cast(column, wanted) if wanted else column.values
        kind = values.type
        if not (_is_number(kind) or _is_string(kind) or pa.types.is_null(kind)):
            advice = "Cast it to numbers or text, or leave it out"
            if pa.types.is_decimal(kind):
                advice = f"Pass types={{{name!r}: 'text'}} (--type) to keep every digit, or 'float' to round it"
            elif pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
                advice = f"Pass types={{{name!r}: 'int'}} (--type) for a count of its unit, or 'text'"
            raise self._error(column, None, f"is {printable(str(kind))}, which has no stored form. {advice}")
        inner_nulls = [*(level.is_null for level in column.levels), _null_mask(values)][1:]
        for depth, is_null in enumerate(inner_nulls, 1):
            if is_null.any():
                advice = "Fill or remove it"
                if self._source.is_text:
                    advice += ", or give the whole list the type 'text' in types= (--type)"
                row = column.row_of(int(is_null.argmax()), depth)
                raise self._error(column, row, f"has a null inside a list, which a record cannot hold. {advice}")
        if name in self._given:
            return values
        if kind == pa.uint64() and (pc.max(values).as_py() or 0) >= 2**63:
            row = column.row_of(pc.index(values, pc.max(values)).as_py())
            spec = f"Int64({'(None,), ' if column.levels else ''}dtype='uint64')"
            advice = f"Pass features={{{name!r}: {spec}}} and read it so, or types={{{name!r}: 'text'}} (--type)"
            raise self._error(column, row, f"holds {pc.max(values)}, which is no int64. {advice}")
        return self._narrowed(column, values) if kind == pa.float64() else values

    def _narrowed(self, column: _FlatColumn, values: Any) -> Any:
        def place_of(item: int) -> str:
            return self._place(column.row_of(item))

        wide = values.to_numpy(zero_copy_only=False)
        narrow = self._rounding.narrowed(column.name, wide, place_of, bool(column.levels))
        return pa.array(narrow, mask=_null_mask(values))

    def _for_writer(self, column: _FlatColumn) -> Any:
        values, levels, spec = self._checked_values(column), column.levels, self._given.get(column.name)
        while spec is None and len(levels) > 1 and levels[-1].is_fixed:  # like any array, it is stored flat
            outer, inner = levels[-2:]
            levels = (*levels[:-2], outer._replace(offsets=inner.offsets[outer.offsets]))
        is_plain_spec = isinstance(spec, specs.NumberSpec | specs.Bytes) and not isinstance(spec.key, tuple)
        if len(levels) > 1 or not (spec is None or (is_plain_spec and values.type != pa.uint64())):
            return _as_rows(values, levels)
        if not levels:
            return values
        return pa.LargeListArray.from_arrays(levels[0].offsets, values, mask=pa.array(levels[0].is_null))

    def parts(self, part_bytes: int) -> Iterator[dict[str, Any]]:
        for batch in self._source.batches:
            row_bytes = _bytes_of(batch) // max(len(batch), 1) + 32 * batch.num_columns
            step = min(max(part_bytes // row_bytes, 1), MOST_ROWS)
            for start in range(0, len(batch), step):
                part = batch.slice(start, step)
                arrays = zip(part.schema.names, part.columns, strict=True)
                columns = (column for name, array in arrays for column in _flattened(name, array))
                yield {column.name: self._for_writer(column) for column in columns}
                self._first_row += len(part)


def _bytes_of(batch: Any) -> int:
    try:
        return batch.nbytes
    except pa.ArrowTypeError:  # of view types, before pyarrow 24
        return batch.get_total_buffer_size()
