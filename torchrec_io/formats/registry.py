"""The containers, and which one a file is."""

from __future__ import annotations

import re
import zlib

from ..compression import snappy
from ..compression.feeds import GZIP_MAGIC
from ..errors import RecordError
from ..storage.files import ByteSource, read
from . import array_record, chunked, mxnet, tfrecord
from .container import Container
from .sniffing import image_format

# TFRecord comes first: it has no magic word, so its first length can look like any other's.
CONTAINERS: dict[str, Container] = {module.NAME: module for module in (tfrecord, mxnet, chunked)}

_HEAD_BYTES, _TFRECORD_HEADER_BYTES = 1 << 16, 12
_OTHER_FILES = {
    rb"PAR1": "a Parquet file. Read it with pyarrow or pandas",
    rb"ARROW1": "an Arrow file. Read it with pyarrow",
    rb"\x89HDF": "an HDF5 file. Read it with h5py",
    rb"\x93NUMPY": "a NumPy array. Turn it into shards with `torchrec-io convert`",
    rb"PK\x03\x04": "a zip archive. Unpack it first",
    rb".{257}ustar": "a tar archive. Unpack it first",
    rb"\x28\xb5\x2f\xfd|BZh\d|\xfd7zXZ": "compressed with zstd, bzip2 or xz. Decompress it first",
    rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0": "snappy data, not framed as by TensorFlow or Hadoop. Decompress it first",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page, perhaps from a download that failed. Fetch it again",
}


def format_names() -> list[str]:
    """ArrayRecord is read and not written, and has no frame for each record."""
    return [*CONTAINERS, array_record.NAME]


def outer_compression(head: bytes) -> str | None:
    if head.startswith(GZIP_MAGIC):
        return "gzip"
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    return "zlib" if is_zlib else None


def _what_else(head: bytes) -> str | None:
    for signature, answer in _OTHER_FILES.items():
        if re.match(signature, head, re.DOTALL):
            return answer
    if kind := image_format(head):
        return f"a {kind} image. Turn folders of images into shards with `torchrec-io convert`"
    if re.fullmatch(rb"[^\0-\x08\x0e-\x1f]+", head[:512]):
        return "text. Turn tables into shards with `torchrec-io convert`"
    return None


def _inflated_head(head: bytes) -> bytes | None:
    try:
        return zlib.decompressobj(47).decompress(head, 512)
    except zlib.error:
        return None


def _is_snappy_stream(head: bytes) -> bool:
    starts = snappy.possible_starts(head, _TFRECORD_HEADER_BYTES)
    return head == snappy.EMPTY_GROUP or any(start and tfrecord.sniff(start) for start in starts)


def _sniff_damaged(source: ByteSource, head: bytes) -> tuple[str, str | None] | str:
    """For a file that starts as no intact shard does."""
    block = snappy.first_block(source)
    if block and tfrecord.holds_header(block):
        return tfrecord.NAME, "snappy"
    if block and (answer := _what_else(block)):
        return f"snappy data that holds {answer}"
    if tfrecord.resembles(head):
        return tfrecord.NAME, None
    return "of no known kind, or damaged at its very start. If it is a damaged shard, say which kind with format="


def _sniff(source: ByteSource) -> tuple[str, str | None] | str:
    """The format and outer compression, or else what the file is."""
    head = bytes(read(source, 0, _HEAD_BYTES))
    for container in CONTAINERS.values():
        if container.sniff(head):
            return container.NAME, None
    if array_record.sniff(head):
        return array_record.NAME, None
    if _is_snappy_stream(head):
        return tfrecord.NAME, "snappy"
    if compression := outer_compression(head):
        inner = _inflated_head(head)
        if inner and (mxnet.sniff(inner) or chunked.sniff(inner)) and not tfrecord.sniff(inner):
            return f"RecordIO inside {compression}. Decompress it first"
        if inner and array_record.sniff(inner) and not tfrecord.sniff(inner):
            return f"ArrayRecord inside {compression}. Decompress it first"
        if inner and not tfrecord.sniff(inner) and (answer := _what_else(inner)):
            return f"{compression} data that holds {answer}"
        if compression == "gzip" or inner is not None:
            return tfrecord.NAME, compression
    return _what_else(head) or _sniff_damaged(source, head)


def is_record_file(source: ByteSource) -> bool:
    head = bytes(read(source, 0, _HEAD_BYTES))
    if array_record.sniff(head) or _is_snappy_stream(head):
        return True
    stream = _inflated_head(head) if outer_compression(head) else None
    return any(data and container.sniff(data) for container in CONTAINERS.values() for data in (head, stream))


def identify(source: ByteSource, format: str, compression: str | None) -> tuple[str, str | None]:
    """The format and outer compression. What the caller said decides only where the bytes do not."""
    found = _sniff(source)
    if not isinstance(found, str):
        return found
    if format == "auto":
        raise RecordError(f"{source.name} is not a TFRecord, RecordIO or ArrayRecord file: it is {found}.")
    is_wrapped = format == tfrecord.NAME and compression in tfrecord.READ_COMPRESSIONS
    return format, compression if is_wrapped else None
