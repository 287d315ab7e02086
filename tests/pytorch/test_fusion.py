"""Whole recipes through the datasets and the loader: what is fused, and that nothing else changes."""

import functools
import pickle
import time
import warnings
from itertools import islice

import numpy as np
import PIL.Image
import pytest
import torch
from image_support import PHOTOS, as_tensor, dataset_of, psnr, small_photo
from scipy.stats import ks_2samp
from support import encode_image, python_path, through_json, write
from timm.data import create_transform
from torch.utils.data import DataLoader, default_collate
from torchvision import transforms as v1, tv_tensors
from torchvision.transforms import InterpolationMode, v2

import torchrec_io as rio
from torchrec_io import _native

pytestmark = pytest.mark.usefixtures("needs_c")

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TO_FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
CROP = [v2.RandomResizedCrop(48), v2.RandomHorizontalFlip()]


def dino_view(size, scale, blur, solarize):
    return v2.Compose(
        [
            v2.RandomResizedCrop(size, scale, interpolation=InterpolationMode.BICUBIC),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(9, (0.1, 2.0))], blur),
            v2.RandomSolarize(128, solarize),
            *TO_FLOATS,
        ]
    )


RECIPES = {
    "normalize": ("tensor", v2.Compose([*CROP, *TO_FLOATS])),
    "randaugment": (
        "tensor",
        v2.Compose(
            [*CROP, v2.RandAugment(interpolation=InterpolationMode.BILINEAR), *TO_FLOATS, v2.RandomErasing(0.25)]
        ),
    ),
    "timm": ("pil", create_transform(48, True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel")),
    "timm jitter": (
        "pil",
        create_transform(48, True, color_jitter_prob=0.8, grayscale_prob=0.2, gaussian_blur_prob=0.5),
    ),
    "cifar": ("pil", v1.Compose([v1.RandomCrop(48, 4), v1.AutoAugment(), v1.ToTensor(), v1.Normalize(MEAN, STD)])),
    "multicrop": ("tensor", rio.Views([dino_view(48, (0.32, 1), 0.1, 0.2), dino_view(24, (0.05, 0.32), 0.5, 0)])),
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    images = [encode_image(small_photo(number, (96, 128)), quality=95) for number in range(3)]
    records = ({"label": number, "image": images[number % 3]} for number in range(600))
    return write(tmp_path_factory.mktemp("photos") / "a", records)


def stream_of(photos, transform, output="tensor", fuse=True, **options):
    features = {"label": rio.Int64(), "image": rio.Image(output=output, fuse=fuse)}
    return rio.IterableRecordDataset(photos, features, transform={"image": transform}, **options)


def views_in(batch):
    return batch["image"] if isinstance(batch["image"], list) else [batch["image"]]


def is_wholly_fused(dataset):
    return "fused: " in repr(dataset) and "in Python" not in repr(dataset)


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipes_results_cannot_be_told_from_unfused_ones(photos, name):
    def measures(images):
        sharpness = images.diff(dim=2).abs().mean((1, 2, 3)) + images.diff(dim=3).abs().mean((1, 2, 3))
        return torch.stack([images.mean((1, 2, 3)), images.std((1, 2, 3)), sharpness], dim=1)

    output, transform = RECIPES[name]
    fused, plain = (stream_of(photos, transform, output, fuse) for fuse in (True, False))
    assert is_wholly_fused(fused)
    assert "fused:" not in repr(plain)
    for ours, theirs in zip(
        *(views_in(rio.RecordLoader(stream, 600).peek()) for stream in (fused, plain)), strict=True
    ):
        assert (type(ours), ours.shape, ours.dtype) == (type(theirs), theirs.shape, theirs.dtype)
        assert ks_2samp(measures(ours), measures(theirs)).pvalue.min() > 0.001


def by_label(batches):
    return {
        label: [view[row].numpy().tobytes() for view in views_in(batch)]
        for batch in batches
        for row, label in enumerate(batch["label"].tolist())
    }


@pytest.mark.parametrize("name", ["randaugment", "timm", "multicrop"])
def test_results_do_not_depend_on_threads_workers_or_a_resume(photos, name):
    output, transform = RECIPES[name]
    stream = stream_of(photos, transform, output, shuffle=True, batch_size=5).select(slice(40))
    expected = by_label(rio.RecordLoader(stream, 40, num_threads=0))
    assert len({views[0] for views in expected.values()}) == 40
    for batches in (
        rio.RecordLoader(stream, 3, num_threads=4),
        rio.RecordLoader(stream, 7, num_workers=2),
        DataLoader(stream, 5, num_workers=2),
        map(default_collate, zip(stream, strict=True)),
    ):
        stream.set_epoch(0)
        assert by_label(batches) == expected
    stream.set_epoch(0)
    copy = pickle.loads(pickle.dumps(stream_of(photos, transform, output).select(slice(40))))
    assert by_label(rio.RecordLoader(copy, 9)) == expected
    first, second = rio.RecordLoader(stream, 6), rio.RecordLoader(stream, 4)
    seen = by_label(islice(first, 2))
    second.load_state_dict(through_json(first.state_dict()))
    assert seen | by_label(second) == expected


def test_threads_share_a_batch_that_fills_the_prefetch_budget(photos, monkeypatch):
    sizes, render = [], _native.pixels.render_jpegs
    transform = RECIPES["multicrop"][1]
    expected = by_label(rio.RecordLoader(stream_of(photos, transform), 100))
    monkeypatch.setattr(_native.pixels, "render_jpegs", lambda *given: sizes.append(len(given[2])) or render(*given))
    assert by_label(rio.RecordLoader(stream_of(photos, transform, shuffle_window=1), 100, num_threads=8)) == expected
    assert sorted(sizes) == [12] * 4 + [13] * 4 + [25] * 20 or not _native.jpeg


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("output", "make"),
    [
        ("pil", lambda: [v1.ToTensor(), v1.RandomHorizontalFlip(1), v1.Normalize(0.5, 0.3, inplace=True)]),
        ("pil", lambda: [v2.ToTensor()]),
        ("pil", lambda: [v1.PILToTensor(), v1.RandomInvert(1), v1.ConvertImageDtype(torch.float16)]),
        ("pil", lambda: [v2.PILToTensor(), v2.ToImage()]),
        ("pil", lambda: [v2.RandomInvert(1)]),
        ("tensor", lambda: [v2.ToDtype(torch.bfloat16, scale=True), v2.Normalize([0.4], [0.2]), v2.ToPureTensor()]),
        ("tensor", lambda: [v2.ToDtype({tv_tensors.Image: torch.float32, "others": None})]),
        (
            "tensor",
            lambda: [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.4], [0.2]), v2.ToDtype(torch.float16)],
        ),
        ("tensor", lambda: [v1.ToPILImage(), torch.nn.Identity()]),
    ],
)
def test_conversions_give_exactly_the_originals_type_and_values(tmp_path, mode, output, make):
    images = [encode_image(PHOTOS[0]), encode_image(PHOTOS[0], "PNG")]
    path = write(tmp_path / "a", [{"image": image} for image in images])
    specs = (rio.Image(mode, output=output, fuse=fuse) for fuse in (True, False))
    fused, plain = (rio.RecordDataset(path, {"image": spec}, transform={"image": v1.Compose(make())}) for spec in specs)
    assert is_wholly_fused(fused)
    for ours, theirs in ((fused[number]["image"], plain[number]["image"]) for number in range(2)):
        assert type(ours) is type(theirs)
        assert as_tensor(ours).dtype == as_tensor(theirs).dtype
        assert torch.equal(as_tensor(ours), as_tensor(theirs))


