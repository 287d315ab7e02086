"""Remote shards that nobody has indexed: what comes, and what is fetched for it."""

import contextlib
import itertools
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
from buckets import served
from support import ID, KINDS, flip, ids, run, through_json, torchrun, write

import torchrec_io as rio

SIZES = [40, 37, 0, 40, 1, 40, 40, 39, 40, 40, 40, 43]
ALL = list(range(sum(SIZES)))
PADS = ID | {"pad": rio.Raw("uint8", (None,))}


@pytest.fixture
def new_machine(tmp_path_factory, monkeypatch):
    return lambda: monkeypatch.setenv("TORCHREC_IO_CACHE", str(tmp_path_factory.mktemp("machine")))


@pytest.fixture
def bucket(numbered):
    with contextlib.ExitStack() as servers:

        def serve(kind="plain", sizes=SIZES, padding=20_000):
            made = servers.enter_context(served(numbered(sizes, kind, padding=padding)))
            made.describe_as_tfds(sizes)
            return made

        yield serve


def tfds(bucket, **options):
    return rio.from_tfds(bucket.url, "train", **{"features": ID, "shuffle_window": 2 << 20} | options)


@pytest.mark.parametrize("kind", KINDS)
def test_uncounted_shards_come_in_order_and_leave_their_indexes(bucket, kind, both_paths):
    bucket = bucket(kind)
    stream = rio.IterableRecordDataset(bucket.urls, ID)
    assert "uncounted" in repr(stream)
    assert ids([rio.RecordLoader(stream, 3).peek()]) == [0, 1, 2]
    assert bucket.share_sent() < 0.3
    assert [len(batch["id"]) for batch in rio.RecordLoader(stream, 64)] == [64] * 6 + [16]
    assert bucket.share_sent() < (1.1 if kind in ("plain", "gzip", "zlib") else 2.4)
    again = rio.IterableRecordDataset(bucket.urls, ID, shuffle=True)
    assert len(again) == len(ALL)
    assert bucket.share_sent() < 0.01
    assert sorted(ids(rio.RecordLoader(again, 50))) == ALL


def test_a_pass_over_uncounted_shards_drops_its_last_batch_and_resumes(bucket, new_machine):
    urls = bucket().urls
    assert ids(rio.RecordLoader(rio.IterableRecordDataset(urls, ID), 64, drop_last=True)) == ALL[:384]
    new_machine()
    loader = rio.RecordLoader(rio.IterableRecordDataset(urls, ID), 7)
    seen = ids(itertools.islice(loader, 9))
    for rank in range(2):
        resumed = rio.RecordLoader(rio.IterableRecordDataset(urls, ID, rank=rank, world_size=2), 5)
        resumed.load_state_dict(through_json(loader.state_dict()))
        seen += ids(resumed)
    assert sorted(seen) == ALL


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_tfds_ranks_fetch_each_byte_about_once_in_the_order_of_a_local_copy(bucket, new_machine, kind, shuffle):
    bucket, seen = bucket(kind, [20] * 23 + [21]), []
    for rank in range(3):
        new_machine()
        options = {"shuffle": shuffle, "rank": rank, "world_size": 3, "remainder": "exact"}
        own = ids(rio.RecordLoader(tfds(bucket, **options), 8))
        local = rio.from_tfds(bucket.folder, "train", features=ID, shuffle_window=2 << 20, order="shard", **options)
        assert own == ids(rio.RecordLoader(local, 5))
        assert shuffle or own == sorted(own)
        seen += own
    assert sorted(seen) == list(range(481))
    assert bucket.share_sent() < 1.15


def test_saving_and_loading_a_tfds_state_takes_no_scan_and_tells_other_data(bucket):
    first, other = bucket(), bucket(padding=20_001)
    state = rio.RecordLoader(tfds(first, shuffle=True), 8).state_dict()
    rio.RecordLoader(tfds(first, shuffle=True), 8).load_state_dict(state)
    assert state["sources"][0]["order"] == "shard"
    assert first.share_sent() < 0.01
    with pytest.raises(rio.StateError, match="other data"):
        rio.RecordLoader(tfds(other, shuffle=True), 8).load_state_dict(state)


def test_a_saved_block_order_overrules_the_default(bucket):
    bucket = bucket()
    before = rio.RecordLoader(tfds(bucket, shuffle=True, order="block"), 8)
    after, state = rio.RecordLoader(tfds(bucket, shuffle=True), 8), before.state_dict()
    after.load_state_dict(state)
    assert [ids(after), ids(after)] == [ids(before), ids(before)]


@pytest.mark.parametrize("change", [-1, 1])
@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_a_count_that_proves_wrong_is_an_error(bucket, kind, change):
    bucket = bucket(kind, [40, 40])
    bucket.describe_as_tfds([40, 40 + change])
    with pytest.raises(rio.CorruptRecordError, match=f"part-00001 holds 40 records, but .* lists {40 + change}"):
        ids(rio.RecordLoader(tfds(bucket), 8))


