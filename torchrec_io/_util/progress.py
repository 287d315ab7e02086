"""A progress bar that appears only when work takes long."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

_QUIET_SECONDS = 2.0


class CancelledError(Exception):
    """Ends the threads of work whose caller has gone, as after Ctrl-C."""


class Progress:
    def __init__(self, title: str, total: int | None, unit: str = "B") -> None:
        self._options = {"desc": title, "total": total, "unit": unit}
        self._done = 0
        self._show_at = time.monotonic() + _QUIET_SECONDS
        self._bar: Any = None
        self._closed = False
        self._lock = threading.Lock()

    def advance(self, amount: int) -> None:
        with self._lock:
            if self._closed:
                raise CancelledError
            self._done += amount
            if self._bar is not None:
                self._bar.update(amount)
            elif time.monotonic() >= self._show_at:
                from tqdm import tqdm

                interval = 0.1 if sys.stderr.isatty() else 30  # a log file keeps every update
                self._bar = tqdm(initial=self._done, unit_scale=True, mininterval=interval, **self._options)  # type: ignore[call-overload]

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._closed = True
            if self._bar is not None:
                self._bar.close()
