"""The converter for tables: which reader takes which table, and frames and arrays."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from .._util.arrow_extra import require_pyarrow
from .._util.progress import Progress
from ..errors import FeatureError, RecordError
from ..writing.record_encoder import flat_names
from ..writing.sharing import ConvertingWriter
from ..writing.writer import WriterOptions
from .csv_file import CsvFile, long_cells
from .csv_types import TypedColumns
from .rounding import Rounding
from .table_file import TableFile
from .table_parts import files_matching, find_parts

_PART_BYTES = 4 << 20
_ARROW_FILE = re.compile(rb"PAR1[\0-\x08\x15-\x1f]|ARROW1\0|FEA1\0|\xff{4}")
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.(gz|bz2|xz|zstd?|lz4))?$", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_ARGUMENTS = {
    "a CSV file": ("names", "types", "missing", "delimiter", "decimal", "quoted", "encoding"),
    "a JSON Lines file": ("types", "encoding"),
    "a Parquet or Arrow file": ("types",),
    "an Arrow table": ("types",),
    "a table with named columns": (),
    "an array": ("names",),
}

File: TypeAlias = "str | os.PathLike[str]"
Part = tuple[str, dict[str, Any]]  # some rows as columns, and the path of their file


class ArrowStream(Protocol):
    """An Arrow table or reader, a Polars frame or a DuckDB result."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def _frame_column(series: Any) -> Any:
    if series.dtype.kind in "mM":
        raise FeatureError(
            f"The column {series.name!r} holds times, which have no stored form. "
            "Convert it with .astype('int64') or .astype(str)."
        )
    if series.dtype.kind in "iub" and not series.hasnans:
        return np.asarray(series)
    return [None if absent else value for value, absent in zip(series.tolist(), series.isna().tolist(), strict=True)]


def _series_of(table: Any) -> dict[str, Any]:
    """A frame's columns, and its index unless that only numbers the rows."""
    frame = table.to_frame() if table.ndim == 1 else table
    pairs = list(frame.items())
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is None and values.dtype.kind not in "iu":
            raise FeatureError(
                "The frame's index has values and no name. Keep it with .rename_axis('name'), or drop it with "
                ".reset_index(drop=True)."
            )
        if name is not None and not any(name == own and np.array_equal(series, values) for own, series in pairs):
            pairs.append((name, values.to_series()))
    # An aggregation gives names such as ("fare", "mean").
    names = ["/".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name, _ in pairs]
    if len(set(names)) < len(names):
        raise FeatureError(f"Two columns have the same name among {names}. Rename one.")
    return {name: series for name, (_, series) in zip(names, pairs, strict=True)}


def _columns_of(table: Any, names: Sequence[str] | None) -> dict[str, Any]:
    if isinstance(table, Mapping):
        return flat_names(table)
    if isinstance(table, np.ndarray) and table.dtype.names:
        return {name: table[name] for name in table.dtype.names}
    if not names or np.ndim(table) < 1 or (len(names) > 1 and np.shape(table)[1:2] != (len(names),)):
        raise ValueError("An array needs names=: one for each of its columns, or a single one for each whole row.")
    return {names[0]: table} if len(names) == 1 else {name: table[:, place] for place, name in enumerate(names)}


