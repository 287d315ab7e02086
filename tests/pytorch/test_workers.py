"""Workers never hang, and what crosses from them stays as it was."""

import gc
import multiprocessing
import os
import resource
import signal
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ID, id_frames, ids, write
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import torchrec_io as rio
from torchrec_io.pytorch.adapters.ranks import cores_of_this_rank
from torchrec_io.storage import pool

LOADERS = [rio.RecordLoader, DataLoader]
needs_proc = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")


def without_shared_memory(_):
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("width", [10_000, 600_000])
def test_batches_arrive_when_shared_memory_is_full(tmp_path, loader, width):
    write(tmp_path / "a", ({"x": np.full(width, number, np.float32)} for number in range(12)))
    stream = rio.IterableRecordDataset(tmp_path, {"x": rio.Float((width,))}, batch_size=2)
    with pytest.warns(UserWarning, match="shm-size"):
        batches = list(loader(stream, 2, num_workers=2, worker_init_fn=without_shared_memory, timeout=60))
    assert torch.cat([batch["x"] for batch in batches]).mean(1).tolist() == list(range(12))


@pytest.mark.parametrize("loader", LOADERS)
def test_a_batch_that_cannot_be_handed_over_raises(numbered, loader):
    stream = rio.IterableRecordDataset(numbered([4]), ID, transform={"id": lambda _: lambda: None}, batch_size=2)
    with pytest.raises(RuntimeError, match=r"could not hand its batch over.*pickle"):
        list(loader(stream, 2, num_workers=1, timeout=60))


@pytest.mark.parametrize("when", ["during a pass", "between passes"])
def test_a_persistent_worker_dies_and_the_loader_goes_on(numbered, when):
    stream = rio.IterableRecordDataset(numbered([400]), ID, shuffle=True, transform=lambda sample: sample)
    loader, others = (
        rio.RecordLoader(stream, 4, num_workers=2, persistent_workers=True),
        multiprocessing.active_children(),
    )
    batches = iter(loader)
    seen = ids(islice(batches, 3))
    with pytest.raises(RuntimeError, match="worker"):
        os.kill(next(child.pid for child in multiprocessing.active_children() if child not in others), signal.SIGKILL)
        if when == "between passes":
            time.sleep(30)  # torch raises from its signal handler
        for batch in batches:
            seen += ids([batch])
    loader.load_state_dict(loader.state_dict())
    assert sorted(seen + ids(loader)) == list(range(400))


def layouts(batch):
    images = torch.arange(2 * 3 * 40 * 50.0).reshape(2, 3, 40, 50)
    return {
        "channels last": images.contiguous(memory_format=torch.channels_last),
        "one channel": images[:, :1].contiguous().as_strided((2, 1, 40, 50), (2000, 1, 50, 1)),
        "transposed": [images[0, 0].t()],
        "gaps": images[..., ::2],
        "broadcast": torch.ones(1).expand(5),
        "bfloat16": images.bfloat16().transpose(0, 2),
    }


@pytest.mark.parametrize("loader", LOADERS)
def test_tensors_keep_their_memory_layout(numbered, loader):
    stream = rio.IterableRecordDataset(numbered([2]), ID, batch_size=2)

    def collate(samples):
        batch = stream.collate(samples)
        batch.update(layouts(batch))
        return batch

    [batch] = loader(stream, 2, num_workers=1, collate_fn=collate)
    torch.testing.assert_close({name: batch[name] for name in layouts(None)}, layouts(None), check_stride=True)


class Summing(rio.IterableRecordDataset):
    def collate(self, samples):
        return int(super().collate(samples)["id"].sum())


@pytest.mark.parametrize("workers", [0, 1])
def test_a_subclasss_collate_is_used(numbered, workers):
    stream = Summing(numbered([5]), ID)
    assert list(rio.RecordLoader(stream, 3, num_workers=workers)) == [3, 7]
    assert list(rio.RecordLoader(rio.mix([stream], [1], epoch_size=5), 3, num_workers=workers)) == [3, 7]
    with pytest.raises(ValueError, match="collate"):
        rio.mix([stream, rio.IterableRecordDataset(numbered([5]), ID)], [1, 1])


def test_a_workers_dataset_is_the_stream(numbered):
    def set_up(worker):
        get_worker_info().dataset.offset = 100

    stream = rio.IterableRecordDataset(
        numbered([3]), ID, transform={"id": lambda n: n + stream.offset * (get_worker_info().dataset is stream)}
    )
    assert ids(rio.RecordLoader(stream, 3, num_workers=1, worker_init_fn=set_up)) == [100, 101, 102]


