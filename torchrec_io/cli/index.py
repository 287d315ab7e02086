"""`torchrec-io index`"""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path

from ..errors import RecordError, plural
from ..records.index.text_index import dali_lines
from ..records.shard_set import ShardSet
from ..storage.cache import write_like
from ..storage.files import public_url
from .launch import rank_and_size
from .opening import find


def _export_for_dali(shards: ShardSet, folder: Path) -> None:
    names = [os.path.basename(public_url(file.path)) + ".idx" for file in shards.files]
    for file, facts in zip(shards.files, shards.facts, strict=True):
        if facts.format != "tfrecord" or facts.compression:
            raise RecordError(
                f"{file.name} is not an uncompressed TFRecord file, which is all that DALI's index can describe."
            )
    if len(set(names)) < len(names):
        raise RecordError("Two shards have the same name, and so would their indexes. Export one folder at a time.")
    folder.mkdir(parents=True, exist_ok=True)
    for file, name in zip(shards.files, names, strict=True):
        write_like(file, folder / name, dali_lines(shards.catalog.index(file).offsets()))


def run(options: Namespace) -> None:
    files, catalog = find(options)
    (rank, size), all_files = rank_and_size(), len(files)
    if not (files := files[rank::size]):
        return print(f"Rank {rank} of {size} has no shards to index.")
    shards = ShardSet(files, catalog)
    if options.dali:
        _export_for_dali(shards, Path(options.dali))
    for file in files if options.beside else ():
        catalog.index(file)
        catalog.publish_beside(file)
    share = f" of {all_files}, as rank {rank} of {size}" if size > 1 else ""
    print(f"Indexed {plural(shards.num_records, 'record')} in {plural(len(files), 'shard')}{share}.")
