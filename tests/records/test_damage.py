import gzip
import itertools
import logging
import pickle
import random

import numpy as np
import pytest
from support import ID, ID_VALID, KINDS, encode_image, flip, frame, id_frames, ids, valid_ids, write
from torch.utils.data import DataLoader

import torchrec_io as rio
from torchrec_io.storage.local import LocalFile

SIZE = len(id_frames(1)[0])
CHECKSUMMED = [kind for kind in KINDS if kind != "mxnet"]


@pytest.fixture
def ten(tmp_path):
    (tmp_path / "ten").write_bytes(b"".join(id_frames(10)))
    return tmp_path / "ten"


def skipping(path, features=ID_VALID, **options):
    return rio.IterableRecordDataset(path, features, on_error="skip", **options)


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("kind", CHECKSUMMED)
def test_every_changed_byte_and_every_cut_gives_an_error_or_the_original(tmp_path, kind):
    payloads = [b"first", b"", b"third" * 3]
    clean = write(tmp_path / "clean", payloads, **KINDS[kind]).read_bytes()
    changed = [
        clean[:at] + bytes([clean[at] ^ mask]) + clean[at + 1 :] for at in range(len(clean)) for mask in (1, 0xA4)
    ]
    boundaries = {0: [], 21: payloads[:1], 37: payloads[:2]} if kind == "plain" else {0: []}
    for case, data in enumerate([*changed, *(clean[:size] for size in range(len(clean)))]):
        (path := tmp_path / str(case)).write_bytes(data)
        try:
            assert list(rio.RecordDataset(path, bytes)) == boundaries.get(len(data), payloads)
        except rio.RecordError as error:
            assert str(path) in str(error)
        stream = skipping(path, bytes, remainder="exact", format=KINDS[kind].get("format", "tfrecord"))
        found = list(stream)
        assert found == [payload for payload in payloads if payload in found]
        assert found == boundaries.get(len(data), payloads) or stream.skipped


@pytest.mark.parametrize("cut", [1, 4, SIZE - 5])
def test_a_cut_last_record_is_an_error_on_opening(ten, cut):
    ten.write_bytes(ten.read_bytes()[:-cut])
    with pytest.raises(rio.CorruptRecordError, match=rf"ten, record 9 \(byte {9 * SIZE}\): .*cut short"):
        rio.RecordDataset(ten)


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_a_length_of_2_to_the_60(tmp_path, wrap):
    (tmp_path / "a").write_bytes(wrap(frame(b"fine") + frame(b"x", length=2**60)))
    with pytest.raises(rio.CorruptRecordError, match=r"record 1 .*claims 1,152,921,504,606,846,976 bytes"):
        rio.RecordDataset(tmp_path / "a")


@pytest.mark.parametrize("kind", KINDS)
def test_a_record_past_the_limit_is_refused_until_the_limit_is_raised(tmp_path, monkeypatch, kind):
    path = write(tmp_path / "a", [random.Random(0).randbytes(5000)], index_dir=tmp_path / "other", **KINDS[kind])
    monkeypatch.setenv("TORCHREC_IO_MAX_RECORD_BYTES", "1000")
    with pytest.raises(rio.LimitError, match="TORCHREC_IO_MAX_RECORD_BYTES"):
        rio.RecordDataset(path, bytes)
    monkeypatch.setenv("TORCHREC_IO_MAX_RECORD_BYTES", "1e4")
    assert len(rio.RecordDataset(path, bytes)[0]) == 5000


@pytest.mark.parametrize("kind", ["chunked-gzip", "chunked-snappy"])
def test_a_chunk_that_inflates_past_the_limit_is_refused(tmp_path, monkeypatch, kind):
    path = write(tmp_path / "a", [bytes(3_000_000)], index_dir=tmp_path / "other", **KINDS[kind])
    monkeypatch.setenv("TORCHREC_IO_MAX_INFLATED_BYTES", "1e6")
    with pytest.raises(rio.LimitError, match="TORCHREC_IO_MAX_INFLATED_BYTES"):
        rio.RecordDataset(path, bytes)


def test_damage_inside_gzip_names_its_record(ten):
    flip(ten, 3 * SIZE + 14)
    clean_trailer = gzip.compress(b"".join(id_frames(10)))[-8:]
    ten.write_bytes(gzip.compress(ten.read_bytes())[:-8] + clean_trailer)
    with pytest.raises(rio.CorruptRecordError, match=r"record 3 .*checksum"):
        rio.RecordDataset(ten)


@pytest.mark.parametrize("make", [rio.RecordDataset, rio.IterableRecordDataset])
def test_an_error_in_a_worker_keeps_its_class_and_message(ten, make):
    flip(ten, 3 * SIZE + 14)
    with pytest.raises(rio.CorruptRecordError, match=rf"ten, record 3 \(byte {3 * SIZE}\): its data fails") as caught:
        list(DataLoader(make(ten, ID), num_workers=1))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.usefixtures("both_paths")
