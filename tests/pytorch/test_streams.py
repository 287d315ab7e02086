"""Promises 1 to 4 on real files, with real threads and workers."""

import json
import os
import pickle
import random
import shutil
import threading
from itertools import islice

import numpy as np
import pytest
import torch
from support import ID, ID_VALID, KINDS, id_frames, ids, run, through_json, valid_ids
from torch.utils.data import DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import torchrec_io as rio


def stream_of(source, features=ID_VALID, **options):
    return rio.IterableRecordDataset(source, features, **{"shuffle": True} | options)


def loader_of(source, batch_size=4, loader=None, **options):
    return rio.RecordLoader(stream_of(source, **options), batch_size, **loader or {})


def listed(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize("workers", [0, 1, 4, 16])
@pytest.mark.parametrize("sizes", [[10], [3, 3, 4]])
def test_workers_do_not_repeat_records(numbered, sizes, workers):
    assert sorted(ids(DataLoader(stream_of(numbered(sizes, "gzip")), 3, num_workers=workers))) == list(range(10))


@pytest.mark.parametrize("context", ["fork", "spawn", "forkserver"])
def test_persistent_workers_under_each_start_method(numbered, context):
    source, options = (
        numbered([7, 0, 16], "gzip"),
        {"num_workers": 2, "multiprocessing_context": context, "persistent_workers": True},
    )
    stream, reference = stream_of(source, transform={"id": abs}), loader_of(source)
    stock, ours = DataLoader(stream, 4, **options), loader_of(source, loader=options | {"num_workers": 1})
    for _ in range(2):
        assert listed(stock) == listed(ours) == listed(reference)
    assert ids(
        DataLoader(rio.RecordDataset(source, ID, transform={"id": abs}), 5, **options | {"num_workers": 1})
    ) == list(range(23))


@pytest.mark.parametrize("seed", range(28))
def test_the_promises_hold_for_any_shards_ranks_and_workers(numbered, seed):
    rng, kind = random.Random(seed), list(KINDS)[seed % len(KINDS)]
    sizes = [rng.choice([0, 0, 1, 2, rng.randrange(60)]) for _ in range(rng.choice([1, 3, rng.randrange(1, 51)]))]
    source, total = numbered(sizes, kind), sum(sizes)
    options = {
        "shuffle": rng.random() < 0.8,
        "seed": seed,
        "order": rng.choice(["auto", "auto", "global", "block"]),
        "shuffle_window": rng.choice([None, 3000, 20_000]),
        "remainder": rng.choice(["pad", "pad", "drop", "exact"]),
    }

    def loaders(world, batch_size):
        threads = {"num_threads": rng.randrange(4)}
        return [loader_of(source, batch_size, threads, rank=rank, world_size=world, **options) for rank in range(world)]

    def assert_once(seen, world):
        assert len(seen) == len(set(seen))
        assert total - len(seen) < (world if options["remainder"] == "drop" else 1)

    world, batch_size = rng.choice([1, 2, 5, 64]), rng.choice([1, 3, 8, 100])
    ranks = [list(loader) for loader in loaders(world, batch_size)]
    assert_once([number for batches in ranks for number in valid_ids(batches)], world)
    assert [len(batches) for batches in ranks] == [len(loader) for loader in loaders(world, batch_size)]
    assert len(ranks[0]) - len(ranks[-1]) <= (options["remainder"] == "exact")
    assert all(len(batch["id"]) == batch_size for batches in ranks for batch in batches[:-1])

    rank, workers = rng.randrange(world), rng.randrange(9)
    stream = stream_of(source, rank=rank, world_size=world, **options)
    assert listed(DataLoader(stream, batch_size, num_workers=workers)) == listed(ranks[rank])
    stream.set_epoch(0)
    assert listed(rio.RecordLoader(stream, batch_size, num_workers=workers // 3)) == listed(ranks[rank])

    steps, before = rng.randrange(len(ranks[-1]) + 1), loaders(world, batch_size)
    seen = [number for loader in before for number in valid_ids(islice(loader, steps))]
    [state] = {json.dumps(loader.state_dict()) for loader in before}
    new_world = rng.choice([1, 3, 7])
    same, changed = loaders(world, batch_size), loaders(new_world, rng.randrange(1, 9))
    for loader in same + changed:
        loader.load_state_dict(json.loads(state))
    assert [listed(loader) for loader in same] == [listed(batches[steps:]) for batches in ranks]
    assert_once(seen + [number for loader in changed for number in valid_ids(loader)], new_world)


def test_steps_hold_the_same_records_at_any_world_size(numbered):
    source = numbered([48])

    def steps(world):
        ranks = [loader_of(source, 12 // world, rank=rank, world_size=world) for rank in range(world)]
        return [sorted(ids(step)) for step in zip(*ranks, strict=True)]

    assert steps(1) == steps(3) == steps(4)


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader, rio.RecordLoader])
@pytest.mark.parametrize(("drop_last", "count"), [(False, 17), (True, 16)])
def test_len_is_true(numbered, kind, drop_last, count):
    loader = kind(stream_of(numbered([1040])), 64, num_workers=2, drop_last=drop_last)
    assert len(loader) == len(listed(loader)) == count


def test_each_pass_is_a_new_epoch_unless_one_is_set(numbered):
    loader = loader_of(numbered([40]))
    first, cut_short, third = ids(loader), ids(islice(loader, 2)), ids(loader)
    assert len({tuple(first[:8]), tuple(cut_short), tuple(third[:8])}) == 3
    assert len(third) == 40
    for set_epoch in (loader.set_epoch, loader.sampler.set_epoch, loader.stream.set_epoch):
        batches = iter(loader)
        set_epoch(2)
        assert ids(batches) == third
    loader.set_epoch(0)
    next(iter(loader))
    loader.set_epoch(0)
    assert ids(loader) == first


@pytest.mark.parametrize("kind", KINDS)
def test_resuming_after_the_files_have_moved_with_other_workers(numbered, tmp_path, kind):
    source = numbered([7, 0, 1, 15], kind)
    first = loader_of(source)
    first.set_epoch(5)
    batches = iter(first)
    next(batches)
    state = through_json(first.state_dict())
    second = loader_of(shutil.copytree(source, tmp_path / "moved"), loader={"num_workers": 3})
    second.load_state_dict(state)
    second.set_epoch(5)
    assert len(second) == 6
    assert len(json.dumps(state)) < 500
    assert listed(second) == listed(batches)
    assert listed(second) == listed(first)


def test_a_state_after_the_last_batch_or_after_the_loop(numbered):
    source = numbered([8])
    loader, resumed = loader_of(source), loader_of(source)
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert not list(resumed)
    assert not list(batches)
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == ids(loader) != []


def test_a_saved_order_overrules_auto(numbered):
    source = numbered([30])
    first, second = loader_of(source, order="block", shuffle_window=2000), loader_of(source)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert ids(second) == ids(batches)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"seed": 1}, "seed=0"),
        ({"shuffle": False}, "shuffle=True"),
        ({"order": "global"}, "order='block'"),
        ({"shuffle_window": 999}, "shuffle_window"),
    ],
)
def test_a_state_from_other_settings_is_refused(numbered, options, reason):
    source = numbered([9], "gzip")
    with pytest.raises(rio.RecordError, match=reason):
        loader_of(source, **options).load_state_dict(loader_of(source).state_dict())


