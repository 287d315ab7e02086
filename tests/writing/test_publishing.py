import functools
import itertools
import json
import os
import shutil

import numpy as np
import pytest
from forking import KILLED, die_before, start, status_of
from support import ID, encode_image, ids, write

import torchrec_io as rio
from torchrec_io.storage.local import LocalStore
from torchrec_io.writing import publishing

OLD, NEW = [0, 1, 2], [10, 11]


def write_ids(pattern, numbers, **options):
    return rio.convert_samples([{"id": number} for number in numbers], pattern, records_per_shard=1, **options)


def outcome(source, feature="id"):
    try:
        return rio.RecordDataset(source).column(feature).tolist()
    except FileNotFoundError:
        return "absent"
    except rio.RecordError as error:
        assert "interrupted" in str(error)
        assert "overwrite=True" in str(error)
        return "refused"


def killed_in_turn(folder, work):
    """Stops after each kill, with `folder` as that left it."""

    def doomed(count):
        die_before(count, folder)
        work()

    original = shutil.copytree(folder, f"{folder}-original")
    for count in itertools.count(1):
        status = status_of(start(functools.partial(doomed, count)))
        if status != KILLED:
            assert status == 0
            return
        yield
        shutil.rmtree(folder)
        shutil.copytree(original, folder)


@pytest.mark.parametrize(
    ("scheme", "name", "format"),
    [("", "a-%d.rec", "mxnet"), ("", "a-%d-of-%d", "tfrecord"), ("local://", "a-%d", "chunked")],
)
def test_a_kill_at_any_point_of_an_overwrite_leaves_old_new_or_a_refusal(tmp_path, scheme, name, format):
    folder = f"{scheme}{tmp_path}/out"
    pattern = f"{folder}/{name}"
    old_paths = write_ids(pattern, OLD, format=format)
    write(f"{folder}/other", [{"id": 99}])
    seen = []
    for _ in killed_in_turn(tmp_path / "out", lambda: write_ids(pattern, NEW, format=format, overwrite=True)):
        seen.append(found := outcome(f"{folder}/a-*"))
        assert found in (OLD, NEW, "refused")
        assert outcome(folder) == (found if found == "refused" else [*found, 99])
        assert outcome(old_paths) == ("absent" if found == NEW else found)
        assert outcome(f"{folder}/other") == [99]
        with pytest.raises(rio.FeatureError):  # even a rerun that fails makes the shards whole
            write_ids(pattern, [2**70], format=format, overwrite=True)
        assert outcome(f"{folder}/a-*") == (OLD if found == OLD else NEW)
        assert not (tmp_path / "out/.torchrec-io").exists()
    assert [found for found, _ in itertools.groupby(seen)] == [OLD, "refused", NEW]


def test_folds_and_class_names_change_together(tmp_path):
    (tmp_path / "images").mkdir()
    for name in "ab":
        (tmp_path / f"images/{name}.png").write_bytes(encode_image(np.zeros((2, 2, 3), np.uint8), "PNG"))

    def convert(label):
        (tmp_path / "labels.csv").write_text(f"file,label\na,{label}\nb,{label}\n")
        out = tmp_path / "out/{fold}/data"
        return rio.convert_labeled_images(tmp_path / "labels.csv", tmp_path / "images", out, folds=2, overwrite=True)

    convert(0)
    for _ in killed_in_turn(tmp_path / "out", lambda: convert(1)):
        found = [outcome(tmp_path / f"out/{fold}", "label") for fold in range(2)]
        assert "absent" not in found
        assert not ([0] in found and [1] in found)
        for fold, labels in enumerate(found):
            classes = json.loads((tmp_path / f"out/{fold}/classes.json").read_text())
            assert labels in ("refused", [len(classes) - 1])


def test_shards_that_the_user_cleared_are_not_half_restored(tmp_path, monkeypatch):
    def move_one(store, source, path):
        if path.endswith("1"):
            raise OSError("The disk is gone.")
        os.replace(source, path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="gone"):
        patch.setattr(LocalStore, "move", move_one)
        write_ids(tmp_path / "%d", OLD)
    assert outcome(tmp_path) == "refused"
    (tmp_path / "0").unlink()
    assert outcome(write_ids(tmp_path / "%d", NEW)) == NEW
    assert sorted(os.listdir(tmp_path)) == ["0", "1"]


@pytest.mark.parametrize("scheme", ["", "local://"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_two_writers_on_one_pattern_never_both_succeed(tmp_path, monkeypatch, scheme, overwrite):
    pattern = f"{scheme}{tmp_path}/%d"
    first = rio.RecordWriter(pattern, overwrite=overwrite)
    first.write({"id": 0})
    with pytest.raises(FileExistsError, match="Another writer"):
        rio.RecordWriter(pattern, overwrite=overwrite)
    write(f"{scheme}{tmp_path}/other", [{"id": 99}])
    monkeypatch.setattr(publishing, "_is_locked", lambda path: False)  # as seen from another machine
    write_ids(pattern, NEW, overwrite=overwrite)
    with pytest.raises(rio.RecordError, match="taken over"):
        first.close()
    assert outcome(tmp_path) == [*NEW, 99]
    assert len(os.listdir(tmp_path)) == 3


@pytest.mark.parametrize(
    ("mine", "theirs", "count"), [("t1%03d", "t11%03d", 3), ("t%03d", "t1%03d", 3), ("t1%d", "t11%d", 10)]
)
@pytest.mark.filterwarnings("ignore:.*another pattern")
def test_a_pattern_leaves_the_shards_of_a_longer_one(tmp_path, mine, theirs, count):
    kept = write_ids(tmp_path / theirs, OLD)
    write_ids(tmp_path / mine, range(count))
    write_ids(tmp_path / mine, NEW, overwrite=True)
    assert outcome(kept) == OLD
    assert len(os.listdir(tmp_path)) == 5


@pytest.mark.parametrize("name", ["t%d", "t1%d"])
def test_shards_past_the_width_of_their_field_are_replaced_too(tmp_path, name):
    write_ids(tmp_path / name, range(12))
    write_ids(tmp_path / name, NEW, overwrite=True)
    assert sorted(os.listdir(tmp_path)) == [name % 0, name % 1]


def test_a_pattern_does_not_grow_over_another(tmp_path):
    write_ids(tmp_path / "t11%d", OLD)
    with pytest.raises(FileExistsError, match="t110"):
        write_ids(tmp_path / "t1%d", range(11), overwrite=True)
    assert outcome(tmp_path) == OLD


def test_the_total_is_filled_in_and_old_indexes_go(tmp_path):
    pattern = tmp_path / "train-%05d-of-%05d.tfrec"
    write_ids(pattern, OLD)
    (tmp_path / "train-00000-of-00003.tfrec.idx").write_text("0 1\n")
    with pytest.raises(FileExistsError):
        rio.RecordWriter(pattern)
    write(pattern, [{"id": number} for number in NEW], records_per_shard=1, overwrite=True)
    assert ids(rio.RecordDataset(tmp_path / "train@2.tfrec", ID)) == NEW
    assert len(os.listdir(tmp_path)) == 2
