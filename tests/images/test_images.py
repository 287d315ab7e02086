import io
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
import scipy.stats
import skimage.data
import torch
from support import encode_image, write
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import torchrec_io as rio
from torchrec_io import _native
from torchrec_io._util.spans import Spans
from torchrec_io.images.geometry import plan_crops
from torchrec_io.pytorch.fusion import fuse

PHOTOS = [skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee()]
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


def psnr(a, b):
    return 10 * np.log10(255**2 / max(float(((a.float() - b.float()) ** 2).mean()), 1e-9))


def dataset_of(tmp_path, images, spec=IMAGE["image"], transform=None):
    path = write(tmp_path / "images", [{"image": image} for image in images], overwrite=True)
    return rio.RecordDataset(path, {"image": spec}, transform=transform and {"image": transform})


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
    from torchrec_io.images.decoding import decode_images

    images, mode = jpegs() * 2, v2.InterpolationMode(interpolation)
    operations, rest = fuse(
        rio.Image(), v2.Compose([v2.RandomResizedCrop(size, interpolation=mode), v2.RandomHorizontalFlip()])
    )
    seeds, originals = np.arange(len(images), dtype=np.uint64) * 999, list(map(by_pillow, images))
    fused, failures = decode_images(Spans.of(images), "RGB", False, operations, seeds)
    crops = plan_crops(np.array([image.shape[1:] for image in originals]), operations, seeds)
    assert rest is None and not failures
    for original, ours, start, box, flipped in zip(
        originals, fused, crops.box_start, crops.box, crops.flipped, strict=True
    ):
        theirs = v2.functional.resized_crop(original, *start.tolist(), *box.tolist(), list(ours.shape[1:]), mode)
        scaled = (box >= 2 * np.array(ours.shape[1:])).all()
        assert psnr(torch.from_numpy(ours), theirs.flip(2) if flipped[1] else theirs) >= (30 if scaled else 45)


@pytest.mark.parametrize("shape", [(375, 500), (20, 400)])
def test_fused_crops_are_distributed_as_torchvisions(shape):
    torch.manual_seed(0)
    crop, count = v2.RandomResizedCrop(224), 3000
    theirs = np.array(
        [v1.RandomResizedCrop.get_params(torch.empty(1, *shape), crop.scale, crop.ratio) for _ in range(count)]
    )
    operations, _ = fuse(rio.Image(), v2.Compose([crop, v2.RandomHorizontalFlip(0.3)]))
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


def test_a_subclass_or_another_filter_is_not_fused():
    class Mine(v2.Resize):
        pass

    for step in (Mine(8), v2.Resize(8, antialias=False), v2.Resize(8, v2.InterpolationMode.NEAREST)):
        assert fuse(rio.Image(), step) == ([], step)


def decode_natively(images, crops, portable):
    outputs, wanted = [np.zeros((3, *size), np.uint8) for size in crops.output], np.ones(len(images), bool)
    _native.jpeg.decode(*Spans.of(images), crops.table(), crops.bicubic, outputs, wanted, portable)
    return [output.tobytes() if decoded else None for output, decoded in zip(outputs, wanted, strict=True)]


@pytest.mark.parametrize("size", [224, 99, 30, 9])
def test_our_entropy_decoder_and_vector_code_change_no_pixel(needs_fast_jpeg, size):
    images = jpegs() * 4
    sizes = np.array([PIL.Image.open(io.BytesIO(data)).size[::-1] for data in images])
    crops = plan_crops(
        sizes, fuse(rio.Image(), v2.RandomResizedCrop(size))[0], np.arange(len(images), dtype=np.uint64) * 77
    )
    fast = decode_natively(images, crops, portable=False)
    assert None not in fast and fast == decode_natively(images, crops, portable=True)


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
    data = bytearray(encode_image(PHOTOS[1][:8, :8]))
    data[(at := data.index(b"\xff\xc0") + 5) : at + 4] = struct.pack(">HH", 60_000, 60_000)
    with pytest.raises(rio.LimitError, match=r"record 0.*TORCHREC_IO_MAX_IMAGE_PIXELS"):
        dataset_of(tmp_path, [bytes(data)])[0]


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
