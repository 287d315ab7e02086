"""The folders of tf.data's `Dataset.save`, which stores each component of an element as a record of its own."""

from __future__ import annotations

import re

from ..errors import RecordError
from ..storage.files import display_name, read_optional
from .shard_set import ShardSet

_SHARD = re.compile(r"(.*)/([^/]+)/(\d+\.shard/\d+\.snapshot|chunk_\d+_\d+_\d+)", re.DOTALL)
# SnapshotMetadataRecord: a hash, the latest run's name, two numbers, and a dtype for each component.
_METADATA = re.compile(rb"(?:\x0a.[\w-]*)?\x12.([\w-]+)(?:[\x18\x20][\x80-\xff]*[\0-\x7f])*\x2a(.)", re.DOTALL)


def refuse_unless_one_tensor_each(shards: ShardSet) -> None:
    store = shards.catalog.store(shards.files[0])
    matches = filter(None, (_SHARD.fullmatch(file.path) for file in shards.files))
    for folder, run in dict.fromkeys(match.group(1, 2) for match in matches):
        stated = _METADATA.match(read_optional(store, f"{folder}/snapshot.metadata") or b"")
        name = display_name(folder)
        if not stated or stated[2] != b"\1":
            raise RecordError(
                f"{name} is from tf.data's Dataset.save, whose records are the components of its elements, and it "
                "does not say that each has only one. Pass tf.data.Dataset.load(folder).as_numpy_iterator(), as "
                "dicts, to convert_samples. For the components one by one, pass features=bytes."
            )
        if (latest := stated[1].decode()) != run:
            raise RecordError(f"{name} was saved more than once. Read only the latest, '{name}/{latest}/*/*'.")
