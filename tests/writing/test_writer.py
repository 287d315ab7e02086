import gc
import gzip
import os
import signal
import zlib

import numpy as np
import PIL.Image
import pytest
import torch
from support import ID, KINDS, encode_image, id_frames, ids, run, write

import torchrec_io as rio
from torchrec_io._util.spans import Spans

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize(
    ("compression", "decompress"), [(None, bytes), ("gzip", gzip.decompress), ("ZLIB", zlib.decompress)]
)
def test_the_bytes_are_the_formats(tmp_path, compression, decompress):
    path = write(tmp_path / "a", [{"id": number} for number in range(300)], compression=compression)
    assert decompress(path.read_bytes()) == b"".join(id_frames(300))


@pytest.mark.parametrize("kind", KINDS)
def test_the_index_is_written_too_and_agrees_with_a_scan(tmp_path, bytes_read, kind):
    payloads = [np.random.default_rng(n).integers(0, 99, 50_000, np.uint8).tobytes() for n in range(100)]
    path = write(tmp_path / "a", payloads, **KINDS[kind])
    bytes_read.clear()
    dataset = rio.RecordDataset(path, bytes)
    assert sum(bytes_read) < 50_000
    assert dataset[77] == payloads[77]
    assert sum(bytes_read) < 1_200_000
    assert list(dataset) == list(rio.RecordDataset(path, bytes, index_dir=tmp_path / "other")) == payloads


def test_the_specs_that_read_a_sample_write_it(tmp_path):
    features = {
        "grid": rio.Float((2, 2), key="g"),
        "stacked": rio.Int64(key=["a", "b"]),
        "huge": rio.Int64(dtype="uint64"),
        "half": rio.Raw(torch.bfloat16, (None,)),
        "exact": rio.Raw("float64", ("rows", 2)),
        "tensor": rio.TensorProto(),
        "image": rio.Image(),
        "steps": rio.Int64((2,), sequence=True),
        "nested": {"words": rio.Text((None,))},
        "number": rio.RecordNumber(),
    }
    sample = {
        "grid": torch.eye(2),
        "stacked": torch.tensor([-(2**63), 2**63 - 1]),
        "huge": torch.tensor(2**64 - 1, dtype=torch.uint64),
        "half": torch.tensor([0.1, 3]).bfloat16(),
        "exact": torch.full((3, 2), 0.1, dtype=torch.float64),
        "tensor": torch.tensor([[1j]]),
        "image": torch.from_numpy(PIXELS).permute(2, 0, 1),
        "steps": torch.arange(6).reshape(3, 2),
        "nested": {"words": ["a\0", "é"]},
        "number": torch.tensor(0),
    }
    read = rio.RecordDataset(write(tmp_path / "a", [sample], features=features), features)[0]
    assert read.pop("nested") == sample.pop("nested")
    assert {name: (value.dtype, value.tolist()) for name, value in read.items()} == {
        name: (value.dtype, value.tolist()) for name, value in sample.items()
    }


def test_samples_read_with_no_schema_write_back_the_same(tmp_path):
    record = {
        "a": [b"x\0"],
        "b": 1.5,
        "c": None,
        "d": True,
        "e": [np.array([1]), np.array([2, 3])],
        "f": [[b"p"], []],
        "g": PIL.Image.fromarray(PIXELS),
    }
    first = write(tmp_path / "a", [record])
    assert write(tmp_path / "b", rio.RecordDataset(first)).read_bytes() == first.read_bytes()
    assert np.array_equal(rio.RecordDataset(first, {"g": rio.Image()})[0]["g"].permute(1, 2, 0).numpy(), PIXELS)


