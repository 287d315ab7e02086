"""`torchrec-io head`"""

from __future__ import annotations

import base64
import json
import math
import sys
from argparse import Namespace
from typing import Any

import numpy as np

from ..features.judging import records_of
from ..features.schema import as_stored
from ..inspection.survey import content_of
from ..records.shard_set import ShardSet
from .opening import find

_SHORT_BYTES = 48
_SHORT_LIST, _SHOWN_ITEMS = 16, 8


def _as_json(value: Any, full: bool, shorten: bool) -> Any:
    if isinstance(value, np.ndarray):
        value = value.ravel()
    if shorten and not isinstance(value, bytes) and len(value) > _SHORT_LIST:
        return [*_as_json(value[:_SHOWN_ITEMS], full, shorten), f"... {len(value) - _SHOWN_ITEMS:,} more"]
    if isinstance(value, list):
        return [_as_json(item, full, shorten) for item in value]
    if isinstance(value, np.ndarray):
        if value.dtype.kind != "f":
            return value.tolist()
        # Through text, so that float32's 0.1 stays 0.1. JSON has no NaN or infinity, so those stay text.
        return [number if math.isfinite(number := float(text)) else text for text in map(str, value)]
    if (content := content_of(value)) in ("text", "empty"):
        return value.decode()
    whole = {"base64": base64.b64encode(value).decode()} if full or len(value) <= _SHORT_BYTES else {}
    return {"type": content, "bytes": len(value), **whole}


def run(options: Namespace) -> None:
    (files, catalog), left = find(options), options.count
    shorten = sys.stdout.isatty() and not options.full  # a pipe or a file gets every value
    for file in files:  # one at a time: the first records must not wait for an index of every shard
        if not left:
            break
        shard = ShardSet([file], catalog, hide_bookkeeping=True, allow_damage=True)
        for _, payload, features in records_of(shard, range(min(left, shard.num_records))):
            record = {"payload": bytes(payload)} if features is None else as_stored(features)
            shown = {name: _as_json(value, options.full, shorten) for name, value in record.items()}
            print(json.dumps(shown).replace("\x7f", "\\u007f"))
            left -= 1