def test_a_state_from_other_data_or_a_damaged_one_is_refused(numbered):
    source = numbered([9])
    state, stream = loader_of(source).state_dict(), stream_of(source)
    for other in (stream_of(numbered([10])), stream_of(numbered([9], first=1)), stream.select(slice(None, None, -1))):
        with pytest.raises(rio.RecordError, match="other data"):
            rio.RecordLoader(other, 4).load_state_dict(state)
    for damaged in (
        {},
        None,
        state | {"version": 3},
        state | {"epoch": -1},
        state | {"history": [[0, 1]]},
        state | {"sources": [{}]},
    ):
        with pytest.raises(rio.RecordError, match="state"):
            loader_of(source).load_state_dict(damaged)


def test_a_window_of_unusually_large_records_is_read_in_parts(numbered, monkeypatch):
    source = [numbered([5000], "chunked-snappy"), numbered([40], "chunked-snappy", padding=100_000, first=5000)]
    loader, windows = loader_of(source, shuffle_window=1 << 20), []
    monkeypatch.setattr(
        "torchrec_io.records.reads.returnable", lambda size: windows.append(size) or np.empty(size, "u1")
    )
    assert sorted(ids(loader)) == list(range(5040))
    assert 500_000 < max(windows) < 660_000


def test_block_order_reads_little_more_than_the_data_and_resumes_without_rereading(numbered, bytes_read):
    source = numbered([1100] * 3, "gzip", padding=30_000)
    size = sum(file.stat().st_size for file in source.iterdir())
    loaders = [loader_of(source, 50, shuffle_window=64 << 20, rank=rank, world_size=2) for rank in (0, 1)]
    bytes_read.clear()
    assert len(valid_ids(loaders[0]) + valid_ids(islice(loaders[1], 33))) == 3300
    assert size * 0.99 < sum(bytes_read) < 1.2 * size
    assert len(list(islice(loaders[0], 17))) == 17
    loaders[1].load_state_dict(loaders[0].state_dict())
    bytes_read.clear()
    assert len(list(loaders[1])) == 16
    assert sum(bytes_read) < 0.33 * size
    shutil.rmtree(source)


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_a_selection_keeps_the_promises(numbered, kind):
    source = numbered([9, 14], kind)

    def evens():
        streams = [stream_of(source, rank=rank, world_size=2) for rank in (0, 1)]
        return [
            rio.RecordLoader(stream.select(np.flatnonzero(stream.column("id") % 2 == 0)[::-1]), 2) for stream in streams
        ]

    before, after = evens(), evens()
    seen = [number for loader in before for number in valid_ids(islice(loader, 2))]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    rest = [list(loader) for loader in after]
    assert len(rest[0]) == len(rest[1]) == 1
    assert sorted(seen + valid_ids(rest[0] + rest[1])) == list(range(0, 23, 2))


