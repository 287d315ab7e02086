"""Whether a loop waits for its loader, at which stage, and what to change."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from ... import _native
from ...pipeline.clock import STAGES, USER_CODE, Clock
from ...pipeline.source import Source

_NOTABLE_WAITING, _NOTABLE_READ_SECONDS = 0.05, 10.0
_NOTABLE_PYTHON_SECONDS, _NOTABLE_PYTHON_SHARE = 0.5, 0.2


@dataclass(frozen=True)
class LoaderStats:
    """What `RecordLoader.stats()` returns. Printed, it names the bottleneck and the fix.

    Args:
        batches: Those handed out.
        samples: In those batches.
        waiting: The share of the pass's time that the caller spent in `next`.
        seconds: Of work in "plan", "fetch", "decode", "assemble" and "deliver", added up over threads and workers.

    Example:
        >>> batches = list(loader)
        >>> print(loader.stats())
        4 batches of 64 samples in all; ...
    """

    batches: int
    samples: int
    waiting: float
    seconds: dict[str, float]
    _verdict: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        stages = ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in self.seconds.items())
        counts = f"{self.batches:,} batches of {self.samples:,} samples in all"
        return f"{counts}; the loop waited {self.waiting:.0%} of its time.\nWork: {stages}.\n{self._verdict}"


class PassMeter:
    def __init__(
        self, sources: Sequence[Source], threads: int, workers: int, clock: Clock, accounts: Sequence[str] = ()
    ) -> None:
        """`accounts` say what is fused, and which step is not."""
        self.accounts = accounts
        self._sources, self._threads, self.workers = sources, threads, workers
        self.clock = clock
        self.batches = self.samples = 0
        self._waited = 0.0
        self._start = time.perf_counter()
        self._asked: float | None = self._start
        self._stop: float | None = None
        self._warm: tuple[float, float] | None = None  # the time, and the user code's seconds, at the first batch

    def asked(self) -> None:
        self._asked = time.perf_counter()

    def answered(self, samples: int) -> float:
        """Returns the time."""
        now = time.perf_counter()
        self.batches, self.samples = self.batches + 1, self.samples + samples
        self._waited, self._asked = self._waited + now - (self._asked or 0.0), None
        return now

    def stop(self) -> None:
        self._stop, self.clock = time.perf_counter(), self.clock.restart()

    def waits_for_user_code(self) -> bool:
        """The time before the first call does not count, since imports and compiling fall in it."""
        now, in_user_code = time.perf_counter(), self.clock.read()[USER_CODE]
        start, before = self._warm = self._warm or (now, in_user_code)
        return in_user_code - before >= max(_NOTABLE_PYTHON_SECONDS, _NOTABLE_PYTHON_SHARE * (now - start))

    def waits_for_random_reads(self) -> bool:
        now = time.perf_counter()
        if now - self._start < _NOTABLE_READ_SECONDS or self._waited_until(now) < (now - self._start) / 2:
            return False
        is_scattered = any(source.options.shuffle and source.order_name == "global" for source in self._sources)
        return is_scattered and self.slowest(self.clock.read()) == "fetch"

    def _waited_until(self, now: float) -> float:
        return self._waited if self._asked is None else self._waited + now - self._asked

    def stats(self) -> LoaderStats:
        now, seconds = self._stop or time.perf_counter(), self.clock.read()
        waiting = min(self._waited_until(now) / max(now - self._start, 1e-9), 1.0)
        by_stage = {stage: seconds[stage] for stage in STAGES}
        by_stage["assemble"] += seconds[USER_CODE]
        if waiting < _NOTABLE_WAITING:
            return LoaderStats(self.batches, self.samples, waiting, by_stage, "The loader keeps up.")
        slowest = self.slowest(seconds)
        stage = "assemble" if slowest == USER_CODE else slowest
        verdict = f"The bottleneck is {stage}: {self._advice(slowest)}"
        verdict = "\n  ".join([verdict, *self.accounts]) if slowest == USER_CODE else verdict
        return LoaderStats(self.batches, self.samples, waiting, by_stage, verdict)

    def slowest(self, seconds: dict[str, float]) -> str:
        hands = dict.fromkeys(("fetch", "decode", "assemble"), self.workers or self._threads or 1)
        hands[USER_CODE] = self.workers or 1
        return max(seconds, key=lambda stage: seconds[stage] / hands.get(stage, 1))

    def _advice(self, stage: str) -> str:
        if stage == USER_CODE and not self.workers:
            return "your Python code runs on the training thread. Pass num_workers= to run it in other processes."
        if stage == USER_CODE:
            return "your Python code. Raise num_workers, or move some of it to the GPU."
        if stage == "fetch":
            return self._fetch_advice()
        if stage != "decode":
            return "the work for each batch. Use larger batches, and features of a fixed shape where you can."
        if _native.records is None:
            return "it runs in Python. Install a C compiler, then torchrec_io again, and unset TORCHREC_IO_NATIVE."
        more = f"num_workers (now {self.workers})" if self.workers else f"num_threads (now {self._threads})"
        return f"give this rank more cores and raise {more}, read fewer features, or store smaller images."

    def _fetch_advice(self) -> str:
        if any(source.records.shards.remote for source in self._sources):
            return "the network. Raise shuffle_window, or turn on the disk cache with TORCHREC_IO_DATA_CACHE_BYTES."
        if not all(source.order.block_records for source in self._sources):
            return 'random reads. Pass order="block" to the stream, which reads long ranges.'
        if any(source.records.has_slow_seeks for source in self._sources):
            return "reading and inflating. Store the shards uncompressed, with `torchrec-io convert`."
        return "the disk. Move the shards to a faster one."


def before_any_pass() -> LoaderStats:
    return LoaderStats(0, 0, 0.0, dict.fromkeys(STAGES, 0.0), "No pass has started.")
