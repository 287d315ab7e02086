"""Masks, boxes and points follow a fused transform as they follow torchvision's own."""

import numpy as np
import pytest
import torch
from image_support import psnr, small_photo
from scipy.stats import ks_2samp
from support import encode_image, write
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import torchrec_io as rio
from torchrec_io import _native
from torchrec_io.features.decoders import Context
from torchrec_io.images.operations import Code

pytestmark = pytest.mark.usefixtures("needs_c")

FILL = {tv_tensors.Mask: 255, "others": 7}
FEATURES = {
    "image": rio.Image(),
    "mask": rio.Mask(),
    "masks": rio.Mask(raw="int32", shape=(None, "height", "width")),
    "boxes": rio.Boxes(),
    "labels": rio.Int64((None,)),
}
POINTS = {"points": rio.KeyPoints()} if hasattr(tv_tensors, "KeyPoints") else {}
FEATURES |= POINTS
STEPS = {
    "flips": [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()],
    "resizes": [v2.Resize((67, 130)), v2.RandomResize(30, 150), v2.RandomShortestSize([40, 77, 120], 130)],
    "jitter": [
        v2.ScaleJitter((90, 70), (0.5, 2)),
        v2.RandomCrop(80, pad_if_needed=True, fill=FILL),
        v2.ClampBoundingBoxes(),
    ],
    "resized crop": [v2.RandomHorizontalFlip(), v2.RandomResizedCrop((50, 61)), v2.SanitizeBoundingBoxes(min_size=4)],
    "two pads": [v2.Pad((3, 0, 9, 5), 9), v2.RandomCrop((60, 70), padding=20, fill=FILL)],
    "ssd": [
        v2.RandomZoomOut(FILL, (1, 2)),
        v2.RandomIoUCrop(),
        v2.RandomHorizontalFlip(),
        v2.Resize((64, 64)),
        v2.SanitizeBoundingBoxes(),
    ],
}


def record(number, size):
    rng, count = np.random.default_rng(number), (number + 3) % 5
    corners = np.sort(rng.uniform(-0.05, 1.05, (count, 2, 2)), axis=1) * size[::-1]
    return {
        "image": encode_image(small_photo(number % 3, size), "PNG" if number % 2 else "JPEG"),
        "mask": rng.integers(0, 200, size, np.uint8),
        "masks": rng.integers(0, 1000, (count, *size), np.int32),
        "boxes": corners.reshape(-1, 4),
        "labels": np.arange(count),
        "points": rng.uniform(0, 50, (3, 2)).astype(np.float32),
    }


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    records = (record(number, (61 + 3 * number, 140 - 2 * number)) for number in range(30))
    return write(tmp_path_factory.mktemp("joint") / "a", records, features=FEATURES)


def replayed(step, sample, drawn):
    """torchvision's own step, with our draws in place of its own. It takes them from the front of `drawn`."""
    name = type(step).__name__
    wanted = {
        "RandomHorizontalFlip": [(Code.FLIP, 1)],
        "RandomVerticalFlip": [(Code.FLIP, 0)],
        "RandomResizedCrop": [(Code.CROP, 0), (Code.RESIZE, 1)],
        "RandomCrop": [(Code.PAD, 0), (Code.CROP, 0)],
        "RandomIoUCrop": [(Code.CROP, 0)],
        **{own: [(Code.PAD, 0)] for own in ("RandomZoomOut", "Pad")},
        **{own: [(Code.RESIZE, 1)] for own in ("Resize", "RandomResize", "RandomShortestSize", "ScaleJitter")},
    }
    if name not in wanted:
        return step(sample)
    for code, option in wanted[name]:
        if not drawn or drawn[0][:2] != (code, option):
            continue
        a, b, c, d = map(int, drawn.pop(0)[2][:4])
        x, y = (sample["boxes"][:, :2] + sample["boxes"][:, 2:]).T / 2
        for key, value in sample.items():
            if key == "labels":
                continue
            if code == Code.FLIP:
                sample[key] = (F.horizontal_flip if option else F.vertical_flip)(value)
            elif code == Code.PAD:
                sample[key] = F.pad(value, [b, a, d, c], step._fill.get(type(value), step._fill["others"]))
            else:
                sample[key] = F.crop(value, a, b, c, d) if code == Code.CROP else F.resize(value, [c, d])
        if name == "RandomIoUCrop":
            sample["boxes"][~((b < x) & (x < b + d) & (a < y) & (y < a + c))] = 0
    return sample


def sanitizes_beside_a_plain_mask():
    boxes = tv_tensors.BoundingBoxes([[0, 0, 2, 2]], format="XYXY", canvas_size=(3, 3))
    try:
        return v2.SanitizeBoundingBoxes(labels_getter=None)(boxes, tv_tensors.Mask(torch.zeros(3, 3)))
    except IndexError:
        return None


