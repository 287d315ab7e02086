"""Files that the array-record package writes, and some that it never would."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
from format_support import BLOCK, chunk, chunks_and_footer, finished
from storage.test_web import serve  # noqa: F401
from support import (
    ID,
    ID_VALID,
    example,
    flip,
    id_frames,
    ids,
    int_feature,
    python_path,
    through_json,
    valid_ids,
    write,
)

import torchrec_io as rio
from torchrec_io import _native
from torchrec_io.cli.main import main
from torchrec_io.formats.highway import highway_hash
from torchrec_io.records.index.catalog import Catalog
from torchrec_io.records.patterns import find_shards
from torchrec_io.records.reads import read_payloads
from torchrec_io.records.shard_set import ShardSet
from torchrec_io.storage.pool import FilePool

package = pytest.importorskip("array_record.python.array_record_module")
CODECS = ["uncompressed", "zstd:3", "zstd:1,window_log:31", "brotli:1", "snappy"]


def write_array_record(path, payloads, options="group_size:1"):
    writer = package.ArrayRecordWriter(str(path), options)
    for payload in payloads:
        writer.write(payload)
    writer.close()
    return path


def numbered_payloads(numbers, padding=0):
    return [example(id=int_feature(n), pad=int_feature(*range(n % 7 * padding))) for n in numbers]


def payloads_of(path, numbers, **options):
    payloads = read_payloads(ShardSet.open(path, **options), np.array(numbers, np.int64))
    assert not payloads.damage
    return payloads.spans.strings()


def skipping(path, **options):
    stream = rio.IterableRecordDataset(path, ID_VALID, on_error="skip", max_errors=None, **options)
    return valid_ids(rio.RecordLoader(stream, 16))


def offset_of(path, record):
    return int(ShardSet.open(path).locate_chunks(np.array([record])).offsets[0])


def test_every_path_of_the_hash_gives_riegelis_values(needs_c):
    data = np.random.default_rng(0).bytes(100)
    inputs = [b"", b"\0\x01\x01\x30", *(data[:size] for size in range(100))]
    with python_path():
        expected = list(map(highway_hash, inputs))
    assert expected[:2] == [0x72C3B1E9C0139FE1, 0x3B0C4F7D283310DA]
    for portable in (False, True):
        assert [_native.records.highway_hash(data, portable) for data in inputs] == expected


@pytest.mark.parametrize("options", [*CODECS, "pad_to_block_boundary"])
@pytest.mark.parametrize("group_size", [1, 7, 65536])
def test_records_come_as_they_were_written(needs_c, tmp_path, options, group_size):
    random = np.random.default_rng(0)
    sizes = random.permutation([0, 0, 1, 50, 300, 3000] * 8 + [70_000, 140_000, 300_000] * 2)
    records = [random.integers(0, (4, 256)[n % 2], size, np.uint8).tobytes() for n, size in enumerate(sizes)]
    path = write_array_record(tmp_path / "a", records, f"group_size:{group_size},{options}")
    for numbers in (range(len(records)), random.integers(0, len(records), 20), [9], []):
        assert payloads_of(path, numbers) == [records[number] for number in numbers]


@pytest.mark.parametrize("codec", CODECS)
def test_the_python_path_reads_the_same(tmp_path, codec):
    records = numbered_payloads(range(30), 9)
    with python_path():
        for group_size in (1, 4):
            path = write_array_record(tmp_path / f"{group_size}", records, f"group_size:{group_size},{codec}")
            assert payloads_of(path, range(29, 0, -1)) == records[:0:-1]


@pytest.mark.parametrize("gap", [-30, -1, 0, 1, 8, 39, 40, 41, 45])
def test_a_block_header_may_cut_a_chunk_anywhere(needs_c, tmp_path, gap):
    """The second chunk starts `gap` bytes before the second block."""
    records = [bytes(BLOCK - 64 - 45 - gap), b"second", b"third"]
    path = write_array_record(tmp_path / "a", records, "group_size:1,uncompressed")
    assert offset_of(path, 1) == BLOCK - gap + 24 * (gap < 0)
    assert payloads_of(path, [2, 1, 0]) == records[::-1]
    with python_path():
        assert payloads_of(path, [1]) == [b"second"]


def test_many_empty_records_pad_their_chunk_and_no_records_are_a_file(needs_c, tmp_path):
    path = write_array_record(tmp_path / "a", [b""] * 70_000 + [b"last"], "group_size:70000")
    assert payloads_of(path, [70_000, 69_999]) == [b"last", b""]
    assert ShardSet.open(write_array_record(tmp_path / "b", [])).num_records == 0


def test_opening_reads_the_footer_and_no_records(needs_c, tmp_path, bytes_read):
    path = write_array_record(tmp_path / "a", [os.urandom(40_000)] * 100)
    assert len(rio.RecordDataset(path, bytes, format="array_record")) == 100
    assert sum(bytes_read) < 200_000


def test_a_remote_file_is_read_in_ranges(needs_c, tmp_path, serve):  # noqa: F811
    records = [os.urandom(30_000) for _ in range(100)]
    data = write_array_record(tmp_path / "a", records, "group_size:2").read_bytes()
    server, local = serve({"/a": data}), write_array_record(tmp_path / "b", [b"local"])
    sources = [f"{server.url}/a", local]
    assert payloads_of(sources, [100, 99, 3, 9]) == [b"local", records[99], records[3], records[9]]
    assert server.bytes_sent < len(data) // 4
    assert sorted(rio.IterableRecordDataset(sources[0], bytes, shuffle=True)) == sorted(records)


@pytest.mark.parametrize("order", ["global", "block"])
@pytest.mark.parametrize("others", ["array_record", "tfrecord"])
def test_ranks_share_an_epoch_and_resume_it(needs_c, tmp_path, order, others):
    write_array_record(tmp_path / "a", numbered_payloads(range(101), 5), "group_size:8")
    write_array_record(tmp_path / "b", [])
    write_array_record(tmp_path / "d", numbered_payloads(range(130, 200), 5))
    if others == "tfrecord":
        write(tmp_path / "c", numbered_payloads(range(101, 130)), compression="gzip")
    else:
        write_array_record(tmp_path / "c", numbered_payloads(range(101, 130)), "group_size:3,snappy")

    def loader(**placement):
        options = {"shuffle": True, "order": order, "shuffle_window": 3000, "remainder": "exact"}
        stream = rio.IterableRecordDataset(tmp_path, ID, **options, **placement)
        return rio.RecordLoader(pickle.loads(pickle.dumps(stream)), 8)

    seen = []
    for rank in range(2):
        first = loader(rank=rank, world_size=2)
        seen += ids(batch for _, batch in zip(range(3), first, strict=False))
    second = loader()
    second.load_state_dict(through_json(first.state_dict()))
    assert len(seen) == 48
    assert seen != sorted(seen)
    assert sorted(seen + ids(second)) == list(range(200))
    dataset = rio.RecordDataset(tmp_path, ID)
    assert dataset.select([150, 3, 3, 110]).column("id").tolist() == [150, 3, 3, 110]
    assert ids(dataset[number] for number in (7, 6, 199, 8)) == [7, 6, 199, 8]


@pytest.mark.parametrize(("group_size", "has_slow_seeks"), [(1, False), (4, False), (100, True)])
def test_only_large_groups_are_shuffled_in_blocks(needs_c, tmp_path, group_size, has_slow_seeks):
    path = write_array_record(tmp_path / "a", [bytes(1000)] * 200, f"group_size:{group_size}")
    assert ShardSet.open(path).has_slow_seeks == has_slow_seeks


@pytest.mark.parametrize("group_size", [1, 3])
def test_steps_rows_and_lengths_equal_those_of_tfrecord(needs_c, tmp_path, group_size):
    features = {"time": rio.Int64(sequence=True), "words": rio.Int64((None,))}
    records = [{"time": list(range(100 * n, 101 * n + 1)), "words": [n] * (n % 5)} for n in range(11)]
    plain = write(tmp_path / "a", records, features=features)
    chunked = write_array_record(tmp_path / "b", rio.RecordDataset(plain, bytes), f"group_size:{group_size}")

    def derived(path):
        stream = rio.IterableRecordDataset(path, features, shuffle=True, order="global")
        steps, in_blocks = (
            rio.steps(dataset, {"time": rio.Step("time", [-1, 0])})
            for dataset in (stream, rio.IterableRecordDataset(path, features, shuffle=True))
        )
        return (
            stream.lengths("words").tolist(),
            [step["time"].tolist() for step in steps],
            sorted(step["time"].tolist() for step in in_blocks),
            [row["words"].tolist() for row in rio.pack(stream, "words", 8)],
        )

    assert derived(chunked) == derived(plain)


def test_stated_counts_put_the_footer_off_and_are_held_to(needs_c, tmp_path, bytes_read):
    files = find_shards(write_array_record(tmp_path / "a", [b"x", b"y"]), None)
    bytes_read.clear()
    right, wrong = (ShardSet(files, Catalog.at(None, None), stated_counts=[count]) for count in (2, 3))
    assert not bytes_read
    assert read_payloads(right, np.array([1])).spans.strings() == [b"y"]
    with pytest.raises(rio.CorruptRecordError, match="holds 2 records"):
        read_payloads(wrong, np.array([1]))


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize(("at", "cause"), [(20, "chunk's header fails its hash"), (60, "chunk fails its hash")])
@pytest.mark.parametrize("group_size", [1, 4])
def test_damage_loses_one_chunk(tmp_path, capsys, group_size, at, cause):
    path = write_array_record(tmp_path / "a", numbered_payloads(range(20)), f"group_size:{group_size}")
    offset = offset_of(path, 8)
    flip(path, offset + at)
    with pytest.raises(rio.CorruptRecordError, match=rf"a, record 8 \(byte {offset:,}\): its {cause}"):
        list(rio.IterableRecordDataset(path, ID))
    assert skipping(path) == [*range(8), *range(8 + group_size, 20)]
    assert main(["verify", str(path)]) == 1
    assert capsys.readouterr().out.count(cause) == group_size


def test_no_flipped_bit_gives_a_wrong_record(needs_c, tmp_path):
    records = numbered_payloads(range(4), 3)
    data = write_array_record(tmp_path / "a", records, "group_size:2").read_bytes()
    for offset in [*range(0, len(data[:BLOCK].rstrip(b"\0")), 13), *range(BLOCK, BLOCK + 150, 29)]:
        (path := tmp_path / f"{offset}").write_bytes(data)
        flip(path, offset)
        shards = ShardSet.open(path, allow_damage=True)
        payloads = read_payloads(shards, np.arange(shards.num_records))
        found = payloads.intact().spans.strings()
        assert found == records or (payloads.damage and found in (records[:2], records[2:]))


def test_verify_off_takes_changed_data(needs_c, tmp_path):
    path = write_array_record(tmp_path / "a", [b"abc"], "uncompressed")
    flip(path, path.read_bytes().index(b"abc"), 2)
    assert payloads_of(path, [0], verify=False) == [b"cbc"]


def test_one_bad_read_is_no_damage(needs_c, tmp_path, monkeypatch):
    path, read, faults = write_array_record(tmp_path / "a", [b"abc"]), FilePool.read, [1]

    def flaky(self, files, offsets, into):
        failed = read(self, files, offsets, into)
        into.data[50] ^= faults.pop() if faults else 0
        return failed

    monkeypatch.setattr(FilePool, "read", flaky)
    with pytest.warns(RuntimeWarning, match="one read gave bad bytes"):
        assert payloads_of(path, [0]) == [b"abc"]


@pytest.mark.parametrize(
    "harm", ["cut", "cut between chunks", "no postscript", "footer", "footer and header", "joined"]
)
def test_a_file_without_its_footer_is_refused_or_salvaged(needs_c, tmp_path, harm):
    path = write_array_record(tmp_path / "a", numbered_payloads(range(300), 150), "group_size:2,uncompressed")
    data, middle, last = path.read_bytes(), offset_of(path, 100), ShardSet.open(path).locate_chunks(np.array([299]))
    kept, cause = list(range(300)), "footer is damaged"
    if harm.startswith("cut"):
        path.write_bytes(data[: middle + 100 * (harm == "cut")])
        kept, cause = kept[:100], "cut short"
    elif harm == "no postscript":
        path.write_bytes(data[:-BLOCK])
        cause = "no ArrayRecord postscript"
    elif harm == "joined":
        path.write_bytes(data * 2)
        kept, cause = kept * 2, "joined"
    else:
        flip(path, int(last.offsets[0] + last.sizes[0]) + 100)
    if harm == "footer and header":
        (whole := tmp_path / "whole").write_bytes(data)
        starts = ShardSet.open(whole).locate_chunks(np.arange(300)).offsets
        found_again = starts[starts <= middle - middle % BLOCK + BLOCK].max()
        flip(path, middle + 20)
        kept, cause = np.flatnonzero((starts < middle) | (starts >= found_again)).tolist(), "header fails"
    with pytest.raises(rio.CorruptRecordError, match=cause):
        rio.RecordDataset(path, ID)
    assert skipping(path) == kept


def test_a_file_that_grew_within_its_padding_is_indexed_again(needs_c, tmp_path):
    records = [np.random.default_rng(0).bytes(200_000), b"a", b"b"]
    path = write_array_record(tmp_path / "a", records[:2], "group_size:1,uncompressed")
    assert main(["index", str(path), "--beside"]) == 0
    size = path.stat().st_size
    assert write_array_record(path, records, "group_size:1,uncompressed").stat().st_size == size
    assert len(rio.RecordDataset(path, bytes)) == 3


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("codec", [b"\0", b"z"])
def test_chunks_that_pass_their_hashes_must_still_add_up(tmp_path, codec):
    groups = [[b"ab" * 30, b"c"]] * 4
    wrong_sizes, other = chunk(groups[0], codec, sizes=[60, 2]), chunk([b"ab" * 30 + b"c"], codec)
    chunks = [chunk(groups[0], codec), wrong_sizes, other, chunk(groups[0], codec)]
    (tmp_path / "a").write_bytes(finished(*chunks_and_footer(groups, codec, chunks)))
    payloads = read_payloads(ShardSet.open(tmp_path / "a"), np.arange(8))
    assert payloads.spans.strings() == groups[0] + [b""] * 4 + groups[0]
    assert "do not fill" in payloads.damage[2]
    assert "not the one" in payloads.damage[5]


def test_what_is_not_read_or_written_is_named(needs_c, tmp_path):
    with pytest.raises(rio.RecordError, match="transposed chunks"):
        skipping(write_array_record(tmp_path / "a", [b"x"], "transpose"))
    (tmp_path / "b").write_bytes(finished(*chunks_and_footer([[b"x"]], version=2)))
    with pytest.raises(rio.RecordError, match="version 2"):
        skipping(tmp_path / "b")
    with pytest.raises(ValueError, match="array_record"):
        rio.RecordWriter(tmp_path / "c", format="array_record")
    (tmp_path / "d").write_bytes(b"".join(id_frames(2)))
    with pytest.raises(rio.RecordError, match="has format 'tfrecord'"):
        rio.RecordDataset(tmp_path / "d", format="array_record")


@pytest.mark.parametrize(("group_size", "limit"), [(1, "RECORD"), (2, "RECORD"), (2, "INFLATED")])
def test_limits_hold_with_an_index_and_without(needs_c, tmp_path, monkeypatch, group_size, limit):
    indexed = write_array_record(tmp_path / "a", [b"", bytes(10**6)], f"group_size:{group_size}")
    assert len(rio.RecordDataset(indexed, bytes)[1]) == 10**6
    monkeypatch.setenv(f"TORCHREC_IO_MAX_{limit}_BYTES", "1e5")
    for path in (indexed, shutil.copy(indexed, tmp_path / "b")):
        with pytest.raises(rio.LimitError, match=f"MAX_{limit}_BYTES"):
            rio.RecordDataset(path, bytes)[1]


def test_the_commands_know_the_format(needs_c, tmp_path, capsys):
    path = write_array_record(tmp_path / "a", numbered_payloads(range(50), 3))
    assert main(["inspect", str(path), "--json"]) == 0
    [shard] = json.loads(capsys.readouterr().out)["shards"]
    assert (shard["format"], shard["compression"], shard["records"]) == ("array_record", "zstd", 50)
    assert main(["verify", str(path)]) == main(["convert", str(path), str(tmp_path / "b")]) == 0
    assert ids(rio.RecordDataset(tmp_path / "b", ID)) == list(range(50))
    path = write_array_record(tmp_path / "c", [bytes(BLOCK)], "uncompressed")
    flip(path, BLOCK + 9)
    assert main(["verify", str(path)]) == 1
    assert "(byte 65,536): a block header fails its hash" in capsys.readouterr().out


def test_a_cut_between_chunks_counts_as_a_loss(tmp_path, caplog):
    path = write_array_record(tmp_path / "a", numbered_payloads(range(20)))
    for kept in (7, 0):
        os.truncate(path, offset_of(path, kept) if kept else 64)
        stream = rio.IterableRecordDataset(path, bytes, on_error="skip", remainder="exact")
        assert (len(list(stream)), stream.skipped) == (kept, 1)
    assert "No record is lost" not in caplog.text
