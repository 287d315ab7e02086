"""Everything measured that is no race against a peer's reader. Linux only.

python benchmarks/properties.py DATA [NAME ...] [--tensorflow-python PATH]
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from statistics import median

import numpy as np
from compare import Contestant, started
from contestant import memory_megabytes
from workloads import BATCH, columns, features, kind_of, make, shard_paths, transform

import torchrec_io as rio
from torchrec_io._util.threads import ordered_map, usable_cores
from torchrec_io.compression.deflate import fast_zlib
from torchrec_io.order.shares import DEFAULT_WINDOW_BYTES, GlobalShare, Order, Placement
from torchrec_io.records.shard_set import ShardSet


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(works, rounds=5):
    """Seconds for each, taken in turns."""
    return list(map(median, zip(*([timed(work) for work in works] for _ in range(rounds)), strict=True)))


def loader_for(source, kind, **options):
    stream = rio.IterableRecordDataset(source, features(kind), transform=transform(kind), shuffle=True, **options)
    return rio.RecordLoader(stream, BATCH[kind])


def epoch_of(loader):
    return lambda: sum(1 for _ in loader)


def in_new_process(*arguments):
    return json.loads(subprocess.check_output([sys.executable, __file__, "--child", *map(str, arguments)]))


def child(source, kind, order):
    """The first batch's delay, an epoch's time, and the peak of private memory."""
    (
        importlib.import_module("torchrec_io.pytorch.datasets.iterable"),
        importlib.import_module("torchrec_io.pytorch.loader.record_loader"),
        transform(kind),
    )
    start = time.perf_counter()
    loader = loader_for(source, kind, order=order)
    next(iter(loader))
    first, memory = time.perf_counter() - start, 0
    for number, _ in enumerate(loader):
        memory = max(memory, memory_megabytes([os.getpid()])) if number % 8 == 0 else memory
    print(json.dumps({"first": first, "epoch": medians([epoch_of(loader)], 3)[0], "memory": memory}))


def cores(options):
    make(options.data, "photos")
    available = sorted(map(str, os.sched_getaffinity(0)))
    with started(
        Contestant("ours", sys.executable, options.data, "photos", ",".join(available[:count])) for count in (1, 2)
    ) as pair:
        for contestant in pair * 3:
            contestant.run(2)
    print(
        f"photos: {pair[0].rate:,.0f} records/s on one core, {pair[1].rate:,.0f} on two: "
        f"{pair[1].rate / pair[0].rate:.2f}x"
    )


def growth(options):
    with tempfile.TemporaryDirectory(dir=options.data) as larger:
        for copy in range(10):
            for path in make(options.data, "table").glob("*.rec"):
                Path(larger, f"{copy}-{path.name}").write_bytes(path.read_bytes())
        for order in ("global", "block"):
            small, large = (in_new_process(source, "table", order) for source in (make(options.data, "table"), larger))
            print(
                f"table x10, {order} order: {large['epoch'] / small['epoch']:.1f}x the time; private memory "
                f"{small['memory']:.0f} to {large['memory']:.0f} MB"
            )


def start(options):
    for workload in ("photos-gzip", "table-gzip", "photos", "table"):
        ShardSet.open(make(options.data, workload))
        print(
            f"{workload}: first batch "
            f"{in_new_process(make(options.data, workload), kind_of(workload), 'auto')['first']:.2f} s after imports"
        )
    command = [sys.executable, "-m", "torchrec_io"]
    runs = [
        lambda words=words: subprocess.run(command + words, capture_output=True, check=True)
        for words in (["--help"], ["head", "-n1", str(make(options.data, "table"))])
    ]
    print("torchrec-io --help: {:.2f} s; head: {:.2f} s".format(*medians(runs)))


def indexing(options):
    def inflate(path):
        inflater = fast_zlib.decompressobj(31)
        with open(path, "rb") as file:
            while block := file.read(1 << 18):
                inflater.decompress(block)

    for workload in ("photos", "table", "tokens", "photos-gzip", "table-gzip"):
        make(options.data, workload)
        paths = shard_paths(options.data, workload)

        def index(paths=paths):
            with tempfile.TemporaryDirectory() as empty:
                ShardSet.open(paths, index_dir=empty)

        def cat(paths=paths):
            subprocess.run(["cat", *paths], stdout=subprocess.DEVNULL, check=True)

        yardstick = (
            (lambda paths=paths: list(ordered_map(inflate, paths, usable_cores()))) if "gzip" in workload else cat
        )
        ours, theirs = medians([index, yardstick])
        print(
            f"{workload}: indexed in {ours:.3f} s, {theirs / ours:.2f}x the speed of "
            f"{'ISA-L on every core' if 'gzip' in workload else 'cat'}"
        )


def formats(options):
    for kind in ("table", "photos"):
        names = [kind, f"{kind}-mxnet", f"{kind}-chunked", f"{kind}-snappy"]
        loaders = [loader_for(make(options.data, name), kind) for name in names]
        shards = loaders[-1].stream._shard_set

        def decompress(shard, shards=shards):
            stream, out = shards.stream(shard), np.empty(4 << 20, np.uint8).data
            for offset in range(0, stream.size, len(out)):
                stream.read_into(offset, out[: stream.size - offset])

        works = [
            *map(epoch_of, loaders),
            lambda decompress=decompress: list(ordered_map(decompress, range(4), usable_cores())),
        ]
        plain, mxnet, chunked, snappy, unpacking = medians(works, 15 if kind == "table" else 3)
        print(
            f"{kind}, time of an epoch against TFRecord: MXNet {mxnet / plain:.2f}x, chunked {chunked / plain:.2f}x, "
            f"snappy chunks {snappy / plain:.2f}x, or {(snappy - unpacking) / plain:.2f}x without decompression"
        )


TENSORFLOW_WRITES = """
import json, sys, time, tensorflow as tf
rows = json.load(sys.stdin)
fields = {float: "float_list", int: "int64_list"}
is_list = {name: type(value) is list for name, value in rows[0].items()}
field_of = {name: fields[type(value[0] if is_list[name] else value)] for name, value in rows[0].items()}
def write():
    start = time.perf_counter()
    with tf.io.TFRecordWriter(sys.argv[1]) as writer:
        for row in rows:
            example = tf.train.Example()
            features = example.features.feature
            for name, value in row.items():
                values = getattr(features[name], field_of[name]).value
                values.extend(value) if is_list[name] else values.append(value)
            writer.write(example.SerializeToString())
    return time.perf_counter() - start
