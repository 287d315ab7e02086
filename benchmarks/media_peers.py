"""The peers on detection, segmentation and speech.

tf.data and DALI change colours after they resize, on fewer pixels, and tf.data does not antialias. Neither shuffles
channels or retries a crop as often as torchvision. All of that is in their favour.
"""

import io
import random
import tempfile

from peers import BYTE_MEAN, BYTE_STD, CORES, dali_indexes, tfrecord_loader
from recipes import recipe
from workloads import CLIP, RATE, batch_of


def tf_detection(tf, payload):
    specs = {"boxes": tf.io.RaggedFeature(tf.float32), "labels": tf.io.RaggedFeature(tf.int64)}
    parsed = tf.io.parse_single_example(payload, specs | {"image": tf.io.FixedLenFeature([], tf.string)})
    pixels, boxes = (
        tf.io.decode_jpeg(parsed["image"], 3),
        tf.gather(tf.reshape(parsed["boxes"], (-1, 4)), [1, 0, 3, 2], axis=1),
    )

    def happens():
        return tf.random.uniform([]) < 0.5

    if happens():
        size = tf.cast(tf.shape(pixels)[:2], tf.float32)
        canvas = tf.cast(size * tf.random.uniform([], 1, 4), tf.int32)
        corner = tf.cast((tf.cast(canvas, tf.float32) - size) * tf.random.uniform([2]), tf.int32)
        pixels = tf.image.pad_to_bounding_box(pixels, corner[0], corner[1], canvas[0], canvas[1])
        boxes += tf.cast(tf.tile(corner, [2]), tf.float32)
    fractions = boxes / tf.cast(tf.tile(tf.shape(pixels)[:2], [2]), tf.float32)
    corner, extent, _ = tf.image.sample_distorted_bounding_box(
        tf.shape(pixels), tf.clip_by_value(fractions, 0, 1)[None], area_range=(0.09, 1), aspect_ratio_range=(0.5, 2)
    )
    pixels = tf.image.resize(tf.slice(pixels, corner, extent), (320, 320))
    boxes = (boxes - tf.cast(tf.tile(corner[:2], [2]), tf.float32)) / tf.cast(tf.tile(extent[:2], [2]), tf.float32)
    if happens():
        pixels, boxes = tf.reverse(pixels, [1]), tf.gather(boxes, [0, 3, 2, 1], axis=1) * [1, -1, 1, -1] + [0, 1, 0, 1]
    if happens():
        pixels *= tf.random.uniform([], 0.875, 1.125)
    if happens():
        pixels = tf.image.random_contrast(pixels, 0.5, 1.5)
    if happens():
        pixels = tf.image.random_saturation(pixels, 0.5, 1.5)
    if happens():
        pixels = tf.image.random_hue(pixels, 0.05)
    boxes = tf.clip_by_value(boxes, 0, 1) * 320
    kept = tf.reduce_all(boxes[:, 2:] - boxes[:, :2] >= 1, axis=1)
    return (pixels - BYTE_MEAN) / BYTE_STD, boxes[kept], parsed["labels"][kept]


def tf_segmentation(tf, payload):
    parsed = tf.io.parse_single_example(payload, dict.fromkeys(["image", "mask"], tf.io.FixedLenFeature([], tf.string)))
    pixels, mask = tf.io.decode_jpeg(parsed["image"], 3), tf.io.decode_png(parsed["mask"], 1)
    stored = tf.shape(pixels)[:2]
    size = stored * tf.random.uniform([], 188, 750, tf.int32) // tf.reduce_min(stored)
    corner = tf.cast(tf.cast(tf.maximum(size - 352, 0), tf.float32) * tf.random.uniform([2]), tf.int32)
    is_flipped = tf.random.uniform([]) < 0.5

    def moved(planes, method, fill):
        cut = tf.image.resize(planes, size, method)[corner[0] : corner[0] + 352, corner[1] : corner[1] + 352]
        missing = 352 - tf.shape(cut)
        padded = tf.pad(cut, [[0, missing[0]], [0, missing[1]], [0, 0]], constant_values=fill)
        return tf.reverse(padded, [1]) if is_flipped else padded

    return (moved(pixels, "bilinear", 0.0) - BYTE_MEAN) / BYTE_STD, moved(mask, "nearest", 255)


def tf_data(files, workload, variant):
    import tensorflow as tf

    payloads = tf.data.TFRecordDataset(files).repeat().shuffle(512)
    if workload == "detection":
        samples = payloads.map(lambda payload: tf_detection(tf, payload), CORES)
        return iter(samples.padded_batch(batch_of(workload)).prefetch(2))
    return iter(payloads.map(lambda payload: tf_segmentation(tf, payload), CORES).batch(batch_of(workload)).prefetch(2))


