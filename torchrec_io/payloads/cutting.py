"""Finds the bytes of each step of a feature inside an Example, and makes an Example of such a piece again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Array, Buffer, offsets_of, runs_of
from .._util.wire import NotDelimitedError, encoded_field, fields_between
from ..errors import plural
from ..formats.container import Content
from .messages import BadPayloadError
from .serializing import serialize_example
from .stored import Key, Kind, describe_record, kind_of, stored_features

_FIRST, _SECOND = 0x0A, 0x12  # the tags of a message's first two fields
_LENGTH_BYTES = 5  # a header writes each length in this many, so that all pieces get one of the same size


class Cut(NamedTuple):
    """How one stored feature falls into pieces. A feature list has one for each step."""

    key: Key
    kind: Kind
    unit: int = 0  # the values of a step; 0 keeps an ordinary feature whole
    is_optional: bool = False  # where it is absent, it has no steps
    lengths: str | None = None  # a feature that says how many units each step has
    row_bytes: int = 0  # of each step, where the strings are an array's bytes
    may_end_short: bool = False  # its last piece

    @property
    def has_steps(self) -> bool:
        return self.key.sequence or bool(self.unit)


class _UnusualError(Exception):
    """The encoding may be valid, but no common writer makes it."""


def _features_in(data: memoryview) -> dict[Key, tuple[int, int]]:
    places = {}
    for tag, *whole_map in fields_between(data, 0, len(data)):
        for entry_tag, *entry in fields_between(data, *whole_map):
            parts = list(fields_between(data, *entry))
            if tag not in (_FIRST, _SECOND) or entry_tag != _FIRST or [part[0] for part in parts] != [_FIRST, _SECOND]:
                raise _UnusualError
            name = str(data[parts[0][1] : parts[0][2]], "utf-8", "surrogateescape")
            places[Key(name, tag == _SECOND)] = parts[1][1:]
    return places


def _only_field(data: memoryview, start: int, stop: int, tag: int) -> tuple[int, int]:
    """An empty message counts as an empty field."""
    found = list(fields_between(data, start, stop)) or [(tag, stop, stop)]
    if len(found) > 1 or found[0][0] != tag:
        raise _UnusualError
    return found[0][1:]


def _value_edges(data: memoryview, start: int, stop: int, kind: Kind) -> Array:
    """Where each value of a Feature starts, and where the last one stops."""
    start, stop = _only_field(data, start, stop, kind << 3 | 2)
    if kind == Kind.BYTES:
        items = list(fields_between(data, start, stop))
        if any(tag != _FIRST for tag, _, _ in items):
            raise _UnusualError
        return np.array([start, *(end for _, _, end in items)])
    start, stop = _only_field(data, start, stop, _FIRST)
    if kind == Kind.FLOAT:
        edges = np.arange(start, stop + 1, 4)
    else:
        edges = start + np.append(0, np.flatnonzero(np.frombuffer(data[start:stop], np.uint8) < 0x80) + 1)
    if edges[-1] != stop:
        raise _UnusualError
    return edges


def _rows(data: memoryview, place: tuple[int, int], cut: Cut) -> Array:
    strings = np.array(list(fields_between(data, *_only_field(data, *place, _FIRST))), np.int64).reshape(-1, 3)
    starts, sizes = strings[:, 1], strings[:, 2] - strings[:, 1]
    if (strings[:, 0] != _FIRST).any() or (len(sizes) > 1 and cut.row_bytes > 1 and (sizes == 1).all()):
        raise _UnusualError
    if cut.may_end_short and len(sizes) > 1:
        raise _UnusualError
    if (sizes % cut.row_bytes).any() and not cut.may_end_short:
        problem = f"{cut.key.name!r} has {sizes.sum():,} bytes, which do not fall into steps of {cut.row_bytes:,}"
        raise BadPayloadError(f"{problem}. Correct its shape")
    counts = -(-sizes // cut.row_bytes)
    rows = starts.repeat(counts) + runs_of(np.zeros_like(counts), counts) * cut.row_bytes
    return np.stack([rows, np.minimum(rows + cut.row_bytes, (starts + sizes).repeat(counts))], axis=1)


def _pieces(data: memoryview, places: Mapping[Key, tuple[int, int]], cut: Cut) -> Array:
    if cut.key not in places:
        if cut.has_steps and not cut.is_optional:
            advice = "Correct its key or sequence=, or select() other records"
            holdings = describe_record(stored_features(data, Content.EXAMPLE))
            raise BadPayloadError(f"no feature {cut.key.name!r}. {advice}.\n{holdings}")
        return np.zeros((0, 2), np.int64)
    if cut.key.sequence:
        steps = np.array(list(fields_between(data, *places[cut.key])), np.int64).reshape(-1, 3)
        if (steps[:, 0] != _FIRST).any():
            raise _UnusualError
        return steps[:, 1:]
    if not cut.unit:
        return np.array([places[cut.key]])
    if cut.row_bytes:
        return _rows(data, places[cut.key], cut)
    edges = _value_edges(data, *places[cut.key], cut.kind)
    count = len(edges) - 1
    if cut.may_end_short:
        borders = np.append(np.arange(0, count, cut.unit), count)
    elif cut.lengths is None:
        borders = np.arange(0, count + 1, cut.unit)
    else:
        lengths = stored_features(data, Content.EXAMPLE).get(Key(cut.lengths))
        borders = offsets_of(lengths if isinstance(lengths, np.ndarray) else []) * cut.unit
    if borders[-1] != count or (np.diff(borders) < 0).any():
        problem = f"{cut.key.name!r} has {plural(count, 'value')}, which do not fall into steps of {cut.unit:,}"
        raise BadPayloadError(f"{problem}. Correct its shape")
    return np.stack([edges[borders[:-1]], edges[borders[1:]]], axis=1)


def _rewritten(features: Mapping[Key, Any], cuts: Sequence[Cut]) -> bytes:
    """The wanted features, as common writers encode them."""
    for cut in cuts:
        if cut.unit and (values := features.get(cut.key)) is not None and kind_of(values) != cut.kind:
            kinds = f"{kind_of(values).name.lower()} values, not {cut.kind.name.lower()}"
            raise BadPayloadError(f"{cut.key.name!r} holds {kinds}. Correct its spec")
    keys = features.keys() & {key for cut in cuts for key in (cut.key, Key(cut.lengths or ""))}
    wanted = {key: features[key] for key in keys}
    for cut in cuts:
        if cut.row_bytes and isinstance(strings := wanted.get(cut.key), list):
            wanted[cut.key] = [b"".join(strings)]
    return serialize_example(wanted, "surrogateescape")


def cut_up(payload: memoryview, content: int, cuts: Sequence[Cut]) -> tuple[Buffer, list[Array]]:
    """The payload, or a rewritten copy; and for each cut, the start and stop of each piece in it."""
    if content != Content.EXAMPLE:
        raise BadPayloadError("it is no Example or SequenceExample, so it has no steps. Write it as one")
    try:
        places = _features_in(payload)
        return payload, [_pieces(payload, places, cut) for cut in cuts]
    except (_UnusualError, NotDelimitedError):
        copy = memoryview(_rewritten(stored_features(payload, content), cuts))
    places = _features_in(copy)
    return copy, [_pieces(copy, places, cut) for cut in cuts]


def headers_for(cut: Cut, name: str, sizes: Array) -> Array:
    """For each piece, the bytes that make it an Example with the ordinary feature `name`."""
    inner = [] if not cut.unit else [cut.kind << 3 | 2] + [_FIRST] * (cut.kind != Kind.BYTES or cut.row_bytes > 0)
    key = encoded_field(1, name.encode(errors="surrogateescape"))
    openings = [bytes([_FIRST]), bytes([_FIRST]), key + bytes([_SECOND]), *(bytes([tag]) for tag in inner)]
    template = b"".join(opening + b"\x80" * (_LENGTH_BYTES - 1) + b"\0" for opening in openings)
    ends = np.cumsum([len(opening) + _LENGTH_BYTES for opening in openings])
    lengths = sizes[:, None] + (len(template) - ends)
    digits = np.arange(_LENGTH_BYTES)
    headers = np.tile(np.frombuffer(template, np.uint8), (len(sizes), 1))
    headers[:, ends[:, None] - _LENGTH_BYTES + digits] |= (lengths[..., None] >> 7 * digits & 0x7F).astype(np.uint8)
    return headers
