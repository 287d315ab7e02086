"""A loader's saved position, as JSON data. docs/development.md has the format."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from ..errors import RecordError
from .mixing import MixPlace, SourcePlace
from .shares import History, Order, records_seen

_FORMAT, _VERSION = "torchrec_io.loader_state", 2
_CHECKED_FIELDS = ("format", "version", "epoch", "history", "sources", "mix", "mix_place", "stream", "done", "place")
_DAMAGED = "This state is damaged: {}. Use an earlier checkpoint."
_LARGEST_WORLD, _LARGEST_COUNT, _LONGEST_HISTORY = 1 << 20, 1 << 48, 10_000


class StateError(RecordError, ValueError):
    """A saved state does not fit this loader.

    Example:
        >>> try:
        ...     rio.RecordLoader(rio.IterableRecordDataset("val/*"), 8).load_state_dict(loader.state_dict())
        ... except rio.StateError as error:
        ...     print(type(error).__name__)
        StateError
    """


class Cursor(NamedTuple):
    epoch: int
    history: History
    orders: tuple[Order, ...]  # one for each source
    place: MixPlace | None = None


class SourceIdentity(NamedTuple):
    fingerprint: str
    order_was_chosen: bool
    window_was_chosen: bool
    remainder_was_chosen: bool
    marks: Mapping[str, list[str]]  # as `Records.marks` gives them


def source_fields(order: Order, identity: SourceIdentity) -> dict[str, Any]:
    return {
        "records": order.size,
        "data": identity.fingerprint,
        "marks": dict(identity.marks),
        "seed": order.seed,
        "shuffle": order.shuffle,
        "remainder": order.remainder,
        "order": order.name,
        "block_records": order.block_records,
        "window_records": order.window_records,
    } | ({"dealt": True} if order.blocks == "dealt" else {})


def _checksum(state: Mapping[str, Any]) -> str:
    fields = json.dumps({name: state[name] for name in _CHECKED_FIELDS if name in state}, sort_keys=True, default=dict)
    return hashlib.sha256(fields.encode()).hexdigest()[:16]


def with_checksum(state: dict[str, Any]) -> dict[str, Any]:
    return state | {"checksum": _checksum(state)}


def check_checksum(state: Mapping[str, Any], version: Any) -> None:
    if (version != 1 or "checksum" in state) and state.get("checksum") != _checksum(state):
        raise StateError(_DAMAGED.format("it fails its checksum"))


def save_state(cursor: Cursor, identities: Sequence[SourceIdentity], mix: Mapping[str, Any] | None) -> dict[str, Any]:
    state = {
        "format": _FORMAT,
        "version": _VERSION,
        "epoch": cursor.epoch,
        "history": [list(stretch) for stretch in cursor.history],
        "sources": [source_fields(*pair) for pair in zip(cursor.orders, identities, strict=True)],
        "mix": mix and dict(mix),
    }
    if place := cursor.place:
        lists = {"dealt": list(map(list, place.dealt)), "absent": list(map(json.loads, place.absent))}
        state["mix_place"] = place._asdict() | lists | {"sources": list(map(place_fields, place.sources))}
    return with_checksum(state)


def place_fields(place: SourcePlace) -> dict[str, Any]:
    return place._asdict() | {"history": [[ranks, int(ranks * taken)] for ranks, taken in place.history]}


def load_source_place(saved: Mapping[str, Any]) -> SourcePlace:
    history = tuple((ranks, Fraction(samples, ranks)) for ranks, samples in _stretches(saved["history"]))
    return SourcePlace(**saved)._replace(history=history)


def load_mix_place(saved: Mapping[str, Any]) -> MixPlace:
    sources, absent = tuple(map(load_source_place, saved["sources"])), tuple(map(json.dumps, saved["absent"]))
    return MixPlace(**saved)._replace(sources=sources, dealt=_stretches(saved["dealt"]), absent=absent)


def _stretches(saved: Any) -> tuple[tuple[int, int], ...]:
    whole(len(saved), 0, _LONGEST_HISTORY)
    return tuple((whole(world, 1, _LARGEST_WORLD), whole(count, 1, _LARGEST_COUNT)) for world, count in saved)


def whole(value: Any, lowest: int, highest: int) -> int:
    if type(value) is not int or not lowest <= value <= highest:
        raise TypeError
    return value


def refusal(difference: str) -> StateError:
    return StateError(
        f"This state was saved {difference}. Make the stream as it was then, "
        "or start a new epoch with set_epoch() instead of loading the state."
    )


def saved_order(saved: Mapping[str, Any]) -> Order:
    size, block, window = (whole(saved[name], 0, 1 << 62) for name in ("records", "block_records", "window_records"))
    blocks = "shard" if saved["order"] == "shard" else "dealt" if saved.get("dealt") else ""
    return Order(size, saved["seed"], saved["shuffle"], saved["remainder"], block, window, blocks=blocks)


def load_order(saved: Mapping[str, Any], order: Order, identity: SourceIdentity) -> Order:
    ours = source_fields(order, identity)
    if saved["records"] != order.size:
        raise refusal(f"for other data: {saved['records']!r} records, and these files have {order.size}")
    if saved["data"] != identity.fingerprint:
        raise refusal("for other data: other files, the same files in another order, or another selection")
    for subject, marks in saved.get("marks", {}).items():
        if marks and identity.marks.get(subject) and set(marks).isdisjoint(identity.marks[subject]):
            raise refusal(f"for other data: the same shards, with other {subject}")
    if saved["remainder"] in ("pad", "auto") and not identity.remainder_was_chosen:  # it goes on as it was saved
        order, ours["remainder"] = order._replace(remainder=saved["remainder"]), saved["remainder"]
    for setting in ("seed", "shuffle", "remainder", *["order"] * identity.order_was_chosen):
        if saved[setting] != ours[setting]:
            raise refusal(f"with {setting}={saved[setting]!r}, and this stream has {setting}={ours[setting]!r}")
    if saved["order"] == "global":
        return order._replace(block_records=0, window_records=0, blocks="")
    if identity.window_was_chosen and order.shuffle and order.window_records not in (0, saved["window_records"]):
        raise refusal("with another shuffle_window")
    block, window = (whole(saved[name], 1, 1 << 40) for name in ("block_records", "window_records"))
    return order._replace(block_records=block, window_records=window, blocks=saved_order(saved).blocks)


def _check_position(cursor: Cursor, mix: Mapping[str, Any] | None, batch_size: int) -> None:
    """For version 1, which has no checksum. Under block order it counts a short last batch in full."""
    size, slack = mix["epoch_size"] if mix else cursor.orders[0].size, 0
    if size is not None and cursor.history and any(order.block_records for order in cursor.orders):
        slack = max(size, batch_size * sum(world_size for world_size, _ in cursor.history)) + cursor.history[-1][0]
    if size is not None and records_seen(cursor.history) > size + slack:
        raise StateError(_DAMAGED.format(f"its position is past the {size:,} samples of an epoch"))


def load_state(state: Any, fit: Callable[[Mapping[str, Any], int, History], Cursor], batch_size: int) -> Cursor:
    """`fit` makes the cursor, from the state with its epoch and history."""
    if not isinstance(state, Mapping) or state.get("format") != _FORMAT:
        raise StateError("This is not a RecordLoader's state. Pass what RecordLoader.state_dict() returned.")
    if (version := state.get("version")) not in (1, _VERSION):
        raise StateError(f"This state has version {version!r}, from a newer torchrec_io. Upgrade to load it.")
    try:
        check_checksum(state, version)
        if version == 1 and "mix_place" in state:
            raise TypeError
        cursor = fit(state, whole(state["epoch"], 0, 1 << 62), _stretches(state["history"]))
    except StateError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise StateError(_DAMAGED.format("a field is missing or out of range")) from None
    if version == 1:
        _check_position(cursor, state["mix"], batch_size)
    return cursor
