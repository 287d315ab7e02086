"""Each peer at its best known settings. Where it lacks an operation, it gets the nearest one that is no more work."""

import io
import os
import tempfile
from pathlib import Path

from recipes import MEAN, STD, VIEWS, recipe
from workloads import BUCKETS, DENSE, RECIPES, SAMPLES, SPARSE, WIDTH, batch_of, kind_of

CORES = len(os.sched_getaffinity(0))
SHAPES = {  # each stored feature's type and shape
    "photos": {"image": ("string", []), "label": ("int64", [])},
    "table": dict.fromkeys(DENSE, ("float32", [])) | dict.fromkeys([*SPARSE, "label"], ("int64", [])),
    "floats": {"x": ("float32", [784]), "label": ("int64", [])},
    "tokens": {"ids": ("int64", [512])},
}
BYTE_MEAN, BYTE_STD = [255 * value for value in MEAN], [255 * value for value in STD]


def endless(loader):
    while True:
        yield from loader


def tf_steps(tf, payloads, batch_size):
    """As robot pipelines do: windows are cut and shuffled while still encoded. It does not antialias."""
    specs = {"steps/observation/image": tf.io.RaggedFeature(tf.string), "steps/action": tf.io.RaggedFeature(tf.float32)}

    def windows(payload):
        parsed = tf.io.parse_single_example(payload, specs)
        frames, actions = parsed["steps/observation/image"], tf.reshape(parsed["steps/action"], (-1, 7))
        last = tf.size(frames) - 1
        now = tf.range(last + 1)[:, None]
        return tf.gather(frames, tf.maximum(now + [-1, 0], 0)), tf.gather(actions, tf.minimum(now + tf.range(8), last))  # noqa: RUF005

    def decode(frames, actions):
        pixels = tf.stack([tf.io.decode_jpeg(frame, 3) for frame in tf.unstack(frames, 2)])
        return tf.cast(tf.image.resize(pixels, (224, 224)), tf.uint8), actions

    return payloads.map(windows, CORES).unbatch().shuffle(10_000).map(decode, CORES).batch(batch_size)


def tf_packed(tf, payloads, batch_size):
    """It makes no segment ids, which is in its favour."""

    def end_to_end(documents):
        ids = tf.io.parse_example(documents, {"ids": tf.io.RaggedFeature(tf.int64)})["ids"]
        return ids.flat_values, tf.ragged.range(ids.row_lengths()).flat_values

    tokens = payloads.shuffle(10_000).batch(256).map(end_to_end, CORES).rebatch(batch_size * WIDTH, drop_remainder=True)
    return tokens.map(lambda ids, positions: (tf.reshape(ids, (-1, WIDTH)), tf.reshape(positions, (-1, WIDTH))))


def tf_strings(tf, payloads, batch_size):
    specs = dict.fromkeys(DENSE, tf.io.FixedLenFeature([], tf.float32)) | {"label": tf.io.FixedLenFeature([], tf.int64)}
    specs |= dict.fromkeys(SPARSE, tf.io.FixedLenFeature([], tf.string, ""))

    def parse(batch):
        parsed = tf.io.parse_example(batch, specs)
        dense, words = (tf.stack([parsed[name] for name in names], axis=1) for names in (DENSE, SPARSE))
        return dense, tf.strings.to_hash_bucket_fast(words, BUCKETS), parsed["label"]

    return payloads.shuffle(10_000).batch(batch_size).map(parse, CORES)


def tf_data(files, workload, variant):
    kind, gzip = kind_of(workload), workload.endswith("gzip")
    import tensorflow as tf

    payloads = tf.data.TFRecordDataset(files, "GZIP" * gzip, num_parallel_reads=CORES if variant else None).repeat()
    if kind in SAMPLES:
        pipeline = {"steps": tf_steps, "packed": tf_packed, "strings": tf_strings}[kind]
        return iter(pipeline(tf, payloads, batch_of(workload)).prefetch(2))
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
        if workload == "normalize":
            resized = tf.image.resize(tf.image.random_flip_left_right(pixels), [224, 224])
            return (resized - BYTE_MEAN) / BYTE_STD, parsed["label"]
        return tf.image.random_flip_left_right(tf.cast(tf.image.resize(pixels, [224, 224]), tf.uint8)), parsed["label"]

    if kind == "photos":
        return iter(payloads.shuffle(512).map(crop_and_flip, CORES).batch(batch_of(workload)).prefetch(2))
    return iter(
        payloads.shuffle(10_000)
        .batch(batch_of(workload))
        .map(lambda batch: tf.io.parse_example(batch, specs), CORES)
        .prefetch(2)
    )


