"""The files that the manual's examples name, small and made up."""

import io
import sys
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import soundfile
from support import ROOT, encode_image, write
from tfds_support import make_folder, node, tensor

sys.path.insert(0, str(ROOT / "examples"))
from synthetic import write_pictures

JPEG = encode_image(np.full((48, 64, 3), 90, np.uint8))
MASK = encode_image(np.ones((48, 64), np.uint8), "PNG")
IMAGE = node("Image", {"shape": [48, 64, 3], "dtype": "uint8"})


def _images(folder):
    for name, numbers in (("train/0", range(32)), ("train/1", range(32, 64)), ("val/0", range(8))):
        write(folder / f"{name}.tfrec", [{"image": JPEG, "label": number % 10} for number in numbers])
    (folder / "cut-short.tfrec").write_bytes((folder / "val/0.tfrec").read_bytes()[:-5])
    for name in ("cat/0", "cat/1", "dog/0"):
        (folder / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"photos/{name}.jpg").write_bytes(JPEG)
    (folder / "labels.csv").write_text("image,label\n0.jpg,cat\n1.jpg,cat\n")
    edges = {"xmin": 0.1, "ymin": 0.2, "xmax": 0.5, "ymax": 0.6}
    objects = {f"image/object/bbox/{edge}": [value] for edge, value in edges.items()}
    objects |= {"image/encoded": JPEG, "image/object/mask": [MASK], "image/object/class/label": [1]}
    write(folder / "train.record-00000", [objects] * 4)
    write(folder / "kinetics/0", [{"frames": [[JPEG]] * 4, "label": 1}])
    write_pictures(folder / "shapes", 128)


def _tfds(folder):
    step = {"observation": node("FeaturesDict", {"image": IMAGE}), "action": tensor("float32", [7])}
    described = {
        "steps": node("Dataset", {"feature": node("FeaturesDict", step)}),
        "episode_metadata": node("FeaturesDict", {"success": tensor("bool", [])}),
    }
    episode = {"steps/observation/image": [JPEG] * 8, "steps/action": [0.5] * 56, "episode_metadata/success": 1}
    make_folder(folder / "bridge/1.0.0", described, {"train": [[episode] * 4]})
    described = {"image": IMAGE, "label": node("ClassLabel", {"num_classes": 2})}
    pets = make_folder(
        folder / "tensorflow_datasets/pets/4.0.0", described, {"train": [[{"image": JPEG, "label": 1}] * 10]}
    )
    (pets / "label.labels.txt").write_text("cat\ndog\n")


def _tables(folder):
    write(folder / "chat/0", [{"prompt": f"{number} + 1?", "answer": str(number + 1)} for number in range(40)])
    for name in ("c4", "web", "books"):
        write(folder / name / "0", [{"ids": list(range(3, 9 + number))} for number in range(16)])
    write(folder / "criteo/0", [{"I1": 1.5, "C1": "a", "label": 1}] * 4)
    write(folder / "embeddings.tfrecord", [b"\x08\x01\x12\x00\x22\x04" + bytes(4)])
    (folder / "words.txt").write_text("shoe\nhat\n")
    trips = {"pickup": pa.array([0, 60], pa.timestamp("s")), "fare": [7.5, 12.0], "zone": ["north", "south"]}
    pyarrow.parquet.write_table(pa.table(trips), folder / "trips.parquet")


def _films(folder):
    soundfile.write(sound := io.BytesIO(), np.zeros(4410), 44100, format="FLAC")
    with av.open(film := io.BytesIO(), "w", "mp4") as video:
        track = video.add_stream("mpeg4", rate=8, width=32, height=32)
        for frame in [av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8)) for _ in range(3)] + [None]:
            video.mux(track.encode(frame))
    write(folder / "films/0", [{"sound": sound.getvalue(), "video": film.getvalue()}])


def write_all(folder: Path):
    _films(folder)
    _images(folder)
    _tfds(folder)
    _tables(folder)
