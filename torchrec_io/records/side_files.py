"""Tells shards from the files that other tools leave beside them."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Sequence

from ..errors import RecordError
from ..formats import tfrecord
from ..formats.registry import is_record_file
from ..storage.files import ByteSource, FileInfo, Store, public_url, read

# TF-Agents writes its .spec as a TFRecord file, so its bytes say nothing.
_NEVER_SHARDS = re.compile(
    r"^\.|\.(idx|index|tfindex|rioidx|crc|spec)$|^_(SUCCESS|(started|committed)_\w+)$|_\$folder\$$|^$", re.IGNORECASE
)
_RARELY_SHARDS = re.compile(
    r"\.(txt|md|rst|json|jsonl|csv|tsv|lst|ya?ml|toml|xml|ini|cfg|conf|config|gin|pbtxt|textproto|proto|pb|log"
    r"|md5|sha\d*|dvc|lock|py|sh|ipynb|html|pdf|bin|db|png|jpe?g|gif|svg"
    r"|npy|npz|pkl|pickle|pt|pth|mat|h5|hdf5|labels|names|vocab|schema|meta|metadata|stats)(\.gz)?$"
    r"|^(readme|licen[cs]e|notice|copying|citation|manifest|makefile|property|md5sums|sha\d+sums)(\.|$)"
    r"|^_|:Zone\.Identifier$",
    re.IGNORECASE,
)
# Spark and Beam keep attempts at shards there, which repeat the records of the finished ones.
_SCRATCH_FOLDER = re.compile(r"/(_temporary|_spark_metadata|beam-temp-[^/]*)(?=/)")
_TEXT = rb"[^\0-\x08\x0e-\x1f]*\Z|\xff\xfe|\xfe\xff"
_SIGNATURES = rb"\x93NUMPY|PK\x03\x04|\x80[\x02-\x05]|\x89(HDF|PNG)|\xff\xd8\xff|GIF8|%PDF|MATLAB|SQLite|PAR1|\xd0\xcf"
_EVIDENTLY_OTHER = re.compile(_TEXT + b"|" + _SIGNATURES)
_HEAD_BYTES = 1 << 16


def _name(file: FileInfo) -> str:
    return os.path.basename(file.path)


def _family(file: FileInfo) -> str:
    """The same for val.bin and train.bin, and for _part-2 and _part-3."""
    stem, extension = os.path.splitext(_name(file).removesuffix(".gz"))
    return extension or re.sub(r"\d+", "0", stem)


def _head(source: ByteSource) -> bytes:
    head = bytes(read(source, 0, _HEAD_BYTES))
    try:
        return zlib.decompressobj(31).decompress(head, _HEAD_BYTES) if source.name.endswith(".gz") else head
    except zlib.error:
        return head


def in_scratch_folder(file: FileInfo, pattern: str) -> bool:
    """Unless the pattern names that folder."""
    folders = set(_SCRATCH_FOLDER.findall(public_url(file.path)))
    return bool(folders - set(_SCRATCH_FOLDER.findall(f"{os.path.abspath(pattern)}/")))


def may_be_a_shard(file: FileInfo) -> bool:
    return not _NEVER_SHARDS.search(_name(file))


def shards_among(store: Store, files: Sequence[FileInfo]) -> list[FileInfo]:
    """In the same order. What may be a damaged shard is kept, so that opening it fails, or else refused."""
    files = list(filter(may_be_a_shard, files))
    others = {file for file in files if _RARELY_SHARDS.search(_name(file)) and not is_record_file(store.open(file))}
    shard_families = {_family(file) for file in files if file.size and file not in others}
    for file in sorted(others):
        if _family(file) in shard_families:
            others.remove(file)
        elif not _EVIDENTLY_OTHER.match(head := _head(store.open(file))):
            if tfrecord.resembles(head):
                others.remove(file)
            elif file.path.lower().removesuffix(".gz").endswith(".bin"):  # a name that says nothing
                raise RecordError(
                    f"{file.name} does not start with a record. If it is a damaged shard, fetch it again. "
                    "If it is no shard, use a pattern that leaves it out."
                )
    return [file for file in files if file not in others]
