"""The features that `inspect` prints give the stored values."""

import contextlib
import io
import itertools

import numpy as np
import PIL.Image
import pytest
import torch
from support import SHARED, encode_image, expected_facts, needs_shared, payload_digest, write

import torchrec_io as rio
from torchrec_io.cli.main import main
from torchrec_io.payloads.tensor_proto import encode_tensor

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(0, 256, (6, 8, 3), np.uint8)
DEPTHS = np.arange(100, 580, 10, dtype=np.uint16).reshape(6, 8)
CLASSES = PIL.Image.fromarray(COLOUR).quantize(5)
JPEG = encode_image(COLOUR)


def printed(source):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main(["inspect", str(source)]) == 0
    text, names = out.getvalue(), {}
    exec(text[text.index("import torchrec_io") :], names)
    return text, names["features"]


def shared_sources():
    """Those of expected.json, and every other shard."""
    known = expected_facts()
    files = [path for folder in ("corpus", "public") for path in sorted((SHARED / folder).rglob("*")) if path.is_file()]
    shards = [path for path in files if path.suffix not in (".json", ".md", ".txt", ".idx", ".spec")]
    return [*known, *(path for path in shards if path not in known and path.parent not in known)]


def flattened(value):
    return [leaf for item in value for leaf in flattened(item)] if isinstance(value, list) else [value]


def bytes_of(tensors):
    return b"".join(tensor.numpy().tobytes() for tensor in tensors)


def assert_same(spec, value, stored):
    """`stored` is from features=None, which test_corpus.py checks against TensorFlow's and MXNet's digests."""
    values, stored = flattened(value), flattened(stored)
    if isinstance(spec, rio.Int64 | rio.Float):
        assert bytes_of(values) == bytes_of(stored)
    elif isinstance(spec, rio.Raw):
        assert bytes_of(values) == b"".join(stored)
    elif isinstance(spec, rio.Image):
        for image, file in zip(values, stored, strict=True):
            opened = PIL.Image.open(io.BytesIO(file))
            assert len(opened.getbands()) <= len(image) or opened.mode == "CMYK"
            assert spec.mode is None or not opened.mode.startswith(("I", "F"))
            pixels = np.atleast_3d(opened.convert(spec.mode) if spec.mode else opened)
            assert np.array_equal(image.permute(1, 2, 0), pixels)
    elif isinstance(spec, rio.TensorProto):  # the corpus's counts from 0, unless it is filled or text
        counted = torch.arange(6).reshape(2, 3).to(getattr(value, "dtype", None))
        assert values == [b"a", b"bc"] or torch.equal(value, counted) or (value == 7).all()
    else:
        assert [text.encode() if isinstance(spec, rio.Text) else text for text in values] == stored