def noisy(sample):
    return {"id": sample["id"], "noise": torch.tensor([torch.rand(()), np.random.rand(), random.random()])}


def noise_by_id(batches):
    return {
        int(number): noise.tolist()
        for batch in batches
        for number, noise in zip(batch["id"], batch["noise"], strict=True)
    }


def test_augmentation_depends_on_seed_epoch_and_record_alone(numbered):
    source = numbered([12])
    loader = loader_of(source, transform=noisy)
    reference = noise_by_id(loader)
    assert len({value for noise in reference.values() for value in noise}) == 36
    ranks = [
        stream_of(source, transform=noisy, shuffle=False, batch_size=5, rank=rank, world_size=2) for rank in (0, 1)
    ]
    assert (
        noise_by_id([*DataLoader(ranks[0], 5, num_workers=2), *rio.RecordLoader(ranks[1], 1, num_workers=1)])
        == reference
    )
    assert reference[0] not in (noise_by_id(loader)[0], noise_by_id(loader_of(source, transform=noisy, seed=1))[0])


def add_noise(batch):
    return batch["id"] + torch.rand(())


@pytest.mark.parametrize("workers", [0, 1])
def test_batch_transform_is_seeded_and_the_callers_random_state_is_kept(numbered, workers):
    def draws():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    source, before = numbered([12]), draws()
    first, second = (
        loader_of(source, loader={"batch_transform": add_noise, "num_workers": n}, transform=noisy)
        for n in (0, workers)
    )
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    rest = torch.stack(list(batches))
    assert torch.equal(rest, torch.stack(list(second)))
    assert abs(rest[0, 0] % 1 - rest[1, 0] % 1) > 1e-4
    assert draws() == before


def test_user_code_stays_on_the_calling_thread(numbered):
    loader = loader_of(numbered([50]), transform=lambda sample: threading.get_ident())
    assert set(torch.cat(list(loader)).tolist()) == {threading.get_ident()}


@pytest.mark.parametrize("error", [KeyboardInterrupt, StopIteration, None])
def test_threads_end_on_break_interrupt_and_error(numbered, error):
    def transform(sample):
        if error:
            raise error
        return sample

    before = set(threading.enumerate())
    try:
        for _ in loader_of(numbered([500], "gzip"), transform=transform):
            assert set(threading.enumerate()) > before
            break
        assert error is None
    except (KeyboardInterrupt, RuntimeError):
        assert error is not None
    assert set(threading.enumerate()) <= before


def test_batches_are_never_overwritten(tmp_path):
    """Many jobs, whose columns are large enough to come from recycled memory."""
    with rio.RecordWriter(tmp_path / "a") as writer:
        writer.write_columns({"id": np.repeat(np.arange(9000), 100).reshape(-1, 100)})
    batches = list(loader_of(tmp_path, 100, features={"id": rio.Int64((100,))}, shuffle_window=1 << 20))
    batches[0]["id"].fill_(-1)
    assert len(set(ids(batches[1:])) - {-1}) == 8900


