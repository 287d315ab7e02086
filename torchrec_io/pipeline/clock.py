"""Where the time of a pass goes."""

from __future__ import annotations

import contextlib
import resource
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping

STAGES = ("plan", "fetch", "decode", "assemble", "deliver")
USER_CODE = "user code"  # the part of assembling that our threads cannot take


class Clock:
    """Adds up seconds by stage, over all threads."""

    def __init__(self) -> None:
        self._seconds: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._disk_reads = 0

    def add(self, seconds: Mapping[str, float]) -> None:
        with self._lock:
            self._seconds.update(seconds)

    def read(self) -> dict[str, float]:
        with self._lock:
            return {stage: float(self._seconds[stage]) for stage in (*STAGES, USER_CODE)}

    def restart(self) -> Clock:
        """Returns a clock that stands at the time so far."""
        stopped = Clock()
        with self._lock:
            stopped._seconds, self._seconds = self._seconds, Counter()
        return stopped

    def disk_was_read(self) -> bool:
        """By this process, since this was last asked."""
        usage = resource.getrusage(resource.RUSAGE_SELF)
        before, self._disk_reads = self._disk_reads, usage.ru_inblock + usage.ru_majflt
        return self._disk_reads != before

    @contextlib.contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.add({stage: time.perf_counter() - start})
