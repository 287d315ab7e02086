"""The converter for tables: CSV and TSV files, pandas frames and NumPy arrays."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._util.progress import Progress
from ..errors import FeatureError
from ..features.encoding import BadValueError, as_float32
from ..features.specs import Float
from .converting import all_or_nothing
from .csv_file import CsvFile
from .csv_types import TypedColumns
from .writer import flat_names

_PART_BYTES = 4 << 20


def _csv_parts(table: CsvFile, typed: TypedColumns, has_spec: Collection[str]) -> Iterator[dict[str, Any]]:
    rows = iter(table)
    while True:
        part, size = [], 0
        for row in rows:
            part.append(row)
            if (size := size + sum(map(len, row[1])) + 64 * len(row[1])) > _PART_BYTES:
                break
        if not part:
            return
        columns = {
            name: [typed.value(line, place, cells[place]) for line, cells in part]
            for place, name in enumerate(table.names)
        }
        for name, kind in zip(table.names, typed.types, strict=True):
            if kind == "float" and name not in has_spec:
                _check_floats(table, name, [line for line, _ in part], columns[name])
        yield columns


def _check_floats(table: CsvFile, name: str, lines: list[int], values: list[float | None]) -> None:
    """So that the error names the line."""
    array = np.array(values, np.float64)
    for row in np.flatnonzero((np.abs(array) >= 2**24) | ((np.abs(array) < 1e-37) & (array != 0))).tolist():
        try:
            as_float32(array[row : row + 1], "fractions")
        except BadValueError:
            raise table.error(
                lines[row],
                f"column {name!r} holds {values[row]!r}, which float32 cannot hold. "
                f"Pass types={{{name!r}: 'text'}} (--type) to keep it, or 'float' to round it",
            ) from None


def _frame_column(series: Any) -> Any:
    if series.dtype.kind in "mM":
        raise FeatureError(
            f"The column {series.name!r} holds times, which have no stored form. "
            "Convert it with .astype('int64') or .astype(str)."
        )
    if series.dtype.kind in "iub" and not series.hasnans:
        return np.asarray(series)
    return [None if absent else value for value, absent in zip(series.tolist(), series.isna().tolist(), strict=True)]


def _columns_of(table: Any, names: Sequence[str] | None) -> dict[str, Any]:
    if isinstance(table, Mapping):
        return flat_names(table)
    if isinstance(table, np.ndarray) and table.dtype.names:
        return {name: table[name] for name in table.dtype.names}
    if not names or np.ndim(table) < 1 or (len(names) > 1 and np.shape(table)[1:2] != (len(names),)):
        raise ValueError("An array needs names=: one for each of its columns, or a single one for each whole row.")
    return {names[0]: table} if len(names) == 1 else {name: table[:, place] for place, name in enumerate(names)}


def _array_parts(table: Any, names: Sequence[str] | None) -> tuple[int, Iterator[dict[str, Any]]]:
    if hasattr(table, "iloc"):
        if len(set(map(str, table.columns))) < len(table.columns):
            raise FeatureError(f"Two columns have the same name among {list(table.columns)}. Rename one.")
        frames = (table.iloc[start : start + 8192] for start in range(0, len(table), 8192))
        return len(table), ({str(name): _frame_column(series) for name, series in frame.items()} for frame in frames)
    columns = _columns_of(table, names)
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) != 1:
        raise FeatureError(f"A table needs one or more columns of the same length; got {lengths}.")
    rows = max(lengths.values())
    step = max(_PART_BYTES // sum(getattr(column, "nbytes", 0) // max(rows, 1) + 64 for column in columns.values()), 1)
    return rows, (
        {name: column[start : start + step] for name, column in columns.items()} for start in range(0, rows, step)
    )


def convert_table(
    table: Any,
    out: str | os.PathLike[str],
    *,
    names: Sequence[str] | None = None,
    types: Mapping[str, str] | None = None,
    missing: Collection[str] = (),
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    **options: Any,
) -> list[str]:
    """Write one record for each row of a CSV or TSV file, a pandas frame, an array or a dict of arrays.

    `names` are the columns of an array, or of a file with no header. `types` overrides a file's inferred types with
    "int", "float", "text" or "hex". Empty cells, and those in `missing`, are stored as nulls. Other options are
    RecordWriter's. Returns the shards' paths.
    """
    if isinstance(table, str | os.PathLike):
        file = CsvFile(table, delimiter=delimiter, encoding=encoding, names=names)
        typed = TypedColumns(file, types or {}, [missing] if isinstance(missing, str) else missing, decimal)
        options["features"] = {name: Float() for name, kind in (types or {}).items() if kind == "float"} | dict(
            options.get("features") or {}
        )
        rows, parts = typed.rows, _csv_parts(file, typed, options["features"])
    elif types or missing or delimiter or decimal or encoding:
        raise ValueError(
            "types, missing, delimiter, decimal and encoding describe text files. For other tables, pass features=."
        )
    else:
        rows, parts = _array_parts(table, names)
    with all_or_nothing(out, options) as writer, Progress("Converting", rows, " records") as progress:
        writer._refuse_to_replace([os.fspath(table)] if isinstance(table, str | os.PathLike) else [])
        for part in parts:
            before = writer.num_records
            writer.write_columns(part)
            progress.advance(writer.num_records - before)
    return writer.paths
