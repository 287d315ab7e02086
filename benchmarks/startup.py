"""A bucket that nobody has indexed, 30 ms away: python benchmarks/startup.py DATA [TENSORFLOW_PYTHON]

Its shards are links to a few real ones. TensorFlow has no client for a store of our own, so tf.data reads the same
files from the page cache, and three round trips are added: for the metadata, a shard's size and its first bytes.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from remote import Store
from workloads import BATCH, RECORDS, WIDTH, features, make, transform

import torchrec_io as rio

DELAY, SHARDS, RANKS = 0.03, 1024, 4
TF_DATA = """
import glob, random, sys, time, tensorflow as tf
from peers import tf_data
start, files = time.perf_counter(), glob.glob(sys.argv[1] + "/*tfrecord*")
random.shuffle(files)
next(tf_data(files, "photos", "parallel-reads"))
print(time.perf_counter() - start)
"""


def tfds_folder(parent, real_shards, count):
    folder = Path(tempfile.mkdtemp(dir=parent))
    real = rio.RecordDataset(real_shards).shards
    for shard in range(count):
        (folder / f"x-train.tfrecord-{shard:05}-of-{count:05}").symlink_to(real[shard % len(real)].path)
    split = {"name": "train", "shardLengths": [len(real[shard % len(real)].records) for shard in range(count)]}
    (folder / "dataset_info.json").write_text(json.dumps({"name": "x", "splits": [split]}))
    return folder


def first_batch(url, options):
    with tempfile.TemporaryDirectory() as cache:
        crop, start = transform("photos"), time.perf_counter()
        stream = rio.from_tfds(
            url, "train", features=features("photos"), transform=crop, shuffle=True, index_dir=cache, **options
        )
        batches = iter(rio.RecordLoader(stream, BATCH["photos"]))
        next(batches)
        return time.perf_counter() - start


def first_batches(data, scratch, tensorflow_python):
    for count in (SHARDS, 10 * SHARDS):
        store = Store(tfds_folder(scratch, make(data, "photos"), count), DELAY)
        s3 = {"storage_options": {"anon": True, "endpoint_url": store.address}}
        for name, url, options in (("S3", "s3://bucket", s3), ("HTTP", store.address, {})):
            print(f"{count:,} shards over {name}: {median(first_batch(url, options) for _ in range(3)):.2f} s")
        for python in tensorflow_python:
            command = [python, "-c", TF_DATA, store.folder]
            runs = (subprocess.run(command, cwd=Path(__file__).parent, capture_output=True) for _ in range(3))
            print(f"{count:,} shards, tf.data: {median(float(run.stdout) for run in runs) + 3 * DELAY:.2f} s")


def one_rank(url, mode):
    import torch.distributed

    torch.distributed.init_process_group("gloo")
    with tempfile.TemporaryDirectory() as cache:
        options = {"features": features("packed"), "shuffle": True, "index_dir": cache}
        if mode == "TFDS":
            stream = rio.from_tfds(url, "train", **options)
        else:
            pattern = f"{url}/x-train.tfrecord@{SHARDS}"
            stream = rio.IterableRecordDataset(pattern, order="shard" if mode == "shard order" else "auto", **options)
        for _ in rio.RecordLoader(rio.pack(stream, "ids", WIDTH) if mode == "packed" else stream, 256):
            pass
        if not torch.distributed.get_rank():
            kept = sum(path.stat().st_size for path in Path(cache).iterdir())
            print(f"{mode}: a rank keeps {kept / stream.num_records:.1f} bytes a record", end="; ", flush=True)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def first_epochs(data, scratch):
    real = rio.convert_records(make(data, "packed"), f"{scratch}/%02d.rec", records_per_shard=RECORDS["packed"] // 32)
    store = Store(tfds_folder(scratch, real, SHARDS), DELAY)
    size = sum(path.stat().st_size for path in store.folder.glob("*tfrecord*"))
    for mode in ("TFDS", "no metadata", "shard order", "packed"):
        store.bytes.value = store.requests.value = 0
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        subprocess.run([*launcher, f"--nproc-per-node={RANKS}", __file__, store.address, mode], check=True)
        print(f"{RANKS} ranks fetch {store.bytes.value / size:.2f}x the data, in {store.requests.value:,} requests")


if __name__ == "__main__" and "RANK" in os.environ:
    one_rank(*sys.argv[1:])
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        first_batches(sys.argv[1], folder, sys.argv[2:])
        first_epochs(sys.argv[1], folder)