def test_verify_false_skips_the_data_checksum(ten):
    flip(ten, 4 * SIZE - 1)
    assert ids(rio.RecordDataset(ten, ID, verify=False)) == list(range(10))


@pytest.mark.parametrize("bad_reads", [1, 2])
def test_bad_bytes_are_read_again_once(ten, monkeypatch, bad_reads):
    dataset, read_into, faults = rio.RecordDataset(ten, ID), LocalFile.read_into, iter(range(bad_reads))

    def flaky(self, offset, out, **options):
        read_into(self, offset, out, **options)
        out[14] ^= next(faults, None) is not None

    monkeypatch.setattr("torchrec_io._native.records", None)
    monkeypatch.setattr(LocalFile, "read_into", flaky)
    with pytest.warns(RuntimeWarning, match="record 3") if bad_reads == 1 else pytest.raises(rio.CorruptRecordError):
        assert dataset[3]["id"] == 3


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("offset", [0, 6, 9, 14, SIZE - 1])
def test_skipping_loses_only_the_damaged_record(ten, caplog, offset):
    flip(ten, 3 * SIZE + offset)
    stream = skipping(ten, shuffle=True)
    with caplog.at_level(logging.WARNING, "torchrec_io"):
        batches = list(rio.RecordLoader(stream, 4))
    assert [len(batch["id"]) for batch in batches] == [4, 4, 2]
    assert sorted(valid_ids(batches)) == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert stream.skipped == 1
    assert "record 3" in caplog.text
    stream.set_epoch(0)
    assert ids(rio.RecordLoader(stream, 4, num_threads=0)) == ids(batches)
    assert ids(skipping(ten, remainder="exact")) == [0, 1, 2, 4, 5, 6, 7, 8, 9]


def test_a_tfrecord_inside_a_damaged_record_is_not_taken_for_records(tmp_path):
    path = write(tmp_path / "a", [b"first", b"".join(id_frames(3)), b"last"])
    flip(path, 21 + 1)
    assert list(skipping(path, bytes, remainder="exact")) == [b"first", b"last"]


def test_skipping_picks_up_after_a_wiped_stretch(ten):
    data = bytearray(ten.read_bytes())
    data[2 * SIZE : 4 * SIZE + 5] = bytes(2 * SIZE + 5)
    ten.write_bytes(data)
    assert ids(skipping(ten, remainder="exact")) == [0, 1, 5, 6, 7, 8, 9]


def test_skipping_picks_up_at_the_next_gzip_member(tmp_path):
    frames = id_frames(30)
    members = [gzip.compress(b"".join(frames[start : start + 10])) for start in (0, 10, 20)]
    (tmp_path / "a").write_bytes(members[0] + members[1][:12] + b"\xff" * 9 + members[2])
    assert ids(skipping(tmp_path / "a", remainder="exact")) == [*range(10), *range(20, 30)]


@pytest.mark.parametrize("kind", ["chunked", "chunked-snappy"])
def test_skipping_picks_up_at_the_next_chunk(tmp_path, kind):
    chunks = [
        write(tmp_path / str(first), [{"id": first}, {"id": first + 1}], **KINDS[kind]).read_bytes()
        for first in (0, 2, 4)
    ]
    (tmp_path / "a").write_bytes(b"".join(chunks))
    flip(tmp_path / "a", len(chunks[0]) + 40)
    stream = skipping(tmp_path / "a", remainder="exact")
    assert (ids(stream), stream.skipped) == ([0, 1, 4, 5], 2)


@pytest.mark.parametrize(("offset", "bit"), [(0, 1), (4, 4), (5, 1), (7, 32), (6, 8)])
def test_skipping_picks_up_at_the_next_mxnet_record(tmp_path, offset, bit):
    payloads = [bytes([number]) * 16 for number in range(20)]
    path = write(tmp_path / "a.rec", payloads, format="mxnet")
    flip(path, 3 * 24 + offset, bit)
    stream = skipping(path, bytes, remainder="exact")
    assert (list(stream), stream.skipped) == (payloads[:3] + payloads[4:], 1)


@pytest.mark.usefixtures("both_paths")
def test_a_damaged_image_is_skipped_but_a_wrong_spec_is_not(tmp_path):
    jpeg = encode_image(np.random.default_rng(0).integers(0, 255, (16, 16, 3), np.uint8))
    path = write(tmp_path / "a", [{"id": n, "image": jpeg[:-50] if n == 2 else jpeg} for n in range(5)])
    features = ID_VALID | {"image": rio.Image()}
    with pytest.raises(rio.ImageError, match=r"record 2 .*damaged image"):
        rio.RecordDataset(path, features)[2]
    [batch] = rio.RecordLoader(skipping(path, features, transform={"image": lambda image: image / 255}), 5)
    assert (batch["image"].shape, valid_ids([batch])) == ((5, 3, 16, 16), [0, 1, 3, 4])
    with pytest.raises(rio.FeatureError):
        list(skipping(path, {"label": rio.Int64()}))


