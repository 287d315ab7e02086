import os
import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import torch
from support import SHARED, encode_image, entry, example, field, frame, int_feature, needs_shared, varint, write
from tfds_support import make_folder, node, tensor
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import torchrec_io as rio
from torchrec_io import Step

pytestmark = pytest.mark.usefixtures("both_paths")
CLIPS = {
    "frames": rio.Image(sequence=True),
    "time": rio.Int64(sequence=True),
    "labels": rio.Int64((None,)),
    "title": rio.Text(),
}
NOISE = np.random.default_rng(0).integers(0, 255, (32, 40, 3), np.uint8)


@pytest.fixture
def clips(tmp_path):
    """Videos of 5, 1 and 12 equal frames. A step's time is 100 times its record, plus its own number."""
    records = [
        {
            "frames": [encode_image(NOISE)] * length,
            "time": list(range(100 * n, 100 * n + length)),
            "labels": [n] * n,
            "title": f"v{n}",
        }
        for n, length in enumerate([5, 1, 12])
    ]
    return write(tmp_path / "clips", records, features=CLIPS)


@needs_shared
@pytest.mark.parametrize("name", ["public/octo/bridge_dataset", "corpus/tfds/robot"])
def test_windows_are_those_cut_from_whole_episodes(name):
    episodes = rio.from_tfds(SHARED / name, "train[:3]", iterable=False)
    keys = [key for key in episodes._described if key.startswith("steps/")]
    samples = iter(rio.steps(episodes, {key: Step(key, [-1, 0, 2]) for key in keys}))
    for episode in episodes:
        for at in range(length := len(episode["steps"])):
            sample = next(samples)
            for key in keys:
                for found, offset in zip(sample[key], (-1, 0, 2), strict=True):
                    expected = episode["steps"][min(max(at + offset, 0), length - 1)]
                    for part in key.split("/")[1:]:
                        expected = expected[part]
                    assert np.array_equal(found, expected)
                    assert type(found) in (type(expected), torch.Tensor)
                assert sample[f"{key}_is_pad"].tolist() == [at < 1, False, at + 2 >= length]
    assert next(samples, None) is None


def test_whole_features_strides_select_and_column(clips):
    videos = rio.RecordDataset(clips, CLIPS)
    features = {"time": Step("time"), "next": Step("time", 1), "labels": Step("labels"), "title": Step("title")}
    steps = rio.steps(videos.select([2, 0]), features | {"record": rio.RecordNumber()}, stride=4)
    assert steps.column("time").tolist() == [200, 204, 208, 0, 4]
    assert videos.lengths("frames").tolist() == [5, 1, 12]
    [batch] = DataLoader(steps.select(steps.column("time") % 8 == 4), 2)
    assert batch["next"].tolist() == [205, 4]
    assert batch["labels"].lengths.tolist() == [2, 0]
    assert batch["title"] == ["v2", "v0"]
    assert batch["record"].tolist() == [2, 0]
    assert pickle.loads(pickle.dumps(steps))[1]["time"] == 204
    assert "5 steps" in repr(steps)


@pytest.mark.parametrize("spec", [{}, {"fuse": False}, {"fuse": False, "output": "pil"}])
def test_a_clip_is_drawn_anew_and_has_one_crop(clips, spec):
    videos = rio.IterableRecordDataset(clips, CLIPS | {"frames": rio.Image(sequence=True, **spec)}, shuffle=True)
    crop = v2.Compose([v2.RandomResizedCrop(8), v2.ToImage()])
    windows = {"clip": Step("frames", range(4)), "time": Step("time", range(4))}
    loader = rio.RecordLoader(rio.steps(videos, windows, per_record=1, transform={"clip": crop}), 3)
    batches = [batch for _ in range(60) for batch in loader]
    assert batches[0]["clip"].shape == (3, 4, 3, 8, 8)
    assert all((batch["clip"] == batch["clip"][:, :1]).all() for batch in batches)
    assert not torch.equal(batches[0]["clip"], batches[1]["clip"])
    assert {start for batch in batches for start in batch["time"][:, 0].tolist()} == {0, 1, 100, *range(200, 209)}
    assert all(sorted(batch["clip_is_pad"].sum(1).tolist()) == [0, 0, 3] for batch in batches)


def test_several_draws_of_a_record_differ_and_are_even(clips):
    videos = rio.IterableRecordDataset(clips, CLIPS, shuffle=True)
    steps = rio.steps(videos.select([2]), {"time": Step("time")}, per_record=5)
    loader = rio.RecordLoader(steps, 5, num_threads=0)
    draws = [batch["time"].tolist() for _ in range(300) for batch in loader]
    counts = Counter(time for draw in draws for time in draw)
    assert all(len(set(draw)) == 5 for draw in draws)
    assert len(counts) == 12
    assert min(counts.values()) > 95


