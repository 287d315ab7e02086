import collections
import dataclasses
import threading

import pytest
import torch
from support import ID, ids
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from transformers import BatchEncoding

import torchrec_io as rio

DEVICES = ["meta", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]


@dataclasses.dataclass(frozen=True)
class Nested:
    parts: collections.OrderedDict
    name: str = "kept"


class Mover:
    def __init__(self, tensor, moved=None):
        self.tensor, self.moved, self.thread = tensor, moved, threading.current_thread()

    def to(self, device):
        if self.moved:
            self.moved.set()
        return Mover(self.tensor.to(device))


@pytest.mark.parametrize("device", DEVICES)
def test_every_kind_of_batch_moves_and_keeps_its_type(numbered, device):
    def build(batch):
        numbers = batch["id"]
        parts = {"packed": pack_sequence([numbers]), "text": BatchEncoding({"ids": numbers}), "own": Mover(numbers)}
        return Nested(collections.OrderedDict(parts, padded=rio.pad([numbers])))

    [batch] = rio.RecordLoader(rio.IterableRecordDataset(numbered([4]), ID), 4, batch_transform=build, device=device)
    packed, text, own, padded = batch.parts.values()
    kinds = [Nested, collections.OrderedDict, PackedSequence, BatchEncoding, rio.Padded]
    assert list(map(type, (batch, batch.parts, packed, text, padded))) == kinds and batch.name == "kept"
    assert {tensor.device.type for tensor in (packed.data, text["ids"], own.tensor, *padded)} == {device}
    assert packed.batch_sizes.is_cpu and own.thread is not threading.current_thread()


def test_the_next_batch_is_copied_during_the_step_and_not_counted(numbered):
    moved, stream = [threading.Event() for _ in range(3)], rio.IterableRecordDataset(numbered([3]), ID)
    loader = rio.RecordLoader(
        stream, 1, batch_transform=lambda batch: Mover(batch["id"], moved[batch["id"]]), device="meta"
    )
    batches = iter(loader)
    next(batches)
    assert moved[1].wait(60) and not moved[2].is_set()
    resumed = rio.RecordLoader(stream, 1)
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == [1, 2]


def test_an_error_waits_for_its_own_batch(numbered):
    stream = rio.IterableRecordDataset(numbered([3]), ID)
    batches = iter(rio.RecordLoader(stream, 1, batch_transform=lambda batch: [batch][batch["id"]], device="cpu"))
    assert next(batches)["id"].tolist() == [0]
    with pytest.raises(IndexError):
        next(batches)