@pytest.mark.parametrize(
    "options",
    [{}, {"crop_mode": "squash"}, {"crop_mode": "border"}, {"input_size": (3, 64, 100)}, {"use_prefetcher": True}],
)
def test_timms_evaluation_recipes(tmp_path, options):
    transform = create_transform(**{"input_size": 96, "interpolation": "bicubic"} | options)
    dataset = dataset_of(tmp_path, [encode_image(PHOTOS[1], "PNG")], rio.Image(output="pil"), transform)
    ours, theirs = dataset[0]["image"], transform(PIL.Image.fromarray(PHOTOS[1]))
    levels = 255 * STD[0] if ours.is_floating_point() else 1
    assert is_wholly_fused(dataset)
    assert ours.dtype == theirs.dtype
    assert psnr(ours * levels, theirs * levels) > 45


@pytest.mark.parametrize("has_libjpeg", [True, False])
def test_every_kind_of_image_gets_the_native_operations(tmp_path, monkeypatch, has_libjpeg):
    if not has_libjpeg:
        monkeypatch.setattr(_native, "jpeg", None)
    photo = PIL.Image.fromarray(PHOTOS[1])
    images = [encode_image(photo.convert(mode)) for mode in ("RGB", "L", "CMYK")]
    images += [encode_image(photo.convert(mode), "PNG") for mode in ("RGBA", "LA", "P", "1")]
    images += [encode_image(photo, kind) for kind in ("WEBP", "BMP", "GIF")] + [encode_image(photo, progressive=True)]
    steps = v2.Compose([v2.Resize(99), v2.RandomRotation((9, 9), InterpolationMode.BILINEAR), *TO_FLOATS[:2]])
    [theirs] = DataLoader(dataset_of(tmp_path, images, rio.Image(fuse=False), steps), 20)
    fused = dataset_of(tmp_path, images, transform=steps)
    [ours] = DataLoader(fused, 20)
    assert is_wholly_fused(fused)
    assert min(map(psnr, ours["image"] * 255, theirs["image"] * 255)) > 45


