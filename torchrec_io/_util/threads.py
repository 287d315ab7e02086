"""How many threads this process may use, and a bounded parallel map."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Generic, TypeVar

from .progress import CancelledError

Item = TypeVar("Item")
Result = TypeVar("Result")

REMOTE_THREADS = 48  # they wait on the network, so the cores do not limit them
_POLL_SECONDS = 0.1
_MOST_WORK_THREADS = 64
_own = threading.local()
_exiting = threading.Event()
# Python joins the pools' threads before it runs `atexit`. This private hook is the one that comes earlier.
threading._register_atexit(_exiting.set)  # type: ignore[attr-defined]


def allowed_cores(pid: int = 0) -> int:
    """Those that a process may run on; by default, this one."""
    try:
        return len(os.sched_getaffinity(pid))
    except (AttributeError, OSError):
        return os.cpu_count() or 1


def core_quota() -> int | None:
    """A container's, for all its processes together."""
    with contextlib.suppress(OSError, ValueError):  # "max" means none
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    return None


def usable_cores() -> int:
    return min(allowed_cores(), core_quota() or allowed_cores())


class Pool(ThreadPoolExecutor):
    """Threads whose `pause` ends when they are shut down, so that Ctrl-C does not wait for retries."""

    def __init__(self, threads: int, name: str) -> None:
        self._stopping = threading.Event()
        events = (self._stopping, *getattr(_own, "stopping", (_exiting,)))  # also those of the pool that made this one
        super().__init__(threads, name, setattr, (_own, "stopping", events))

    def stop(self, *, wait: bool = True) -> None:
        self._stopping.set()
        self.shutdown(wait, cancel_futures=True)


def call_later(seconds: float, call: Callable[[], None]) -> None:
    """Unless Python exits first. A daemon thread would abort the process if it were inside C++ code at that time."""

    def run() -> None:
        if not _exiting.wait(seconds):
            call()

    threading.Thread(target=run, name="torchrec_io-later").start()


def _raise_if_stopped() -> None:
    if any(event.is_set() for event in getattr(_own, "stopping", ())):
        raise CancelledError


def pause(seconds: float) -> None:
    """Raises CancelledError in a thread whose result is no longer wanted."""
    end = time.monotonic() + seconds
    _raise_if_stopped()
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_SECONDS))
        _raise_if_stopped()


def unless_stopped(call: Callable[[], Result]) -> Result:
    """For a call that may stall. Once its result is no longer wanted, it is left behind on a thread of its own."""
    if not hasattr(_own, "stopping"):
        return call()
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    _raise_if_stopped()
    threading.Thread(target=run, name="torchrec_io-request", daemon=True).start()
    while not wait([outcome], _POLL_SECONDS).done:
        _raise_if_stopped()
    return outcome.result()


def awaited(future: Future[Result]) -> Result:
    """In short waits, since a Ctrl-C that the system hands to another thread does not end a long one."""
    while not future.done():
        wait([future], _POLL_SECONDS)
    return future.result()


def ordered_map(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `map`, on threads, with at most two items a thread under way."""
    items = iter(items)
    first = list(itertools.islice(items, 2 * threads if threads > 1 else 0))
    if len(first) <= 1:
        yield from map(work, itertools.chain(first, items))
        return
    pool = Pool(threads, "torchrec_io")
    try:
        pending = deque(pool.submit(work, item) for item in first)
        del first
        while pending:
            result = awaited(pending.popleft())
            pending.extend(pool.submit(work, item) for item in itertools.islice(items, 1))
            yield result
    finally:
        pool.stop()


def for_each(work: Callable[[Item], object], items: Iterable[Item], threads: int) -> None:
    for _ in ordered_map(work, items, threads):
        pass


def in_slices(work: Callable[[slice], None], count: int, threads: int) -> None:
    """Shares `range(count)` out over threads."""
    parts = min(threads, count)
    for_each(work, (slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)), parts)


class OrderedWork(Generic[Result]):
    """Runs calls on all cores, and hands their results to `use` in order, on the thread that submits them."""

    def __init__(self, use: Callable[[Result], None]) -> None:
        self._use, self._threads = use, min(usable_cores(), _MOST_WORK_THREADS)
        self._pool = ThreadPoolExecutor(self._threads, "torchrec_io")  # its threads start on use, and end with it
        self._pending: deque[Future[Result]] = deque()

    def submit(self, work: Callable[[], Result]) -> None:
        try:
            self._pending.append(self._pool.submit(work))
        except RuntimeError:  # Python is shutting down, and starts no more threads
            self.finish()
            self._use(work())
        while self._pending and (self._pending[0].done() or len(self._pending) > 2 * self._threads):
            self._use(self._pending.popleft().result())

    def finish(self) -> None:
        while self._pending:
            self._use(self._pending.popleft().result())
        self._pool.shutdown()
