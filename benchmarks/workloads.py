"""The workloads, written with our own writer: four shards each."""

import io
import shutil
from pathlib import Path

import numpy as np
from recipes import recipe

SHARDS = 4
BATCH = {"photos": 64, "table": 4096, "floats": 256, "tokens": 256, "steps": 64, "packed": 32, "strings": 4096}
BATCH |= {"detection": 32, "segmentation": 32, "speech": 32}
RECORDS = {"photos": 4096, "table": 262_144, "floats": 65_536, "tokens": 65_536}
RECORDS |= {"steps": 200, "packed": 65_536, "strings": 262_144, "detection": 2048, "segmentation": 2048, "speech": 512}
MEDIA = ["detection", "segmentation", "speech"]
STORED_RATE, RATE, CLIP = 44_100, 16_000, 32_000
SAMPLES = ["steps", "packed", "strings"]
WIDTH, BUCKETS = 2048, 1_000_000
RECIPES = ["normalize", "randaugment", "timm", "multicrop"]  # on the shards of `photos`
WORKLOADS = [*RECIPES, "photos", "photos-gzip", "table", "table-gzip", "floats", "tokens", "table-mixed", *SAMPLES]
WORKLOADS += [*MEDIA, "boxes"]  # `boxes` is the recipe of `photos` on the shards of `detection`
DENSE, SPARSE = [f"I{number}" for number in range(13)], [f"C{number}" for number in range(26)]
VARIANTS = {
    "": {},
    "mxnet": {"format": "mxnet"},
    "chunked": {"format": "chunked"},
    "snappy": {"format": "chunked", "compression": "snappy"},
}


def stored_as(workload):
    if workload == "boxes":
        return "detection"
    return "photos" if workload in RECIPES else workload.removesuffix("-mixed")


def kind_of(workload):
    return stored_as(workload).partition("-")[0]


def batch_of(workload):
    return 16 if workload == "multicrop" else BATCH[kind_of(workload)]


def folder_of(data, workload):
    return Path(data, stored_as(workload))


def shard_paths(data, workload):
    return sorted(str(path) for path in folder_of(data, workload).glob("*.rec"))


def photo_jpegs(count, rng):
    """Like ImageNet: 500x375 views of seven real photographs at quality 96, half 4:4:4 and half 4:2:0."""
    import skimage.data
    from PIL import Image
    from sklearn.datasets import load_sample_images

    names = ("astronaut", "chelsea", "coffee", "immunohistochemistry", "rocket")
    photos = [
        Image.fromarray(pixels)
        for pixels in (*(getattr(skimage.data, name)() for name in names), *load_sample_images().images)
    ]
    for number in range(count):
        photo, out = photos[number % len(photos)], io.BytesIO()
        size = np.array([4, 3]) * min(photo.width / 4, photo.height / 3) * rng.uniform(0.8, 1)
        corner = rng.uniform(0, photo.size - size)
        photo.resize((500, 375), Image.Resampling.BICUBIC, (*corner, *(corner + size))).save(
            out, "JPEG", quality=96, subsampling=number % 2 * 2
        )
        yield out.getvalue()


def episodes(count, rng):
    """Like Bridge: 20 to 80 steps, each with a 256x256 JPEG at quality 95 and seven actions."""
    import skimage.data
    from PIL import Image

    scenes = [Image.fromarray(getattr(skimage.data, name)()) for name in ("astronaut", "chelsea", "coffee", "rocket")]
    frames_by_episode = []
    for number in range(count):
        frames_by_episode.append(frames := [])
        for step in range(rng.integers(20, 81)):
            left, top, out = int(rng.integers(0, 150)), step // 2, io.BytesIO()
            scenes[number % len(scenes)].crop((left, top, left + 256, top + 256)).save(out, "JPEG", quality=95)
            frames.append(out.getvalue())
    actions = [rng.random(7 * len(frames), np.float32) for frames in frames_by_episode]
    return {"steps/observation/image": frames_by_episode, "steps/action": actions}


def boxes_of_photo(rng):
    """1 to 10 of them, as corners in pixels."""
    sides = rng.uniform(0.1, 0.7, (rng.integers(1, 11), 2))
    corners = rng.uniform(0, 1 - sides)
    return (np.hstack([corners, corners + sides]) * [500, 375, 500, 375]).astype(np.float32)


def mask_png(boxes):
    """Like Pascal VOC: a class for each object, with 255 around its edge."""
    from PIL import Image, ImageDraw

    mask, out = Image.new("L", (500, 375)), io.BytesIO()
    for number, box in enumerate(boxes.tolist(), 1):
        ImageDraw.Draw(mask).ellipse(box, fill=number, outline=255, width=3)
    mask.save(out, "PNG")
    return out.getvalue()


def speech_flac(rng):
    """2 to 16 s of a wavering tone in noise, which FLAC shrinks about as much as speech."""
    import soundfile

    seconds = np.arange(int(rng.uniform(2, 16) * STORED_RATE)) / STORED_RATE
    tone = 0.2 * np.sin(2 * np.pi * rng.uniform(100, 300) * seconds) * np.sin(2 * np.pi * 3 * seconds)
    soundfile.write(out := io.BytesIO(), tone + rng.normal(0, 0.002, len(tone)), STORED_RATE, format="FLAC")
    return out.getvalue()


