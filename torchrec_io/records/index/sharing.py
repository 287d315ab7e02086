"""The ranks of a job divide a scan, and pass its results through a key-value store that they all reach.

A rank claims a task, does it and posts the result. It waits only for tasks that another has claimed, and takes over
from one that falls silent. So any of the ranks can do it, at any time, with no barrier.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from ..._util.threads import call_later, ordered_map, pause

Result = TypeVar("Result")

SILENCE_SECONDS = 10.0
_BEAT_SECONDS, _FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 1.0, 0.01, 0.5
_KEPT_SECONDS = 120  # a post that some rank has not taken waits this long
_PIECE_BYTES, _MOST_POSTED_BYTES = 4 << 20, 1 << 30  # the store is rank 0's memory


class Task(Protocol[Result]):
    @property
    def name(self) -> list[Any]:
        """JSON data, which is the same on ranks that want the same."""

    def find(self) -> Result | None:
        """If this machine has it already."""

    def make(self, *, wait: bool) -> Result | None:
        """None if another process of this machine is at it, and it is not to wait."""

    def pack(self, result: Result) -> list[bytes]: ...
    def unpack(self, contents: list[bytes]) -> Result | None: ...


class RankGroup(NamedTuple):
    store: Any  # with the methods of torch.distributed's. They raise RuntimeError once it is gone.
    rank: int
    world_size: int


_group_finders: list[Callable[[], RankGroup | None]] = []
find_groups_with = _group_finders.append


def _current_group() -> RankGroup | None:
    return next(filter(None, (find() for find in _group_finders)), None)


def _peek(group: RankGroup, key: str) -> bytes:
    """Empty if it is not set, where `get` would block."""
    return group.store.compare_set(key, "", "")


def _pieces(key: str, sizes: Sequence[int]) -> list[list[str]]:
    return [[f"{key}/{at}/{start}" for start in range(0, size, _PIECE_BYTES)] for at, size in enumerate(sizes)]


def _delete(group: RankGroup, key: str) -> None:
    if (status := _peek(group, key)).startswith(b"[") and group.store.delete_key(key):
        sizes = json.loads(status)
        group.store.add("posted", -sum(sizes))
        for name in (f"{key}/taken", *(name for names in _pieces(key, sizes) for name in names)):
            group.store.delete_key(name)
    elif not status:
        group.store.delete_key(key)


def _delete_all(keys: Sequence[str]) -> None:
    with contextlib.suppress(RuntimeError):
        for key in keys if (group := _current_group()) else ():
            _delete(group, key)  # type: ignore[arg-type]


class _Board:
    """A task's key holds nothing, the rank that has claimed it, or the sizes of its posted result."""

    def __init__(self, group: RankGroup) -> None:
        self._group, self._store, self._own_claim = group, group.store, str(group.rank)
        self._heard: dict[bytes, tuple[int, float]] = {}  # each rank's last heartbeat, and when it was first seen
        self.posts: deque[str] = deque()

    @contextlib.contextmanager
    def attended(self) -> Iterator[None]:
        def beat() -> None:
            with contextlib.suppress(RuntimeError):
                while not has_left.wait(_BEAT_SECONDS):
                    self._store.add(f"alive/{self._own_claim}", 1)

        has_left, heart = threading.Event(), threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        finally:
            has_left.set()
            heart.join()
            call_later(_KEPT_SECONDS, lambda: _delete_all(self.posts))

    def make_room(self, kept: int) -> None:
        """A rank that is this far behind does these tasks again."""
        with contextlib.suppress(RuntimeError):
            while len(self.posts) > kept and self._store.add("posted", 0) > _MOST_POSTED_BYTES:
                _delete(self._group, self.posts.popleft())

    def result_of(self, task: Task[Result]) -> Result | None:
        """None where this rank must do it unaided."""
        key = hashlib.sha256(json.dumps(task.name).encode()).hexdigest()[:32]
        try:
            sizes = self._claim_or_await(key)
            if sizes is not None:
                return self._receive(task, key, sizes)
        except RuntimeError:
            return None
        try:
            result = task.make(wait=True)
            assert result is not None
            with contextlib.suppress(RuntimeError):
                self._post(key, task.pack(result))
            return result
        finally:
            with contextlib.suppress(RuntimeError):  # after a failure, so that the others meet it too
                self._store.compare_set(key, self._own_claim, "")

    def _claim_or_await(self, key: str) -> list[int] | None:
        expected, seconds = b"", _FIRST_POLL_SECONDS
        while (status := self._store.compare_set(key, expected, self._own_claim)) != self._own_claim.encode():
            if status.startswith(b"["):
                return json.loads(status)
            expected = status if status != expected and self._is_silent(status) else b""
            pause(0 if expected else seconds)
            seconds = min(2 * seconds, _LONGEST_POLL_SECONDS)
        return None

    def _is_silent(self, rank: bytes) -> bool:
        beats, now = self._store.add(f"alive/{rank.decode()}", 0), time.monotonic()
        if self._heard.get(rank, (None,))[0] != beats:
            self._heard[rank] = beats, now
        return now - self._heard[rank][1] > SILENCE_SECONDS

    def _post(self, key: str, contents: list[bytes]) -> None:
        sizes = list(map(len, contents))
        for names, content in zip(_pieces(key, sizes), contents, strict=True):
            for piece, name in enumerate(names):
                self._store.set(name, content[piece * _PIECE_BYTES : (piece + 1) * _PIECE_BYTES])
        self._store.add("posted", sum(sizes))
        self._store.set(key, json.dumps(sizes))
        self.posts.append(key)

    def _receive(self, task: Task[Result], key: str, sizes: list[int]) -> Result | None:
        if (result := task.find()) is None:  # else its maker has the same cache folder
            contents = [b"".join(_peek(self._group, name) for name in names) for names in _pieces(key, sizes)]
            result = task.unpack(contents) if list(map(len, contents)) == sizes else None
        if self._store.add(f"{key}/taken", 1) >= self._group.world_size - 1:
            _delete(self._group, key)
        return result


def do_together(tasks: Sequence[Task[Result]], threads: int, *, alone: bool = False) -> list[Result]:
    results = list(ordered_map(lambda task: task.find(), tasks, threads))

    def fill(places: Sequence[int], work: Callable[[Task[Result]], Result | None]) -> None:
        places = [place for place in places if results[place] is None]
        for place, result in zip(places, ordered_map(work, map(tasks.__getitem__, places), threads), strict=True):
            results[place] = result

    everything = range(len(tasks))
    if None in results and not alone and (group := _current_group()):
        # In stretches that all ranks go through alike, so that few posts wait at a time.
        board, stretch = _Board(group), group.world_size * threads
        with board.attended():
            for places in (everything[start : start + stretch] for start in everything[::stretch]):
                board.make_room(kept=2 * threads)
                fill(places[group.rank :: group.world_size], board.result_of)
                middle = len(places) * group.rank // group.world_size
                fill([*places[middle:], *places[:middle]], board.result_of)
    # First those that no other process of this machine is at, and then the rest.
    fill(everything, lambda task: task.make(wait=False))
    fill(everything, lambda task: task.make(wait=True))
    return [result for result in results if result is not None]
