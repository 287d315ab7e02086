"""Parquet files, Arrow files and Arrow data in memory, as a stream of batches. Importing this needs pyarrow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ..errors import FeatureError, printable
from .table_file import TableFile

MOST_ROWS = 4096  # at once, since stored sizes do not show how large repeated values are when decoded


class Batches(NamedTuple):
    schema: Any
    batches: Iterable[Any]
    rows: int | None
    name: str
    place_of: Callable[[int], str] = "row {}".format
    is_text: bool = False
    path: str = ""


def batches_in_memory(table: Any) -> Batches:
    reader = table if isinstance(table, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(table)
    return _with_named_range(Batches(reader.schema, reader, getattr(table, "num_rows", None), "The table"))


def batches_of_files(files: Sequence[TableFile], part_bytes: int) -> list[Batches]:
    """In one schema. A file is open only while it is read, since there may be thousands."""
    sources = [_opened(file, part_bytes)._replace(batches=(), path=file.path) for file in files]
    schema = sources[0].schema
    for file, source in zip(files[1:], sources[1:], strict=True):
        try:
            if set(source.schema.names) != set(schema.names):
                raise pa.ArrowInvalid(f"{source.schema.names} against {schema.names}")
            schema = pa.unify_schemas([schema, source.schema], promote_options="permissive")
        except pa.ArrowException as error:
            problem = f"its columns do not match those of {files[0].name} ({printable(str(error)[:300])})"
            raise file.error(None, f"{problem}. Use a pattern that matches the parts of one table") from None
    batches = (_validated(file, schema, part_bytes) for file in files)
    return [source._replace(schema=schema, batches=own) for source, own in zip(sources, batches, strict=True)]


def _opened(file: TableFile, part_bytes: int) -> Batches:
    if file.decompressor:
        raise file.error(None, "this is a Parquet or Arrow file inside a compressed one. Decompress it first")
    is_parquet = not file.head.startswith((b"ARROW1", b"FEA1", b"\xff\xff\xff\xff"))
    try:
        return _with_named_range(_parquet(file, part_bytes) if is_parquet else _ipc(file))
    except (pa.ArrowException, OSError) as error:
        raise file.damaged(error) from None


def _with_named_range(source: Batches) -> Batches:
    """pandas saves an index of evenly spaced integers as a note, and not as a column."""
    notes = (source.schema.pandas_metadata or {}).get("index_columns", ())
    index = next((note for note in notes if isinstance(note, dict) and note.get("name") is not None), None)
    if not index or str(index["name"]) in source.schema.names:
        return source
    numbers = range(index["start"], index["stop"], index["step"])
    if source.rows not in (None, len(numbers)):  # the table was cut or joined since, and pandas drops it too
        return source
    field = pa.field(str(index["name"]), pa.int64())

    def batches() -> Iterator[Any]:
        done = 0
        for batch in source.batches:
            own, done = numbers[done : done + len(batch)], done + len(batch)
            if len(own) == len(batch):
                yield batch.append_column(field, pa.array(own, field.type))
        if done != len(numbers):
            raise FeatureError(f"{source.name} has lost its index {field.name!r}. Save it after reset_index().")

    return source._replace(schema=source.schema.append(field), batches=batches())


def _parquet(file: TableFile, part_bytes: int) -> Batches:
    from pyarrow import parquet

    # With a buffer it reads page by page, and not a row group at a time.
    reader = parquet.ParquetFile(
        pa.OSFile(file.path), buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
    )

    def batches() -> Iterator[Any]:
        for number in range(reader.num_row_groups):
            group = reader.metadata.row_group(number)
            rows = part_bytes * group.num_rows // max(group.total_byte_size, 1)
            yield from reader.iter_batches(min(max(rows, 1), MOST_ROWS), [number], use_threads=False)

    return Batches(reader.schema_arrow, batches(), reader.metadata.num_rows, file.name)


def _ipc(file: TableFile) -> Batches:
    if file.head.startswith(b"FEA1"):
        raise file.error(None, "this is a Feather file of version 1. Save it as version 2, or as Parquet")
    if file.head.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(pa.OSFile(file.path))
        return Batches(reader.schema, map(reader.get_batch, range(reader.num_record_batches)), None, file.name)
    stream = pa.ipc.open_stream(pa.OSFile(file.path))
    return Batches(stream.schema, stream, None, file.name)


def _validated(file: TableFile, schema: Any, part_bytes: int) -> Iterator[Any]:
    try:
        for batch in _opened(file, part_bytes).batches:
            batch.validate(full=True)
            yield batch if batch.schema == schema else _widened(batch, schema, file)
    except (pa.ArrowException, OSError) as error:
        raise file.damaged(error) from None


def _widened(batch: Any, schema: Any, file: TableFile) -> Any:
    try:
        return batch.select(schema.names).cast(schema)
    except pa.ArrowException as error:
        problem = f"a value does not fit the type that other parts have ({printable(str(error)[:300])})"
        raise file.error(None, f"{problem}. Save them with one schema") from None
