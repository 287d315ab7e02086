"""Sound, the user's own decoders, points, raw masks and clips."""

import io
import random
import sys
import threading

import numpy as np
import pytest
import soundfile
import soxr
import torch
from support import ID, encode_image, ids, run, write
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import torchrec_io as rio
from torchrec_io.tfds.audio import samples_like_tfds


def sound(frames, rate=44_100, channels=1, format="FLAC", subtype=None):
    samples = np.random.default_rng(frames).uniform(-0.5, 0.5, (frames, channels))
    soundfile.write(out := io.BytesIO(), samples, rate, subtype, format=format)
    return out.getvalue()


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100, 48_000])
@pytest.mark.parametrize("format", ["WAV", "WAVEX", "FLAC", "OGG", "MP3"])
def test_a_crop_is_a_stretch_of_the_whole_resampled_sound(tmp_path, format, rate):
    path = write(tmp_path / "a", [{"x": (data := sound(30_011, channels=2, format=format))}])
    expected = soxr.resample(soundfile.read(io.BytesIO(data), dtype="float32")[0], 44_100, rate).T
    whole = rio.RecordDataset(path, {"x": rio.Audio(rate=rate)})
    np.testing.assert_allclose(whole[0]["x"], expected, atol=1e-4)
    assert whole.lengths("x").tolist() == [expected.shape[1]]
    for crop in range(1000, 1320, 40):  # some start on a sample that the two rates share
        middle = rio.RecordDataset(path, {"x": rio.Audio(rate=rate, mono=True, crop=crop)})[0]["x"]
        start = (expected.shape[1] - crop) // 2
        np.testing.assert_allclose(middle[0], expected.mean(axis=0)[start : start + crop], atol=1e-4)


def test_shuffled_crops_differ_by_epoch_and_not_by_loader(tmp_path):
    path = write(tmp_path / "a", [{"x": sound(5000)}] * 7 + [{"x": sound(60)}])
    streams = [rio.IterableRecordDataset(path, {"x": rio.Audio(crop=100)}, shuffle=True) for _ in range(2)]
    loaders = rio.RecordLoader(streams[0], 8), DataLoader(streams[1], 8, num_workers=1)
    ours, stock = (torch.cat([batch["x"].values for _ in range(2) for batch in loader]) for loader in loaders)
    assert ours.shape == (16, 1, 100)
    assert torch.equal(ours, stock)
    assert len(ours.unique(dim=0)) == 15


def test_a_table_of_a_shuffled_stream_has_the_middle_of_each_sound(tmp_path):
    path, features = write(tmp_path / "a", [{"x": sound(5000)}] * 3), {"x": rio.Audio(crop=100)}
    middles = [rio.RecordDataset(path, features)[0]["x"].tolist()] * 3
    stream = rio.IterableRecordDataset(path, features, shuffle=True)
    assert [row.tolist() for row in stream.column("x")] == middles
    assert stream.to_arrow().read_all()["x"].to_pylist() == middles


def test_a_bad_sound_is_damage_and_differing_rates_are_refused(tmp_path):
    files = [sound(9000), b"junk", sound(9000)[:9000], sound(9000, 8000), sound(9000, channels=2)]
    path = write(tmp_path / "a", ({"id": number, "x": data} for number, data in enumerate(files)))
    for spec, advice in ((rio.Audio(mono=True), "rate="), (rio.Audio(rate=8000), "mono=True")):
        with pytest.raises(rio.FeatureError, match=advice):
            rio.RecordDataset(path, {"x": spec})
    features = ID | {"x": rio.Audio(rate=8000, mono=True)}
    assert ids(rio.IterableRecordDataset(path, features, on_error="skip", remainder="exact")) == [0, 3, 4]
    with pytest.raises(rio.CorruptRecordError, match=r"record 1 .*'x' is no intact"):
        list(rio.IterableRecordDataset(path, features))


def test_audio_writes_floats_and_names_its_extra(tmp_path, monkeypatch):
    features, samples = {"x": rio.Audio(rate=8000)}, torch.rand(2, 50)
    path = write(tmp_path / "a", [{"x": samples}], features=features)
    assert torch.equal(rio.RecordDataset(path, features)[0]["x"], samples)
    monkeypatch.setitem(sys.modules, "soxr", None)
    with pytest.raises(ImportError, match=r"torchrec-io\[audio\]"):
        rio.RecordDataset(path, features)


@pytest.mark.parametrize(
    "subtype, expected", [("PCM_U8", [64, -64]), ("PCM_16", [2**14, -(2**14)]), ("PCM_24", [2**30, 255 - 2**30])]
)
def test_tfds_audio_has_pydubs_integers_under_the_extensible_header_too(subtype, expected):
    soundfile.write(out := io.BytesIO(), [0.5, -0.5], 8000, subtype, format="WAVEX")
    assert samples_like_tfds(out.getvalue(), 1).ravel().tolist() == expected


def noisy_number(data):
    assert threading.current_thread() is threading.main_thread()
    return int(data) + random.random()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_users_decoder_is_seeded_and_its_errors_are_damage(tmp_path, workers):
    path = write(tmp_path / "a", ({"id": n, "x": b"junk" if n % 3 == 1 else b"%d" % n} for n in range(30)))
    features = ID | {"x": rio.Decoded(noisy_number, errors=ValueError), "valid": rio.Valid()}
    stream, state = rio.IterableRecordDataset(path, features, on_error="skip", transform={"x": abs}), random.getstate()
    batches = list(DataLoader(stream, 4, num_workers=workers))
    assert (stream.skipped, len(ids(batches)), random.getstate()) == (10, 30, state)
    values = torch.cat([batch["x"][batch["valid"]] for batch in batches])
    assert values.long().tolist() == [n for n in range(30) if n % 3 != 1]
    stream.set_epoch(0)
    assert [sample["x"] for sample in stream if sample["valid"]] == values.tolist()


