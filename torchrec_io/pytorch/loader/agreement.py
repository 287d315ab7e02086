"""Ranks that differ in data, seed, order or epoch would lose some records and repeat others, so the job stops.

Each rank posts its passes to the process group's store, and reads rank 0's; rank 0 reads rank 1's. There is no
collective, so a rank may make a pass alone, or be ahead of the others.
"""

from __future__ import annotations

import json
import time
from collections import deque
from typing import Any, NamedTuple

from ...errors import RecordError
from ..adapters.group import current_group
from ..adapters.internals import collectives_so_far

_KEPT_PASSES, _PATIENCE_SECONDS, _POLL_SECONDS = 32, 5.0, 0.05
_ADVICE = {
    "records": "Give every rank all the shards and the same selection",
    "data": "Give every rank all the shards, in the same order, and the same selection",
    "seed": "Give every rank the same seed: each gets its own share and its own augmentation from it",
    "epoch": "Make the same passes on every rank, or call set_epoch on all of them",
    "position": "Load the state on every rank",
}


class _Post(NamedTuple):
    stream: int | None  # how many were made before it, if that tells which it is on another rank
    settings: dict[str, Any]
    place: dict[str, Any]
    collectives: int  # before it started


_posts: deque[_Post] = deque(maxlen=_KEPT_PASSES)


class Agreement:
    """Of one pass. `state` is where it starts."""

    def __init__(self, stream: int | None, state: dict[str, Any]) -> None:
        group = current_group()
        assert group
        self._rank, self._other = group.rank, int(not group.rank)
        names = ("records", "data", "seed", "shuffle", "order", "window_records", "remainder")
        settings = {name: [source[name] for source in state["sources"]] for name in names} | {"mix": state["mix"]}
        position = [state["history"], state["mix_place"]] if state["mix"] else state["history"]
        self._own = _Post(stream, settings, {"epoch": state["epoch"], "position": position}, collectives_so_far())
        _posts.append(self._own)
        group.store.set(f"passes/{self._rank}", json.dumps(list(_posts)))

    def check(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while conflict := (group := current_group()) and self._conflict(group.store):
            if time.monotonic() > deadline:
                raise self._error(conflict)
            time.sleep(_POLL_SECONDS)  # the other rank may be about to start this very pass

    def _may_be_this_stream(self, post: _Post) -> bool:
        has_its_number = post.stream is not None and post.stream == self._own.stream
        return has_its_number or post.settings["data"] == self._own.settings["data"]

    def _conflict(self, store: Any) -> _Post | None:
        own, key = self._own, f"passes/{self._other}"
        theirs = [_Post(*post) for post in json.loads(store.get(key))] if store.check([key]) else []
        alike = [post for post in theirs if post.settings == own.settings]
        made_here = [(post.settings, post.place) for post in _posts]
        unmatched = [post for post in theirs if (post.settings, post.place) not in made_here]
        if not alike:
            return next(filter(self._may_be_this_stream, unmatched), None)
        if own.place not in [post.place for post in alike]:
            may_be_forgotten = _KEPT_PASSES in (len(theirs), len(_posts))
            return None if may_be_forgotten else next((post for post in alike if post in unmatched), None)
        # They take their steps together, and the other rank had left this epoch before the first.
        has_moved_on = alike[-1].place != own.place and alike[-1].collectives <= own.collectives < collectives_so_far()
        return alike[-1] if has_moved_on and "exact" not in own.settings["remainder"] else None

    def _error(self, other: _Post) -> RecordError:
        ours, theirs = self._own.settings | self._own.place, other.settings | other.place
        name = next(name for name in ours if ours[name] != theirs[name])
        return RecordError(
            f"The ranks differ in {name}: rank {self._rank} has {ours[name]}, and rank {self._other} has "
            f"{theirs[name]}. They would lose some records and repeat others. "
            f"{_ADVICE.get(name, 'Give every rank the same')}. If each is meant to read its own stream whole, pass "
            "rank=0, world_size=1."
        )
