"""Folders that TFDS wrote, through oracles/tfds_folders.py, and what it cannot write or read itself."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from support import ROOT, ids
from tfds_support import differences_from_tfds, make_folder, node, tensor
from torchvision.transforms import v2

import torchrec_io as rio

GROUPS = ["audio", "episodes", "frames", "grids", "images", "optional", "sequences", "source", "tensors", "words"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """They are zipped because each ArrayRecord file is padded to 128 kB."""
    shutil.unpack_archive(ROOT / "tests/fixtures/tfds.zip", root := tmp_path_factory.mktemp("tfds"))
    return root


def one_record(folder, features, record, **options):
    return rio.from_tfds(make_folder(folder, features, {"train": [[record]]}), "train", iterable=False, **options)


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("group", GROUPS)
def test_each_feature_type_reads_as_in_tfds(folders, group):
    assert list(differences_from_tfds(folders / group)) == []


@pytest.mark.parametrize("group", GROUPS)
def test_each_feature_type_batches_after_pickling(folders, group):
    dataset = pickle.loads(pickle.dumps(rio.from_tfds(folders / group, "train")))
    [batch] = rio.RecordLoader(dataset, 16)
    assert batch.keys() == next(iter(dataset)).keys()


def test_a_stated_length_batches_unpadded_and_still_has_steps(folders):
    dataset = rio.from_tfds(folders / "sequences", "train")
    [batch] = rio.RecordLoader(dataset, 3)
    assert batch["three"].shape == (3, 3)
    assert batch["two_packed"].shape == (3, 2, 2)
    assert isinstance(batch["plain"], rio.Padded)
    steps = rio.steps(dataset, {"x": rio.Step("three", 0)})
    assert [int(step["x"]) for step in steps] == batch["three"].flatten().tolist()


@pytest.mark.parametrize(("item", "values"), [(tensor("int64", []), [1, 2]), (node("Text", {}), ["a", "b"])])
def test_another_length_than_the_stated_one_is_an_error(tmp_path, item, values):
    dataset = one_record(tmp_path, {"x": node("Sequence", {"feature": item, "length": 3})}, {"x": values})
    with pytest.raises(rio.FeatureError, match=r"record 0.*'x'.*length 2, and features\.json states 3"):
        dataset[0]


def test_empty_groups_inside_episodes(tmp_path):
    empty = node("FeaturesDict", {})
    steps = node("Dataset", {"feature": node("FeaturesDict", {"about": empty, "n": tensor("int64", [])})})
    dataset = one_record(tmp_path, {"steps": steps, "meta": empty}, {"steps/n": [4, 5]})
    assert dataset[0] == {"steps": [{"about": {}, "n": 4}, {"about": {}, "n": 5}], "meta": {}}
    assert dataset.lengths("steps").tolist() == [2]
    assert [int(step["n"]) for step in rio.steps(dataset, {"n": rio.Step("steps/n")})] == [4, 5]
    [batch] = rio.RecordLoader(rio.from_tfds(tmp_path, "train", window=2), 1)
    assert batch["meta"] == batch["steps"]["about"] == {}
    assert batch["steps"]["n"].tolist() == [[4, 5]]
    with pytest.raises(rio.RecordError, match="lists no features"):
        one_record(tmp_path / "none", {}, {"n": 1})


def test_text_that_is_not_utf8_keeps_its_bytes_in_steps_and_columns(folders):
    said = rio.steps(rio.from_tfds(folders / "episodes", "train"), {"said": rio.Step("steps/observation/said")})
    assert list(said)[-1]["said"].encode(errors="surrogateescape") == b"\xe9\xe9"
    assert rio.from_tfds(folders / "words", "train").column("text")[2] == "caf\udce9"


def test_text_leaves_a_transform_of_the_whole_sample_fused(folders):
    crop = v2.Compose([v2.RandomResizedCrop(2), v2.ToDtype(torch.float32, scale=True)])
    dataset = rio.from_tfds(folders / "source", "train", features=["image", "text"], transform=crop)
    plain = rio.IterableRecordDataset(
        [shard.path for shard in dataset.shards], {"image": rio.Image(), "text": rio.Text()}, transform=crop
    )
    assert "fused" in repr(plain)
    assert repr(dataset).splitlines()[-1] == repr(plain).splitlines()[-1]


def test_a_labeled_image_has_class_names_and_keeps_its_levels_under_a_transform(folders):
    plain = rio.from_tfds(folders / "images", "train", features=["mask"])
    transformed = rio.from_tfds(folders / "images", "train", features=["mask"], transform={"mask": torch.clone})
    assert plain.class_names == {"mask": ["sky", "road", "car"]}
    assert [sample["mask"].tolist() for sample in plain] == [sample["mask"].tolist() for sample in transformed]


def test_damaged_files_and_long_animations_are_named(folders, tmp_path, monkeypatch):
    moving = node("Image", {"shape": [None, None, None, 3]})
    with pytest.raises(rio.ImageError, match="'x' is a damaged image"):
        one_record(tmp_path / "gif", {"x": moving}, {"x": b"GIF89a" + bytes(9)})[0]
    lazy = node("Audio", {"shape": [None], "file_format": "wav", "lazy_decode": True})
    with pytest.raises(rio.FeatureError, match=r"no intact WAV.*Bytes\(\)"):
        one_record(tmp_path / "wav", {"x": lazy}, {"x": b"RIFF" + bytes(9)})[0]
    monkeypatch.setenv("TORCHREC_IO_MAX_IMAGE_PIXELS", "12")
    with pytest.raises(rio.LimitError, match="animation of 3 frames"):
        rio.from_tfds(folders / "frames", "train", features=["gif"], iterable=False)[2]


def test_several_splits_keep_their_form(folders):
    first, rest = rio.from_tfds(folders / "source", ["train[:2]", "train[2:]"])
    named = rio.from_tfds(folders / "source", {"fit": "train", "check": "test"})
    assert ids(first) + ids(rest) == ids(named["fit"])
    assert sorted(ids(named["check"])) == [5, 6]
    assert rest.class_names == {"label": ["cat", "dog"]}
    with pytest.raises(TypeError, match="split must be a string"):
        rio.from_tfds(folders / "source", None)


def test_alternative_formats_and_templates(folders, tmp_path):
    folder = shutil.copytree(folders / "source", tmp_path / "toy")
    expected = ids(rio.from_tfds(folder, "train"))
    info = json.loads((folder / "dataset_info.json").read_text())
    info |= {"fileFormat": "parquet", "alternativeFileFormats": ["tfrecord", "array_record"]}
    for split in info["splits"]:
        split["filepathTemplate"] = "{SPLIT}/{SHARD_INDEX}.{FILEFORMAT}"
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "train").mkdir()
    for number, shard in enumerate(sorted(folder.glob("toy-train*"))):
        shard.rename(folder / f"train/{number:05}.array_record")

    assert ids(rio.from_tfds(folder, "train")) == ids(rio.from_tfds(folder, "train", format="array_record")) == expected
    with pytest.raises(FileNotFoundError, match=r"00000\.tfrecord"):
        rio.from_tfds(folder, "train", format="tfrecord")
    with pytest.raises(ValueError, match="format must be one of"):
        rio.from_tfds(folder, "train", format="mxnet")


def test_an_array_record_folder_shuffles_and_has_steps(folders):
    episodes = rio.from_tfds(folders / "source", "train", shuffle=True)
    assert sorted(ids(episodes)) == list(range(5))
    assert np.array_equal(episodes.lengths("steps"), episodes.column("id") + 1)
    assert len(list(rio.steps(episodes, {"action": rio.Step("steps/action")}))) == 15


def test_a_stated_length_inside_a_sequence_is_an_axis(tmp_path):
    """TFDS writes this, and neither of its readers gives it back."""
    pairs = node("Sequence", {"feature": node("Sequence", {"feature": tensor("int64", []), "length": 2})})
    record = {"x/ragged_flat_values": [1, 2, 3, 4], "x/ragged_row_lengths_0": [2, 2]}
    assert one_record(tmp_path, {"x": pairs}, record)[0]["x"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(rio.FeatureError, match="length 1, and"):
        one_record(tmp_path / "uneven", {"x": pairs}, record | {"x/ragged_row_lengths_0": [1, 3]})[0]


def test_gray_images_of_one_size_are_one_column(folders):
    assert rio.from_tfds(folders / "source", "train").column("gray").shape == (5, 1, 2, 3)
