"""Buckets, mixes of many sources, and long documents: python benchmarks/mixes.py DATA [MEASURE ...]"""

import os
import statistics
import sys
import time
import tracemalloc
from itertools import islice
from pathlib import Path

import numpy as np
from contestant import memory_megabytes
from workloads import BATCH, RECORDS, WIDTH, features, make, samples_of, transform

import torchrec_io as rio
from torchrec_io.derived.buckets import Buckets

TOKENS = BATCH["packed"] * WIDTH
EPOCHS = 2  # of the sources, in one of a mix


def seconds_of(loader, passes=7):
    """The median of whole passes, after one to warm up."""
    times = []
    for _ in range(passes + 1):
        start = time.perf_counter()
        for _ in loader:
            pass
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def buckets(data):
    plain, packed = make(data, "packed"), Path(data, "packed-gzip")
    if not packed.exists():
        rio.convert_records(plain, packed / "all.rec", compression="gzip")
    for name, source in (("plain", plain), ("gzip", packed)):
        stream = rio.IterableRecordDataset(source, features("packed"), shuffle=True)
        tokens = int(stream.lengths("ids").sum())
        for limit in ({"max_tokens": TOKENS}, {"max_tokens": 16_384}, {"batch_size": 32}):
            loader = rio.RecordLoader(rio.bucket(stream, length="ids", **limit))
            padding, seconds = 1 - tokens / sum(batch["ids"].values.numel() for batch in loader), seconds_of(loader)
            rows = seconds_of(rio.RecordLoader(rio.pack(stream, "ids", WIDTH), BATCH["packed"]))
            speed = f"{tokens / seconds / 1e6:.0f} M tokens/s, {rows / seconds:.2f} of packed rows"
            print(f"{name}, {limit}: {padding:.1%} padding, {speed}")


def planning(data, count=10**8):
    rng = np.random.default_rng(0)
    lengths = np.concatenate([(rng.lognormal(5.9, 1, 10**6) + 1).astype(np.uint32) for _ in range(count // 10**6)])
    for name, pool_records in (("global", 0), ("block", 14_000)):
        tracemalloc.start()
        start = time.perf_counter()
        Buckets(count, lengths.copy(), None, None, 16_384, 0, pool_records).members(0, np.arange(256))
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"Planning {count:,} records, {name} order: {seconds:.1f} s, {peak / count:.1f} bytes a record")


def many_sources(data):
    """The same 200 shards as one source, and as a source each."""
    for workload in ("table", "tokens", "packed", "photos", "table-gzip"):
        kind, _, compression = workload.partition("-")
        folder, size = Path(data, f"{workload}-200"), BATCH[kind]
        if not folder.exists():
            options = {"records_per_shard": RECORDS[kind] // 200 + 1, "compression": compression or None}
            rio.convert_records(make(data, kind), folder / "%03d.rec", **options)

        def stream(source, kind=kind):
            records = rio.IterableRecordDataset(source, features(kind), shuffle=True, transform=transform(kind))
            return samples_of(records, kind)

        one, streams = stream(folder), [stream(path) for path in sorted(folder.glob("*.rec"))]
        mixed = rio.mix(streams, [own.num_records for own in streams], epoch_size=EPOCHS * one.num_records)
        seconds, peaks = [], []
        for loader in (rio.RecordLoader(one, size), rio.RecordLoader(mixed, size)):
            seconds.append(seconds_of(loader, 5))
            peaks.append(max(memory_megabytes([os.getpid()]) for _ in islice(loader, 0, None, len(loader) // 8)))
        speed = f"{EPOCHS * seconds[0] / seconds[1]:.2f} of one"
        print(f"{len(streams)} sources of {workload}: {speed}, {peaks[1]:.0f} MB against {peaks[0]:.0f}")


def long_documents(data):
    short = rio.IterableRecordDataset(make(data, "packed"), features("packed"), shuffle=True)
    path, rng = Path(data, "long-documents.rec"), np.random.default_rng(0)
    if not path.exists():
        rio.convert_samples(({"ids": (50_000 ** rng.random(2_000_000)).astype(int)} for _ in range(20)), path)
    costs = []
    for stream in (short, rio.IterableRecordDataset(path, features("packed"), shuffle=True)):
        rows = rio.pack(stream, "ids", WIDTH)
        costs.append(seconds_of(rio.RecordLoader(rows, BATCH["packed"])) / rows.num_records)
    print(f"A token of a long document costs {costs[1] / costs[0]:.2f} times one of a short document")


if __name__ == "__main__":
    for measure in (buckets, planning, many_sources, long_documents):
        if measure.__name__ in (sys.argv[2:] or [measure.__name__]):
            measure(sys.argv[1])
