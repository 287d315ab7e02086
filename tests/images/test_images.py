import io
import re
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
import scipy.stats
import torch
from image_support import PHOTOS, as_tensor, dataset_of, psnr, recipe_of, rendering_of
from support import FIXTURES, encode_image, run, write
from torchvision import transforms as v1, tv_tensors
from torchvision.transforms import v2

import torchrec_io as rio
from torchrec_io import _native
from torchrec_io._util.spans import Spans
from torchrec_io.images.decoding import ImageMaker
from torchrec_io.images.geometry import plan_crops
from torchrec_io.images.recipe import ImagePlan

IMAGE = {"image": rio.Image()}
ENCODINGS = [
    {"subsampling": 0},
    {"subsampling": 1, "optimize": True},
    {"subsampling": 2},
    {"subsampling": 2, "restart_marker_blocks": 7},
    {"subsampling": 0, "restart_marker_rows": 1, "quality": 100},
    {"progressive": True},
]


@pytest.fixture
def needs_fast_jpeg(needs_c):
    if _native.jpeg is None:
        pytest.skip("libjpeg-turbo was not found when the package was built")


def jpegs():
    colour = [encode_image(photo, **{"quality": 93} | options) for photo in PHOTOS for options in ENCODINGS]
    return [*colour, encode_image(PHOTOS[0][..., 1], quality=95)]


def by_pillow(data):
    return torch.from_numpy(np.array(PIL.Image.open(io.BytesIO(data)).convert("RGB"))).permute(2, 0, 1)


@pytest.mark.usefixtures("both_paths")
def test_unfused_pixels_are_pillows(tmp_path):
    odd = [encode_image(PHOTOS[1][:rows, :columns]) for rows, columns in ((1, 1), (1, 40), (17, 1), (33, 47))]
    images = [*jpegs(), *odd, encode_image(PIL.Image.fromarray(PHOTOS[1]).convert("CMYK"))]
    for data, sample in zip(images, dataset_of(tmp_path, images), strict=True):
        assert type(sample["image"]) is tv_tensors.Image
        assert torch.equal(sample["image"], by_pillow(data))


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize(("size", "interpolation"), [(224, "bilinear"), (224, "bicubic"), ((61, 40), "bilinear")])
def test_fused_crops_match_torchvisions(size, interpolation):
    images, mode = jpegs() * 2, v2.InterpolationMode(interpolation)
    recipe = recipe_of(v2.Compose([v2.RandomResizedCrop(size, interpolation=mode), v2.RandomHorizontalFlip()]))
    seeds, originals = np.arange(len(images), dtype=np.uint64) * 999, list(map(by_pillow, images))
    [fused], failures = ImageMaker("RGB", ImagePlan((recipe,))).decode(Spans.of(images), seeds)
    crops = plan_crops(np.array([image.shape[1:] for image in originals]), recipe.operations.parts, seeds)
    assert not failures
    for original, ours, start, box, flipped in zip(
        originals, fused, crops.box_start, crops.box, crops.flipped, strict=True
    ):
        theirs = v2.functional.resized_crop(original, *start.tolist(), *box.tolist(), list(ours.shape[1:]), mode)
        scaled = (box >= 4 * np.array(ours.shape[1:])).all()
        assert psnr(torch.from_numpy(ours), theirs.flip(2) if flipped[1] else theirs) >= (40 if scaled else 45)


@pytest.mark.parametrize("shape", [(375, 500), (20, 400)])
def test_fused_crops_are_distributed_as_torchvisions(shape):
    torch.manual_seed(0)
    crop, count = v2.RandomResizedCrop(224), 3000
    theirs = np.array(
        [v1.RandomResizedCrop.get_params(torch.empty(1, *shape), crop.scale, crop.ratio) for _ in range(count)]
    )
    operations = recipe_of(v2.Compose([crop, v2.RandomHorizontalFlip(0.3)])).operations.parts
    crops = plan_crops(
        np.array([shape] * count), operations, np.random.default_rng(0).integers(0, 2**63, count).astype(np.uint64)
    )
    ours = np.concatenate([crops.box_start, crops.box], axis=1)
    for measure in (*(lambda boxes, at=at: boxes[:, at] for at in range(4)), lambda boxes: boxes[:, 2] / boxes[:, 3]):
        assert scipy.stats.ks_2samp(measure(ours), measure(theirs)).pvalue > 0.001
    assert crops.flipped.mean(0) == pytest.approx([0, 0.3], abs=0.03)


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize(
    "steps",
    [
        [v2.Resize(256), v2.CenterCrop(224)],
        [v1.Resize(200, max_size=250), v1.RandomVerticalFlip(1), v1.CenterCrop((101, 300))],
        [
            v2.RandomHorizontalFlip(1),
            v2.CenterCrop(200),
            v2.Resize((150, 170)),
            v2.Resize(100),
            v2.ToDtype(torch.float32),
        ],
        [v2.CenterCrop(100), v2.CenterCrop(120)],
        [v2.CenterCrop(401)],
    ],
)
def test_fused_steps_match_unfused_ones(tmp_path, steps):
    images = [encode_image(PHOTOS[1]), encode_image(PHOTOS[2][:, :333], "PNG"), encode_image(PHOTOS[1][:1, :1])]
    unfused = [sample["image"] for sample in dataset_of(tmp_path, images, rio.Image(fuse=False), v2.Compose(steps))]
    for data, ours, theirs in zip(
        images, dataset_of(tmp_path, images, transform=v2.Compose(steps)), unfused, strict=True
    ):
        assert torch.equal(theirs, v2.Compose(steps)(by_pillow(data)))
        assert (ours["image"].shape, ours["image"].dtype) == (theirs.shape, theirs.dtype)
        assert psnr(ours["image"], theirs) > 45