def dali_images(jpegs, workload):
    from nvidia.dali import fn, types
    from nvidia.dali.auto_aug.rand_augment import rand_augment

    def to_floats(images):
        return fn.crop_mirror_normalize(images, mean=BYTE_MEAN, std=BYTE_STD, mirror=fn.random.coin_flip())

    def happens(probability):
        return fn.random.coin_flip(probability=probability, dtype=types.BOOL)

    def between(low, high):
        return fn.random.uniform(range=(low, high))

    def view(images, side, area, blur):
        images = fn.random_resized_crop(images, size=side, random_area=area, interp_type=types.INTERP_CUBIC)
        if happens(0.8):
            light = {"brightness": between(0.6, 1.4), "contrast": between(0.6, 1.4)}
            images = fn.color_twist(images, saturation=between(0.8, 1.2), hue=between(-36.0, 36.0), **light)
        if happens(0.2):
            images = fn.saturation(images, saturation=0.0)
        if happens(blur):
            images = fn.gaussian_blur(images, window_size=9, sigma=between(0.1, 2.0))
        return to_floats(images)

    if workload == "multicrop":
        whole = fn.decoders.image(jpegs, device="cpu")
        return [view(whole, *settings[:3]) for settings in VIEWS]
    crops = fn.decoders.image_random_crop(jpegs, device="cpu", random_area=[0.08, 1])
    interpolation = types.INTERP_CUBIC if workload == "timm" else types.INTERP_LINEAR
    crops = fn.resize(crops, size=[224, 224], interp_type=interpolation)
    if workload in ("randaugment", "timm"):
        count = 1 if workload == "timm" else 2  # timm skips each of its two operations half the time
        crops = rand_augment(crops, n=count, m=9, shape=(224, 224))
    return [to_floats(crops) if workload in RECIPES else fn.flip(crops, horizontal=fn.random.coin_flip())]


def dali_indexes(files, folder):
    indexes = [f"{folder}/{number}" for number in range(len(files))]
    for file, index in zip(files, indexes, strict=True):
        data, at, lines = Path(file).read_bytes(), 0, []
        while at < len(data):
            lines.append(f"{at} {(size := int.from_bytes(data[at : at + 8], 'little') + 16)}\n")
            at += size
        Path(index).write_text("".join(lines))
    return indexes


def dali(files, workload, variant):
    kind = kind_of(workload)
    from nvidia.dali import fn, pipeline_def, tfrecord

    defaults = {"string": "", "int64": 0, "float32": 0.0}
    specs = {
        name: tfrecord.FixedLenFeature(
            shape or ([] if dtype == "string" else [1]), getattr(tfrecord, dtype), defaults[dtype]
        )
        for name, (dtype, shape) in SHAPES[kind].items()
    }
    with tempfile.TemporaryDirectory() as folder:
        indexes = dali_indexes(files, folder)
        has_choices = workload in ("randaugment", "timm", "multicrop")

        @pipeline_def(batch_size=batch_of(workload), num_threads=CORES, device_id=None, enable_conditionals=has_choices)
        def graph():
            outputs = dict(fn.readers.tfrecord(path=files, index_path=indexes, features=specs, random_shuffle=True))
            images = dali_images(outputs.pop("image"), workload) if kind == "photos" else []
            return (*images, *outputs.values())

        pipeline = graph()
        pipeline.build()
        while True:
            outputs = pipeline.run()
            # Images are not copied out, which is in DALI's favour.
            yield outputs if kind == "photos" else [output.as_array() for output in outputs]


def tfrecord_loader(files, workload, decode, collate=None):
    from tfrecord.torch.dataset import TFRecordDataset
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    compression = "gzip" if workload.endswith("gzip") else None
    options = {"shuffle_queue_size": 512, "compression_type": compression, "transform": decode}

    class FilesByWorker(IterableDataset):
        def __iter__(self):
            for file in endless(files[get_worker_info().id :: CORES]):
                yield from TFRecordDataset(file, None, **options)

    return iter(DataLoader(FilesByWorker(), batch_of(workload), num_workers=min(CORES, len(files)), collate_fn=collate))


def tfrecord_package(files, workload, variant):
    from PIL import Image
    from torchvision.transforms import v2

    steps = recipe(workload)

    def decode(sample):
        image = Image.open(io.BytesIO(sample["image"])).convert("RGB")
        if workload == "multicrop":
            return [view(image) for view in steps], sample["label"]
        return steps(image) if workload in RECIPES else v2.functional.pil_to_tensor(steps(image)), sample["label"]

    return tfrecord_loader(files, workload, decode if kind_of(workload) == "photos" else None)
