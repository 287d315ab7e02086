"""The position is never lost in silence, and `stats` tells where the time goes."""

import gc
import queue
import threading
import time
from itertools import islice, takewhile

import numpy as np
import pytest
import torch
from support import ID, flip, id_frames, ids

import torchrec_io as rio
from torchrec_io.order.shares import Placement
from torchrec_io.pipeline.jobs import Batching, plan_epochs
from torchrec_io.pytorch.loader import batching, stats as stats_module
from torchrec_io.records.shard_records import ShardRecords


def loader_of(source, loader=None, **options):
    return rio.RecordLoader(rio.IterableRecordDataset(source, ID, shuffle=True, **options), 5, **loader or {})


def add_noise(batch):
    return {"id": batch["id"], "noise": torch.rand(())}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_peek_gives_the_next_first_batch_and_moves_nothing(numbered, kind, workers):
    source = numbered([40], kind)
    options = {"num_workers": workers, "persistent_workers": bool(workers), "batch_transform": add_noise}
    loader, twin = loader_of(source, options), loader_of(source, {"batch_transform": add_noise})

    def assert_peek_is_first():
        state, looked = loader.state_dict(), loader.peek()
        assert loader.state_dict() == state
        batches = list(loader)
        assert ids(batches) == ids(twin)
        assert ids([looked]) == ids(batches[:1])
        assert looked["noise"] == batches[0]["noise"]

    assert_peek_is_first()
    batches = iter(loader)
    seen = ids(islice(batches, 2))
    loader.peek()
    assert seen + ids(islice(batches, 1)) == ids(islice(twin, 3))
    assert_peek_is_first()  # after a break
    assert len(list(islice(twin, 3))) == 3
    for one in (loader, twin):
        one.load_state_dict(twin.state_dict())
    assert_peek_is_first()


def test_peek_past_a_finished_epoch_and_at_nothing(numbered):
    loader = loader_of(numbered([10]))
    assert len(list(islice(loader, 2))) == 2
    loader.load_state_dict(loader.state_dict())
    looked = ids([loader.peek()])
    assert list(loader) == []
    assert ids(loader)[:5] == looked
    with pytest.raises(ValueError, match="no batch"):
        loader_of(numbered([3]), {"drop_last": True}).peek()


@pytest.mark.parametrize("saver", [0, 1])
@pytest.mark.parametrize("new_world", [1, 2, 3])
@pytest.mark.parametrize("transform", [None, lambda sample: {"id": sample["id"], "name": "a"}])
def test_any_ranks_state_restores_all_after_a_whole_batch_was_left_out(tmp_path, saver, new_world, transform):
    frames = id_frames(40)
    (tmp_path / "a").write_bytes(b"".join(frames))
    for record in (0, 2):
        flip(tmp_path / "a", record * len(frames[0]) + 14)

    def loaders(world):
        options = {"remainder": "exact", "on_error": "skip", "world_size": world, "transform": transform}
        return [rio.RecordLoader(rio.IterableRecordDataset(tmp_path, ID, rank=r, **options), 2) for r in range(world)]

    before, after = loaders(2), loaders(new_world)
    batches = [batch for loader in before for batch in islice(loader, 3)]
    assert batches[0].keys() == batches[1].keys()
    assert [len(values) for values in batches[0].values()][-1] == 0
    for loader in after:
        loader.load_state_dict(before[saver].state_dict())
        batches += loader
    assert sorted(ids(batches)) == [1, *range(3, 40)]


def test_an_empty_batch_has_the_form_of_the_others():
    from torchrec_io.features.columns import Rule, Rules
    from torchrec_io.pytorch.batches.collation import collate_nothing

    rules = Rules({("pad",): Rule(0), ("bag",): Rule(0, ragged="offsets")})
    sample = {"pad": torch.ones(3), "bag": torch.ones(3), "row": (torch.ones(2), "a"), "texts": ["a"], "n": 1}
    batch = collate_nothing(sample, rules)
    assert (batch["pad"].values.shape, batch["bag"].offsets.tolist()) == ((0, 3), [0])
    assert (batch["row"][0].shape, batch["row"][1], batch["texts"], batch["n"].shape) == ((0, 2), [], [], (0,))


class FakeTime:
    """Time passes only where the test says so."""

    now = 0.0

    def spend(self, seconds, result=None):
        self.now += seconds
        return result