@pytest.mark.parametrize(
    ("value", "spec"),
    [
        (2**63, None),
        ([1, 2**63], None),
        ([-1, 2**63], None),
        (np.uint64(2**63), None),
        (np.array([0.1]), None),
        (1e300, None),
        (1e300, rio.Float()),
        (1_700_000_001.0, None),
        (1j, None),
        ([1, "a"], None),
        ([[1], [2, 3]], None),
        ({1, 2}, None),
        (np.datetime64("2020-01-01"), None),
        (np.ma.masked_all(2), None),
        (1.5, rio.Int64()),
        ([1, 2], rio.Int64()),
        (np.zeros((3, 2)), rio.Float((2, 3))),
        (np.array([300]), rio.Raw("uint8", (1,))),
        (b"abc", rio.Raw("float32", (None,))),
        (b"pixels", rio.Image()),
        (PIL.Image.new("F", (2, 2)), None),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_value_that_would_lose_information_is_refused(tmp_path, value, spec):
    with rio.RecordWriter(tmp_path / "a", features=spec and {"v": spec}) as writer:
        writer.write(b"first")
        with pytest.raises(rio.FeatureError, match=r"a, record 1: 'v'"):
            writer.write({"v": value})
    assert len(rio.RecordDataset(tmp_path / "a")) == 1


def test_rounding_to_float32_can_be_chosen(tmp_path):
    path = write(
        tmp_path / "a", [{"chosen": np.array([0.1]), "python": [0.1, 3e12]}], features={"chosen": rio.Float((1,))}
    )
    assert rio.RecordDataset(path)[0]["chosen"].tolist() == [np.float32(0.1)]


@pytest.mark.usefixtures("both_paths")
def test_columns_with_nulls_equal_rows(tmp_path):
    columns = {"n": [1, None, 3], "s": [None, "", "c"], "x": np.eye(3, dtype=np.float32)}
    with rio.RecordWriter(tmp_path / "columns") as writer:
        writer.write_columns(columns)
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    assert (tmp_path / "columns").read_bytes() == write(tmp_path / "rows", rows).read_bytes()


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize(
    ("limit", "sizes"),
    [({"records_per_shard": 5}, [5, 5]), ({"bytes_per_shard": 100}, [3, 3, 3, 1]), ({"bytes_per_shard": 1}, [1] * 10)],
)
def test_shards_roll(tmp_path, by_columns, limit, sizes):
    with rio.RecordWriter(tmp_path / "data-%05d", **limit) as writer:
        if by_columns:
            writer.write_columns({"id": np.arange(10)})
        for number in range(writer.num_records, 10):
            writer.write({"id": number})
    dataset = rio.RecordDataset(tmp_path, ID)
    assert [len(shard.records) for shard in dataset.shards] == sizes
    assert ids(dataset) == list(range(10))
    assert writer.paths == [str(tmp_path / f"data-{number:05}") for number in range(len(sizes))]


def test_nothing_is_overwritten_unasked_and_no_old_shard_outlives_a_rewrite(tmp_path):
    options = {"format": "mxnet", "records_per_shard": 1}
    write(tmp_path / "%d.rec", [b"a", b"b", b"c"], **options)
    (tmp_path / "0.rec").unlink()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        rio.RecordWriter(tmp_path / "%d.rec", **options)
    write(tmp_path / "%d.rec", [b"new"], overwrite=True, **options)
    assert sorted(os.listdir(tmp_path)) == ["0.idx", "0.rec"]


def test_mxnet_image_records(tmp_path):
    jpeg = encode_image(PIXELS)
    with rio.RecordWriter(tmp_path / "a.rec", format="mxnet") as writer:
        writer.write({"image": jpeg, "label": 3})
        writer.write({"image": jpeg, "label": [1, 2], "id": 9})
        for refused in ({"image": jpeg, "label": 2**24 + 1}, {"image": jpeg, "name": "x"}):
            with pytest.raises(rio.FeatureError):
                writer.write(refused)
    samples = rio.RecordDataset(tmp_path / "a.rec")
    assert [(s["image"], s["label"].tolist(), int(s["id"])) for s in samples] == [([jpeg], [3], 0), ([jpeg], [1, 2], 9)]


def test_an_error_or_a_forgotten_close_leaves_no_shard(tmp_path):
    with pytest.raises(KeyError), rio.RecordWriter(tmp_path / "a") as writer:
        writer.write(b"x")
        raise KeyError
    with pytest.warns(UserWarning, match="never closed"):
        rio.RecordWriter(tmp_path / "b").write(b"x")
    assert not os.listdir(tmp_path)


WRITE_UNTIL = """
import os, resource, signal, sys, torchrec_io as rio
if sys.argv[2] == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))
with rio.RecordWriter(sys.argv[1] + "/%d", records_per_shard=50) as writer:
    for number in range(100):
        writer.write(bytes(1000 if number < 50 else 100_000))
        if number == 75 and sys.argv[2] == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_kill_or_a_full_disk_leaves_whole_shards_only(tmp_path, fault):
    done = run("-c", WRITE_UNTIL, tmp_path, fault, check=False)
    assert done.returncode == -signal.SIGKILL if fault == "kill" else f"{tmp_path}/1" in done.stderr
    assert len(rio.RecordDataset(tmp_path / "0")) == 50
    with pytest.raises(rio.RecordError, match="not all there"):
        rio.RecordDataset(tmp_path)


@pytest.mark.filterwarnings("ignore:.*never closed")
@pytest.mark.parametrize("scheme", ["", "local://"])
@pytest.mark.parametrize("remedy", ["overwrite", "delete"])
def test_an_unfinished_set_opens_only_on_purpose(tmp_path, scheme, remedy):
    pattern = f"{scheme}{tmp_path}/part-%d"
    writer = rio.RecordWriter(pattern, records_per_shard=2)
    writer.write_columns({"id": np.arange(5)})
    finished = writer.paths
    del writer
    gc.collect()
    with pytest.raises(KeyError), rio.RecordWriter(pattern, overwrite=True):
        raise KeyError
    write(f"{scheme}{tmp_path}/other", [{"id": 9}])
    for source in (f"{scheme}{tmp_path}", f"{scheme}{tmp_path}/part-*"):
        with pytest.raises(rio.RecordError, match=r"not all there.*overwrite=True.*list them, or delete") as caught:
            rio.RecordDataset(source)
    assert ids(rio.RecordDataset(finished, ID)) == [0, 1, 2, 3]
    assert ids(rio.RecordDataset(f"{scheme}{tmp_path}/oth*", ID)) == [9]
    if remedy == "delete":
        os.unlink(str(caught.value).rpartition("delete ")[2].removeprefix(scheme).rstrip("."))
    else:
        write(pattern, [{"id": number} for number in range(4)], overwrite=True)
    assert ids(rio.RecordDataset(source, ID)) == [0, 1, 2, 3]


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("call", ["write", "write_columns", "close"])
def test_a_writer_that_failed_says_so_at_each_later_call(tmp_path, monkeypatch, error, call):
    def interrupted(payloads):
        raise error

    writer = rio.RecordWriter(tmp_path / "a")
    writer.write({"id": 0})
    calls = {
        "write": lambda: writer.write(bytes(2 << 20)),
        "write_columns": lambda: writer.write_columns({"id": np.arange(3)}),
        "close": writer.close,
    }
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(Spans, "of", interrupted)  # the buffer has just been taken
        calls[call]()
    for later in [*calls.values(), writer.close]:
        with pytest.raises(rio.RecordError, match=f"failed earlier .{error.__name__}"):
            later()
    assert not os.listdir(tmp_path)
    assert ids(rio.RecordDataset(write(tmp_path / "a", [{"id": 1}], overwrite=True), ID)) == [1]


def test_columns_that_are_refused_halfway_fail_the_writer(tmp_path):
    writer = rio.RecordWriter(tmp_path / "a")
    with pytest.raises(rio.FeatureError, match="record 0"):
        writer.write_columns({"v": [{1}, 2]})
    with pytest.raises(rio.FeatureError, match="record 1"):
        writer.write_columns({"v": [1, {2}]})
    with pytest.raises(rio.RecordError, match="failed earlier"):
        writer.close()


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
@pytest.mark.parametrize("name", ["%d.rec", "%d-of-%d.rec"])
def test_an_overwrite_keeps_the_permissions(tmp_path, name, mode):
    write(tmp_path / name, [b"a"], format="mxnet")
    for path in tmp_path.iterdir():
        path.chmod(mode)
    with rio.RecordWriter(tmp_path / name, format="mxnet", records_per_shard=1, overwrite=True) as writer:
        writer.write_columns({"id": np.arange(2)})
        assert [path.stat().st_mode & 0o077 for path in tmp_path.glob(".torchrec-io/*shard-0-?")] == [0, 0]
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [mode] * 4
