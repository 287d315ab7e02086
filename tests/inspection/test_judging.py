"""What would give a wrong sample is refused on opening, and the argument that the error names settles it."""

import base64
import io
import wave

import numpy as np
import PIL.Image
import pytest
from support import encode_image, write
from torchvision.transforms import v2

import torchrec_io as rio
from torchrec_io.cli.main import main
from torchrec_io.inspection.suggestions import suggestions_for
from torchrec_io.inspection.survey import Survey
from torchrec_io.records.shard_set import ShardSet

NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
PHOTO = encode_image(NOISE)
RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)


def opened(tmp_path, values, spec, **options):
    records = [{"image": PHOTO} | ({} if value is None else {"x": value}) for value in values]
    return rio.RecordDataset(
        write(tmp_path / "a", records, overwrite=True), {"image": rio.Image(), "x": spec}, **options
    )


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG2000"])
@pytest.mark.parametrize("scan", [RAMP, RAMP + 32768, RAMP % 3], ids=["12 bits", "with an offset", "classes"])
def test_a_deep_scan_is_not_squeezed(tmp_path, kind, scan):
    files = [PHOTO] * 50 + [encode_image(scan, kind)] * 50
    with pytest.raises(rio.FeatureError, match=r"record 50 .*mode=None"):
        opened(tmp_path, files, rio.Image())
    assert np.array_equal(opened(tmp_path, files, rio.Image(None))[50]["x"][0], scan)
    assert np.array_equal(opened(tmp_path, files, rio.Image("RGB"))[50]["x"][0], scan >> 8)


def test_a_16_bit_picture_that_fills_its_range_is_read(tmp_path):
    assert len(opened(tmp_path, [encode_image(RAMP * 16, "PNG")], rio.Image())[0]["x"].unique()) == 256


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_several_frames_are_not_cut_to_one(tmp_path, kind):
    first, *others = (PIL.Image.new("L", (8, 8), level) for level in (0, 100, 200))
    frames = encode_image(first, kind, save_all=True, append_images=others)
    with pytest.raises(rio.FeatureError, match="first_frame=True"):
        opened(tmp_path, [frames], rio.Image(None))
    assert not opened(tmp_path, [frames], rio.Image(first_frame=True))[0]["x"].any()


def test_a_stray_animation_and_a_tiffs_thumbnail_are_no_stack(tmp_path):
    large, small = PIL.Image.new("L", (8, 8), 9), PIL.Image.new("L", (4, 4))
    files = [encode_image(large, kind, save_all=True, append_images=[small]) for kind in ("TIFF", "GIF")]
    assert [int(sample["x"].max()) for sample in opened(tmp_path, [*files, PHOTO], rio.Image())][:2] == [9, 9]


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("spec", [rio.Image(), rio.Mask(), rio.Mask(shape=(None,))], ids=repr)
def test_a_drawing_in_alpha_is_not_dropped(tmp_path, channels, spec):
    blank, drawn = np.zeros((2, 8, 8, channels), np.uint8)
    drawn[2:4, 2:4, -1] = 255
    files = [encode_image(blank, "PNG"), encode_image(drawn, "PNG")]
    with pytest.raises(rio.FeatureError, match=r"alpha channel.*RGBA"):
        opened(tmp_path, files, spec)
    assert opened(tmp_path, files, rio.Image("RGBA"))[1]["x"][3].count_nonzero() == 4


def test_boxes_in_fractions_are_not_taken_for_pixels(tmp_path):
    values = [None] * 100 + [[0.25, 0.25, 0.5, 0.75, 0, 0, 0, 0]] * 3 + [[0.5, 0.5, 9.0, 0.75]]
    with pytest.raises(rio.FeatureError, match="normalized=True"):
        opened(tmp_path, values, rio.Boxes())
    assert opened(tmp_path, values, rio.Boxes(normalized=False))[100]["x"][0].tolist() == [0.25, 0.25, 0.5, 0.75]
    boxes = opened(tmp_path, values, rio.Boxes(normalized=True)).column("x")
    assert boxes[100][0].tolist() == [16, 12, 32, 36]
    assert boxes[103][0, 2] == 9 * 64