def test_a_tfds_video_and_ragged_steps(tmp_path):
    ragged = node("Sequence", {"feature": tensor("int64", []), "length": None})
    features = {
        "video": node("Video", {"shape": [None, 32, 40, 3]}),
        "steps": node("Dataset", {"feature": node("FeaturesDict", {"words": ragged}), "length": None}),
    }
    record = {"video": [encode_image(NOISE // n, "PNG") for n in (1, 2, 3)]}
    record |= {"steps/words/ragged_flat_values": [7, 300, 9], "steps/words/ragged_row_lengths_0": [2, 0, 1]}
    episodes = rio.from_tfds(make_folder(tmp_path, features, {"train": [[record]]}), "train")
    samples = list(rio.steps(episodes, {"clip": Step("video", [0, 1]), "words": Step("steps/words")}))
    assert [sample["words"].tolist() for sample in samples] == [[7, 300], [], [9]]
    assert np.array_equal(samples[1]["clip"].permute(0, 2, 3, 1), [NOISE // 2, NOISE // 3])
    assert episodes.lengths("steps").tolist() == episodes.lengths("video").tolist() == [3]


def test_only_the_wanted_frames_are_read_and_each_is_checked(tmp_path):
    blobs = [bytes([n]) * 20_000 for n in range(4)]
    path = write(tmp_path / "a", [{"x": blobs}])
    steps = rio.steps(rio.RecordDataset(path, {"x": rio.Bytes((None,))}), {"x": Step("x")})
    times = path.stat()
    with path.open("r+b") as file:
        file.seek(30_000)
        file.write(b"!")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert [steps[number]["x"] for number in (0, 2, 3)] == [blobs[0], *blobs[2:]]
    with pytest.raises(rio.CorruptRecordError, match=r"record 0.*checksum"):
        steps[1]


def test_unusual_encodings_give_the_same_steps(tmp_path):
    unpacked = field(3, b"".join(b"\x08" + varint(value) for value in (3, -4)))
    twice = field(1, entry("x", int_feature(9))) + example(x=int_feature(5) + int_feature(6))
    (tmp_path / "a").write_bytes(b"".join(map(frame, [example(x=int_feature(1, 2)), example(x=unpacked), twice])))
    steps = rio.steps(rio.RecordDataset(tmp_path / "a", {"x": rio.Int64((None,))}), {"x": Step("x", [0, 1])})
    assert steps.column("x").tolist() == [[1, 2], [2, 2], [3, -4], [-4, -4], [5, 6], [6, 6]]
    blobs = [b"\x0a\x23\xd7\xce" * 3 + b"x" * n for n in range(5)]  # MXNet splits a record at its magic number
    path = write(tmp_path / "b", [{"x": blobs}], format="mxnet")
    assert rio.steps(rio.RecordDataset(path, {"x": rio.Bytes((None,))}), {"x": Step("x")}).column("x").tolist() == blobs


def test_datasets_with_other_keys_mix(clips, tmp_path):
    other = rio.IterableRecordDataset(write(tmp_path / "b", [{"t": [-1, -2]}]), {"t": rio.Int64((None,))})
    streams = [
        rio.steps(rio.IterableRecordDataset(clips, CLIPS), {"x": Step("time", [0, 1])}),
        rio.steps(other, {"x": Step("t", [0, 1])}),
    ]
    [batch] = rio.RecordLoader(rio.mix(streams, [1, 1], epoch_size=20), 20)
    assert sorted(map(list, set(map(tuple, batch["x"].tolist()))))[:4] == [[-2, -2], [-1, -2], [0, 1], [1, 2]]


def test_bad_episodes_are_named_and_can_be_left_out(tmp_path):
    records = [
        {"a": [1, 2], "b": [1, 2]},
        {"a": np.zeros(0, int), "b": np.zeros(0, int)},
        {"a": [1], "b": [1, 2]},
        {"a": [1]},
    ]
    episodes = rio.RecordDataset(write(tmp_path / "a", records), dict.fromkeys("ab", rio.Int64((None,))))
    both = {"a": Step("a"), "b": Step("b")}
    assert len(rio.steps(episodes.select([0, 1]), both)) == 2
    with pytest.raises(rio.FeatureError, match=r"record 1.*no steps to draw"):
        rio.steps(episodes.select([0, 1]), both, per_record=1)
    with pytest.raises(rio.FeatureError, match=r"record 2.*'a': 1, 'b': 2"):
        rio.steps(episodes.select([0, 2]), both)
    with pytest.raises(rio.FeatureError, match=r"record 3.*no feature 'b'"):
        rio.steps(episodes, both)


def test_a_bad_frame_loses_only_the_steps_that_need_it(tmp_path):
    path = write(tmp_path / "a", [{"x": [encode_image(NOISE), b"\xff\xd8\xff bad", *[encode_image(NOISE)] * 2]}])
    videos = rio.IterableRecordDataset(path, {"x": rio.Image(shape=(None,))}, on_error="skip", remainder="exact")
    steps = rio.steps(videos, {"x": Step("x", [-1, 0])})
    assert [sample["x_is_pad"].tolist() for sample in steps] == [[True, False], [False, False]]
    assert steps.skipped == 2


def test_arguments_that_would_be_ignored_are_refused(clips):
    videos = rio.RecordDataset(clips, CLIPS)
    for problem, features in {
        "None of these": {"x": Step("title")},
        "no steps to offset": {"x": Step("title", [0, 1])},
        "not among": {"x": Step("tmie")},
        "is taken": {"x": Step("time", [0]), "x_is_pad": Step("time")},
    }.items():
        with pytest.raises(ValueError, match=problem):
            rio.steps(videos, features)
    videos.transform = {"time": torch.neg}
    with pytest.raises(ValueError, match="would be ignored"):
        rio.steps(videos, {"x": Step("time")})


def test_tfds_columns_options_and_transforms_inside_steps(tmp_path):
    step = node("FeaturesDict", {"action": tensor("float32", [2])})
    features = {
        "success": tensor("bool", []),
        "id": tensor("int64", []),
        "steps": node("Dataset", {"feature": step, "length": None}),
    }
    records = [{"success": n % 2, "id": n, "steps/action": [1.0, 2, 3, 4]} for n in range(4)]
    folder = make_folder(tmp_path, features, {"train": [records]})
    episodes = rio.from_tfds(folder, "train", features=["id"])
    assert episodes.select(episodes.column("success")).column("id").tolist() == [1, 3]
    assert episodes.column("steps/action")[0].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match="features= replaces those"):
        rio.from_tfds(folder, "train", features={"id": rio.Int64()}, window=2)
    options = {"iterable": False, "transform": {"steps/action": torch.neg}}
    assert rio.from_tfds(folder, "train", **options)[0]["steps"][1]["action"].tolist() == [-3, -4]
    assert rio.from_tfds(folder, "train", window=2, **options)[0]["steps"]["action"].tolist() == [[-1, -2], [-3, -4]]


def beside_frames(tmp_path, count_of):
    frame = encode_image(np.zeros((4, 4, 3), np.uint8))
    records = [{"frames": [frame] * steps, "x": np.arange(count_of(steps))} for steps in (4, 6, 5)]
    features = {"frames": rio.Image(shape=(None,)), "x": rio.Int64((None,))}
    return rio.RecordDataset(write(tmp_path / "a", records, overwrite=True), features)


def test_a_list_beside_frames_has_steps_if_it_keeps_step_with_them(tmp_path):
    features = {"frame": Step("frames"), "x": Step("x")}
    assert rio.steps(beside_frames(tmp_path, lambda steps: steps), features)[5]["x"].tolist() == 1
    assert rio.steps(beside_frames(tmp_path, lambda steps: 2), features)[5]["x"].tolist() == [0, 1]


@pytest.mark.parametrize("count_of", [lambda steps: steps - 1, lambda steps: 2 * steps, lambda steps: min(steps, 5)])
def test_a_list_that_nearly_keeps_step_is_refused(tmp_path, count_of):
    episodes = beside_frames(tmp_path, count_of)
    with pytest.raises(ValueError, match=r"Step\('x', None\)"):
        rio.steps(episodes, {"frame": Step("frames"), "x": Step("x")})
    assert len(rio.steps(episodes, {"frame": Step("frames"), "x": Step("x", None)})[0]["x"]) == count_of(4)
    assert len(rio.steps(episodes, {"x": Step("x", [0])})) == sum(map(count_of, (4, 6, 5)))


def test_a_single_offset_marks_the_steps_that_it_repeats(tmp_path):
    episodes = rio.RecordDataset(write(tmp_path / "a", [{"x": [5, 6, 7]}]), {"x": rio.Int64((None,))})
    steps = rio.steps(episodes, {"next": Step("x", 1), "last": Step("x", -1)}, transform={"next": torch.neg})
    batch = steps.collate(list(steps))
    assert (batch["next"].tolist(), batch["next_is_pad"].tolist()) == ([-6, -7, -7], [False, False, True])
    assert batch["last_is_pad"].tolist() == [True, False, False]


@pytest.mark.parametrize("string_bytes", [24, 6, 1])
def test_the_rows_of_a_raw_array_are_steps(tmp_path, string_bytes):
    values = np.arange(12, dtype="<i2").reshape(4, 3)
    strings = [values.tobytes()[start : start + string_bytes] for start in range(0, 24, string_bytes)]
    episodes = rio.RecordDataset(write(tmp_path / "a", [{"x": strings}] * 2), {"x": rio.Raw("int16", (None, 3))})
    assert rio.steps(episodes, {"x": Step("x")}).column("x").tolist() == values.tolist() * 2


def test_a_feature_of_the_whole_record_counts_for_each_step_of_a_job(tmp_path):
    path = write(tmp_path / "a", [{"x": np.arange(3000), "goal": bytes(100_000)}])
    episodes = rio.IterableRecordDataset(path, {"x": rio.Int64((None,)), "goal": rio.Bytes()})
    steps = rio.steps(episodes, {"x": Step("x"), "goal": Step("goal")})
    tracemalloc.start()
    try:
        assert sum(len(batch["goal"]) for batch in rio.RecordLoader(steps, 8, num_threads=1)) == 3000
        assert tracemalloc.get_traced_memory()[1] < 100e6  # one copy for all its steps takes 300 MB
    finally:
        tracemalloc.stop()