def _array_parts(table: Any, names: Sequence[str] | None, rounding: Rounding) -> tuple[int, Iterator[Part]]:
    is_frame = hasattr(table, "iloc")
    columns = _series_of(table) if is_frame else _columns_of(table, names)
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) != 1:
        raise FeatureError(f"A table needs one or more columns of the same length; got {lengths}.")
    rows = max(lengths.values())
    step = max(_PART_BYTES // sum(getattr(column, "nbytes", 0) // max(rows, 1) + 64 for column in columns.values()), 1)

    def part_of(name: str, start: int) -> Any:
        own = slice(start, start + step)
        values = _frame_column(columns[name].iloc[own]) if is_frame else columns[name][own]
        return rounding.column(name, values, lambda row: f"The table, row {start + row}")

    return rows, (("", {name: part_of(name, start) for name in columns}) for start in range(0, rows, step))


def _paths_in(table: Any, names: Sequence[str] | None) -> Sequence[Any]:
    """A list of words with `names` is a column, unless they name files."""
    if isinstance(table, str | os.PathLike):
        return [table]
    if not (isinstance(table, list | tuple) and all(isinstance(item, str | os.PathLike) for item in table)):
        return []
    return table if not names or all(any(files_matching(os.fspath(item))) for item in table) else []


def _kind_of(table: Any, file: TableFile | None, given: Collection[str]) -> str:
    if file:
        if _ARROW_FILE.match(file.head) or file.path.lower().endswith(".parquet"):
            return "a Parquet or Arrow file"
        is_said_to_be_csv = "names" in given or "delimiter" in given
        starts_as_json = _JSON_START.match(file.head.decode(file.encoding, "replace")) and not is_said_to_be_csv
        return "a JSON Lines file" if starts_as_json or _JSON_NAME.search(file.path) else "a CSV file"
    if hasattr(table, "iloc") or isinstance(table, Mapping) or (isinstance(table, np.ndarray) and table.dtype.names):
        return "a table with named columns"
    is_one_column = "names" in given and not hasattr(table, "schema")
    return "an Arrow table" if hasattr(table, "__arrow_c_stream__") and not is_one_column else "an array"


def _one_kind(table: Any, files: Sequence[TableFile], given: Collection[str]) -> str:
    kinds = {_kind_of(table, file, given): file for file in files}
    if len(kinds) > 1:
        found = " and ".join(f"{file.name} is {kind}" for kind, file in kinds.items())
        raise RecordError(f"{found}. Use a pattern that matches the parts of one table, such as 'data/*.parquet'.")
    return next(iter(kinds), None) or _kind_of(table, None, given)


def _arrow_parts(
    table: Any,
    files: Sequence[TableFile],
    kind: str,
    types: Mapping[str, str],
    features: dict[str, Any],
    rounding: Rounding,
) -> tuple[int | None, Iterator[Part]]:
    """Adds the specs that the columns need to `features`."""
    require_pyarrow(f"{files[0].name} is {kind}, which" if files else "An Arrow table")
    from .arrow_columns import ArrowColumns
    from .arrow_sources import batches_in_memory, batches_of_files
    from .json_lines import batches_of_json

    if not files:
        sources = [batches_in_memory(table)]
    elif kind == "a JSON Lines file":
        sources = batches_of_json(files, types, _PART_BYTES)
    else:
        sources = batches_of_files(files, _PART_BYTES)
    given = dict(features)
    features.update(ArrowColumns(sources[0], types, given, rounding).features)
    readers = ((source.path, ArrowColumns(source, types, given, rounding)) for source in sources)
    parts = ((path, part) for path, reader in readers for part in reader.parts(_PART_BYTES))
    return sum(source.rows or 0 for source in sources) or None, parts


@long_cells()
def convert_table(
    table: File | Sequence[File] | Mapping[str, object] | ArrayLike | ArrowStream,
    out: str | os.PathLike[str],
    *,
    names: Sequence[str] | None = None,
    types: Mapping[str, str] | None = None,
    missing: Collection[str] = (),
    delimiter: str | None = None,
    decimal: str | None = None,
    quoted: bool | None = None,
    encoding: str | None = None,
    **options: Unpack[WriterOptions],
) -> list[str]:
    """Write one record for each row of a table.

    Args:
        table: A CSV, TSV, JSON Lines, Parquet or Arrow file, or a folder, glob or list of them; an Arrow table or
            reader; a pandas or Polars frame; an array, or a dict of arrays. JSON Lines, Parquet, Arrow and Polars
            need the extra `arrow`.
        out: A file or pattern, as for RecordWriter.
        names: The columns of an array, or of a CSV file with no header.
        types: For columns of a file or an Arrow table: "int", "float" or "text", and in CSV "hex".
        missing: CSV cells that are nulls, as empty ones are. Listing "" keeps rows that are wholly empty.
        delimiter: Of a CSV file, if it is not a comma, tab, semicolon or bar.
        decimal: The decimal mark of a CSV file: "." or ",".
        quoted: False if a CSV file's quotation marks are plain text. By default they quote values, and a value is
            refused if its lines each look like a row. True accepts that.
        encoding: Of a text file, if it is not Unicode.
        **options: Those of `RecordWriter`.

    Returns:
        The paths of the new shards.

    Example:
        >>> paths = rio.convert_table("trips.parquet", "trips/%05d", types={"pickup": "int"}, records_per_shard=1000)
    """
    types, missing = types or {}, [missing] if isinstance(missing, str) else missing
    arguments = (names, types, missing, delimiter, decimal, quoted is not None, encoding)
    given = [name for name, value in zip(_ARGUMENTS["a CSV file"], arguments, strict=True) if value]
    keys_by_path = find_parts(paths) if (paths := _paths_in(table, names)) else {}
    files = [TableFile(path, encoding) for path in keys_by_path]
    files = [file for file in files if file.head or file.path.endswith(".parquet")] or files  # Spark leaves empty parts
    kind = _one_kind(table, files, given)
    if ignored := [name for name in given if name not in _ARGUMENTS[kind]]:
        raise ValueError(
            f"{ignored[0]}= does not apply to {kind}. Leave it out; features= says how columns are stored."
        )
    features = flat_names(options.get("features") or {})
    rounding = Rounding(set(features), types if "types" in _ARGUMENTS[kind] else None)
    rows: int | None
    if kind == "a CSV file":
        open_csv = functools.partial(CsvFile, delimiter=delimiter, quoted=quoted, encoding=encoding, names=names)
        tables = [open_csv(file.path) for file in files]
        typed = TypedColumns(tables, types, missing, decimal)
        rows, parts = typed.rows, typed.parts(_PART_BYTES, rounding)
    elif files or kind == "an Arrow table":
        rows, parts = _arrow_parts(table, files, kind, types, features, rounding)
    else:
        rows, parts = _array_parts(table, names, rounding)
    options["features"] = features
    with ConvertingWriter(out, options) as writer, Progress("Converting", rows, " records") as progress:
        writer.destination.refuse_to_replace(keys_by_path)
        for path, part in parts:
            count = len(next(iter(part.values())))
            writer.write_columns({name: [key] * count for name, key in keys_by_path.get(path, {}).items()} | part)
            progress.advance(count)
        rounding.finish()
    return writer.paths
