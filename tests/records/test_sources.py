import gzip
import os
import zlib

import numpy as np
import pytest
from support import ID, KINDS, id_frames, ids, write

import torchrec_io as rio


@pytest.fixture
def folder(tmp_path):
    for number in range(3):
        write(tmp_path / f"x-{number:05}-of-00003", [{"id": number}])
    for name in ("README.md", "labels.txt", "_SUCCESS", ".DS_Store", "notes.json"):
        (tmp_path / name).write_text("not a shard")
    (tmp_path / "x-00001-of-00003.idx").write_text(f"0 {(tmp_path / 'x-00001-of-00003').stat().st_size}\r\n")
    return tmp_path


@pytest.mark.parametrize("pattern", ["", "*", "x-*", "**/x*", "x@3", "x-{00000..00002}-of-00003", "x-0000{2,0,1}*"])
def test_patterns_expand_sorted_and_without_side_files(folder, pattern):
    assert ids(rio.RecordDataset(folder / pattern, ID)) == [0, 1, 2]


def test_a_list_keeps_its_order_and_shard_edges_are_public(folder):
    dataset = rio.RecordDataset([folder / "x-00002-of-00003", f"file://{folder}/x-0000[01]*"], ID)
    assert ids(dataset) == [2, 0, 1]
    assert dataset.shards[1] == (str(folder / "x-00000-of-00003"), range(1, 2))


def test_a_shard_with_a_side_files_name_or_a_patterns_is_read(tmp_path):
    write(tmp_path / "a.bin", [{"id": 0}])
    write(tmp_path / "b[1]@2", [{"id": 1}])
    assert ids(rio.RecordDataset(tmp_path, ID)) == [0, 1]
    assert ids(rio.RecordDataset(tmp_path / "b[1]@2", ID)) == [1]


@pytest.mark.parametrize(
    ("pattern", "named"), [("nothing", "nothing"), ("y-*", "y-"), ("x@4", "x-00000-of-00004"), ("*.md", "side")]
)
def test_no_match_is_an_error(folder, pattern, named):
    with pytest.raises(FileNotFoundError, match=named):
        rio.RecordDataset(folder / pattern)


def test_a_file_named_twice_is_an_error(folder):
    (folder / "link").symlink_to("x-00000-of-00003")
    with pytest.raises(rio.RecordError, match="twice"):
        rio.RecordDataset(folder)


@pytest.mark.parametrize("pattern", ["x-{0..99999999999999999999}", "x" + "{a,b}" * 40, "x@999999999999"])
def test_a_huge_pattern_is_refused(pattern):
    with pytest.raises(rio.LimitError, match="TORCHREC_IO_MAX_PATTERN_NAMES"):
        rio.RecordDataset(pattern)


def test_a_pipe_is_refused_rather_than_waited_on(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(rio.RecordError, match="pipe"):
        rio.RecordDataset(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PAR1" + bytes(40), "Parquet"),
        (gzip.compress(bytes.fromhex("83af70d10d884a3f") + bytes(60)), "ArrayRecord inside gzip"),
        (b"a,b\n1,2\n3,4\n5,6\n", "text"),
        (gzip.compress(b"a,b\n1,2\n3,4\n5,6\n"), "gzip data that holds text"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<!DOCTYPE html><html>", "web page"),
        (bytes(range(255, 0, -1)), "no known kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(tmp_path, content, cause):
    (tmp_path / "a.tfrecord").write_bytes(content)
    with pytest.raises(rio.RecordError, match=rf"a\.tfrecord is not a TFRecord.*{cause}"):
        rio.RecordDataset(tmp_path / "a.tfrecord")


@pytest.mark.usefixtures("both_paths")
def test_a_source_may_mix_formats(tmp_path):
    for number, options in enumerate(KINDS.values()):
        write(
            tmp_path / f"{number}.gz",
            [{"id": 2 * number}, {"id": 2 * number + 1}],
            index_dir=tmp_path / "other",
            **options,
        )
    assert ids(rio.RecordDataset(tmp_path, ID)) == list(range(14))
    assert sorted(ids(rio.RecordLoader(rio.IterableRecordDataset(tmp_path, ID, shuffle=True), 3))) == list(range(14))


def test_a_stated_format_is_checked(tmp_path):
    (tmp_path / "a").write_bytes(zlib.compress(b"".join(id_frames(2))))
    assert len(rio.RecordDataset(tmp_path / "a", format="tfrecord", compression="ZLIB")) == 2
    with pytest.raises(rio.RecordError, match="compression 'zlib', not None"):
        rio.RecordDataset(tmp_path / "a", compression=None)


@pytest.mark.filterwarnings("error")
def test_other_tools_side_files_are_left_out(folder):
    write(folder / "x-00000-of-00003.spec", [b"a TensorSpec"])
    (folder / "_temporary/0").mkdir(parents=True)
    write(folder / "_temporary/0/part-0", [{"id": 7}])
    np.save(folder / "labels.npy", np.arange(3))
    np.savez(folder / "labels.npz", np.arange(3))
    (folder / "labels.csv.gz").write_bytes(gzip.compress(b"a,b\n"))
    (folder / "lfw.bin").write_bytes(b"\x80\x02]q\x00.")
    for name in ("_started_42", "_committed_42", "._SUCCESS.crc", "_metadata", "schema.pbtxt", "x:Zone.Identifier"):
        (folder / name).write_text("{}")
    assert ids(rio.RecordDataset(folder, ID)) == ids(rio.RecordDataset(folder / "**/*", ID)) == [0, 1, 2]
    assert ids(rio.RecordDataset(folder / "_temporary/*/*", ID)) == [7]


def test_a_damaged_shard_with_a_side_files_name_is_not_dropped_in_silence(folder):
    frames = b"".join(id_frames(3))
    (folder / "a-0.bin").write_bytes(b"\x07" + frames[1:])
    with pytest.raises(rio.CorruptRecordError, match=r"a-0\.bin"):
        rio.RecordDataset(folder)
    (folder / "a-0.bin").write_bytes(bytes(99))
    with pytest.raises(rio.RecordError, match=r"a-0\.bin does not start with a record"):
        rio.RecordDataset(folder)
    assert ids(rio.RecordDataset(folder / "x-*", ID)) == [0, 1, 2]
    (folder / "a-1.bin").write_bytes(frames)
    with pytest.raises(rio.RecordError, match=r"a-0\.bin"):
        rio.RecordDataset(folder)