@needs_shared
@pytest.mark.parametrize("path", shared_sources(), ids=lambda path: str(path.relative_to(SHARED)))
def test_every_shared_file(path):
    facts = expected_facts().get(path, {})
    source = path / "*-train.*" if "splits" in facts else path
    features = printed(source)[1]
    stream = rio.IterableRecordDataset(source, features)
    assert len(list(rio.RecordLoader(stream, 64))) == -(-stream.num_records // 64)
    if not isinstance(features, dict):
        assert not facts.get("features")
        assert facts or "ranking" in str(path) or not stream.num_records
        assert not facts or payload_digest(stream) == facts["payloads"]
        return
    assert set(features) == set(facts.get("features", features))
    for sample, stored in itertools.islice(zip(stream, rio.IterableRecordDataset(source), strict=True), 200):
        assert stored.keys() <= features.keys()
        for name, spec in features.items():
            assert_same(spec, sample[name], stored.get(name, []))


@pytest.mark.parametrize(
    ("name", "image", "kind", "spec"),
    [
        ("x", DEPTHS, "PNG", rio.Image(None)),
        ("x", DEPTHS, "JPEG2000", rio.Image(None)),
        ("x", DEPTHS / np.float32(7), "TIFF", rio.Image(None)),
        ("x", CLASSES, "PNG", rio.Image(None)),
        ("x", COLOUR[..., 0], "PNG", rio.Image("L")),
        ("x", COLOUR[..., :2], "PNG", rio.Image(None)),
        ("x", np.dstack([COLOUR, COLOUR[..., 0]]), "PNG", rio.Image("RGBA")),
        ("image/segmentation/class/encoded", CLASSES, "PNG", rio.Mask()),
        ("mask", DEPTHS, "PNG", rio.Mask()),
        ("mask", COLOUR, "PNG", rio.Image()),
    ],
    ids=lambda part: str(part)[:20],
)
def test_images_keep_their_values(tmp_path, name, image, kind, spec):
    path = write(tmp_path / "a", [{name: encode_image(image, kind)}])
    assert printed(path)[1] == {name: spec}
    found = rio.RecordDataset(path, {name: spec})[0][name].numpy()
    assert np.array_equal(found if found.ndim == 2 else found.transpose(1, 2, 0).squeeze(), np.asarray(image))
    assert rio.show(path).width > 0


def test_palettes_that_differ_give_colours_and_frames_stay_bytes(tmp_path):
    pictures = [PIL.Image.fromarray(pixels).quantize(5) for pixels in (COLOUR, COLOUR // 2)]
    clip = encode_image(pictures[0], "GIF", save_all=True, append_images=pictures[1:])
    path = write(tmp_path / "a", [{"x": encode_image(picture, "PNG"), "clip": clip} for picture in pictures])
    assert printed(path)[1] == {"x": rio.Image(), "clip": rio.Bytes()}


@pytest.mark.parametrize(
    "array",
    [
        COLOUR,
        DEPTHS,
        COLOUR.astype(np.uint16) * 257,
        np.full((6, 8), ord("d"), np.uint8),
        np.dstack([COLOUR, np.full((6, 8), 255, np.uint8)]),
        DEPTHS.astype(np.int16) - 300,
        *(DEPTHS.astype(dtype) for dtype in ("i4", "i8", "f4", "f8")),
        *(RANDOM.normal(size=(6, 8)).astype(dtype) for dtype in ("f2", "f4", "f8")),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_a_stored_shape_shows_the_width_of_an_item(tmp_path, array):
    for number, sizes in enumerate([{"height": 6, "width": 8}, {"image/shape": list(array.shape)}]):
        path = write(tmp_path / str(number), [{"image/raw": array.tobytes(), **sizes}])
        text, features = printed(path)
        found = rio.RecordDataset(path, features)[0]["image/raw"].numpy()
        assert found.dtype == array.dtype
        assert np.array_equal(found, array)
        assert "# a guess" in text


def test_other_payloads(tmp_path):
    record = {"pixels": [bytes([value]) for value in range(12)], "letters": list("ACGT"), "flat": bytes([200] * 64)}
    found = printed(write(tmp_path / "a", [record]))[1]
    assert found == {"pixels": rio.Raw("uint8", (12,)), "letters": rio.Text((4,)), "flat": rio.Raw("uint8", (64,))}
    assert printed(write(tmp_path / "b", [encode_tensor(DEPTHS)]))[1] == rio.TensorProto()


def test_masks_and_boxes(tmp_path):
    edges = {f"image/object/bbox/{name}": [at / 4] * 2 for at, name in enumerate(("xmin", "ymin", "xmax", "ymax"))}
    objects = edges | {"image/object/mask": [encode_image(CLASSES, "PNG")] * 2, "face_box": [1, 2, 5, 4]}
    path = write(tmp_path / "a", [{"image/encoded": JPEG, **objects}, {"image/encoded": JPEG}])
    full, empty = rio.RecordDataset(path, printed(path)[1])
    assert (full["boxes"].tolist(), full["boxes"].canvas_size) == ([[0, 1.5, 4, 4.5]] * 2, (6, 8))
    assert (full["face_box"].tolist(), full["face_box"].canvas_size) == ([[1, 2, 5, 4]], (6, 8))
    assert np.array_equal(full["image/object/mask"], [np.asarray(CLASSES)] * 2)
    assert (empty["boxes"].shape, empty["image/object/mask"].shape) == ((0, 4), (0, 6, 8))


def test_like_columns_of_a_wide_table_share_a_line(tmp_path):
    record = {f"I{n}": n + 0.5 for n in range(1, 200) if n != 50} | {f"c_{n:03}_id": f"w{n}" for n in range(120)}
    record |= {f"{{x}}'{n}": n for n in range(5)} | {"I050": 0.25, "label": 3}
    path = write(tmp_path / "a", [record])
    text, features = printed(path)
    assert len(text.splitlines()) < 30
    sample = rio.RecordDataset(path, features)[0]
    assert {name: value if isinstance(value, str) else value.item() for name, value in sample.items()} == record