@pytest.mark.parametrize("loader", [rio.RecordLoader, DataLoader])
@pytest.mark.parametrize("workers", [0, 2])
def test_reused_memory_never_shows_in_a_batch_that_is_kept(tmp_path, loader, workers):
    """Wide rows take recycled arrays, and from workers shared slots, which growing batches outgrow."""
    with rio.RecordWriter(tmp_path / "a") as writer:
        for number in range(1500):
            writer.write({"wide": np.full(5000, number, np.float32), "ids": np.full(number, number)})
    stream = rio.IterableRecordDataset(tmp_path, {"wide": rio.Float((5000,)), "ids": rio.Int64((None,))}, batch_size=10)
    batches = loader(stream, 10, num_workers=workers)
    for _ in range(2):
        kept = [(step, batch["wide"][-1], batch["ids"]) for step, batch in enumerate(batches) if step % 40 < 2]
        for step, row, (values, lengths) in kept:
            assert (row == 10 * step + 9).all()
            assert (values[-1] == lengths[-1]).all()
            assert lengths[-1] == 10 * step + 9
        assert len(kept) == 8


def test_ranks_come_from_the_environment_late(numbered, monkeypatch):
    source = numbered([9])
    stream = stream_of(source, shuffle=False)
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(ValueError, match=r"no LOCAL_RANK.*rank=0, world_size=1.*rank=1, world_size=3"):
        ids(stream)
    assert ids(stream_of(source, shuffle=False, rank=1, world_size=3)) == [1, 4, 7]
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert (ids(stream), len(stream), stream.num_records) == ([1, 4, 7], 3, 9)
    assert len(stream_of(source, rank=0, world_size=1)) == 9
    dataset = rio.RecordDataset(source, ID)
    assert ids(DataLoader(dataset, sampler=DistributedSampler(dataset, 3, 2, shuffle=False))) == [2, 5, 8]


def test_loader_arguments(numbered):
    source = numbered([6])
    with pytest.raises(ValueError, match="shuffle=True to IterableRecordDataset"):
        loader_of(source, loader={"shuffle": True})
    with pytest.raises(TypeError, match="IterableRecordDataset"):
        rio.RecordLoader(rio.RecordDataset(source), 2)
    assert list(loader_of(source, loader={"collate_fn": len, "sampler": None})) == [4, 2]
    assert next(iter(loader_of(source, loader={"device": "meta"})))["id"].is_meta
    ours = loader_of(source, loader={"batch_transform": lambda batch: {"id": batch["id"] * 2}})
    assert isinstance(ours, DataLoader)
    rebuilt = listed(DataLoader(ours.dataset, ours.batch_size, collate_fn=ours.collate_fn, num_workers=2))
    ours.set_epoch(0)
    assert rebuilt == listed(ours)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("workers", [0, 2])
def test_pinning_and_copying_to_cuda(numbered, workers):
    source = numbered([500])
    assert next(iter(loader_of(source, loader={"pin_memory": True, "num_workers": workers})))["id"].is_pinned()
    batches = list(loader_of(source, loader={"device": "cuda", "num_workers": workers}))
    assert batches[0]["id"].is_cuda
    assert listed(batches) == listed(loader_of(source))


def test_datasets_pickle_small(tmp_path):
    (tmp_path / "a").write_bytes(b"".join(id_frames(20_000)))
    dataset = rio.RecordDataset(tmp_path, ID)
    assert dataset[5]["id"] == 5
    assert len(pickle.dumps(dataset)) < 4000
    assert pickle.loads(pickle.dumps(dataset))[-1]["id"] == 19_999


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_no_shard_stays_open_across_a_fork(numbered, needs_c):
    source = numbered([2], padding=100_000)

    def open_shards(_):
        return sum(
            os.path.realpath(f"/proc/self/fd/{fd}").startswith(str(source)) for fd in os.listdir("/proc/self/fd")
        )

    dataset = rio.RecordDataset(source, ID)
    assert dataset[0]["id"] == 0
    assert open_shards(None) == 1
    assert list(DataLoader([0], collate_fn=open_shards, num_workers=1, multiprocessing_context="fork")) == [0]


MANY_SHARDS = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
os.environ["TORCHREC_IO_MAX_MAPPED_BYTES"] = "0"
import torch, torchrec_io as rio
stream = rio.IterableRecordDataset(sys.argv[1], {"id": rio.Int64()}, shuffle=True, batch_size=100)
for loader in (rio.RecordLoader(stream, 100), torch.utils.data.DataLoader(stream, 100, num_workers=2)):
    print(len({number for batch in loader for number in batch["id"].tolist()}))
"""


def test_ten_thousand_shards_under_a_low_file_limit(tmp_path):
    for number, data in enumerate(id_frames(10_000)):
        (tmp_path / f"{number:05}").write_bytes(data)
    assert run("-c", MANY_SHARDS, tmp_path).stdout.split() == ["10000"] * 2
