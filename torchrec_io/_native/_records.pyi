"""The record hot loops. Arrays are C-contiguous; starts, sizes and offsets are int64."""

from typing import Any, TypeAlias

_Buffer: TypeAlias = Any
# Fields as (key + 8 NULs, kind, sequence, width, *Words if any); each one's values, or None to count only; each one's
# step counts; the counts by record; totals of values, steps and missing rows to add to; and whether other keys are
# declined.
_Output: TypeAlias = tuple[list[tuple[Any, ...]], list[Any], list[Any], _Buffer, _Buffer, bool]

CRC_CODE: str

def checksums(data: _Buffer, starts: _Buffer, sizes: _Buffer, out: _Buffer, portable: bool = False, /) -> None:
    """Put the CRC32C of each span in `out` (uint32)."""

def walk_frames(framing: int, data: _Buffer, max_payload: int, offsets: _Buffer, /) -> tuple[int, int]:
    """Follow intact headers from the start of `data`. Returns how many, and where the next one would start."""

def find_tfrecord_header(data: _Buffer, /) -> int:
    """The offset of the first intact header of a record under 4 GiB, or the size of `data`."""

def unframe(
    data: _Buffer,
    starts: _Buffer,
    sizes: _Buffer,
    framings: _Buffer,
    checksums: _Buffer,
    verify: bool,
    new_starts: _Buffer,
    new_sizes: _Buffer,
    /,
) -> int:
    """Find each frame's payload. Returns how many frames it declined; their new size is -1."""

def frame_tfrecords(data: _Buffer, starts: _Buffer, sizes: _Buffer, out: _Buffer, /) -> None:
    """Fill `out` with the payloads as TFRecord frames."""

def highway_hash(data: _Buffer, portable: bool = False, /) -> int:
    """The 64-bit HighwayHash under Riegeli's key."""

def open_chunks(
    data: _Buffer,
    starts: _Buffer,
    sizes: _Buffer,
    offsets: _Buffer,
    counts: _Buffer,
    decoded: _Buffer,
    verify: bool,
    size_sections: _Buffer,
    value_sections: _Buffer,
    /,
) -> int:
    """Drop the block headers of Riegeli chunks in place, check the chunks and find their sections.

    Returns how many it declined; their codec is -1.
    """

def sort_sections(
    data: _Buffer, sections: _Buffer, out: _Buffer, joined: _Buffer, starts: _Buffer, fates: _Buffer, /
) -> tuple[int, int]:
    """Give each section a start in `out`. Copy those that need no decoding there, and Zstd frames to `joined`.

    Returns the bytes in `joined`, and those that they decode to at the start of `out`.
    """

def pad_rows(data: _Buffer, starts: _Buffer, sizes: _Buffer, filler: _Buffer, out: _Buffer, /) -> None:
    """Fill a row of `out` from each span, and the rest of it from the start of `filler`, which is one row long."""

def gather(data: _Buffer, starts: _Buffer, sizes: _Buffer, out: _Buffer, /) -> None:
    """Fill `out` with the spans, end to end."""

def read_ranges(
    table: _Buffer,
    paths: bytes,
    spare_descriptors: _Buffer,
    files: _Buffer,
    offsets: _Buffer,
    out: _Buffer,
    starts: _Buffer,
    sizes: _Buffer,
    failed: _Buffer,
    /,
) -> bool:
    """Copy ranges of a pool's files into `out`. Returns whether it flagged any in `failed`: unread, or changed."""

def release_files(table: _Buffer, spare_descriptors: _Buffer, /) -> None:
    """Close and unmap a pool's files. No read may be under way."""

def parse_columns(data: _Buffer, starts: _Buffer, sizes: _Buffer, contents: _Buffer, output: _Output, /) -> bool:
    """Fill the columns of `output`. False means that the Python path must decide."""

def read_columns(
    table: _Buffer,
    paths: bytes,
    spare_descriptors: _Buffer,
    files: _Buffer,
    offsets: _Buffer,
    sizes: _Buffer,
    checksums: _Buffer,
    framings: _Buffer,
    contents: _Buffer,
    verify: bool,
    rows: _Buffer,
    all_rows: int,
    output: _Output,
    /,
) -> bool:
    """`read_ranges`, `unframe` and `parse_columns` in one, for numbers. False means that one of them declined.

    Each record goes to its entry of `rows`, in columns of `all_rows`, so several sources can fill the same ones.
    """

def encode_examples(
    columns: list[tuple[bytes, int, _Buffer, _Buffer, _Buffer, _Buffer]], starts: _Buffer, sizes: _Buffer, /
) -> bytearray:
    """Serialize one Example for each row of (key, kind, values, offsets, nulls, string edges) columns."""

def gather_values(
    items: list[object], kind: int, types: tuple[type, ...], offsets: _Buffer, nulls: _Buffer, /
) -> tuple[bytearray, bytearray] | None:
    """A column's values and string edges. None unless all are plainly of `kind`."""

def encode_record(record: dict[str, object], forms: dict[str, int], types: tuple[type, ...], /) -> bytes | None:
    """One Example. None unless every value plainly fits its form."""

def feistel(values: _Buffer, size: int, high: int, low: int, keys: _Buffer, /) -> None:
    """Permute `values` in place."""

def fingerprints(data: _Buffer, starts: _Buffer, sizes: _Buffer, out: _Buffer, /) -> None:
    """Put the FarmHash fingerprint of each span in `out` (uint64)."""

def parse_slices(data: _Buffer, starts: _Buffer, sizes: _Buffer, key: bytes, slices: _Buffer, out: _Buffer, /) -> bool:
    """Decode a part of each Example's int64 list. `slices` has rows of its length, skip, take and place in `out`."""

def fit_rows(sizes: _Buffer, edges: _Buffer, width: int, keys: _Buffer, rows: _Buffer, row_counts: _Buffer, /) -> None:
    """Give each item (int32) a row within its group. Without `keys`, nothing is swapped."""

def number_segments(lengths: _Buffer, edges: _Buffer, width: int, positions: _Buffer, segments: _Buffer, /) -> None:
    """Fill position and segment ids. Row r has the segments from `edges[r]` to `edges[r + 1]`."""