print(len(rows) / sorted(write() for _ in range(3))[1])
"""


def writing(options):
    """TensorFlow gets Python numbers and fills each Example in place, which is its fastest way."""
    import torch

    count, rng = 100_000, np.random.default_rng(0)
    table = columns("table", count)
    numbers = {name: table[name] for name in list(table)[3:23]}
    offsets = np.append(0, rng.integers(1, 40, count).cumsum())
    values = rng.integers(0, 50_000, offsets[-1])
    lists = [part.tolist() for part in np.split(values, offsets[1:-1])]
    ragged = rio.Ragged(torch.from_numpy(values), torch.from_numpy(offsets))

    def as_rows(given):
        listed = (column if isinstance(column, list) else column.tolist() for column in given.values())
        return [dict(zip(given, row, strict=True)) for row in zip(*listed, strict=True)]

    def ours(folder, given):
        with rio.RecordWriter(f"{folder}/ours", overwrite=True, index_dir=folder) as writer:
            if isinstance(given, dict):
                return writer.write_columns(given)
            for row in given:
                writer.write(row)

    narrow = {"label": table["label"], "ids": lists}
    cases = [
        (table, {"table from columns": table}),
        (numbers, {"write of 20 numbers": as_rows(numbers)}),
        (numbers | {"ids": lists}, {"20 columns and Python lists": numbers | {"ids": lists}}),
        (narrow, {"a label and Python lists": narrow, "a label and a Ragged": narrow | {"ids": ragged}}),
    ]
    with tempfile.TemporaryDirectory(dir=options.data) as folder:
        for same_data, forms in cases:
            rows = json.dumps(as_rows({name: column[:20_000] for name, column in same_data.items()}))
            command = [options.tensorflow_python, "-c", TENSORFLOW_WRITES, f"{folder}/theirs"]
            done = subprocess.run(command, input=rows, text=True, capture_output=True)
            for title, given in forms.items():
                rate = count / medians([lambda given=given: ours(folder, given)])[0]
                theirs = "not installed"
                if not done.returncode:
                    theirs = f"{float(done.stdout):,.0f} ({rate / float(done.stdout):.1f}x)"
                print(f"{title}: {rate:,.0f} records/s; tf.io.TFRecordWriter: {theirs}")


def planning(options):
    """The order needs only the record count. Shards come in where a batch is located among 10,000 of them."""
    shard_stops, placement = np.arange(1, 10_001) * 100_000, Placement(700, 1024)
    plain = Order(10**9, 0, True, "pad")
    for name, order in (
        ("global", plain),
        *((f"block, {size:,}-byte records", plain.in_blocks(size, DEFAULT_WINDOW_BYTES)) for size in (650, 100_000)),
    ):
        for when, history in (
            ("start", ()),
            ("resume after 3 world sizes", ((1024, 100_000), (512, 200_000), (1000, 50_000))),
        ):

            def plan(order=order, history=history):
                share = order.share(1, history, placement)
                shard_stops.searchsorted(
                    share.slots(np.arange(4096))[0] if isinstance(share, GlobalShare) else next(share.windows()).indexes
                )

            seconds = timed(plan)
            tracemalloc.start()
            plan()
            print(
                f"10^9 records on 1,024 ranks, {name}, {when}: {seconds * 1000:.1f} ms, "
                f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB"
            )
            tracemalloc.stop()


def mixing(options):
    """ImageNet's size, sorted by class, in 1,024 shards."""
    count, rng = 1_280_000, np.random.default_rng(0)
    order = Order(count, 0, True, "pad")

    def through_buffer(stream, size=10_000):
        held, out = stream[:size].tolist(), []
        for incoming, place in zip(
            stream[size:200_000].tolist(), rng.integers(0, size, 200_000).tolist(), strict=False
        ):
            out.append(held[place])
            held[place] = incoming
        return np.array(out)

    shards = np.arange(count).reshape(1024, -1)[rng.permutation(1024)]
    orders = {
        "full shuffle": order.share(0, (), Placement(0, 1)).slots(np.arange(200_000))[0],
        "10,000-record buffer (1.1 GB), shards shuffled": through_buffer(shards.ravel()),
        "the same, 16 shards interleaved": through_buffer(shards.reshape(-1, 16, 1250).transpose(0, 2, 1).ravel()),
    }
    for budget in (DEFAULT_WINDOW_BYTES, 1 << 30):
        windows = order.in_blocks(110_000, budget).share(0, (), Placement(0, 1)).windows()
        orders[f"block order, {budget >> 20} MiB"] = np.concatenate([window.indexes for window in windows])
    by_shard = order.in_blocks(110_000, DEFAULT_WINDOW_BYTES)._replace(blocks="shard")
    for ranks in (1, 8):
        shares = (by_shard.share(0, (), Placement(rank, ranks)) for rank in range(ranks))
        own = [np.concatenate([one.indexes for one in share.windows(0, np.arange(1025) * 1250)]) for share in shares]
        orders[f"shard order, {ranks} ranks together"] = np.stack(own, axis=1).ravel()
    stored = {"sorted": np.arange(count) // 1280, "unsorted": rng.permutation(count) // 1280}
    for name, indexes in orders.items():
        for storing, labels in stored.items():
            batches = labels[indexes[: 256 * 700]].reshape(-1, 256).tolist()
            print(f"{name}, {storing}: {np.mean([len(set(batch)) for batch in batches]):.0f} classes in a batch of 256")


def amplification(options):
    from torchrec_io.compression import deflate

    inflate, totals = deflate.inflate_range, []

    def counting(stored, used_bits, window, skip, out):
        totals.append((len(stored), skip + len(out)))
        return inflate(stored, used_bits, window, skip, out)

    deflate.inflate_range = counting
    for workload in ("photos-gzip", "table-gzip"):
        loader = loader_for(make(options.data, workload), kind_of(workload))
        totals.clear()
        epoch_of(loader)()
        shards, (fetched, inflated) = loader.stream._shard_set, np.sum(totals, axis=0)
        print(
            f"{workload}: an epoch reads {fetched / sum(file.size for file in shards.files):.2f}x and inflates "
            f"{inflated / shards.stream_bytes:.2f}x the data"
        )
    deflate.inflate_range = inflate


def budget(options):
    with tempfile.TemporaryDirectory(dir=options.data) as folder:
        rio.convert_samples(
            ({"frames": bytes([number]) * 5_000_000} for number in range(200)), f"{folder}/a", compression="gzip"
        )
        stream = rio.IterableRecordDataset(folder, {"frames": rio.Raw("uint8")}, shuffle=True, shuffle_window=64 << 20)
        before, used = (
            memory_megabytes([os.getpid()]),
            [memory_megabytes([os.getpid()]) for _ in rio.RecordLoader(stream, 1)],
        )
    print(
        f"200 episodes of 5 MB, 64 MiB window: memory grows by {max(used[:100]) - before:.0f} MB in the first half, "
        f"{max(used[100:]) - before:.0f} MB in the second"
    )


def remote(options):
    from remote import measure

    measure(
        make(options.data, "photos"), lambda source, **more: epoch_of(loader_for(source, "photos", **more)), medians
    )


MEASURES = {
    m.__name__: m
    for m in (budget, cores, growth, start, indexing, formats, writing, planning, mixing, amplification, remote)
}

if __name__ == "__main__" and sys.argv[1:2] == ["--child"]:
    child(*sys.argv[2:])
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="a folder for the workloads")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MEASURES))
    parser.add_argument("--tensorflow-python", default=sys.executable)
    arguments = parser.parse_args()
    Path(arguments.data).mkdir(parents=True, exist_ok=True)
    for measure_name in arguments.names or MEASURES:
        print(f"\n{measure_name}", flush=True)
        MEASURES[measure_name](arguments)