@pytest.mark.parametrize("shape", [(3, 40, 50), (1, 40, 50), (40, 50), (3, "rows", "columns")])
def test_raw_pixels_get_the_native_operations(tmp_path, shape):
    pixels = as_tensor(small_photo(0, (40, 50)))[: 3 if shape[0] == 3 else 1]
    path = write(tmp_path / "a", [{"x": pixels.numpy().tobytes(), "rows": 40, "columns": 50}] * 3)
    steps = v2.Compose([v2.ToImage(), v2.Resize(30), v2.Pad(2), v2.RandomInvert(1), v2.ToDtype(torch.float32)])
    dataset = rio.RecordDataset(path, {"x": rio.Raw("uint8", shape)}, transform={"x": steps})
    [batch] = DataLoader(dataset, 3)
    assert is_wholly_fused(dataset)
    assert type(dataset[0]["x"]) is tv_tensors.Image
    assert batch["x"].shape[1:] == steps(pixels).shape
    assert psnr(batch["x"], steps(pixels)) > 45


class MyResize(v2.Resize):
    pass


def hooked():
    step = v2.RandomInvert(1)
    step.register_forward_hook(lambda module, given, result: result // 2)
    return step


def overridden():
    step = v2.RandomRotation(90)
    step.make_params = lambda _: {"angle": 10}
    return step


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([MyResize(8)], "MyResize on, because it is a subclass"),
        ([lambda image: image // 2], "> on, because it is not a known class"),
        ([functools.partial(torch.flip, dims=[0])], "partial on, because it is not a known class"),
        ([v2.JPEG((50, 50))], "JPEG on, because it has no native version"),
        ([v2.Resize(8, antialias=False)], "without antialiasing"),
        ([v2.Resize(8, InterpolationMode.NEAREST)], "nearest"),
        ([v2.RandomRotation((9, 9), expand=True)], "expand=True"),
        ([v2.Pad(-2)], "-2 is out of range"),
        ([v2.Grayscale()], "number of channels"),
        ([hooked()], "a hook"),
        ([overridden()], "a replaced method"),
        ([v2.RandomApply([v2.RandomInvert(1), MyResize(8)], 1)], "RandomApply on, because it holds MyResize"),
        ([v2.RandomApply([v2.ToDtype(torch.float32)], 1)], "it holds ToDtype"),
        ([v2.ToDtype(torch.float64)], "it gives torch.float64"),
        ([*TO_FLOATS, v2.Resize(8)], "Resize on, because it follows the conversion to floats"),
        ([*TO_FLOATS, v2.ToDtype(torch.uint8)], "back into bytes"),
        ([*TO_FLOATS[:2], v2.RandomErasing(0), TO_FLOATS[2]], "Normalize on, because it follows erasing"),
        ([*TO_FLOATS, v2.RandomErasing(0), v2.RandomVerticalFlip(1)], "RandomVerticalFlip on"),
    ],
)
@pytest.mark.filterwarnings("ignore:The image decoding")
def test_what_is_not_reproduced_ends_the_fused_part_and_runs_as_written(tmp_path, steps, reason):
    transform = v2.Compose([v2.CenterCrop(30), *steps, v2.RandomHorizontalFlip(1)])
    dataset = dataset_of(tmp_path, [encode_image(PHOTOS[1], "PNG")], transform=transform)
    assert "transform of 'image': fused: CenterCrop" in repr(dataset)
    assert reason in repr(dataset)
    assert torch.equal(dataset[0]["image"], transform(tv_tensors.Image(as_tensor(PIL.Image.fromarray(PHOTOS[1])))))


def test_a_step_that_would_raise_still_does(photos):
    with pytest.raises(TypeError, match="float tensor"):
        next(iter(stream_of(photos, v2.Compose([*CROP, v2.Normalize(MEAN, STD)]))))


def test_without_the_c_extension_only_geometry_is_fused(photos):
    for name in ("normalize", "multicrop"):
        native = rio.RecordLoader(stream_of(photos, RECIPES[name][1]), 4).peek()
        with python_path():
            stream = stream_of(photos, RECIPES[name][1])
            plain = rio.RecordLoader(stream, 4).peek()
        assert "in Python from" in repr(stream)
        assert [view.shape for view in views_in(plain)] == [view.shape for view in views_in(native)]
        assert name == "multicrop" or psnr(plain["image"] * 58, native["image"] * 58) > 45


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_an_image_too_small_or_too_large_for_its_transform_is_named(photos, on_error):
    with pytest.raises(rio.FeatureError, match=r"record 0.*128×96 is too small.*pad_if_needed") as raised:
        next(iter(stream_of(photos, v2.RandomCrop(100), on_error=on_error)))
    assert isinstance(raised.value, ValueError)
    with pytest.raises(rio.LimitError, match=r"record 0.*TORCHREC_IO_MAX_IMAGE_PIXELS"):
        next(iter(stream_of(photos, v2.Pad(10**6), on_error=on_error)))


@pytest.mark.parametrize("name", ["timm", "multicrop", "cifar"])
def test_a_damaged_image_is_replaced(tmp_path, name):
    intact, (output, transform) = encode_image(PHOTOS[1]), RECIPES[name]
    images = [intact, b"no image", intact[:-900], intact]
    path = write(tmp_path / "a", [{"label": label, "image": image} for label, image in enumerate(images)])
    [batch] = rio.RecordLoader(stream_of(path, transform, output, on_error="skip"), 4)
    assert set(batch["label"].tolist()) == {0, 3}
    expected = by_label(rio.RecordLoader(stream_of(path, transform, output).select([0, 3]), 2))
    assert by_label([batch]) == expected
    assert len(views_in(batch)[0]) == 4


def test_a_v2_transform_of_the_whole_sample_fuses_where_it_touches_only_the_image(photos):
    def compare(features, steps):
        transform = v2.Compose([v2.CenterCrop(20), *steps])
        dataset = rio.RecordDataset(photos, features, transform=transform)
        ours, theirs = dataset[5], transform(rio.RecordDataset(photos, features)[5])
        assert list(ours) == list(theirs)
        assert all(type(ours[name]) is type(theirs[name]) for name in ours)
        torch.testing.assert_close(dict(ours), theirs, rtol=0, atol=0)
        return dataset

    image, label = {"image": rio.Image()}, {"label": rio.Int64()}
    assert is_wholly_fused(compare(label | image, [*TO_FLOATS, v2.ToPureTensor()]))
    assert is_wholly_fused(compare(image | label, [v2.ToPureTensor(), v2.ToDtype(torch.float32)]))
    assert "another feature" in repr(compare(label | image, [v2.ToPureTensor(), v2.ToDtype(torch.float32)]))
    assert "exactly one Image" in repr(compare(image | {"copy": rio.Image(key="image")}, TO_FLOATS))
    assert "fused: CenterCrop; in" in repr(compare(image | label, [lambda sample: sample | {"more": torch.ones(1)}]))
    with pytest.raises(TypeError):
        rio.RecordDataset(photos, image, transform=v1.CenterCrop(20))[0]


@pytest.mark.parametrize("fuse", [True, False])
def test_views_share_what_comes_before_them_and_draw_apart_after(photos, fuse):
    jitter = v2.ColorJitter(0.9)
    views = rio.Views(
        [torch.nn.Identity(), v2.Compose([v2.RandomInvert(1), lambda image: 255 - image]), jitter, jitter]
    )
    stream = stream_of(photos, v2.Compose([v2.RandomResizedCrop(16), views, v2.ToDtype(torch.float32)]), fuse=fuse)
    same, also_same, one, other = rio.RecordLoader(stream, 6).peek()["image"]
    assert same.shape == (6, 3, 16, 16)
    assert same.dtype == torch.float32
    assert torch.equal(same, also_same)
    assert not any(map(torch.equal, one, other))
    assert isinstance(next(iter(stream))["image"], list)
    assert ("view 2, 3: fused: ColorJitter" in repr(stream)) == fuse


def test_views_in_a_mix(photos):
    fused, plain = (stream_of(photos, RECIPES["multicrop"][1], fuse=fuse) for fuse in (True, False))
    for streams in ([fused, fused.select([1])], [fused, plain]):
        batch = rio.RecordLoader(rio.mix(streams, [1, 1]), 6).peek()
        assert [view.shape for view in batch["image"]] == [(6, 3, 48, 48), (6, 3, 24, 24)]


def test_views_outside_the_library():
    views = rio.Views([v2.Normalize([1], [2], inplace=True), v2.Identity()])
    assert [view.tolist() for view in views(torch.full((1, 1, 1), 5.0))] == [[[[2]]], [[[5]]]]
    assert [view.size for view in rio.Views([v1.Resize((2, 3))] * 2)(small_photo(0, (9, 9)))] == [(3, 2)] * 2
    assert [view.shape for view in default_collate([views(torch.ones(1, 4, 4))] * 3)] == [(3, 1, 4, 4)] * 2
    for wrong, error in (([], ValueError), ([3], TypeError), (v2.Resize(3), TypeError)):
        with pytest.raises(error, match="Views"):
            rio.Views(wrong)


def test_a_transform_that_is_changed_in_place_takes_effect_from_the_next_pass(photos):
    resize = v2.Resize((8, 8))
    transform = v2.Compose([v2.RandomApply([v2.RandomInvert(1)], 0), resize])
    stream = stream_of(photos, transform).select([0, 1])
    readers = [
        stream,
        rio.RecordDataset(photos, {"image": rio.Image()}, transform={"image": transform}).select([0]),
        rio.RecordLoader(rio.mix([stream], [1], epoch_size=2), 2),
        rio.RecordLoader(stream, 2, num_workers=1, persistent_workers=True),
    ]

    def images():
        return [list(reader)[0]["image"].float() for reader in readers]  # noqa: RUF015

    before = images()
    transform.transforms[0].p = 1
    assert [round(float(old.mean() + new.mean())) for old, new in zip(before, images(), strict=True)] == [255] * 4
    resize.size[1] = 5
    assert [image.shape[-1] for image in images()] == [5] * 4
    transform.transforms.append(lambda image: image[..., :2])
    assert [image.shape[-1] for image in images()] == [2] * 4


def slow(value):
    time.sleep(0.02)
    return value


def test_waiting_for_python_on_the_training_thread_warns_once(photos):
    def warnings_of(transform, **options):
        loader = rio.RecordLoader(stream_of(photos, v2.Compose([*CROP, *transform])).select(slice(70)), 1, **options)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert len([*loader, *loader]) == 140
        return [str(warning.message) for warning in caught if "num_workers" in str(warning.message)]

    [message] = warnings_of([slow])
    assert "in Python from slow on" in message
    assert len(warnings_of([], batch_transform=slow)) == 1
    assert warnings_of([slow], num_workers=2) == warnings_of([np.asarray]) == []