def dali_detection(stored):
    from nvidia.dali import fn, types

    def between(low, high):
        return fn.random.uniform(range=(low, high))

    boxes = fn.reshape(stored["boxes"], shape=[-1, 4]) / fn.stack(500.0, 375.0, 500.0, 375.0)
    zoom, left, top = 1 + fn.random.coin_flip() * between(0, 3), between(0, 1), between(0, 1)
    boxes = fn.bbox_paste(boxes, ratio=zoom, paste_x=left, paste_y=top, ltrb=True)
    overlaps = {"thresholds": [0, 0.1, 0.3, 0.5, 0.7, 0.9], "num_attempts": 1, "bbox_layout": "xyXY"}
    corner, extent, boxes, labels = fn.random_bbox_crop(
        boxes, fn.cast(stored["labels"], dtype=types.INT32), aspect_ratio=[0.5, 2], scaling=[0.3, 1], **overlaps
    )
    corner, flip = corner * zoom - fn.stack(left, top) * (zoom - 1), fn.random.coin_flip()
    pixels = fn.slice(
        fn.decoders.image(stored["image"], device="cpu"), corner, extent * zoom, out_of_bounds_policy="pad"
    )
    light = {"brightness": between(0.875, 1.125), "contrast": between(0.5, 1.5)}
    pixels = fn.color_twist(
        fn.resize(pixels, size=[320, 320]), saturation=between(0.5, 1.5), hue=between(-18, 18), **light
    )
    pixels = fn.crop_mirror_normalize(pixels, mean=BYTE_MEAN, std=BYTE_STD, mirror=flip)
    return pixels, fn.bb_flip(boxes, ltrb=True, horizontal=flip), labels


def dali_segmentation(stored):
    from nvidia.dali import fn, types

    side = fn.random.uniform(range=(188, 750))
    window = {"crop_pos_x": fn.random.uniform(range=(0, 1)), "crop_pos_y": fn.random.uniform(range=(0, 1))}
    window |= {"crop": (352, 352), "out_of_bounds_policy": "pad", "mirror": fn.random.coin_flip()}
    pixels = fn.resize(fn.decoders.image(stored["image"], device="cpu"), resize_shorter=side)
    mask = fn.decoders.image(stored["mask"], device="cpu", output_type=types.GRAY)
    mask = fn.resize(mask, resize_shorter=side, interp_type=types.INTERP_NN, antialias=False)
    pixels = fn.crop_mirror_normalize(pixels, mean=BYTE_MEAN, std=BYTE_STD, **window)
    return pixels, fn.crop_mirror_normalize(mask, dtype=types.UINT8, fill_values=255, **window)


def dali(files, workload, variant):
    from nvidia.dali import fn, pipeline_def, tfrecord

    one_file = tfrecord.FixedLenFeature([], tfrecord.string, "")
    lists = {
        "boxes": tfrecord.VarLenFeature(tfrecord.float32, 0.0),
        "labels": tfrecord.VarLenFeature(tfrecord.int64, 0),
    }
    specs = {"image": one_file} | (lists if workload == "detection" else {"mask": one_file})
    with tempfile.TemporaryDirectory() as folder:
        indexes = dali_indexes(files, folder)

        @pipeline_def(batch_size=batch_of(workload), num_threads=CORES, device_id=None)
        def graph():
            stored = fn.readers.tfrecord(path=files, index_path=indexes, features=specs, random_shuffle=True)
            return dali_detection(stored) if workload == "detection" else dali_segmentation(stored)

        pipeline = graph()
        pipeline.build()
        while True:
            yield pipeline.run()


def speech_loader(files, seeks):
    """The usual code decodes and resamples the whole file. With `seeks` it reads only the crop, as we do."""
    import numpy as np
    import soundfile
    import soxr

    def decode(sample):
        with soundfile.SoundFile(io.BytesIO(sample["sound"])) as file:
            wanted = CLIP * file.samplerate // RATE if seeks else file.frames
            file.seek(random.randint(0, max(file.frames - wanted, 0)))
            sound = soxr.resample(file.read(wanted, "float32"), file.samplerate, RATE)
        clip = sound[random.randint(0, max(len(sound) - CLIP, 0)) :][:CLIP]
        return np.pad(clip, (0, CLIP - len(clip))), sample["label"]

    return tfrecord_loader(files, "speech", decode)


def tfrecord_package(files, workload, variant):
    if workload == "speech":
        return speech_loader(files, seeks=variant == "seeking")
    import torch
    from PIL import Image
    from torchvision import tv_tensors
    from torchvision.io import decode_image

    steps = recipe(workload)

    def opened(data):
        if variant == "tensors":
            return tv_tensors.Image(decode_image(torch.frombuffer(data, dtype=torch.uint8)))
        return Image.open(io.BytesIO(data))

    def decode(stored):
        sample = {"image": opened(stored["image"])}
        if workload == "segmentation":
            return steps(sample | {"mask": tv_tensors.Mask(opened(stored["mask"]))})
        boxes = tv_tensors.BoundingBoxes(stored["boxes"].reshape(-1, 4), format="XYXY", canvas_size=(375, 500))
        return steps(sample | {"boxes": boxes, "labels": torch.tensor(stored["labels"])})

    def stack_images(samples):
        return torch.stack([sample.pop("image") for sample in samples]), [
            {name: values.numpy() for name, values in sample.items()} for sample in samples
        ]

    return tfrecord_loader(files, workload, decode, stack_images if workload == "detection" else None)


MEDIA_READERS = {"tf.data": tf_data, "DALI": dali, "tfrecord": tfrecord_package}
