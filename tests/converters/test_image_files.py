import io
import json

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from support import encode_image
from torchvision.datasets import ImageFolder

import torchrec_io as rio

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


@pytest.fixture
def photos(tmp_path):
    files = {"cat/a.JPG": "JPEG", "cat/deep/b.png": "PNG", "dog/c.jpeg": "PNG", "dog/no_extension": "JPEG"}
    for name, kind in files.items():
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name).write_bytes(encode_image(PIXELS, kind))
    for name in (".DS_Store", "cat/._a.JPG", "dog/Thumbs.db"):
        (tmp_path / "photos" / name).write_bytes(b"\0clutter")
    return tmp_path / "photos"


@pytest.fixture
def convert(tmp_path):
    def converted(image, name, spec=None, saving=None, **options):
        (tmp_path / "one/a").mkdir(parents=True, exist_ok=True)
        if isinstance(image, bytes):
            (tmp_path / "one/a" / name).write_bytes(image)
        else:
            PIL.Image.fromarray(image).save(tmp_path / "one/a" / name, **saving or {})
        paths = rio.convert_image_folders(tmp_path / "one", tmp_path / "out", overwrite=True, **options)
        return rio.RecordDataset(paths, {"image": spec or rio.Image(None)})[0]["image"]

    return converted


@pytest.mark.filterwarnings("error")
def test_class_folders(photos, tmp_path):
    rows = list(rio.RecordDataset(rio.convert_image_folders(photos, tmp_path / "out/kept")))
    assert [row["label"].item() for row in rows] == [0, 0, 1, 1]
    assert all(row["image"] == [(photos / row["name"][0].decode()).read_bytes()] for row in rows)
    assert json.loads((tmp_path / "out/classes.json").read_text()) == ["cat", "dog"]
    resized = rio.convert_image_folders(photos, tmp_path / "out/small.rec", size=10, format="mxnet")
    assert rio.RecordDataset(resized, {"image": rio.Image()})[0]["image"].shape == (3, 10, 15)
    raw = rio.convert_image_folders(photos, tmp_path / "out/raw", raw=True)
    assert np.array_equal(
        rio.RecordDataset(raw, {"image": rio.Raw("uint8", ("height", "width", 3))})[1]["image"], PIXELS
    )


def test_a_broken_image_is_named_and_other_files_are_reported(photos, tmp_path):
    (photos / "dog/notes.txt").write_text("hello")
    (photos / "dog/cut.jpg").write_bytes(encode_image(PIXELS)[:-100])
    with (
        pytest.warns(UserWarning, match=r"notes\.txt"),
        pytest.raises(rio.ImageError, match=r"cut\.jpg is a damaged image"),
    ):
        rio.convert_image_folders(photos, tmp_path / "out")


def test_a_label_file_names_images_in_any_case_and_with_no_extension(photos, tmp_path):
    (tmp_path / "labels.csv").write_text("file;kind\ncat\\A;7\ncat/deep/b.png;2\n")
    paths = rio.convert_labeled_images(tmp_path / "labels.csv", photos, tmp_path / "out")
    assert sorted(rio.RecordDataset(paths).targets) == [2, 7]


@pytest.mark.parametrize(
    ("name", "format"), [("a.ppm", None), ("a.pgm", None), (".hidden.png", None), ("a.tif", None), ("a.jpg", "PCX")]
)
def test_every_file_that_image_folder_takes_gives_its_pixels(convert, tmp_path, name, format):
    image = convert(PIXELS[..., 0] if name == "a.pgm" else PIXELS, name, rio.Image(), {"format": format})
    assert np.array_equal(image.permute(1, 2, 0), ImageFolder(tmp_path / "one")[0][0])


@pytest.mark.parametrize("size", [None, 10])
@pytest.mark.parametrize(
    ("name", "values", "dtype"),
    [
        ("gray.jpg", [128], np.uint8),
        ("gray.png", [7], np.uint8),
        ("gray and alpha.png", [7, 100], np.uint8),
        ("unseen colours.png", [7, 8, 9, 0], np.uint8),
        ("depth.png", [1000], np.uint16),
        ("depth.pgm", [1000], np.uint16),
        ("scan.tif", [1000], np.uint16),
        ("signed.tif", [-1000], np.int32),
        ("heights.tif", [0.25], np.float32),
    ],
)
def test_channels_and_depth_are_kept(convert, name, values, dtype, size):
    image = convert(np.full((20, 30, len(values)), values, dtype).squeeze(), name, size=size).numpy()
    assert (image.dtype, image.shape[1:]) == (dtype, (10, 15) if size else (20, 30))
    assert [np.unique(plane).tolist() for plane in image] == [[value] for value in values]


def test_a_palettes_transparency_becomes_alpha(convert):
    image, out = PIL.Image.new("P", (20, 20)), io.BytesIO()
    image.save(out, "PNG", transparency=0)
    assert convert(out.getvalue(), "a.png", size=10)[3].max() == 0


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_the_orientation_is_kept_or_applied(convert, name):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    stored = PIL.Image.open(io.BytesIO(convert(PIXELS, name, rio.Bytes(), {"exif": exif}, size=10)))
    assert (stored.size, PIL.ImageOps.exif_transpose(stored).size) == ((15, 10), (10, 15))
    assert convert(PIXELS, name, rio.Raw("uint8", ("height", "width", 3)), {"exif": exif}, raw=True).shape == (
        30,
        20,
        3,
    )


@pytest.mark.parametrize(
    ("pixels", "name", "saving", "option"),
    [
        (PIXELS, "stack.tif", {"save_all": True, "append_images": [PIL.Image.fromarray(PIXELS)]}, "size"),
        (PIXELS[..., 0].astype(np.uint16), "scan.png", {}, "raw"),
        (np.dstack([0 * PIXELS, PIXELS[..., 0]]), "drawing.png", {}, "raw"),
    ],
    ids=["pages", "depth", "alpha"],
)
def test_what_an_option_would_lose_is_refused(convert, tmp_path, pixels, name, saving, option):
    with pytest.raises(rio.ImageError, match=f"{name} .*Leave {option}="):
        convert(pixels, name, saving=saving, **{option: 10})
    assert convert(pixels, name, rio.Bytes(), saving) == (tmp_path / "one/a" / name).read_bytes()


@pytest.mark.parametrize("data", [b"P6 1 1 65535 \1\2\3\4\5\6", b"P6 9 9 255 cut", b"%!PS-Adobe-3.0 EPSF-3.0\n"])
def test_a_file_that_cannot_be_stored_whole_is_named(convert, data):
    with pytest.raises(rio.ImageError, match=r"a\.ppm"):
        convert(data, "a.ppm")
