import shutil
import zlib
from itertools import islice

import numpy as np
import pytest
import torch
from support import SHARED, encode_image, expected_facts, ids, needs_shared
from tfds_support import make_folder, node, tensor

import torchrec_io as rio

PETS, ROBOT = SHARED / "corpus/tfds/pets/1.0.0", SHARED / "corpus/tfds/robot/1.0.0"


def plain(value):
    """In the form of expected.json, where an image is its HWC shape and its sum."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    if type(value).__name__ == "Image":
        return {"shape": list(value.permute(1, 2, 0).shape), "sum": int(value.sum())}
    return value.tolist() if isinstance(value, torch.Tensor) else value


@pytest.fixture
def toy(tmp_path):
    def shards(*ranges):
        return [[{"id": number} for number in numbers] for numbers in ranges]

    splits = {"train": shards(range(4), range(4, 7), range(7, 10)), "test": shards(range(10, 12))}
    return make_folder(tmp_path / "toy/1.0.0", {"id": tensor("int64", [])}, splits)


@needs_shared
@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize(
    "path", [path for path, facts in expected_facts().items() if "splits" in facts], ids=lambda path: path.parent.name
)
def test_samples_are_those_of_tfds(path):
    facts = expected_facts()[path]
    assert {split: len(rio.from_tfds(path, split)) for split in facts["splits"]} == facts["splits"]
    first = plain(rio.from_tfds(path, "train", iterable=False)[0])
    assert first == plain(next(iter(rio.from_tfds(path, "train")))) == facts.get("first", first)
    assert len(list(rio.RecordLoader(rio.from_tfds(path, "train", shuffle=True), 5))) == -(-facts["records"] // 5)


@needs_shared
def test_class_names_dtypes_and_batches():
    pets = rio.from_tfds(PETS, "train")
    [batch] = rio.RecordLoader(pets, 10)
    assert pets.class_names == {"label": (PETS / "label.labels.txt").read_text().split()}
    assert [batch[name].dtype for name in ("weight", "tame", "depth")] == [torch.float64, torch.bool, torch.int32]
    assert batch["depth"].shape == (10, 2, 3)
    assert batch["objects"]["bbox"].values.shape[2] == 4
    assert pets.column("objects/kind")[0].tolist() == [0]


@needs_shared
def test_picking_features_steps_and_windows():
    episodes = [plain(episode)["steps"] for episode in rio.from_tfds(ROBOT, "train", features=["steps/action"])]
    assert [
        plain(e)["steps"] for e in rio.from_tfds(ROBOT, "train", features=["steps/action"], steps=slice(1, None, 2))
    ] == [e[1::2] for e in episodes]
    assert isinstance(
        rio.from_tfds(ROBOT, "train", iterable=False, decode_images=False)[0]["steps"][0]["observation"]["image"], bytes
    )
    loader, starts = rio.RecordLoader(rio.from_tfds(ROBOT, "train", window=3), 4), set()
    for _ in range(8):
        [batch] = loader
        assert batch["steps"]["observation"]["image"].shape == (4, 3, 3, 8, 8)
        for steps, window, padding in zip(
            episodes, batch["steps"]["action"].tolist(), batch["steps"]["is_padding"].tolist(), strict=True
        ):
            actions = [step["action"] for step in steps]
            starts.add(start := actions.index(window[0]))
            assert window == (actions + actions[-1:] * 2)[start : start + 3]
            assert sum(padding) == max(3 - len(steps), 0)
    assert len(starts) > 1


def test_only_the_steps_asked_for_are_decoded(tmp_path):
    frames = node(
        "Dataset", {"feature": node("FeaturesDict", {"image": node("Image", {"shape": [2, 2, 3], "dtype": "uint8"})})}
    )
    folder = make_folder(
        tmp_path,
        {"steps": frames},
        {"train": [[{"steps/image": [encode_image(np.zeros((2, 2, 3), np.uint8)), b"ruined"]}]]},
    )
    assert len(rio.from_tfds(folder, "train", iterable=False, steps=slice(1))[0]["steps"]) == 1
    with pytest.raises(rio.ImageError, match="steps/image"):
        rio.from_tfds(folder, "train", iterable=False)[0]


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("train[:90%]", range(9)),
        ("train[25%:-15%]", range(2, 8)),
        ("train[3:5]", range(3, 5)),
        ("train[-2:]", range(8, 10)),
        ("train[1shard]", range(4, 7)),
        ("train[-1shard]", range(7, 10)),
        ("train[:2shard]", range(7)),
        ("test + train[:1] + train[9:]", [10, 11, 0, 9]),
        ("all", range(12)),
    ],
)
def test_split_strings(toy, split, expected):
    assert ids(rio.from_tfds(toy.parent, split)) == list(expected)


def test_len_needs_no_scan_and_resume_works(toy, cache):
    first, second = (
        rio.RecordLoader(rio.from_tfds(toy, "train[1:]", shuffle=True), 2, num_workers=workers) for workers in (2, 0)
    )
    assert len(first) == 5
    assert not list(cache.iterdir())
    seen = ids(islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert sorted(seen + ids(second)) == list(range(1, 10))


def test_bad_folders_and_splits_name_the_cause(toy, tmp_path):
    for split, message in (
        ("val", r"\['train', 'test'\]"),
        ("train[:11]", "past the 10 records"),
        ("train[x]", "is no split"),
    ):
        with pytest.raises(ValueError, match=message):
            rio.from_tfds(toy, split)
    with pytest.raises(rio.RecordError, match="from_tfds"):
        rio.RecordDataset(toy)
    shutil.copy(toy / "toy-train.tfrecord-00001-of-00003", toy / "toy-train.tfrecord-00000-of-00003")
    with pytest.raises(rio.CorruptRecordError, match=r"00000-of-00003 holds 3 records, but dataset_info\.json lists 4"):
        list(rio.from_tfds(toy, "train"))
    (toy / "toy-train.tfrecord-00002-of-00003").unlink()
    with pytest.raises(FileNotFoundError, match=r"missing: .*00002-of-00003"):
        rio.from_tfds(toy, "train")
    with pytest.raises(rio.RecordError, match=r"'riegeli' files.*file_format="):
        rio.from_tfds(make_folder(tmp_path / "other", {}, {"train": [[]]}, fileFormat="riegeli"), "train")


def test_encoded_optional_and_unknown_features(tmp_path):
    depth = np.arange(6, dtype=np.float32).reshape(2, 3, 1)
    features = {
        "free": tensor("int16", [None, None], encoding="zlib"),
        "optional": tensor("int32", [], optional=True),
        "depth": node("Image", {"shape": [2, 3, 1], "dtype": "float32"}),
        "video": node("Video", {"shape": [None, 2, 2, 3]}),
        "pair": node("Translation", {"languages": ["de", "en"]}),
        "odd": node("PointCloud", {}),
    }
    record = {
        "free/value": zlib.compress(np.int16([1, 2]).tobytes()),
        "free/shape": [2, 1],
        "depth": encode_image(depth.view(np.uint8), "PNG"),
    }
    record |= {
        "video": [encode_image(np.ones((2, 2, 3), np.uint8), "PNG")] * 4,
        "pair/de": "ja",
        "pair/en": "yes",
        "odd/xyz": [0.5],
    }
    with pytest.warns(UserWarning, match="'odd' is a PointCloud"):
        [sample] = rio.from_tfds(make_folder(tmp_path, features, {"train": [[record]]}), "train")
    assert sample.pop("depth").tolist() == [depth[..., 0].tolist()]
    assert sample.pop("video").shape == (4, 3, 2, 2)
    assert plain(sample) == {
        "free": [[1], [2]],
        "optional": -(2**31),
        "pair": {"de": "ja", "en": "yes"},
        "odd": {"xyz": [0.5]},
    }
