"""A stock DataLoader, with every default."""

import json
import logging
import random
from itertools import islice

import pytest
import torch
from support import ID, ID_VALID, ids, valid_ids
from torch.utils.data import ChainDataset, DataLoader, Subset, TensorDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import torchrec_io as rio

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*set_vital", "ignore:This DataLoader will")
WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]


def stream_of(source, **options):
    return rio.IterableRecordDataset(source, ID, **{"shuffle": True} | options)


def listed(batches):
    return [batch["id"].tolist() for batch in batches]


def wrapped(stream, *arguments, **options):
    return DataLoader(ChainDataset([stream]), *arguments, **options)


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader, wrapped])
@pytest.mark.parametrize("transform", [None, {"id": abs}])
def test_every_loader_gives_the_same_batches_and_a_new_epoch_for_each_pass(numbered, kind, workers, transform):
    source = numbered([23])
    stream, reference = stream_of(source, transform=transform), rio.RecordLoader(stream_of(source), 4)
    loader = kind(stream, 4, **workers)
    for _ in range(3):
        assert listed(loader) == listed(reference)
    assert listed(kind(stream, 4, **workers)) == listed(reference)
    assert ids(stream) == ids(reference)
    assert ids(rio.RecordLoader(stream.select(slice(None)), 4)) == ids(reference)


@pytest.mark.parametrize("kind", [DataLoader, rio.RecordLoader, wrapped])
def test_one_look_costs_nothing_and_a_loop_of_them_varies(numbered, kind):
    source = numbered([100])
    reference = rio.RecordLoader(stream_of(source), 5)
    epochs = [ids(reference) for _ in range(4)]
    loader = kind(stream_of(source), 5)
    assert [ids([next(iter(loader))]) for _ in range(4)] == [epochs[number][:5] for number in (0, 0, 1, 2)]
    assert ids(loader) == epochs[3]
    loader = kind(stream_of(source), 5)
    for epoch in epochs[:2]:
        next(iter(loader))
        assert ids(loader) == epoch


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_look_keeps_a_loaded_position(numbered, sets_epoch):
    first, second = (rio.RecordLoader(stream_of(source), 5) for source in [numbered([40])] * 2)
    seen = ids(islice(first, 3))
    second.load_state_dict(first.state_dict())
    next(iter(second))
    if sets_epoch:
        second.set_epoch(0)
    assert sorted(seen + ids(second)) == list(range(40))


def test_a_pass_in_the_middle_of_another_leaves_its_state(numbered):
    loader = rio.RecordLoader(stream_of(numbered([40])), 5)
    batches = iter(loader)
    next(batches), next(batches)
    state = loader.state_dict()
    list(DataLoader(loader.stream, 8))
    assert loader.state_dict() == state


@pytest.mark.parametrize("seed", range(40))
def test_evaluation_gives_each_record_once_in_equal_steps_and_resumes(numbered, seed):
    rng = random.Random(seed)
    world, size, order = rng.choice([2, 3, 8]), rng.choice([2, 3, 8]), rng.choice(["global", "block"])
    count = world * size * rng.randrange(1, 4) + rng.choice([0, 1, world - 1, rng.randrange(world * size)])
    source = numbered([count])

    def loaders(kind, world=world, **options):
        streams = (stream_of(source, shuffle=False, order=order, rank=rank, world_size=world) for rank in range(world))
        return [kind(stream, size, **options) for stream in streams]

    ranks = [listed(loader) for loader in loaders(DataLoader)]
    assert sorted(number for batches in ranks for batch in batches for number in batch) == list(range(count))
    assert len({*map(len, ranks), *map(len, loaders(DataLoader))}) == 1
    assert all(0 < len(batch) <= size for batches in ranks for batch in batches)
    dropping = loaders(DataLoader, drop_last=True)
    assert len({*(len(listed(loader)) for loader in dropping), *map(len, dropping)}) == 1

    before, after = loaders(rio.RecordLoader), loaders(rio.RecordLoader, 1)
    seen = [number for loader in before for number in ids(islice(loader, max(len(loader) - seed % 3, 0)))]
    [state] = {json.dumps(loader.state_dict()) for loader in before}
    after[0].load_state_dict(json.loads(state))
    assert sorted(seen + ids(after[0])) == list(range(count))


@pytest.mark.parametrize(("count", "size", "repeats"), [(7, 1, "2 samples"), (2, 4, "1 sample")])
def test_where_no_batch_can_be_split_the_log_counts_the_repeats(numbered, caplog, count, size, repeats):
    source = numbered([count])
    with caplog.at_level(logging.WARNING, "torchrec_io"):
        ranks = [
            listed(DataLoader(stream_of(source, shuffle=False, rank=rank, world_size=3), size)) for rank in range(3)
        ]
    assert len(set(map(len, ranks))) == 1
    assert caplog.text.count(repeats) == 1


def test_shuffled_streams_and_those_with_valid_are_padded(numbered):
    source, last = numbered([5]), {"rank": 1, "world_size": 2}
    assert len(ids(DataLoader(stream_of(source, **last), 4))) == 3
    batches = list(DataLoader(rio.IterableRecordDataset(source, ID_VALID, **last), 4))
    assert (len(ids(batches)), valid_ids(batches)) == (3, [1, 3])


def test_a_state_that_was_padded_goes_on_so(numbered):
    source, options = numbered([9]), {"shuffle": False, "rank": 1, "world_size": 2}
    old, new = (
        rio.RecordLoader(stream_of(source, remainder="pad", **options), 2),
        rio.RecordLoader(stream_of(source, **options), 2),
    )
    batches = iter(old)
    next(batches)
    new.load_state_dict(old.state_dict())
    assert listed(new) == listed(batches) == [[5, 7], [0]]


def test_workers_run_only_where_there_is_python_to_run(numbered):
    source = numbered([4])
    in_a_worker = stream_of(source, transform=lambda sample: {"id": get_worker_info() is not None})
    assert all(ids(DataLoader(in_a_worker, 2, num_workers=1)))
    for dataset in (stream_of(source), rio.RecordDataset(source, ID)):
        before = set(torch.multiprocessing.active_children())
        batches = iter(DataLoader(dataset, 2, num_workers=1))
        next(batches)
        assert set(torch.multiprocessing.active_children()) <= before


@pytest.mark.parametrize("options", [{"shuffle": True}, {"shuffle": True, "drop_last": True}, {"sampler": [3, -1, 3]}])
def test_a_map_style_dataset_on_threads_gives_torchs_own_batches(numbered, options):
    ours, theirs = rio.RecordDataset(numbered([30]), ID), TensorDataset(torch.arange(30))

    def epochs(dataset):
        torch.manual_seed(0)
        loader = DataLoader(Subset(Subset(dataset, range(29, 0, -1)), range(0, 29, 2)), 4, num_workers=2, **options)
        return [batch for _ in range(2) for batch in loader]

    assert listed(epochs(ours)) == [numbers.tolist() for [numbers] in epochs(theirs)]


def test_other_datasets_loaders_are_left_alone():
    loader = DataLoader(TensorDataset(torch.arange(3)), 2)
    assert type(iter(loader)).__module__ == "torch.utils.data.dataloader"
    assert not hasattr(loader, "set_epoch")
    assert not hasattr(DataLoader, "set_epoch")