def rows_of_words(count, rng):
    """Like raw Criteo: a tenth of the words are left out."""
    for number, (floats, words) in enumerate(
        zip(rng.random((count, 13)), rng.integers(0, 2**32, (count, 26)), strict=True)
    ):
        row = dict(zip(DENSE, floats.astype(np.float32), strict=True)) | {"label": number % 2}
        yield row | {name: b"%08x" % word for name, word in zip(SPARSE, words.tolist(), strict=True) if word % 10}


def columns(kind, count):
    rng, numbers = np.random.default_rng(0), np.arange(count)
    if kind == "photos":
        return {"image": list(photo_jpegs(count, rng)), "label": numbers % 1000}
    if kind in ("detection", "segmentation"):
        images, boxes = list(photo_jpegs(count, rng)), [boxes_of_photo(rng) for _ in numbers]
        if kind == "segmentation":
            return {"image": images, "mask": list(map(mask_png, boxes))}
        labels = [rng.integers(1, 21, len(own)) for own in boxes]
        return {"image": images, "boxes": [own.ravel() for own in boxes], "labels": labels}
    if kind == "speech":
        return {"sound": [speech_flac(rng) for _ in numbers], "label": numbers % 10}
    if kind == "steps":
        return episodes(count, rng)
    if kind == "packed":
        lengths = np.minimum(rng.lognormal(5.9, 1, count), 20_000).astype(int) + 1
        return {"ids": [(50_000 ** rng.random(length)).astype(np.int64) for length in lengths]}
    if kind == "table":
        dense = {name: rng.random(count, np.float32) for name in DENSE}
        return dense | {name: rng.integers(0, 2**24, count) for name in SPARSE} | {"label": numbers % 2}
    if kind == "floats":
        return {"x": rng.random((count, 784), np.float32), "label": numbers % 10}
    return {"ids": (50_000 ** rng.random((count, 512))).astype(np.int64)}


def features(workload):
    import torchrec_io as rio

    if workload == "strings":  # apart, since a baseline build may lack Hashed
        words = rio.Hashed(BUCKETS, key=SPARSE, default="")
        return {"dense": rio.Float(key=DENSE), "sparse": words, "label": rio.Int64()}
    if workload == "speech":
        return {"sound": rio.Audio(rate=RATE, mono=True, crop=CLIP), "label": rio.Int64()}
    return {
        "detection": {"image": rio.Image(), "boxes": rio.Boxes(), "labels": rio.Int64((None,))},
        "segmentation": {"image": rio.Image(), "mask": rio.Mask()},
        "photos": {"image": rio.Image(output="pil" if workload == "timm" else "tensor"), "label": rio.Int64()},
        "table": dict.fromkeys(DENSE, rio.Float()) | dict.fromkeys([*SPARSE, "label"], rio.Int64()),
        "floats": {"x": rio.Float((784,)), "label": rio.Int64()},
        "tokens": {"ids": rio.Int64((512,))},
        "steps": {"steps/observation/image": rio.Image(shape=(None,)), "steps/action": rio.Float((None, 7))},
        "packed": {"ids": rio.Int64((None,))},
    }[kind_of(workload)]


def transform(workload):
    import torchrec_io as rio

    if kind_of(workload) in ("detection", "segmentation"):
        return recipe(workload)
    if kind_of(workload) != "photos":
        return None
    steps = recipe(workload)
    return {"image": rio.Views(steps) if isinstance(steps, list) else steps}


def samples_of(dataset, workload):
    import torchrec_io as rio

    if workload == "steps":
        from torchvision.transforms import v2

        windows = {"image": rio.Step("steps/observation/image", [-1, 0]), "action": rio.Step("steps/action", range(8))}
        return rio.steps(dataset, windows, transform={"image": v2.Resize((224, 224))})
    return rio.pack(dataset, "ids", WIDTH) if workload == "packed" else dataset


def make(data, workload):
    """The folder of a workload such as "table" or "table-gzip", written if it is not there."""
    import gzip

    import torchrec_io as rio

    folder, (kind, _, variant) = folder_of(data, workload), stored_as(workload).partition("-")
    if folder.exists():
        return folder
    staging = folder.with_name(f".{workload}")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    if variant == "gzip":
        # By zlib, as TensorFlow writes it. Our own gzip has flush points, which would favour us.
        for shard in make(data, kind).glob("*.rec"):
            with shard.open("rb") as plain, gzip.open(staging / shard.name, "wb", 6) as packed:
                shutil.copyfileobj(plain, packed)
    else:
        with rio.RecordWriter(
            staging / "%d.rec", records_per_shard=RECORDS[kind] // SHARDS, **VARIANTS[variant]
        ) as writer:
            if variant:
                for payload in rio.IterableRecordDataset(make(data, kind), bytes):
                    writer.write(payload)
            elif kind == "strings":
                for row in rows_of_words(RECORDS[kind], np.random.default_rng(0)):
                    writer.write(row)
            else:
                writer.write_columns(columns(kind, RECORDS[kind]))
    return staging.rename(folder)
