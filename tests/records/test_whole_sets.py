"""A folder or a glob gives one whole dataset, or is refused."""

import os
import re
import shutil

import numpy as np
import pytest
from support import ID, field, ids, write

import torchrec_io as rio
from torchrec_io.cli.main import main
from torchrec_io.payloads.tensor_proto import encode_tensor


def shards(folder, name, numbers):
    return [str(write(folder / name.format(number), [{"id": number}])) for number in numbers]


@pytest.mark.parametrize("name", ["x-{:05}-of-00004", "x.tfrecord-{:03}-of-004.gz", "x_{}_of_4.rec"])
@pytest.mark.parametrize(("present", "missing"), [([0, 1, 3], 2), ([0, 1, 2], 3), ([1, 2, 3], 0), ([1, 2, 4], 3)])
def test_a_missing_shard_is_named_and_a_part_can_be_picked(tmp_path, name, present, missing):
    paths = shards(tmp_path, name, present)
    for source in (tmp_path, tmp_path / "x*", tmp_path / "**/*"):
        with pytest.raises(rio.RecordError, match=f"{name.format(missing)} is missing") as caught:
            rio.RecordDataset(source, ID)
    assert ids(rio.RecordDataset(paths, ID)) == present
    assert ids(rio.RecordDataset(re.search("'(.*)'", str(caught.value))[1], ID)) == present[:1]


def test_whole_sets_open_and_so_does_a_glob_that_leaves_the_missing_out(tmp_path):
    shards(tmp_path, "train-{:02}-of-12", range(10))
    shards(tmp_path, "val-{:02}-of-02", [1, 2])
    assert ids(rio.RecordDataset(tmp_path / "train-0*", ID)) == list(range(10))
    assert ids(rio.RecordDataset(tmp_path / "val*", ID)) == [1, 2]


def test_two_writes_of_one_dataset_are_refused(tmp_path):
    shards(tmp_path, "x-{}-of-2", range(2))
    shards(tmp_path, "x-{}-of-3", range(3))
    with pytest.raises(rio.RecordError, match="written twice") as caught:
        rio.RecordDataset(tmp_path, ID)
    assert ids(rio.RecordDataset(re.search("'(.*)'", str(caught.value))[1], ID)) == [0, 1]


@pytest.mark.parametrize("copy", ["x.rec.gz", "x.rec.bak", "x.rec~", "x (1).rec", "x copy.rec", "x.rec.crdownload"])
def test_a_copy_beside_its_shard_is_refused(tmp_path, copy):
    paths = [write(tmp_path / "x.rec", [{"id": 0}]), shutil.copy(tmp_path / "x.rec", tmp_path / copy)]
    with pytest.raises(rio.RecordError, match="come twice"):
        rio.RecordDataset(tmp_path, ID)
    assert ids(rio.RecordDataset(paths, ID)) == [0, 0]


def test_verify_sees_through_a_shells_glob(tmp_path, capsys):
    paths = shards(tmp_path, "x-{}-of-4", [0, 1, 3])
    assert main(["verify", str(tmp_path)]) == main(["verify", *paths]) == 1
    assert capsys.readouterr().err.count("x-2-of-4 is missing") == 2
    assert main(["verify", *paths[:2]]) == 0


@pytest.mark.parametrize("content", [b"<html>Not found", b"version https://git-lfs", bytes(range(200, 100, -1))])
def test_a_failed_download_named_like_the_shards_is_not_left_out(tmp_path, content):
    write(tmp_path / "train.pb", [{"id": 0}])
    (tmp_path / "val.pb").write_bytes(content)
    with pytest.raises(rio.RecordError, match=r"val\.pb"):
        rio.RecordDataset(tmp_path, ID)


def test_a_folder_that_cannot_be_listed_is_not_passed_over(tmp_path, monkeypatch):
    shards(tmp_path, "day{}/x", range(2))
    scandir = os.scandir

    def refusing(path):
        if "day1" in str(path):
            raise PermissionError(path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(PermissionError, match="day1"):
        rio.RecordDataset(tmp_path / "*/x", ID)


def save(folder, run, components):
    write(folder / f"{run}/00000000.shard/00000000.snapshot", [encode_tensor(np.arange(3))] * 2 * components)
    (folder / "snapshot.metadata").write_bytes(
        field(2, run.encode()) + b"\x18\x85\x01\x20\x02" + field(5, b"\t" * components)
    )
    return f"{folder}/*/*/*"


def test_a_saved_dataset_is_read_only_if_its_records_are_its_elements(tmp_path):
    pairs = save(tmp_path / "pairs", "11", 2)
    with pytest.raises(rio.RecordError, match="components"):
        rio.RecordDataset(pairs, rio.TensorProto())
    assert len(rio.RecordDataset(pairs, bytes)) == 4
    assert len(rio.RecordDataset(save(tmp_path / "one", "11", 1), rio.TensorProto())) == 2
    with pytest.raises(rio.RecordError, match="more than once") as caught:
        rio.RecordDataset(save(tmp_path / "one", "22", 1), rio.TensorProto())
    assert len(rio.RecordDataset(re.search("'(.*)'", str(caught.value))[1], rio.TensorProto())) == 2
