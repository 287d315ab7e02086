import struct
import zlib

import numpy as np
import PIL.Image
import pytest
from image_support import dataset_of
from support import encode_image

import torchrec_io as rio

COLOUR = np.random.default_rng(0).integers(0, 256, (9, 11, 3), np.uint8)
ENCODINGS = [
    ("TIFF", {}),
    ("TIFF", {"compression": "tiff_lzw"}),
    ("JPEG2000", {}),
    ("JPEG2000", {"no_jp2": True}),
]


def tiff(pixels, order="<", deflate=False, changed=None):
    """One strip of HWC values. Every tag has one value, and the directory comes last."""
    height, width, channels = pixels.shape
    strip = pixels.astype(pixels.dtype.newbyteorder(order)).tobytes()
    strip = zlib.compress(strip) if deflate else strip
    tags = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 8 if deflate else 1, 262: 2 if channels > 2 else 1}
    tags |= {273: 8, 274: 6, 277: channels, 278: height, 279: len(strip), 339: "uif".index(pixels.dtype.kind) + 1}
    tags |= ({338: 0} if channels == 4 else {}) | (changed or {})
    entries = b"".join(struct.pack(f"{order}HHIHxx", tag, 3, 1, tags[tag]) for tag in sorted(tags))
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    return header + strip + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def as_stored(tmp_path, files):
    return [sample["image"].numpy().transpose(1, 2, 0) for sample in dataset_of(tmp_path, files, rio.Image(None))]


@pytest.mark.usefixtures("both_paths")
def test_colour_and_depth(tmp_path):
    for sample in dataset_of(tmp_path, [encode_image(COLOUR, kind, **options) for kind, options in ENCODINGS]):
        assert np.array_equal(sample["image"].permute(1, 2, 0), COLOUR)
    depths = COLOUR[..., 0].astype(np.uint16) * 200
    files = [encode_image(depths, kind, **options) for kind, options in ENCODINGS]
    assert all(np.array_equal(found[..., 0], depths) for found in as_stored(tmp_path, files))
    assert all(np.array_equal(sample["image"][0], depths >> 8) for sample in dataset_of(tmp_path, files))


@pytest.mark.parametrize("form", ["i1", "u2", "i2", "i4", "f4", "u1 4", "u2 3", "u2 4"])
def test_a_tiff_gives_its_stored_numbers_unrotated(tmp_path, form):
    dtype, _, channels = form.partition(" ")
    pixels = np.random.default_rng(0).integers(-(2**20), 2**20, (5, 7, int(channels or 1))).astype(dtype)
    files = [tiff(pixels, order, deflate) for order in "<>" for deflate in (False, True)]
    for found in as_stored(tmp_path, files):
        assert found.dtype == pixels.dtype
        assert np.array_equal(found, pixels)


def with_depth_code(code):
    """The values 0 to 10 around the middle of the range, which is what the file codes them from."""
    data = encode_image(np.arange(2**15 - 5, 2**15 + 6, dtype=np.uint16)[None], "JPEG2000", no_jp2=True)
    return data[:42] + bytes([code]) + data[43:]


def test_jpeg2000_of_twelve_bits_or_signed(tmp_path):
    twelve_bits, signed = as_stored(tmp_path, [with_depth_code(11), with_depth_code(0x8F)])
    assert twelve_bits.ravel().tolist() == list(range(2**11 - 5, 2**11 + 6))
    assert signed.ravel().tolist() == list(range(-5, 6))


def test_what_would_lose_values_is_refused_and_is_no_damage(tmp_path):
    deep = COLOUR.astype(np.uint16)
    cases = {
        tiff(COLOUR[..., :1].astype("f4")): "mode=None",
        tiff(COLOUR.astype("f8")): "Bytes",
        tiff(deep, changed={284: 2, 279: 1}): "Bytes|damaged",
    }
    for file, advice in cases.items():
        with pytest.raises(rio.FeatureError, match=f"record 0.*({advice})") as caught:
            dataset_of(tmp_path, [file])[0]
        assert "damaged" in advice or not isinstance(caught.value, rio.CorruptRecordError)


def test_a_cut_file_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    files = [tiff(COLOUR), *(encode_image(COLOUR, kind, **options) for kind, options in ENCODINGS)]
    cut = [file[:size] for file in files for size in (12, 60, len(file) // 2, len(file) - 20, len(file) - 1)]
    dataset = dataset_of(tmp_path, [*cut, tiff(COLOUR, changed={257: 18})])
    for number in range(len(dataset)):
        with pytest.raises(rio.ImageError, match=f"record {number} .*damaged"):
            dataset[number]


def test_our_pixel_limit_stands_in_place_of_pillows(tmp_path, monkeypatch):
    jp2 = encode_image(COLOUR, "JPEG2000")
    size_at = jp2.index(b"\xff\x4f\xff\x51") + 8
    huge = [tiff(COLOUR, changed={256: 60_000, 257: 60_000}), jp2[:size_at] + b"\0\1\0\0" * 2 + jp2[size_at + 8 :]]
    for file in huge:
        with pytest.raises(rio.LimitError, match=r"record 0.*TORCHREC_IO_MAX_IMAGE_PIXELS"):
            dataset_of(tmp_path, [file])[0]
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 4)
    assert dataset_of(tmp_path, [tiff(COLOUR)])[0]["image"].shape == (3, 9, 11)
