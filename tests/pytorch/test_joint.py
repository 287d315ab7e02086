"""Masks and boxes follow their image, however the transform is given, or it is refused."""

import numpy as np
import pytest
import torch
from support import encode_image, write
from tfds_support import make_folder, node, tensor
from torchvision import transforms as v1, tv_tensors
from torchvision.transforms import v2

import torchrec_io as rio

CLASSES = np.zeros((20, 40), np.uint8)
CLASSES[5:10, 10:20] = 200
IMAGE, MASK = encode_image(CLASSES[..., None].repeat(3, 2), "PNG"), encode_image(CLASSES, "PNG")
FEATURES = {"image": rio.Image(), "mask": rio.Mask(), "boxes": rio.Boxes()}
MOVES = v2.Compose([v2.RandomApply([v2.RandomHorizontalFlip()], 0.9), v2.RandomCrop((16, 32))])


def corners_of(plane):
    rows, columns = plane.nonzero().T.tolist()
    return [min(columns), min(rows), max(columns) + 1, max(rows) + 1]


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a", [{"image": IMAGE, "mask": MASK, "boxes": [10.0, 5, 20, 10]}] * 8)


@pytest.mark.parametrize("options", [{"transform": MOVES, "as_tuple": list(FEATURES)}, {"transform": {"image": MOVES}}])
def test_they_follow_a_transform_of_the_image_alone(path, options):
    batch = rio.RecordLoader(rio.IterableRecordDataset(path, FEATURES, **options), 8).peek()
    images, masks, boxes = batch.values() if isinstance(batch, dict) else batch
    assert torch.equal(images[:, 0], masks)
    assert [own[0].tolist() for own in boxes] == list(map(corners_of, masks))
    assert len({tuple(corners_of(mask)) for mask in masks}) > 2


@pytest.mark.parametrize(
    "transform",
    [
        {"image": v1.RandomCrop(8)},
        {"image": v2.RandAugment()},
        {"image": v2.Compose([v2.Resize(8), lambda image: image])},
        {"image": MOVES, "mask": MOVES},
    ],
)
def test_a_transform_that_they_cannot_follow_is_refused(path, transform):
    with pytest.raises(ValueError, match="'mask' cannot follow"):
        rio.RecordDataset(path, FEATURES, transform=transform)
    assert rio.RecordDataset(path, {"image": rio.Image()}, transform={"image": transform["image"]})[0]


def test_a_transform_that_moves_nothing_is_still_fused(path):
    assert "fused: ColorJitter" in repr(rio.RecordDataset(path, FEATURES, transform={"image": v2.ColorJitter(0.2)}))


@pytest.fixture
def folder(tmp_path):
    def image(channels, **more):
        return node("Image", {"shape": [None, None, channels], "dtype": "uint8", **more})

    boxes = node("Sequence", {"feature": node("BBoxFeature", {})})
    features = {"image": image(3), "image/id": tensor("int64", []), "parts": image(1, use_colormap=True)}
    features |= {"segmentation": image(1), "face": node("BBoxFeature", {}), "objects": boxes}
    box = [0.25, 0.25, 0.5, 0.5]
    record = {"image": IMAGE, "image/id": 1, "parts": MASK, "segmentation": MASK, "face": box, "objects": box * 2}
    return make_folder(tmp_path, features, {"train": [[record] * 2]})


@pytest.mark.parametrize("for_image", [False, True])
def test_those_of_tfds_follow_too_and_keep_their_form(folder, for_image):
    moves = v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((33, 33))])
    batch = rio.RecordLoader(
        rio.from_tfds(folder, "train", transform={"image": moves} if for_image else moves), 2
    ).peek()
    for name in ("parts", "segmentation"):
        assert (type(batch[name]), batch[name].shape) == (tv_tensors.Mask, (2, 1, 33, 33))
        assert batch[name].unique().tolist() == [0, 200]
    moved = torch.tensor([0.25, 0.5, 0.5, 0.75])
    torch.testing.assert_close(batch["face"], moved.expand(2, 4))
    torch.testing.assert_close(batch["objects"].values, moved.expand(2, 2, 4))


def test_a_picked_tfds_feature_comes_alone_and_is_fused(folder):
    dataset = rio.from_tfds(folder, "train", features=["image"], iterable=False, transform={"image": v2.Resize(8)})
    assert list(dataset[0]) == ["image"]
    assert "fused: Resize" in repr(dataset)


def test_opening_a_tfds_folder_reads_no_shard(folder, cache):
    rio.from_tfds(folder, "train")
    assert not list(cache.iterdir())
