import collections
import contextlib
import dataclasses
import threading
import time
import types
from unittest import mock

import pytest
import torch
from support import ID, ids
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from transformers import BatchEncoding

import torchrec_io as rio
from torchrec_io.pytorch.loader import devices

DEVICES = ["meta", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]


@dataclasses.dataclass(frozen=True)
class Nested:
    parts: collections.OrderedDict
    name: str = "kept"


class Mover:
    def __init__(self, tensor):
        self.tensor, self.thread = tensor, threading.current_thread()

    def to(self, device):
        return Mover(self.tensor.to(device))


@pytest.fixture
def copies(monkeypatch):
    """Stands in for CUDA, and lists each copy to it. The copies land on the device "meta"."""
    found, side, to = [], threading.local(), torch.Tensor.to

    @contextlib.contextmanager
    def on_stream(stream):
        side.stream = stream
        yield
        side.stream = None

    def to_cuda(tensor, device, *others, **options):
        if getattr(device, "type", None) != "cuda":
            return to(tensor, device, *others, **options)
        copy = to(tensor.to_dense(), "meta")
        stream, threads = getattr(side, "stream", None), torch.get_num_threads()
        found.append(types.SimpleNamespace(source=tensor, copy=copy, stream=stream, threads=threads, is_recorded=False))
        return copy

    def record_stream(tensor, stream):
        next(own for own in found if own.copy is tensor).is_recorded = True

    cuda = {"is_available": lambda: True, "current_device": lambda: 0, "Stream": lambda _: mock.Mock()}
    for name, value in (cuda | {"set_device": mock.Mock(), "current_stream": mock.Mock(), "stream": on_stream}).items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.Tensor, "to", to_cuda)
    monkeypatch.setattr(torch.Tensor, "record_stream", record_stream)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda own: torch.empty_strided(own.shape, own.stride()).copy_(own))
    yield found
    devices._copy_stream.cache_clear()


@pytest.mark.parametrize("device", DEVICES)
def test_every_kind_of_batch_moves_and_keeps_its_type(numbered, device):
    def build(batch):
        numbers = batch["id"]
        parts = {"packed": pack_sequence([numbers]), "text": BatchEncoding({"ids": numbers}), "own": Mover(numbers)}
        return Nested(collections.OrderedDict(parts, padded=rio.pad([numbers])))

    [batch] = rio.RecordLoader(rio.IterableRecordDataset(numbered([4]), ID), 4, batch_transform=build, device=device)
    packed, text, own, padded = batch.parts.values()
    kinds = [Nested, collections.OrderedDict, PackedSequence, BatchEncoding, rio.Padded]
    assert list(map(type, (batch, batch.parts, packed, text, padded))) == kinds
    assert batch.name == "kept"
    assert {tensor.device.type for tensor in (packed.data, text["ids"], own.tensor, *padded)} == {device}
    assert packed.batch_sizes.is_cpu
    assert own.thread is threading.current_thread()


def test_only_plain_tensors_take_the_side_stream_which_all_loaders_share(numbered, copies):
    def build(batch):
        return [batch["id"], batch["id"].expand(3, -1), torch.eye(2).to_sparse(), Mover(batch["id"])]

    for _ in range(2):
        stream = rio.IterableRecordDataset(numbered([4]), ID)
        [(*tensors, own)] = rio.RecordLoader(stream, 4, batch_transform=build, device="cuda")
        assert all(tensor.is_meta for tensor in (*tensors, own.tensor))
    assert (
        [copy.is_recorded for copy in copies]
        == [bool(copy.stream) for copy in copies]
        == [True, True, False, False] * 2
    )
    assert len({(copy.stream, copy.threads) for copy in copies if copy.stream}) == 1
    assert copies[0].threads == 1


@pytest.mark.timeout(60)
def test_the_next_batch_is_copied_during_the_step_and_not_counted(numbered, copies):
    stream = rio.IterableRecordDataset(numbered([3]), ID)
    loader = rio.RecordLoader(stream, 1, device="cuda")
    batches = iter(loader)
    next(batches)
    while len(copies) < 2:
        time.sleep(0.01)
    assert [copy.source.item() for copy in copies] == [0, 1]
    resumed = rio.RecordLoader(stream, 1)
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == [1, 2]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_error_waits_for_its_own_batch(numbered, copies, device):
    stream = rio.IterableRecordDataset(numbered([3]), ID)
    batches = iter(rio.RecordLoader(stream, 1, batch_transform=lambda batch: [batch][batch["id"]], device=device))
    assert next(batches)["id"].shape == (1,)
    with pytest.raises(IndexError):
        next(batches)
