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

from workloads import BATCH, DENSE, RECORDS, SPARSE, features, kind_of, shard_paths, transform

CORES = len(os.sched_getaffinity(0))
SHAPES = {  # each stored feature's type and shape
    "photos": {"image": ("string", []), "label": ("int64", [])},
    "table": dict.fromkeys(DENSE, ("float32", [])) | dict.fromkeys([*SPARSE, "label"], ("int64", [])),
    "floats": {"x": ("float32", [784]), "label": ("int64", [])},
    "tokens": {"ids": ("int64", [512])},
}


def endless(loader, set_epoch=lambda epoch: None):
    for epoch in range(10**9):
        set_epoch(epoch)
        yield from loader


def ours(files, workload, variant):
    from torch.utils.data import DataLoader

    import torchrec_io as rio

    kind = kind_of(workload)
    workers = {"batch_size": BATCH[kind], "num_workers": CORES, "persistent_workers": True}
    if variant == "map-style":
        dataset = rio.RecordDataset(files, features(kind), transform=transform(kind))
        return endless(DataLoader(dataset, shuffle=True, **workers))

    def stream_of(files):
        options = {"shuffle": True, "batch_size": BATCH[kind], "order": "block" if variant == "block" else "auto"}
        return rio.IterableRecordDataset(files, features(kind), transform=transform(kind), **options)

    if workload.endswith("mixed"):
        stream = rio.mix([stream_of(files[:3]), stream_of(files[3:])], [3, 1], epoch_size=RECORDS[kind])
    else:
        stream = stream_of(files)
    if variant == "iterable":
        return endless(DataLoader(stream, **workers), stream.set_epoch)
    return endless(rio.RecordLoader(stream, BATCH[kind]))


def tf_data(files, workload, variant):
    kind, gzip = kind_of(workload), workload.endswith("gzip")
    import tensorflow as tf

    specs = {name: tf.io.FixedLenFeature(shape, dtype) for name, (dtype, shape) in SHAPES[kind].items()}

    def crop_and_flip(payload):
        """Decodes only the crop, and does not antialias: both are in tf.data's favour."""
        parsed = tf.io.parse_single_example(payload, specs)
        box = {"area_range": (0.08, 1), "aspect_ratio_range": (3 / 4, 4 / 3), "use_image_if_no_bounding_boxes": True}
        shape = tf.io.extract_jpeg_shape(parsed["image"])
        corner, extent, _ = tf.image.sample_distorted_bounding_box(
            shape, tf.zeros((1, 0, 4)), min_object_covered=0, **box
        )
        pixels = tf.io.decode_and_crop_jpeg(parsed["image"], [corner[0], corner[1], extent[0], extent[1]], 3)
        return tf.image.random_flip_left_right(tf.cast(tf.image.resize(pixels, [224, 224]), tf.uint8)), parsed["label"]

    payloads = tf.data.TFRecordDataset(files, "GZIP" * gzip, num_parallel_reads=CORES if variant else None).repeat()
    if kind == "photos":
        return iter(payloads.shuffle(512).map(crop_and_flip, CORES).batch(BATCH[kind]).prefetch(2))
    return iter(
        payloads.shuffle(10_000)
        .batch(BATCH[kind])
        .map(lambda batch: tf.io.parse_example(batch, specs), CORES)
        .prefetch(2)
    )


def dali(files, workload, variant):
    kind = kind_of(workload)
    from nvidia.dali import Pipeline, fn, tfrecord

    defaults = {"string": "", "int64": 0, "float32": 0.0}
    specs = {
        name: tfrecord.FixedLenFeature(
            shape or ([] if dtype == "string" else [1]), getattr(tfrecord, dtype), defaults[dtype]
        )
        for name, (dtype, shape) in SHAPES[kind].items()
    }
    with tempfile.TemporaryDirectory() as folder:
        indexes = [f"{folder}/{number}" for number in range(len(files))]
        for file, index in zip(files, indexes, strict=True):
            data, at, lines = Path(file).read_bytes(), 0, []
            while at < len(data):
                lines.append(f"{at} {(size := int.from_bytes(data[at : at + 8], 'little') + 16)}\n")
                at += size
            Path(index).write_text("".join(lines))
            del data
        with Pipeline(BATCH[kind], CORES, device_id=None) as pipeline:
            outputs = dict(fn.readers.tfrecord(path=files, index_path=indexes, features=specs, random_shuffle=True))
            if kind == "photos":
                crops = fn.decoders.image_random_crop(outputs["image"], device="cpu", random_area=[0.08, 1])
                outputs["image"] = fn.flip(fn.resize(crops, size=[224, 224]), horizontal=fn.random.coin_flip())
            pipeline.set_outputs(*outputs.values())
        pipeline.build()
        while True:
            yield [output.as_array() for output in pipeline.run()]


def tfrecord_package(files, workload, variant):
    kind, gzip = kind_of(workload), workload.endswith("gzip")
    import io

    from PIL import Image
    from tfrecord.torch.dataset import TFRecordDataset
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info
    from torchvision.transforms import v2

    steps = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    options = {"shuffle_queue_size": 512, "compression_type": "gzip" if gzip else None}
    if kind == "photos":
        options["transform"] = lambda sample: (
            steps(Image.open(io.BytesIO(sample["image"])).convert("RGB")),
            sample["label"],
        )

    class FilesByWorker(IterableDataset):
        def __iter__(self):
            for file in endless(files[get_worker_info().id :: CORES]):
                yield from TFRecordDataset(file, None, **options)

    return iter(DataLoader(FilesByWorker(), BATCH[kind], num_workers=min(CORES, len(files))))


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
    batches = READERS[reader](shard_paths(data, workload), workload, variant)
    gc.collect()  # or the one full collection that the imports leave due would fall in a turn
    print("ready", flush=True)
    for line in sys.stdin:
        if line.strip() == "epoch":
            start, count = time.perf_counter(), RECORDS[kind] // BATCH[kind]
            for _ in range(count):
                next(batches)
            print(json.dumps({"rate": RECORDS[kind] / (time.perf_counter() - start)}), flush=True)
            continue
        if line.startswith("gil"):
            print(json.dumps({"gil": gil_share(batches, float(line.split()[1]))}), flush=True)
            continue
        memory = 0
        for _ in range(4):  # also drains what was prefetched while the others ran
            count_for(batches, 0.25)
            memory = max(memory, memory_megabytes(family()))
        cpu = cpu_seconds(pids := family())
        count, elapsed = count_for(batches, float(line))
        records = count * BATCH[kind]
        print(
            json.dumps({"rate": records / elapsed, "cpu": (cpu_seconds(pids) - cpu) / records, "memory": memory}),
            flush=True,
        )


if __name__ == "__main__":
    main()
