"""Masks and boxes."""

import struct
import zlib

import numpy as np
import PIL.Image
import pytest
import torch
from support import encode_image, flip, write
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import torchrec_io as rio

pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.usefixtures("both_paths")]
JPEG = encode_image(np.zeros((40, 60, 3), np.uint8))
CLASSES = np.repeat(np.arange(4, dtype=np.uint8), 15)[None].repeat(40, 0)
EDGES = ["xmin", "ymin", "xmax", "ymax"]


def read(tmp_path, records, spec, **options):
    path = write(tmp_path / "a", [{"image": JPEG, **record} for record in records], overwrite=True)
    return rio.RecordDataset(path, {"image": rio.Image(), "x": spec}, **options)


def two_bit_png():
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 1, 2, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"\0\x1b")) + chunk(b"IEND", b"")


def test_class_numbers_survive_every_kind_of_png(tmp_path):
    palette = PIL.Image.fromarray(CLASSES)
    palette.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    wide = CLASSES.astype(np.uint16) * 1000
    cases = [(CLASSES, CLASSES), (palette, CLASSES), (wide, wide), (CLASSES > 1, CLASSES > 1)]
    cases.append((np.dstack([CLASSES] * 3), CLASSES))
    files = [encode_image(image, "PNG") for image, _ in cases]
    *masks, small = (sample["x"] for sample in read(tmp_path, [{"x": x} for x in [*files, two_bit_png()]], rio.Mask()))
    for mask, (_, expected) in zip(masks, cases, strict=True):
        assert type(mask) is tv_tensors.Mask
        assert np.array_equal(mask, expected)
    assert small.tolist() == [[0, 1, 2, 3]]
    with pytest.raises(rio.FeatureError, match=r"record 0.*colour image"):
        read(tmp_path, [{"x": encode_image(palette.convert("RGB"), "PNG")}], rio.Mask())[0]


def test_a_joint_transform_keeps_the_classes(tmp_path):
    joint = v2.Compose([v2.RandomResizedCrop(97, (0.9, 1)), v2.RandomRotation(10)])
    dataset = read(tmp_path, [{"x": encode_image(CLASSES * 50, "PNG")}] * 2, rio.Mask(), transform=joint)
    [batch] = DataLoader(dataset, 2)
    assert type(batch["x"]) is tv_tensors.Mask
    assert batch["x"].shape == (2, 97, 97)
    assert batch["x"].unique().tolist() == [0, 50, 100, 150]


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        ({"x": [30.0, 10, 60, 20]}, {}),
        ({"x": [30, 10, 30, 10]}, {"format": "XYWH"}),
        ({"x": [0.75, 0.375, 0.5, 0.25]}, {"format": tv_tensors.BoundingBoxFormat.CXCYWH, "normalized": True}),
        ({"box": [0.25, 0.5, 0.5, 1]}, {"format": "YXYX", "normalized": True, "key": "box"}),
        (dict(zip(EDGES, [0.5, 0.25, 1.0, 0.5], strict=True)), {"key": EDGES, "normalized": True}),
    ],
)
def test_boxes_of_every_format_come_as_corners_and_go_back(tmp_path, stored, options):
    dataset = read(tmp_path, [stored], rio.Boxes(**options))
    boxes = dataset[0]["x"]
    assert (boxes.tolist(), boxes.canvas_size, boxes.format.value) == ([[30, 10, 60, 20]], (40, 60), "XYXY")
    copy = write(tmp_path / "copy", [dataset[0]], features=dataset.features)
    for key, values in stored.items():
        assert rio.RecordDataset(copy)[0][key].tolist() == np.ravel(values).tolist()


@pytest.mark.parametrize("workers", [0, 1])
def test_images_with_no_objects_and_batches_as_lists(tmp_path, workers):
    features = {"image": rio.Image(), "boxes": rio.Boxes(key=EDGES), "masks": rio.Mask(shape=(None,))}
    one = {"image": JPEG, "boxes": [[1, 2, 3, 4]], "masks": [CLASSES == 1]}
    write(tmp_path / "0", [{"image": JPEG}])
    write(tmp_path / "1", [{"image": JPEG, "boxes": [], "masks": []}, one, one], features=features)
    stream = rio.IterableRecordDataset(tmp_path, features, transform=v2.Resize((20, 30)))
    empty, full = rio.RecordLoader(stream, 2, num_workers=workers)
    assert [boxes.shape for boxes in empty["boxes"]] == [(0, 4)] * 2
    assert empty["masks"][0].shape == (0, 20, 30)
    assert type(full["boxes"]) is type(full["masks"]) is list
    assert type(full["masks"][0]) is tv_tensors.Mask
    assert full["boxes"][0].canvas_size == (20, 30)
    assert full["boxes"][0].tolist() == [[0.5, 1, 1.5, 2]]


def test_boxes_on_raw_pixels(tmp_path):
    features = {"pixels": rio.Raw("uint8", ("h", "w", 3)), "boxes": rio.Boxes(image="pixels")}
    path = write(
        tmp_path / "a", [{"pixels": np.zeros((5, 7, 3), np.uint8), "boxes": torch.full((1, 4), 3.0)}], features=features
    )
    assert rio.RecordDataset(path, features, as_tuple=["boxes"])[0][0].canvas_size == (5, 7)


def test_mistakes_are_named(tmp_path):
    with pytest.raises(rio.FeatureError, match="Correct key="):
        read(tmp_path, [{"boxes": [1.0] * 4}], rio.Boxes())
    with pytest.raises(rio.FeatureError, match="'ymax'"):
        read(tmp_path, [dict.fromkeys(EDGES[:3], 1.0)], rio.Boxes(key=EDGES))[0]
    with pytest.raises(rio.FeatureError, match="four numbers each"):
        read(tmp_path, [{"x": [1.0] * 5}], rio.Boxes())[0]
    with pytest.raises(rio.FeatureError, match="leave normalized=True out"):
        read(tmp_path, [{"x": [1.0, 1, 30, 30]}], rio.Boxes(normalized=True))[0]
    with pytest.raises(ValueError, match="image="):
        read(tmp_path, [{"x": [3.0] * 4}], rio.Boxes(image="photo"))
    with pytest.raises(rio.ImageError, match="record 0"):
        read(tmp_path, [{"x": b"no image"}], rio.Mask())[0]


def test_a_damaged_first_record_can_be_skipped(tmp_path):
    dataset = read(tmp_path, [{"x": [3.0] * 4}] * 3, rio.Boxes())
    flip(tmp_path / "a", 50)
    stream = rio.IterableRecordDataset(tmp_path / "a", dataset.features, on_error="skip", remainder="exact")
    assert len(list(stream)) == 2