@pytest.mark.parametrize("loader", [rio.RecordLoader, DataLoader])
@pytest.mark.parametrize("workers", [0, 2])
def test_skips_are_counted_for_each_epoch_and_limited(ten, loader, workers):
    for record in (1, 2, 7):
        flip(ten, record * SIZE + 14)
    stream = skipping(ten, batch_size=2, max_errors=3)
    for _ in range(2):
        assert len(valid_ids(loader(stream, 2, num_workers=workers))) == 7
        assert stream.skipped == 3
    with pytest.raises(rio.CorruptRecordError, match="max_errors=2"):
        list(loader(skipping(ten, batch_size=2, max_errors=2), 2, num_workers=workers))


def test_ranks_stay_in_step_when_one_loses_a_whole_batch(ten):
    for record in (0, 2):
        flip(ten, record * SIZE + 14)
    ranks = [list(rio.RecordLoader(skipping(ten, rank=rank, world_size=2), 2)) for rank in (0, 1)]
    assert [[len(batch["id"]) for batch in batches] for batches in ranks] == [[2, 2, 1]] * 2
    assert not ranks[0][0]["valid"].any()


def test_a_pass_that_failed_does_not_look_finished(ten):
    flip(ten, 14)
    batches = iter(rio.RecordLoader(rio.IterableRecordDataset(ten, ID), 2))
    with pytest.raises(rio.CorruptRecordError):
        next(batches)
    with pytest.raises(RuntimeError, match="ended with an error"):
        next(batches)


def test_one_bad_read_while_indexing_is_not_remembered(ten, monkeypatch):
    read_into, reads = LocalFile.read_into, itertools.count()

    def flaky(self, offset, out, **options):
        read_into(self, offset, out, **options)
        out[SIZE] ^= next(reads) == 2  # after the sample and the sniff

    monkeypatch.setattr(LocalFile, "read_into", flaky)
    with pytest.warns(RuntimeWarning, match="Two reads"):
        assert ids(rio.RecordDataset(ten, ID)) == list(range(10))


def test_verify_false_reads_past_checksums_that_the_index_remembers(tmp_path):
    frames = bytearray(b"".join(id_frames(10)))
    intact = gzip.compress(frames)
    frames[4 * SIZE - 1] ^= 1
    (tmp_path / "record").write_bytes(gzip.compress(frames)[:-8] + intact[-8:])
    (tmp_path / "stream").write_bytes(intact[:-1] + bytes([intact[-1] ^ 1]))
    (tmp_path / "cut").write_bytes(intact[:-12])
    for name in ("record", "stream"):
        assert ids(rio.RecordDataset(tmp_path / name, ID, verify=False)) == list(range(10))
        with pytest.raises(rio.CorruptRecordError, match="checksum"):
            rio.RecordDataset(tmp_path / name, ID)
    with pytest.raises(rio.CorruptRecordError, match="cut short"):
        rio.RecordDataset(tmp_path / "cut", ID, verify=False)


@pytest.mark.parametrize("seed", range(3))
def test_a_zeroed_page_of_gzip_repeats_no_record(tmp_path, seed):
    rng = random.Random(seed)
    records = [{"id": number, "pad": rng.randbytes(rng.choice([3, 40, 900])).hex()} for number in range(300)]
    intact = gzip.compress(write(tmp_path / "plain", records).read_bytes())
    for start in range(4096, len(intact) - 4096, 4096):
        (tmp_path / str(start)).write_bytes(intact[:start] + bytes(4096) + intact[start + 4096 :])
        seen = ids(
            rio.IterableRecordDataset(tmp_path / str(start), ID, on_error="skip", remainder="exact", max_errors=None)
        )
        assert 0 < len(seen) == len(set(seen)) < 300


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("filler", [bytes(8), b"\5" + bytes(7)])
def test_the_search_past_a_damaged_stretch_finds_the_next_record(tmp_path, filler):
    frames = id_frames(6)
    (tmp_path / "a").write_bytes(b"".join([*frames[:3], filler * 2000, *frames[3:]]))
    assert ids(skipping(tmp_path / "a", remainder="exact")) == list(range(6))


@pytest.mark.parametrize("kind", ["plain", "mxnet"])
def test_a_long_damaged_stretch_is_refused_without_reading_through_it(tmp_path, bytes_read, kind):
    path = write(tmp_path / "a", [b"one", b"two"], **KINDS[kind])
    (tmp_path / "a.idx").unlink(missing_ok=True)
    with path.open("ab") as file:
        file.truncate(1 << 28)
    with pytest.raises(rio.CorruptRecordError, match=r"a, record [12] .*on_error='skip'"):
        rio.RecordDataset(path)
    assert sum(bytes_read) < 1 << 25
