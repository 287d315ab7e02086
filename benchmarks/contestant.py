"""One reader on one workload, in a process of its own: python contestant.py NAME DATA WORKLOAD

It builds its pipeline and says "ready". For each line "SECONDS" on its input it then runs that long and prints its
rate. The peers' environments need nothing of torchrec_io.
"""

import ctypes
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from media_peers import MEDIA_READERS
from peers import CORES, dali, endless, tf_data, tfrecord_package
from workloads import MEDIA, RECORDS, batch_of, features, kind_of, samples_of, shard_paths, transform


def ours(files, workload, variant):
    from torch.utils.data import DataLoader

    import torchrec_io as rio

    kind = kind_of(workload)
    workers = {"batch_size": batch_of(workload), "num_workers": CORES}
    if variant == "map-style":
        dataset = rio.RecordDataset(files, features(workload), transform=transform(workload))
        return endless(DataLoader(samples_of(dataset, workload), shuffle=True, **workers))

    if variant == "image-alone":
        alone = rio.IterableRecordDataset(files, {"image": rio.Image()}, transform=transform(workload), shuffle=True)
        return endless(rio.RecordLoader(alone, batch_of(workload)))

    def stream_of(files):
        options = {"shuffle": True, "order": "block" if variant == "block" else "auto"}
        return rio.IterableRecordDataset(files, features(workload), transform=transform(workload), **options)

    if workload.endswith("mixed"):
        stream = rio.mix([stream_of(files[:3]), stream_of(files[3:])], [3, 1], epoch_size=RECORDS[kind])
    else:
        stream = samples_of(stream_of(files), workload)
    if variant == "iterable":
        return endless(DataLoader(stream, **workers))
    if variant == "no-workers":
        return endless(DataLoader(stream, batch_of(workload)))
    return endless(rio.RecordLoader(stream, batch_of(workload)))


READERS = {"ours": ours, "baseline": ours, "tf.data": tf_data, "DALI": dali, "tfrecord": tfrecord_package}


def family():
    children = (path.read_text().split() for path in Path("/proc/self/task").glob("*/children"))
    return [os.getpid(), *(int(pid) for pids in children for pid in pids)]


def cpu_seconds(pids):
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(stat[11]) + int(stat[12]) for stat in fields) / os.sysconf("SC_CLK_TCK")


def memory_megabytes(pids):
    """Anonymous and shared memory, with pages that processes share counted once. Mapped files are the page cache's."""
    lines = (line.split() for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line[1]) for line in lines if line[0] in ("Pss_Anon:", "Pss_Shmem:")) / 1024


def count_for(batches, seconds):
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        next(batches)
        count += 1
    return count, elapsed


def waiting_share(batches, step_seconds):
    """Of the time of a loop whose step sleeps that long."""
    for _ in range(3):
        next(batches)
        time.sleep(step_seconds)
    start, waited = time.perf_counter(), 0
    while time.perf_counter() - start < 10:
        asked = time.perf_counter()
        next(batches)
        waited += time.perf_counter() - asked
        time.sleep(step_seconds)
    return waited / (time.perf_counter() - start)


def gil_share(batches, seconds):
    """Of this process's CPU time."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("gil.c"), "-o", f"{folder}/gil"], check=True)
        sampler = ctypes.CDLL(f"{folder}/gil")
    sampler.tick_every(1000)
    count_for(batches, seconds)
    sampler.tick_every(0)
    held, ticks = (ctypes.c_long.in_dll(sampler, name).value for name in ("held_ticks", "all_ticks"))
    return held / max(ticks, 1)


def main():
    name, data, workload = sys.argv[1:]
    (reader, _, variant), kind = name.partition(" "), kind_of(workload)
    readers = READERS | MEDIA_READERS if workload in MEDIA else READERS
    batches = readers[reader](shard_paths(data, workload), workload, variant)
    gc.collect()  # or the one full collection that the imports leave due would fall in a turn
    print("ready", flush=True)
    for line in sys.stdin:
        if line.strip() == "epoch":
            start, count = time.perf_counter(), RECORDS[kind] // batch_of(workload)
            for _ in range(count):
                next(batches)
            print(json.dumps({"rate": RECORDS[kind] / (time.perf_counter() - start)}), flush=True)
            continue
        if line.startswith("gil"):
            print(json.dumps({"gil": gil_share(batches, float(line.split()[1]))}), flush=True)
            continue
        if line.startswith("step"):
            print(json.dumps({"waiting": waiting_share(batches, float(line.split()[1]))}), flush=True)
            continue
        memory = 0
        for _ in range(4):  # also drains what was prefetched while the others ran
            count_for(batches, 0.25)
            memory = max(memory, memory_megabytes(family()))
        cpu = cpu_seconds(pids := family())
        count, elapsed = count_for(batches, float(line))
        records = count * batch_of(workload)
        print(
            json.dumps({"rate": records / elapsed, "cpu": (cpu_seconds(pids) - cpu) / records, "memory": memory}),
            flush=True,
        )


if __name__ == "__main__":
    main()