def test_other_errors_of_a_decoder_are_raised_and_columns_use_it(tmp_path):
    path = write(tmp_path / "a", [{"x": b"1"}, {"x": b"junk"}])
    with pytest.raises(ValueError, match="junk"):
        list(rio.IterableRecordDataset(path, {"x": rio.Decoded(int)}, on_error="skip"))
    dataset = rio.RecordDataset(path, {"x": rio.Decoded(int, errors=ValueError)})
    with pytest.raises(rio.CorruptRecordError, match="record 1"):
        dataset[1]
    assert dataset.select([0]).column("x").tolist() == [1]
    for refused in (dataset.lengths, dataset.to_arrow):
        with pytest.raises(TypeError, match="no decoder of yours"):
            refused("x")


def test_number_lists_are_written_and_read_with_named_sizes(tmp_path, both_paths):
    features = {"x": rio.Float("x/shape"), "y": rio.Int64(("n", 2), "int16")}
    samples = [
        {"x": torch.rand(shape), "y": torch.ones(n, 2, dtype=torch.int16)} for n, shape in enumerate([(2, 3), (1, 4)])
    ]
    path = write(tmp_path / "a", samples, features=features)
    torch.testing.assert_close([dict(one) for one in rio.RecordDataset(path, features)], samples)
    assert rio.RecordLoader(rio.IterableRecordDataset(path, features), 2).peek()["y"].lengths.tolist() == [0, 1]
    with pytest.raises(rio.FeatureError, match=r"'x' has 6 values, and the shape \(0, 5\)"):
        rio.RecordDataset(path, {"x": rio.Float(("n", 5))})[0]


@pytest.mark.skipif(not hasattr(tv_tensors, "KeyPoints"), reason="torchvision is too old")
def test_inspect_suggests_specs_that_read_sound_points_and_raw_masks(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 5, (6, 8), np.uint8)
    record = {"image": encode_image(pixels), "mask": pixels.tobytes(), "height": 6, "width": 8, "voice": sound(99)}
    record |= {"keypoint/x": [0.25, 0.5], "keypoint/y": [0.5, 0.5], "clip": b"\0\0\0\x18ftypisom\xff"}
    printed = run("-m", "torchrec_io", "inspect", path := write(tmp_path / "a", [record] * 2)).stdout
    assert "MP4 file" in printed
    exec(printed[printed.index("import torchrec_io") :], names := {})
    sample = rio.RecordDataset(path, names["features"])[0]
    assert sample["points"].tolist() == [[2, 3], [4, 3]]
    assert type(sample["mask"]) is tv_tensors.Mask
    assert sample["voice"].shape == (1, 99)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("transform", [None, {"clip": v2.Resize(4)}, {"clip": v2.UniformTemporalSubsample(4)}])
def test_unshuffled_clips_are_evenly_spaced_videos(tmp_path, transform, workers):
    frames = [encode_image(np.full((8, 8, 3), n, np.uint8), "PNG") for n in range(15)]
    videos = rio.IterableRecordDataset(
        write(tmp_path / "a", [{"frames": frames}]), {"frames": rio.Image(shape=(None,))}
    )
    clips = rio.steps(videos, {"clip": rio.Step("frames", range(4))}, per_record=3, transform=transform)
    for _ in range(2):
        [batch] = rio.RecordLoader(clips, 3, num_workers=workers)
        assert type(batch["clip"]) is tv_tensors.Video
        assert batch["clip"][:, 0, 0, 0, 0].tolist() == [2, 6, 10]


@pytest.mark.parametrize("form", ["adapter", "bare", "by feature"])
def test_albumentations_moves_every_annotation_and_draws_anew(tmp_path, form):
    import albumentations as A

    mask = np.zeros((2, 40, 40), np.uint8)
    mask[0, 18:22, 16:24] = mask[1, :2, :2] = 1
    features = {
        "image": rio.Image("L"),
        "masks": rio.Mask(shape=(None,)),
        "boxes": rio.Boxes(),
        "points": rio.KeyPoints(),
    }
    features |= {"labels": rio.Int64((None,))} if form != "by feature" else {}
    given = {"image": encode_image(mask[0], "PNG"), "masks": mask, "boxes": [[16, 18, 24, 22], [0, 0, 2, 2]]}
    path = write(tmp_path / "a", [given | {"points": [[16, 18]], "labels": [7, 8]}] * 16, features=features)
    compose = A.Compose([A.RandomCrop(30, 30)], A.BboxParams("coco", ["labels"]) if form == "adapter" else None, seed=1)
    transform = {"adapter": rio.albumentations(compose), "bare": compose, "by feature": {"image": compose}}[form]
    stream = rio.IterableRecordDataset(path, features, transform=transform)
    samples = [*stream, *stream]
    assert len({str(sample["points"]) for sample in samples}) > 20
    stream.set_epoch(0)
    assert [sample["points"].tolist() for sample in stream] == [sample["points"].tolist() for sample in samples[:16]]
    for sample in samples:
        left, top, right, bottom = sample["boxes"][0].round().int().tolist()
        assert sample["points"].tolist() == [[left, top]]
        assert (
            sample["image"][0, top:bottom, left:right].sum() == sample["masks"][0, top:bottom, left:right].sum() == 32
        )
        assert len(sample["masks"]) == len(sample["boxes"]) == len(sample.get("labels", sample["boxes"]))
