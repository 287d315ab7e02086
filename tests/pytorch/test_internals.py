"""What rests on the internals of torch. These fail when a new release changes them."""

import pytest
import torch
from support import ID, ids
from torch.utils.data import ChainDataset, DataLoader, Subset
from torchdata.stateful_dataloader import StatefulDataLoader

import torchrec_io as rio
from torchrec_io.pytorch.batches import collation

IN_C = torch.jit.CompilationUnit("def read(sample: Dict[str, Tensor]):\n    return sample['id']\n")


@pytest.fixture(params=[rio.RecordDataset, rio.IterableRecordDataset])
def dataset(request, numbered):
    return request.param(numbered([6]), ID)


@pytest.mark.parametrize("loader", [DataLoader, StatefulDataLoader])
def test_our_collation_makes_no_samples(dataset, loader, monkeypatch):
    monkeypatch.delattr(collation, "sample_at")
    assert ids(loader(dataset, 4)) == ids(loader(dataset, 4, collate_fn=dataset.collate)) == list(range(6))
    if isinstance(dataset, rio.RecordDataset):
        assert ids(loader(Subset(Subset(dataset, [5, 4, 3]), [2, 0]), 4)) == [3, 5]


def test_all_other_code_gets_filled_dicts(dataset):
    def read_in_c(samples):
        return [int(IN_C.read(sample)) for sample in samples]

    assert read_in_c(dataset) == read_in_c(DataLoader(dataset, None)) == list(range(6))
    assert list(DataLoader(dataset, 4, collate_fn=read_in_c)) == [[0, 1, 2, 3], [4, 5]]
    if isinstance(dataset, rio.RecordDataset):
        assert read_in_c(dataset.__getitems__([3, 1])) == [3, 1]
    else:
        assert list(rio.RecordLoader(dataset, 6, collate_fn=read_in_c)) == [list(range(6))]
        assert ids(DataLoader(ChainDataset([dataset, dataset]), 4)) == list(range(6)) * 2


def test_a_subclass_sees_filled_dicts(numbered):
    class Filtered(rio.IterableRecordDataset):
        def __iter__(self):
            return (sample for sample in super().__iter__() if IN_C.read(sample) % 2)

    assert ids(DataLoader(Filtered(numbered([6]), ID), 2)) == [1, 3, 5]
