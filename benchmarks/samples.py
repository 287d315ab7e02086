"""Memory, padding and planning time of steps and packed rows: python benchmarks/samples.py DATA"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from contestant import memory_megabytes
from workloads import BATCH, WIDTH, features, make, samples_of, shard_paths

import torchrec_io as rio
from torchrec_io.order.packing import BestFit, EndToEnd
from torchrec_io.records.index.array_file import read_array_file, write_array_file

DOCUMENTS = 10**8


def peak_of_steps(source):
    stream = rio.IterableRecordDataset(source, features("steps"), shuffle=True)
    loader = rio.RecordLoader(samples_of(stream, "steps"), BATCH["steps"])
    peak = max(memory_megabytes([os.getpid()]) for _ in loader)
    print(f"An epoch of {loader.stream.num_records:,} steps: {peak:.0f} MB of private memory")


def steps_memory(data):
    make(data, "steps")
    with tempfile.TemporaryDirectory(dir=data) as folder:
        for copy in range(10):
            for path in shard_paths(data, "steps"):
                shutil.copy(path, f"{folder}/{copy}-{Path(path).name}")
        for pattern in ("0-*", "*"):
            subprocess.run([sys.executable, __file__, "--peak", f"{folder}/{pattern}"], check=True)


def padding(data):
    stream = rio.IterableRecordDataset(make(data, "packed"), features("packed"), shuffle=True)
    for split in (True, False):
        loader = rio.RecordLoader(rio.pack(stream, "ids", WIDTH, split=split), BATCH["packed"])
        start = time.perf_counter()
        tokens = sum(np.count_nonzero(batch["segment_ids"].numpy()) for batch in loader)
        rows, seconds = loader.stream.num_records, time.perf_counter() - start
        print(f"split={split}: {1 - tokens / rows / WIDTH:.3%} padding, {rows / seconds:,.0f} rows/s")


def planning(data):
    """From a cached table of lengths to a first batch's segments. Resuming does the same work."""
    rng = np.random.default_rng(0)
    parts = (np.minimum(rng.lognormal(5.9, 1, 10**6), 20_000) + 1 for _ in range(DOCUMENTS // 10**6))
    with tempfile.TemporaryDirectory(dir=data) as folder:
        write_array_file(Path(folder, "table"), {}, {"counts": ("uint32", parts)})
        for split in (True, False):
            tracemalloc.start()
            start, counts = time.perf_counter(), read_array_file(Path(folder, "table"))[1]["counts"]

            def lengths(where, counts=counts):
                return counts[where].astype(np.int64)

            tokens = sum(int(lengths(slice(at, at + 10**6)).sum()) for at in range(0, DOCUMENTS, 10**6))
            rows = rng.integers(0, tokens // WIDTH, 512)
            if split:
                EndToEnd(lengths, DOCUMENTS, WIDTH, 1, scattered=True).segments(rows)
            else:
                BestFit(lengths, DOCUMENTS, WIDTH).segments(rows, 1)
            seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"Planning {DOCUMENTS:,} documents, split={split}: {seconds:.1f} s, {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1] == "--peak":
        peak_of_steps(sys.argv[2])
    else:
        for measure in (padding, planning, steps_memory):
            measure(sys.argv[1])