def decode_natively(images, transform, portable):
    sizes = [PIL.Image.open(io.BytesIO(data)).size[::-1] for data in images]
    rendering, wanted = rendering_of(recipe_of(transform), sizes), np.ones(len(images), bool)
    rendering.from_jpegs(slice(None), Spans.of(images), wanted, portable=portable)
    assert wanted.all()
    return rendering.results[0]


@pytest.mark.parametrize("size", [224, 99, 30, 9])
def test_our_entropy_decoder_and_vector_code_change_no_pixel(needs_fast_jpeg, size):
    images, before = jpegs() * 4, _native.jpeg.entropy_decodes()
    plain = decode_natively(images, v2.RandomResizedCrop(size), portable=True)
    assert _native.jpeg.entropy_decodes() == before
    fast = decode_natively(images, v2.RandomResizedCrop(size), portable=False)
    baseline = sum("progressive" not in PIL.Image.open(io.BytesIO(data)).info for data in images)
    assert _native.jpeg.PASSED_SELF_CHECK
    assert _native.jpeg.entropy_decodes() == before + baseline
    assert np.array_equal(fast, plain)


def test_a_failed_self_check_is_not_silent(needs_fast_jpeg, monkeypatch):
    monkeypatch.setattr(_native.jpeg, "PASSED_SELF_CHECK", False)
    with pytest.warns(RuntimeWarning, match="Install torchrec_io again"):
        _native.warn_if_missing.__wrapped__()


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("sampling", ["4x2", "2x4", "4x1", "1x4", "3x2", "1x2"])
@pytest.mark.parametrize("side", [200, 60, 10])
def test_unusual_chroma_sampling_is_cropped_at_the_right_place(tmp_path, sampling, side):
    images = [(FIXTURES / "jpeg" / f"sampling-{sampling}.jpg").read_bytes()]
    steps = v2.Compose([v2.CenterCrop(262), v2.Resize(side)])
    assert psnr(dataset_of(tmp_path, images, transform=steps)[0]["image"], steps(by_pillow(images[0]))) > 40


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"progressive": True}])
def test_decoding_at_a_smaller_scale_does_not_show(tmp_path, options):
    mosaic = np.tile(np.concatenate([photo[:300, :400] for photo in PHOTOS], axis=1), (4, 1, 1))
    images = [encode_image(mosaic, quality=90, **options)]
    for box, side in ((1101, 32), (1101, 224), (531, 96), (277, 64)):
        steps = v2.Compose([v2.CenterCrop(box), v2.Resize(side)])
        assert psnr(dataset_of(tmp_path, images, transform=steps)[0]["image"], steps(by_pillow(images[0]))) > 40


def with_stated_size(data, side):
    at = re.search(b"\xff[\xc0\xc2]", data).start() + 5
    return data[:at] + struct.pack(">HH", side, side) + data[at + 4 :]


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("spec", [rio.Image(), rio.Image("L"), rio.Image(None), rio.Image(output="pil")])
def test_a_jpeg_of_too_many_scans_is_refused(tmp_path, monkeypatch, spec):
    data = encode_image(PHOTOS[1][:64, :64], progressive=True)
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    only_looks_so = encode_image(PHOTOS[1][:64, :64], progressive=True, comment=b"\xff\xda" * 300)
    dataset = dataset_of(tmp_path, [only_looks_so, data[:-2] + last_scan * 91 + data[-2:]], spec)
    assert as_tensor(dataset[0]["image"]).float().std() > 5
    with pytest.raises(rio.LimitError, match=r"record 1.*101 scans.*TORCHREC_IO_MAX_JPEG_SCANS"):
        dataset[1]
    monkeypatch.setenv("TORCHREC_IO_MAX_JPEG_SCANS", "9")
    with pytest.raises(rio.LimitError, match="10 scans"):
        dataset_of(tmp_path, [data], spec)[0]


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("progressive", [False, True])
def test_a_size_that_the_bytes_cannot_hold_is_damage(tmp_path, progressive):
    flat = encode_image(np.zeros((2048, 2048), np.uint8), optimize=True, progressive=progressive)
    absurd = with_stated_size(encode_image(PHOTOS[1][:8, :8], progressive=progressive), 16_000)
    dataset = dataset_of(tmp_path, [flat, absurd])
    assert dataset[0]["image"].shape == (3, 2048, 2048)
    with pytest.raises(rio.ImageError, match=r"record 1.*states 16000×16000"):
        dataset.__getitems__([1] * 256)


