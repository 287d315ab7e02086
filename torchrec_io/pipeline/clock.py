"""Where the time of a pass goes."""

from __future__ import annotations

import contextlib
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

    def add(self, seconds: Mapping[str, float]) -> None:
        with self._lock:
            self._seconds.update(seconds)

    def read(self) -> dict[str, float]:
        with self._lock:
            return {stage: float(self._seconds[stage]) for stage in (*STAGES, USER_CODE)}

    @contextlib.contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.add({stage: time.perf_counter() - start})
