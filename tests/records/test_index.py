import gzip
import io
import os
import random
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ID, KINDS, example, field, flip, frame, id_frames, ids, int_feature, write

import torchrec_io as rio
from torchrec_io._util import progress
from torchrec_io.records.index import text_index


def test_reading_adds_nothing_beside_the_shards_and_scans_once(tmp_path, bytes_read):
    (tmp_path / "a").write_bytes(b"".join(id_frames(5000)))
    assert len(rio.RecordDataset(tmp_path)) == 5000
    assert os.listdir(tmp_path) == ["a"]
    bytes_read.clear()
    assert len(rio.RecordDataset(tmp_path)) == 5000
    assert not bytes_read


def test_a_stale_index_is_rebuilt_even_at_the_same_size_and_time(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(frame(b"a") + frame(b"bcd"))
    before = path.stat()
    assert list(rio.RecordDataset(path, bytes)) == [b"a", b"bcd"]
    path.write_bytes(frame(b"abc") + frame(b"d"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list(rio.RecordDataset(path, bytes)) == [b"abc", b"d"]


def test_damaged_index_files_are_rebuilt(tmp_path, cache):
    rng = random.Random(0)
    frames = [frame(example(id=int_feature(n), pad=field(1, field(1, rng.randbytes(9000))))) for n in range(150)]
    (tmp_path / "a").write_bytes(gzip.compress(b"".join(frames), 1))
    (tmp_path / "b").write_bytes(b"".join(id_frames(9000)))
    expected = [*range(150), *range(9000)]
    for case in range(12):
        assert rio.RecordDataset(tmp_path, ID).column("id").tolist() == expected
        for file in cache.iterdir():
            data = bytearray(file.read_bytes())
            data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
            file.write_bytes(data[: rng.randrange(len(data))] if case % 4 == 3 else data)


def test_an_unwritable_cache_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "a").write_bytes(b"".join(id_frames(3)))
    with pytest.warns(UserWarning, match="cannot be written"):
        assert len(rio.RecordDataset(tmp_path / "a", index_dir=tmp_path / "a" / "below a file")) == 3


def test_the_cache_may_vanish_while_a_dataset_is_open(numbered, cache):
    dataset = rio.RecordDataset(numbered([3, 4], "gzip"), ID)
    shutil.rmtree(cache)
    assert ids(dataset) == list(range(7))


def test_a_long_scan_shows_progress(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    (tmp_path / "a").write_bytes(b"".join(id_frames(3)))
    rio.RecordDataset(tmp_path)
    assert "Indexing" in capsys.readouterr().err


COUNT_SCANS = """
import sys, time
from torchrec_io.formats import tfrecord
from torchrec_io.records.shard_set import ShardSet
scan = tfrecord.scan
def slow_scan(*arguments):
    print("scan", end=" ", flush=True)
    time.sleep(0.1)
    return scan(*arguments)
tfrecord.scan = slow_scan
print(ShardSet.open(sys.argv[1]).num_records)
"""


def test_processes_that_start_together_share_the_indexing(tmp_path):
    for shard in range(12):
        (tmp_path / str(shard)).write_bytes(b"".join(id_frames(10)))
    command = [sys.executable, "-c", COUNT_SCANS, tmp_path]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    outputs = [process.communicate()[0] for process in processes]
    assert [output.split()[-1] for output in outputs] == ["120"] * 4
    assert "".join(outputs).count("scan") == 12


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(text_index, "_ALWAYS_SCANNED_BYTES", 0)


def dali_index(frames, newline="\n"):
    offsets = np.cumsum([0, *map(len, frames)])
    return "".join(f"{offset} {len(data)}{newline}" for offset, data in zip(offsets, frames, strict=False))


@pytest.mark.parametrize(
    ("name", "encoding"), [("a.tfrecord.idx", "utf-8"), ("a.tfindex", "utf-8-sig"), ("a.idx", "utf-16")]
)
def test_a_text_index_saves_the_scan(tmp_path, monkeypatch, bytes_read, name, encoding):
    monkeypatch.setattr(text_index, "_ALWAYS_SCANNED_BYTES", 0)
    frames = [frame(bytes([number]) * 5000) for number in range(200)]
    (tmp_path / "a.tfrecord").write_bytes(b"".join(frames))
    (tmp_path / name).write_text(dali_index(frames, "\r\n") + "\n", encoding)
    dataset = rio.RecordDataset(tmp_path, bytes)
    assert sum(bytes_read) < 200_000
    assert dataset[137] == bytes([137]) * 5000


@pytest.mark.parametrize("text", ["0 10\n10 20\n", "nonsense", ""])
def test_a_wrong_text_index_is_ignored_with_a_warning(tmp_path, any_size, text):
    (tmp_path / "a").write_bytes(b"".join(id_frames(4)))
    (tmp_path / "a.idx").write_text(text)
    with pytest.warns(UserWarning, match="a.idx is not the index"):
        assert ids(rio.RecordDataset(tmp_path, ID)) == [0, 1, 2, 3]


def test_a_cut_between_records_shows_against_an_index(tmp_path, any_size):
    frames = id_frames(5)
    (tmp_path / "a").write_bytes(b"".join(frames))
    rio.RecordDataset(tmp_path)
    (tmp_path / "a").write_bytes(b"".join(frames[:4]))
    for _ in range(2):
        with pytest.raises(rio.CorruptRecordError, match="4 of the 5 records") as caught:
            rio.RecordDataset(tmp_path)
    os.remove(str(caught.value).rpartition(", ")[2])
    assert len(rio.RecordDataset(tmp_path)) == 4
    (tmp_path / "a").write_bytes(b"".join(frames[:3]))
    (tmp_path / "a.idx").write_text(dali_index(frames))
    with pytest.raises(rio.CorruptRecordError, match=r"record 3 .*cut short.*lists 5 records"):
        rio.RecordDataset(tmp_path)


def test_another_files_idx_and_a_cut_rec_each_name_the_one_at_fault(tmp_path, any_size):
    for name, size in (("a", 10), ("b", 30)):
        write(tmp_path / f"{name}.rec", [bytes(size)] * 5, format="mxnet", index_dir=tmp_path / "other")
    whole = (tmp_path / "b.rec").read_bytes()
    shutil.copy(tmp_path / "b.idx", tmp_path / "a.idx")
    with pytest.raises(rio.RecordError, match=r"a\.idx is not the index of"):
        rio.RecordDataset(tmp_path / "a.rec", bytes)
    for cut, record in ((-5, 4), (-40, 4), (-77, 3)):
        (tmp_path / "b.rec").write_bytes(whole[:cut])
        with pytest.raises(rio.CorruptRecordError, match=rf"b\.rec, record {record} .*cut short"):
            rio.RecordDataset(tmp_path / "b.rec", bytes)


@pytest.mark.usefixtures("both_paths")
def test_a_touched_file_reads_on_and_a_replaced_one_is_an_error(tmp_path):
    path = write(tmp_path / "a", [b"one", b"two"])
    touched, replaced = rio.RecordDataset(path, bytes), rio.RecordDataset(path, bytes)
    os.utime(path, (1, 1))
    assert list(touched) == [b"one", b"two"]
    write(path, [b"ONE", b"TWO"], overwrite=True)
    with pytest.raises(rio.CorruptRecordError, match=r"record 1.*changed"):
        replaced[1]


@pytest.mark.usefixtures("both_paths")
def test_a_file_that_shrinks_while_it_is_mapped_is_an_error_not_a_crash(tmp_path):
    path = write(tmp_path / "a", [struct.pack("<Q", number) * 20 for number in range(1000)])
    dataset = rio.RecordDataset(path, bytes)
    assert dataset[0] == bytes(160)
    os.truncate(path, 5000)
    for _ in range(2):
        with pytest.raises(rio.CorruptRecordError, match=r"record 999.*cut"):
            dataset[999]


def test_a_cached_index_does_not_hide_damage_from_a_strict_run(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"".join(id_frames(5)))
    flip(path, len(id_frames(1)[0]) * 2)
    assert rio.IterableRecordDataset(path, on_error="skip").num_records == 5
    with pytest.raises(rio.CorruptRecordError, match="record 2"):
        rio.RecordDataset(path)


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("padding", [0, 40_000])
def test_an_open_shard_may_be_touched_and_not_overwritten(numbered, cache, kind, padding):
    [path], [other] = (numbered([20], kind, first=first, padding=padding).glob("part-*0") for first in (20, 60))
    dataset = rio.RecordDataset(path, ID)
    os.utime(path, (1, 1))
    shutil.rmtree(cache)
    assert ids(dataset) == ids(dataset) == list(range(20, 40))
    with path.open("r+b") as file:
        file.write(other.read_bytes())
    with pytest.raises(rio.CorruptRecordError, match="changed"):
        assert ids(dataset) == list(range(20, 40))  # a small shard may still be in memory, inflated
        dataset._shard_set.read_into(0, 0, 0, memoryview(bytearray(1)), fresh=True)


def test_a_cut_inside_the_last_page_of_a_mapped_file_is_an_error(tmp_path):
    path = write(tmp_path / "a.rec", [b"x" * 100] * 3, format="mxnet")
    dataset = rio.RecordDataset(path, bytes)
    assert dataset[2] == b"x" * 100
    os.truncate(path, path.stat().st_size - 50)
    with pytest.raises(rio.CorruptRecordError, match="changed or cut"):
        dataset[2]


@pytest.mark.parametrize("suffix", [".rioidx", ".riotable", ".riofeature"])
def test_the_cache_may_be_deleted_while_it_is_written(numbered, cache, monkeypatch, suffix):
    source, replace, deletions = numbered([3]), Path.replace, []

    def deleting(self, target):
        if target.suffix == suffix and not deletions:
            deletions.append(shutil.rmtree(cache))
        return replace(self, target)

    shutil.rmtree(cache)
    monkeypatch.setattr(Path, "replace", deleting)
    assert rio.RecordDataset(source, ID).lengths("id").tolist() == [1, 1, 1]
    assert deletions


def test_a_full_cache_is_named_and_does_not_stop_a_writer(tmp_path, monkeypatch):
    monkeypatch.setattr("torchrec_io.storage.cache.create", lambda *_: io.FileIO("/dev/full", "wb"))
    with pytest.warns(UserWarning, match="index was not kept"):
        write(tmp_path / "a", [{"id": 1}])
    with pytest.raises(OSError, match=r"no room for an index.*index_dir="):
        rio.RecordDataset(tmp_path / "a")