def test_an_image_too_large_for_memory_is_named(tmp_path):
    data = bytearray(encode_image(PHOTOS[1][:8, :8], "BMP"))
    data[18:26] = struct.pack("<II", 16_000, 16_000)
    write(tmp_path / "a", [{"image": bytes(data)}] * 3)
    program = """
import resource, sys, pytest, torchrec_io as rio
from torchvision.transforms import v2
specs = [rio.Image(), rio.Image(None), rio.Image("RGBA"), rio.Image(output="pil")]
datasets = [rio.RecordDataset(sys.argv[1], {"image": spec}) for spec in specs]
datasets.append(rio.RecordDataset(sys.argv[1], {"image": rio.Image()}, transform=v2.Resize((8, 8))))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)
for dataset in datasets:
    with pytest.raises(rio.LimitError, match="record 0.*16000×16000 does not fit in memory"):
        dataset.__getitems__(range(3))
"""
    run("-c", program, tmp_path / "a")


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("options", ENCODINGS)
def test_a_cut_jpeg_is_an_error_even_below_the_crop(tmp_path, options):
    whole = encode_image(PHOTOS[0], **options)
    dataset = dataset_of(tmp_path, [whole[:-500], whole[:300], whole[:3], b""], transform=v2.CenterCrop(8))
    for number in range(4):
        with pytest.raises(rio.ImageError, match=f"record {number}"):
            dataset[number]


@pytest.mark.usefixtures("both_paths")
def test_too_many_pixels_are_refused_before_decoding(tmp_path):
    data = with_stated_size(encode_image(PHOTOS[1][:8, :8]), 60_000)
    with pytest.raises(rio.LimitError, match=r"record 0.*TORCHREC_IO_MAX_IMAGE_PIXELS"):
        dataset_of(tmp_path, [data])[0]


def png16(pixels):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(
        ">IIBBBBB", pixels.shape[1], len(pixels), 16, {1: 0, 2: 4, 3: 2, 4: 6}[pixels.shape[2]], 0, 0, 0
    )
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bit_depth(tmp_path, channels):
    pixels = np.random.default_rng(0).integers(0, 2**16, (5, 7, channels), np.uint16)
    assert np.array_equal(
        dataset_of(tmp_path, [png16(pixels)], rio.Image(None))[0]["image"].numpy(), pixels.transpose(2, 0, 1)
    )
    assert np.array_equal(dataset_of(tmp_path, [png16(pixels)])[0]["image"][0].numpy(), pixels[..., 0] >> 8)


def test_palette_indexes_gray_and_frames(tmp_path):
    mask = PIL.Image.fromarray(PHOTOS[1][:9, :9]).quantize(5)
    assert np.array_equal(dataset_of(tmp_path, [mask], rio.Image(mode=None))[0]["image"][0], np.array(mask))
    assert dataset_of(tmp_path, [mask], rio.Image("L"))[0]["image"].shape == (1, 9, 9)
    frames = dataset_of(tmp_path, [[mask, mask]], rio.Image(shape=(None,)))[0]["image"]
    assert [(type(frame), frame.shape) for frame in frames] == [(tv_tensors.Image, (3, 9, 9))] * 2


def test_v1_transforms_and_whole_sample_v2_transforms(tmp_path):
    images = [encode_image(PHOTOS[1])]
    for fused in (True, False):
        dataset = dataset_of(
            tmp_path, images, rio.Image(output="pil", fuse=fused), v1.Compose([v1.Resize((8, 9)), v1.ToTensor()])
        )
        assert (dataset[0]["image"].shape, dataset[0]["image"].dtype) == ((3, 8, 9), torch.float32)
    assert rio.RecordDataset(tmp_path / "images", IMAGE, transform=v2.Resize((4, 4)))[0]["image"].shape == (3, 4, 4)
    plain = rio.RecordDataset(tmp_path / "images", IMAGE)
    assert [v2.Resize((4, 4))(sample)["image"].shape for sample in (plain[0], *plain.__getitems__([0]))] == [
        (3, 4, 4)
    ] * 2


def test_fused_crops_follow_seed_epoch_and_record(tmp_path):
    path = write(tmp_path / "a", [{"image": encode_image(PHOTOS[1])}] * 6)

    def crops(epoch=0, **options):
        stream = rio.IterableRecordDataset(
            path,
            IMAGE | {"n": rio.RecordNumber()},
            transform={"image": v2.RandomResizedCrop(8)},
            shuffle=options.pop("shuffle", False),
        )
        stream.set_epoch(epoch)
        return {
            int(n): image.numpy().tobytes()
            for batch in rio.RecordLoader(stream, **options)
            for n, image in zip(batch["n"], batch["image"], strict=True)
        }

    first = crops(batch_size=6)
    assert first == crops(batch_size=1, num_threads=3, shuffle=True) == crops(batch_size=4, num_workers=2)
    assert len({*first.values(), *crops(1, batch_size=6).values()}) == 12
