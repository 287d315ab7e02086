"""Opens the shards that a command names."""

from __future__ import annotations

import os
from argparse import Namespace

from ..records.index.catalog import Catalog
from ..records.patterns import find_shards
from ..records.shard_set import ShardSet
from ..storage.files import FileInfo


def find(options: Namespace, any_splits: bool = True) -> tuple[list[FileInfo], Catalog]:
    """A shell has already expanded `train/*`, so its files are treated here as that pattern's would be."""
    expanded = len(options.source) > 1 and all(map(os.path.isfile, options.source))
    files = find_shards(options.source, options.storage_options, any_splits=any_splits, from_a_shell=expanded)
    return files, Catalog.at(options.index_dir, options.storage_options)


def open_shards(options: Namespace) -> ShardSet:
    return ShardSet(*find(options), hide_bookkeeping=True)