@pytest.mark.parametrize(("step_seconds", "waiting"), [(0, 1), (5, 0.5), (495, 0.01)])
@pytest.mark.filterwarnings("ignore:This loop waits")
def test_stats_name_the_bottleneck_and_the_fix(numbered, monkeypatch, step_seconds, waiting):
    fake = FakeTime()
    monkeypatch.setattr(time, "perf_counter", lambda: fake.now)
    loader = loader_of(numbered([40]), {"num_threads": 0}, transform=lambda sample: fake.spend(1, sample))
    assert (loader.stats().batches, loader.stats().waiting) == (0, 0)
    for count, _ in enumerate(loader, 1):
        assert (loader.stats().batches, loader.stats().samples) == (count, 5 * count)
        fake.spend(step_seconds)
    fake.spend(1000)
    stats = loader.stats()
    assert stats.waiting == pytest.approx(waiting)
    assert stats.seconds == {"plan": 0, "fetch": 0, "decode": 0, "assemble": 40, "deliver": 0}
    assert ("keeps up" if waiting < 0.05 else "assemble: your Python code") in str(stats)
    assert ("num_workers" in str(stats)) == (waiting > 0.05)


def test_stats_count_the_work_of_workers_and_of_slow_reads(numbered, monkeypatch):
    loader = loader_of(numbered([40]), {"num_workers": 1})
    list(loader)
    assert loader.stats().samples == 40
    assert loader.stats().seconds["decode"] > 0
    fake, slow = FakeTime(), rio.RecordLoader(rio.IterableRecordDataset(numbered([9]), bytes), 3, num_threads=0)
    monkeypatch.setattr(time, "perf_counter", lambda: fake.now)
    monkeypatch.setattr(
        "torchrec_io.records.reads.empty_array", lambda shape, dtype: fake.spend(1, np.empty(shape, dtype))
    )
    list(slow)
    assert 'fetch: random reads. Pass order="block"' in str(slow.stats())


def test_a_loop_that_waits_for_random_reads_is_told_of_block_order_once(numbered, monkeypatch):
    fetch = ShardRecords.fetch
    monkeypatch.setattr(ShardRecords, "fetch", lambda *given: time.sleep(0.05) or fetch(*given))
    monkeypatch.setattr(stats_module, "_NOTABLE_READ_SECONDS", 0)
    loader = rio.RecordLoader(rio.IterableRecordDataset(numbered([40]), bytes, shuffle=True), 1, num_threads=0)
    with pytest.warns(UserWarning, match='order="block"') as said:
        list(loader)
    assert len(said) == 1
    assert 'order="block"' in str(loader.stats())


def decodes_counted(monkeypatch):
    decoded, decode = queue.SimpleQueue(), batching.decode_job

    def counting(sources, fetching, clock):
        result = decode(sources, fetching, clock)
        decoded.put(fetching.job.requests[0].epoch)
        return result

    monkeypatch.setattr(batching, "decode_job", counting)
    return decoded


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_a_loader_that_is_used_again_has_the_next_epoch_ready(numbered, monkeypatch, kind):
    source = numbered([300], kind)
    loader, twin = (loader_of(source, {"num_threads": threads}, shuffle_window=20_000) for threads in (2, 0))
    expected = [ids(twin) for _ in range(5)]
    decoded = decodes_counted(monkeypatch)
    assert ids(loader) == expected[0]
    assert {decoded.get() for _ in range(decoded.qsize())} == {0}
    assert ids(loader) == expected[1]
    while decoded.get(timeout=60) != 2:
        pass
    assert ids(loader) == expected[2]
    loader.set_epoch(4)
    assert ids(loader) == expected[4]
    loader.set_epoch(1)
    assert ids(loader) == expected[1]
    loader.stream.transform = {"id": torch.neg}
    assert ids(loader) == [-number for number in expected[2]]


def test_a_loader_that_is_dropped_takes_its_threads_along(numbered):
    before, loader = set(threading.enumerate()), loader_of(numbered([40]), {"num_threads": 2})
    assert len(ids(loader) + ids(loader)) == 80
    assert set(threading.enumerate()) > before
    del loader
    gc.collect()
    assert set(threading.enumerate()) <= before


def test_the_next_epochs_first_window_is_asked_for_during_the_last(numbered):
    stream = rio.IterableRecordDataset(numbered([301], "gzip"), ID, shuffle=True, shuffle_window=20_000)
    plan = stream._core.plan
    jobs = plan_epochs(plan, plan.start(0), Placement(1, 2), Batching(5, 100))
    windows = [request.in_window for job in takewhile(bool, jobs) for request in job.requests]
    first = next(jobs).requests[0].in_window.window
    last = next(rows.window for rows in reversed(windows) if rows.window.valid)
    assert first.epoch == 1
    assert {rows.following for rows in windows if rows.window is last} == {first}