@pytest.mark.parametrize("offset", [210_000, 0])
@pytest.mark.parametrize("is_tfds", [False, True])
def test_damage_that_a_walk_meets_is_raised_or_skipped(bucket, new_machine, is_tfds, offset):
    bucket = bucket(sizes=[40, 40, 40])
    flip(bucket.paths[1], offset)

    def read(**options):
        new_machine()
        stream = tfds(bucket, **options) if is_tfds else rio.IterableRecordDataset(bucket.urls, ID, **options)
        return ids(rio.RecordLoader(stream, 8))

    with pytest.raises(rio.CorruptRecordError, match=f"part-00001, record {offset // 20_048} "):
        read()
    assert read(on_error="skip", remainder="exact") == [n for n in range(120) if n != 40 + offset // 20_048]


def test_a_walk_refuses_a_shard_that_is_shorter_than_its_index_beside(bucket, new_machine):
    bucket = bucket(sizes=[40, 40])
    run("-m", "torchrec_io", "index", "--beside", *bucket.paths)
    data = bucket.paths[1].read_bytes()
    bucket.paths[1].write_bytes(data[: len(data) // 2])
    new_machine()
    with pytest.raises(rio.CorruptRecordError, match="cut short"):
        ids(rio.RecordLoader(rio.IterableRecordDataset(bucket.urls, ID), 8))


@pytest.mark.parametrize(
    "make", [lambda own: rio.pack(own, "pad", 4999), lambda own: rio.steps(own, {"byte": rio.Step("pad")})]
)
def test_tables_are_made_in_the_read_that_indexes_and_kept_by_shard(bucket, make):
    bucket = bucket(sizes=[40] * 10, padding=5000)
    make(rio.IterableRecordDataset(bucket.urls[:9], PADS))
    assert bucket.share_sent() < 1.15
    remote = make(rio.IterableRecordDataset(bucket.urls, PADS))
    assert bucket.share_sent() < 0.25
    local = make(rio.IterableRecordDataset(bucket.paths, PADS))
    assert str(rio.RecordLoader(remote, 50).peek()) == str(rio.RecordLoader(local, 50).peek())


def test_tables_beside_the_shards_spare_another_machine_the_scan(bucket, new_machine):
    bucket = bucket()
    rio.RecordDataset(bucket.paths, PADS).lengths("pad")
    run("-m", "torchrec_io", "index", "--beside", *bucket.paths)
    new_machine()
    assert rio.IterableRecordDataset(bucket.urls, PADS).lengths("pad").tolist() == [20_000] * len(ALL)
    assert bucket.share_sent() < 0.05


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickled_part_costs_only_its_own_shards(bucket, new_machine, cache, kind):
    bucket, wanted = bucket(kind, [20] * 24), [*range(45, 50), *range(470, 475)]
    task = pickle.dumps(rio.RecordDataset(bucket.urls, PADS).select(wanted))
    for path in cache.iterdir():
        path.unlink()
    bucket.share_sent()
    part = pickle.loads(task)
    assert part.lengths("pad").tolist() == [20_000] * 10
    assert part.column("id").tolist() == wanted
    assert part[7]["id"] == 472
    assert bucket.share_sent() < 0.35


SCANNING_RANKS = """
import os, sys, threading, torch.distributed as dist, torchrec_io as rio
from torchrec_io.records.index import catalog, sharing
mode, folder, *urls = sys.argv[1:]
dist.init_process_group("gloo")
rank, store = dist.get_rank(), dist.distributed_c10d._get_default_store()
os.environ["TORCHREC_IO_CACHE"] = f"{folder}/{rank}"
order = "shard" if mode == "counts" else "auto"
stream = rio.IterableRecordDataset(urls, {"pad": rio.Raw("uint8", (None,))}, order=order)
if mode == "silent":  # rank 1 claims its shards, and then says no more
    sharing.SILENCE_SECONDS, sharing._BEAT_SECONDS = 0.3, 999
    if rank:
        catalog._Indexing.make = lambda *_, **__: (store.set("claimed", "1"), store.wait(["counted"]), os._exit(0))
    else:
        store.wait(["claimed"])
count = (rio.pack(stream, "pad", 20_000) if mode == "pack" else stream).num_records
print("counted", count, len([name for name in os.listdir(f"{folder}/{rank}") if name.endswith(".rioidx")]), flush=True)
store.set("counted", "1")
if mode != "silent":
    dist.barrier()
    assert store.add("torchrec_io/0/posted", 0) == 0
dist.destroy_process_group()
"""


@pytest.mark.parametrize("mode", ["indexes", "counts", "pack", "silent"])
def test_ranks_with_no_shared_folder_scan_each_shard_once(bucket, tmp_path, mode):
    bucket = bucket()
    (script := tmp_path / "job.py").write_text(SCANNING_RANKS)
    words = torchrun(2, script, mode, tmp_path, *bucket.urls).stdout.replace("counted", " ").split()
    counts, indexes = list(map(int, words[::2])), list(map(int, words[1::2]))
    assert counts == [len(ALL)] * (1 if mode == "silent" else 2)
    assert sum(indexes) == len(SIZES) * (1 if mode in ("counts", "silent") else 2)
    assert bucket.share_sent() < 1.3


@pytest.mark.parametrize("work", ["len(stream)", "[time.sleep(9) for _ in rio.RecordLoader(stream, 1)]"])
def test_ctrl_c_ends_a_stalled_request(bucket, work):
    bucket = bucket()
    bucket.stalls_above = 100_000
    program = f"""
import signal, time, torchrec_io as rio
signal.signal(signal.SIGINT, signal.default_int_handler)
stream = rio.IterableRecordDataset({bucket.urls}, bytes)
{work}
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert bucket.has_stalled.wait(100)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=20)[1]  # the request's own timeout is 30 s
        finally:
            process.kill()


def test_unshuffled_ranks_go_through_compressed_days_together(tmp_path):
    rng = np.random.default_rng(0)
    for day in range(4):
        write(tmp_path / f"day-{day}", ({"id": day, "x": rng.bytes(500)} for _ in range(500)), compression="gzip")
    streams = (
        rio.IterableRecordDataset(tmp_path, ID, rank=rank, world_size=4, shuffle_window=1 << 20) for rank in range(4)
    )
    steps = np.array([ids(rio.RecordLoader(stream, 10)) for stream in streams])
    assert np.ptp(steps, axis=0).max() == 1