def test_boxes_with_sizes_are_not_taken_for_corners(tmp_path):
    with pytest.raises(rio.FeatureError, match="format='XYWH'"):
        opened(tmp_path, [[30, 30, 5, 5]], rio.Boxes())
    assert opened(tmp_path, [[30, 30, 5, 5]], rio.Boxes(format="XYWH"))[0]["x"].tolist() == [[30, 30, 35, 35]]
    assert opened(tmp_path, [[30, 30, 5, 5]], rio.Boxes(format="XYXY"))[0]["x"].tolist() == [[30, 30, 5, 5]]


@pytest.mark.parametrize(("kind", "options"), [(rio.Boxes, {}), (rio.Mask, {"shape": (None,)})])
def test_a_key_that_no_record_has_is_refused_unless_it_is_optional(tmp_path, kind, options):
    with pytest.raises(rio.FeatureError, match="optional=True"):
        opened(tmp_path, [None] * 3, kind(**options))
    assert len(opened(tmp_path, [None] * 3, kind(optional=True, **options))[0]["x"]) == 0


JPEG_KINDS = [{}, {"progressive": True}, {"restart_marker_blocks": 5}, {"subsampling": 0, "optimize": True}]


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_that_lost_its_second_half_is_damaged(tmp_path, mode, options):
    pixels = NOISE.copy()
    pixels[-16:, -16:] = 128  # as libjpeg makes up
    whole = encode_image(PIL.Image.fromarray(pixels).convert(mode), **options)
    assert main(["verify", "--images", str(write(tmp_path / "whole", [{"x": whole}]))]) == 0
    for spec, transform in ((rio.Image(), None), (rio.Image(None), None), (rio.Image(), {"x": v2.Resize(8)})):
        dataset = opened(tmp_path, [whole, whole[: len(whole) * 3 // 5] + b"\xff\xd9"], spec, transform=transform)
        assert dataset[0]["x"].any()
        with pytest.raises(rio.ImageError, match=r"record 1 .*ends before"):
            dataset[1]
    assert main(["verify", "--images", str(tmp_path / "a")]) == 1


def as_npy(pixels):
    np.save(file := io.BytesIO(), pixels.astype(np.float32))
    return file.getvalue()


def as_wav(pixels):
    with wave.open(file := io.BytesIO(), "wb") as intact:
        intact.setparams((1, 2, 16000, 0, "NONE", ""))
        intact.writeframes(pixels.tobytes())
    return file.getvalue()


def suggested(tmp_path, records):
    shards = ShardSet.open(write(tmp_path / "a", records))
    return {name: spec for name, (spec, _) in suggestions_for(Survey(shards, range(len(records)))).items()}


@pytest.mark.parametrize(
    ("encode", "spec"),
    [
        (base64.b64encode, rio.Text()),
        (base64.urlsafe_b64encode, rio.Text()),
        (lambda pixels: pixels.tobytes().hex(), rio.Text()),
        (as_npy, rio.Bytes()),
        (as_wav, rio.Audio()),
    ],
)
def test_inspect_takes_no_encoded_value_for_an_array(tmp_path, encode, spec):
    assert suggested(tmp_path, [{"image": encode(NOISE), "height": 48, "width": 64}] * 3)["image"] == spec


def test_one_bad_box_decides_neither_unit_nor_format(tmp_path):
    edges = [
        dict(zip(("xmin", "ymin", "xmax", "ymax"), (0.1, 0.1, right, 0.5), strict=True))
        for right in [0.5] * 20 + [40.0]
    ]
    flat = [[2.0, 2, 9, 9]] * 20 + [[9.0, 9, 2, 2]]
    found = suggested(
        tmp_path, [{"image": PHOTO, "face_box": box, **own} for own, box in zip(edges, flat, strict=True)]
    )
    assert found["boxes"].normalized is True
    assert found["face_box"] == rio.Boxes(normalized=False)