def held_by_this_process():
    maps = Path("/proc/self/maps").read_text().splitlines()
    return len(os.listdir("/proc/self/fd")), sum(line.split()[1] == "rw-s" for line in maps)


@needs_proc
def test_streams_without_workers_hold_no_descriptor_or_shared_memory(tmp_path, numbered):
    (tmp_path / "a").write_bytes(b"".join(id_frames(1)) * 50_000)  # an index that is large enough to be mapped
    gc.collect()
    before = held_by_this_process()
    streams = [rio.IterableRecordDataset(tmp_path, ID, on_error="skip").select([n]) for n in range(20)]
    assert [ids(rio.RecordLoader(stream, 1)) + ids(stream) for stream in streams] == [[0, 0]] * 20
    assert ids(DataLoader(rio.RecordDataset(numbered([1]), ID), num_workers=1)) == [0]
    gc.collect()
    assert all(now < then + 3 for now, then in zip(held_by_this_process(), before, strict=True))
    assert all(stream._core.link._shared is None for stream in streams)


@pytest.mark.parametrize("had_workers", [False, True])
def test_forked_ranks_do_not_share_an_epoch(numbered, had_workers):
    stream, fork = rio.IterableRecordDataset(numbered([30]), ID, shuffle=True), multiprocessing.get_context("fork")
    first = ids(DataLoader(Wrapper(stream), num_workers=int(had_workers)))
    stream.set_epoch(0)

    def rank():
        loader = DataLoader(Wrapper(stream), num_workers=1, persistent_workers=True)
        epochs = [stream.set_epoch(epoch) or ids(loader) for epoch in (0, 5)]
        assert epochs[0] == first != epochs[1]

    child = fork.Process(target=rank)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert ids(rio.RecordLoader(stream, 4)) == first


class Wrapper(IterableDataset):
    def __init__(self, stream):
        self._make_iterator = stream.__iter__

    def __iter__(self):
        yield from self._make_iterator()


def test_set_epoch_reaches_a_stream_inside_another_dataset(numbered):
    stream = rio.IterableRecordDataset(numbered([30]), ID, shuffle=True)
    loader = DataLoader(Wrapper(stream), 4, num_workers=1, persistent_workers=True)
    reference = rio.RecordLoader(stream.select(slice(None)), 4)
    for epoch in (0, 3, 1):
        stream.set_epoch(epoch)
        reference.set_epoch(epoch)
        assert ids(loader) == ids(reference)


@needs_proc
def test_mapped_files_have_one_budget(numbered, monkeypatch, needs_c):
    gc.collect()
    in_use = sum(one.file_count for one in pool._pools if one.maps_files)
    monkeypatch.setattr(pool, "_MAX_MAPPED_FILES", in_use + 25)
    source = numbered([1] * 10)
    streams = [rio.IterableRecordDataset(source, ID) for _ in range(4)]
    assert [ids(stream) for stream in streams] == [list(range(10))] * 4
    assert Path("/proc/self/maps").read_text().count(str(source)) == 20


@pytest.mark.parametrize(
    ("environment", "own", "parents", "expected"),
    [
        ({}, 96, 96, 96),
        ({"SLURM_NTASKS_PER_NODE": "8"}, 12, 12, 12),
        ({"SLURM_NTASKS_PER_NODE": "8"}, 96, 96, 12),
        ({"SLURM_NTASKS_PER_NODE": "8", "LOCAL_WORLD_SIZE": "8", "SLURM_CPUS_PER_TASK": "12"}, 12, 12, 12),
        ({"SLURM_STEP_TASKS_PER_NODE": "2(x4)", "SLURM_CPUS_ON_NODE": "24"}, 24, 24, 12),
        ({"SLURM_NTASKS_PER_NODE": "1", "SLURM_CPUS_PER_TASK": "48", "LOCAL_WORLD_SIZE": "4"}, 48, 48, 12),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 48, 96, 12),
        ({"LOCAL_WORLD_SIZE": "2"}, 24, 24, 12),
        ({"LOCAL_WORLD_SIZE": "8"}, 12, 96, 12),
    ],
)
def test_a_rank_gets_its_share_of_96_cores(monkeypatch, environment, own, parents, expected):
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(parents if pid else own), raising=False)
    monkeypatch.setattr("torchrec_io.pytorch.adapters.ranks.core_quota", lambda: None)
    assert cores_of_this_rank() == expected