@pytest.mark.parametrize("name", STEPS)
def test_for_the_same_draw_they_equal_torchvisions(shard, name):
    if isinstance(STEPS[name][-1], v2.SanitizeBoundingBoxes) and not sanitizes_beside_a_plain_mask():
        pytest.skip("this torchvision takes every mask for a stack")
    stream = rio.IterableRecordDataset(shard, FEATURES, transform=v2.Compose(STEPS[name]))
    source, numbers = stream._source, np.arange(30)
    assert source.transform is None
    program = source.schema._settings[1]["image",].recipes[0].program
    seeds = Context(numbers, None, source.seeds(0, numbers, None)).seeds_for("image").tolist()
    for ours, theirs, seed in zip(stream, rio.RecordDataset(shard, FEATURES), seeds, strict=True):
        drawn = _native.pixels.steps(program, tuple(theirs["mask"].shape), seed, theirs["boxes"].numpy())
        for step in STEPS[name]:
            theirs = replayed(step, theirs, drawn)
        assert not drawn
        assert psnr(ours["image"], theirs["image"]) > 40
        for key in ("mask", "masks", "labels", "boxes", *POINTS):
            assert type(ours[key]) is type(theirs[key])
            assert getattr(ours[key], "canvas_size", 0) == getattr(theirs[key], "canvas_size", 0)
            torch.testing.assert_close(ours[key], theirs[key], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomResize(10, 14),
        v2.RandomShortestSize([10, 17, 30], 40),
        v2.ScaleJitter((50, 20)),
        v2.RandomZoomOut(),
        v2.RandomIoUCrop(trials=4),
        v2.RandomPhotometricDistort(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_the_draws_follow_torchvisions_distributions(tmp_path, step):
    pixels = np.tile(np.array([[[200, 90, 30], [40, 120, 100]]], np.uint8), (24, 20, 1))
    path = write(
        tmp_path / "a", [{"image": encode_image(pixels, "PNG"), "boxes": [2.0, 3, 20, 19, 22, 9, 39, 23]}] * 800
    )

    def outcomes(fuse):
        stream = rio.IterableRecordDataset(path, {"image": rio.Image(fuse=fuse), "boxes": rio.Boxes()}, transform=step)
        assert (stream._source.transform is None) == fuse
        if isinstance(step, v2.RandomPhotometricDistort):
            return np.array([one["image"][:, 0, :2].flatten().tolist() for one in stream]) // 4
        return np.array([[*one["image"].shape[1:], *one["boxes"].flatten().tolist()] for one in stream]).round(2)

    assert ks_2samp(outcomes(True), outcomes(False)).pvalue.min() > 1e-3


@pytest.mark.parametrize("last", [v2.Identity(), v2.ToPureTensor()])
@pytest.mark.parametrize("by_feature", [False, True])
def test_batches_are_those_of_the_transform_in_python(shard, last, by_feature):
    dtypes = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    steps = v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((40, 50)), v2.ToDtype(dtypes, scale=True), last])
    streams = [
        rio.IterableRecordDataset(
            shard, FEATURES | {"image": rio.Image(fuse=fuse)}, transform={"image": steps} if by_feature else steps
        )
        for fuse in (True, False)
    ]
    assert streams[0]._source.transform is None
    ours, theirs = (rio.RecordLoader(stream, 6).peek() for stream in streams)
    torch.testing.assert_close(ours.pop("image"), theirs.pop("image"), rtol=0, atol=0.02)
    assert str(ours) == str(theirs)


def test_a_labels_getter_names_the_rows_that_go_with_their_boxes(shard):
    features = FEATURES | {"areas": rio.Int64((None,), key="labels")}
    drop_all = v2.SanitizeBoundingBoxes(999, labels_getter=lambda sample: [sample["areas"]])
    dataset = rio.RecordDataset(shard, features, transform=drop_all)
    assert "fused: SanitizeBoundingBoxes" in repr(dataset)
    assert [len(dataset[0][key]) for key in ("boxes", "masks", "areas", "labels")] == [0, 0, 0, 3]


def test_what_does_not_fit_is_named_and_damage_is_skipped(tmp_path):
    good = {"image": encode_image(np.zeros((8, 8, 3), np.uint8)), "boxes": [1.0, 1, 5, 5], "labels": [1]}
    good["mask"] = encode_image(np.zeros((8, 8), np.uint8), "PNG")
    small = encode_image(np.zeros((4, 4), np.uint8), "PNG")
    changes = [{}, {"image": b"junk"}, {"mask": b"junk"}, {"labels": [1, 2]}, {"mask": small}]
    path, features = write(tmp_path / "a", [good | change for change in changes]), {key: FEATURES[key] for key in good}
    steps = v2.Compose([v2.RandomCrop(6), v2.SanitizeBoundingBoxes()])
    stream = rio.IterableRecordDataset(path, features, transform=steps, on_error="skip", remainder="exact")
    assert rio.RecordLoader(stream.select(slice(3)), 3).peek()["mask"].shape == (1, 6, 6)
    with pytest.raises(rio.FeatureError, match=r"record 3 .*'labels' has 2 rows for 1 boxes"):
        list(stream.select([3]))
    with pytest.raises(rio.FeatureError, match=r"record 4 .*'mask' has the size \(4, 4\)"):
        list(stream.select([4]))
    assert rio.RecordDataset(path, features, transform=v2.Resize((3, 5)))[4]["mask"].shape == (3, 5)


@pytest.mark.parametrize(
    "step", [v2.RandomRotation(9), v2.CenterCrop(9), v2.Pad(1, fill={tv_tensors.Mask: -1, "others": 0})]
)
def test_a_step_that_they_cannot_follow_natively_runs_in_python(shard, step):
    dataset = rio.RecordDataset(shard, FEATURES, transform=v2.Compose([v2.Resize((20, 20)), step]))
    assert f"fused: Resize; in Python from {type(step).__name__} on" in repr(dataset)


def test_stats_name_the_step_that_ended_fusion(shard):
    steps = v2.Compose([v2.Resize(9), lambda image: image.convert("RGB").resize((999, 999)).resize((9, 9))])
    loader = rio.RecordLoader(
        rio.IterableRecordDataset(shard, {"image": rio.Image(output="pil")}, transform={"image": steps}), 4
    )
    list(loader)
    assert "in Python from <lambda at test_following.py:" in str(loader.stats())
