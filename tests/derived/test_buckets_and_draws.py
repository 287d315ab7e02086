import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from support import ID, KINDS, encode_image, flip, ids, through_json, write
from torch.utils.data import ChainDataset, DataLoader

import torchrec_io as rio
from torchrec_io.derived import buckets, draws
from torchrec_io.lightning import RecordDataModule
from torchrec_io.order.permutation import permute_each

FEATURES = ID | {"x": rio.Int64((None,)), "valid": rio.Valid()}


def write_lists(path, lengths, kind="plain"):
    records = ({"id": n, "x": np.full(length, n), "speaker": f"s{n % 3}"} for n, length in enumerate(lengths))
    return write(path, records, **KINDS[kind])


def through_resizes(make, rng, batch_size):
    """The batches of one epoch, which is saved and resumed on other ranks three times."""
    batches, state = [], None
    for stop in (rng.randrange(4), rng.randrange(6), rng.randrange(3), None):
        world = rng.randint(1, 4)
        loaders = [rio.RecordLoader(make(rank=rank, world_size=world), batch_size) for rank in range(world)]
        for loader in loaders:
            loader.load_state_dict(state) if state else loader.set_epoch(3)
        by_rank = [list(islice(loader, stop)) for loader in loaders]
        assert len(set(map(len, by_rank))) == 1
        batches += [batch for own in by_rank for batch in own]
        if (state := through_json(loaders[0].state_dict()))["epoch"] != 3:
            break
    return batches


@pytest.mark.parametrize("seed", range(30))
def test_buckets_hold_each_record_once_within_their_limits(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(buckets, "_POOL_BATCHES", 4)
    monkeypatch.setattr(buckets, "_CHUNK", 16)
    rng = random.Random(seed)
    lengths = [rng.choice([0, 1, 5, rng.randrange(150)]) for _ in range(rng.choice([3, 60, 200]))]
    path = write_lists(tmp_path / "a", lengths, rng.choice(["plain", "gzip"]))
    limits = rng.choice([{"max_tokens": 100}, {"batch_size": 4}, {"max_tokens": 100, "batch_size": 7}])
    group, chosen = rng.choice([None, "speaker"]), rng.sample(range(len(lengths)), len(lengths) - 1)

    def make(**ranks):
        stream = rio.IterableRecordDataset(path, FEATURES, shuffle=seed % 3 > 0, shuffle_window=9000, **ranks)
        return rio.bucket(stream.select(chosen), length="x", group=group, **limits)

    batches = through_resizes(make, rng, None)
    assert sorted(n for batch in batches for n in batch["id"][batch["valid"]].tolist()) == sorted(chosen)
    for batch in batches:
        assert batch["x"].lengths.tolist() == [lengths[number] for number in batch["id"]]
        assert len(batch["id"]) == 1 or batch["x"].values.numel() <= limits.get("max_tokens", 10**9)
        assert len(batch["id"]) <= limits.get("batch_size", 10**9)
        assert len(set((batch["id"] % 3).tolist())) == 1 or not group


@pytest.mark.parametrize("seed", range(20))
def test_draws_are_within_one_of_their_expectation(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(draws, "_CHUNK", 16)
    rng = random.Random(seed)
    path = write_lists(tmp_path / "a", [1] * 70, rng.choice(["plain", "gzip"]))
    weights, size = np.array([rng.choice([0, 1, rng.random() * 9]) for _ in range(70)]), rng.choice([None, 9, 300])

    def make(**ranks):
        stream = rio.IterableRecordDataset(path, FEATURES, shuffle=True, shuffle_window=3000, **ranks)
        return stream.select(slice(None, None, -1)).sample(weights[::-1], size)

    batches = through_resizes(make, rng, 3)
    counts = np.bincount([n for batch in batches for n in batch["id"][batch["valid"]].tolist()], minlength=70)
    assert counts.sum() == (size or 70)
    assert (np.abs(counts - weights / weights.sum() * (size or 70)) < 1).all()


def test_draws_are_fair_independent_and_augmented_anew(numbered):
    stream = rio.IterableRecordDataset(numbered([8]), ID, shuffle=True)
    loader = rio.RecordLoader(stream.sample([1] * 8, 4), 4)
    epochs = [frozenset(ids(loader)) for _ in range(300)]
    assert len(set(epochs)) > 60
    assert all(120 < count < 180 for count in Counter(n for epoch in epochs for n in epoch).values())
    stream.transform = {"id": lambda number: number + 10 * torch.randint(10**9, ())}
    assert len(set(ids(stream.sample([1] + [0] * 7)))) == 8


def test_each_size_is_permuted():
    sizes = np.arange(1, 70)
    positions = np.concatenate([np.arange(size) for size in sizes])
    keys = np.random.default_rng(0).integers(2**63, size=69).astype(np.uint64)
    parts = np.split(permute_each(positions, sizes.repeat(sizes), keys.repeat(sizes)), np.cumsum(sizes)[:-1])
    assert all(sorted(part) == list(range(len(part))) for part in parts)
    assert not any(list(part) == sorted(part) for part in parts[9:])


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_every_loader_gives_the_same_buckets_and_each_epoch_new_ones(tmp_path, kind):
    stream = rio.IterableRecordDataset(write_lists(tmp_path / "a", [*range(9)] * 20, kind), FEATURES, shuffle=True)
    bucketed = rio.bucket(stream, length="x", max_tokens=20)
    passes = []
    for loader in [
        RecordDataModule(bucketed).train_dataloader(),
        rio.RecordLoader(bucketed, None),
        rio.RecordLoader(bucketed, num_workers=2),
        DataLoader(bucketed, None, num_workers=2),
        DataLoader(ChainDataset([bucketed]), None, num_workers=2),
        bucketed,
    ]:
        bucketed.set_epoch(0)
        passes.append([batch["id"].tolist() for batch in loader])
        assert len(loader) == len(passes[-1])
    assert all(own == passes[0] for own in passes)
    later = list(DataLoader(bucketed, None, collate_fn=lambda batch: batch["id"].tolist()))
    assert sorted(map(len, later)) == sorted(map(len, passes[0]))
    assert len(set(map(frozenset, later)) & set(map(frozenset, passes[0]))) < 8


def test_evaluation_in_buckets_repeats_nothing(tmp_path):
    path, features = write_lists(tmp_path / "a", range(50)), ID | {"x": rio.Int64((None,))}
    streams = (rio.IterableRecordDataset(path, features, rank=rank, world_size=4) for rank in range(4))
    loaders = [DataLoader(rio.bucket(stream, length="x", batch_size=10), None) for stream in streams]
    for _ in range(3):
        by_rank = list(map(list, loaders))
        assert [len(own) for own in (*by_rank, *loaders)] == [2] * 8
        assert sorted(number for own in by_rank for number in ids(own)) == list(range(50))


def test_a_mix_of_buckets_keeps_each_batch_to_one_source(tmp_path):
    paths = [write_lists(tmp_path / kind, range(30), kind) for kind in ("plain", "gzip")]
    streams = [rio.IterableRecordDataset(path, FEATURES, shuffle=True) for path in paths]
    bucketed = [rio.bucket(stream, length="x", batch_size=5) for stream in streams]
    batches = list(rio.RecordLoader(rio.mix(bucketed, [1, 1], epoch_size=40, source="from")))
    assert all(len(batch["id"]) == 5 and len(batch["from"].unique()) == 1 for batch in batches)
    assert sorted(ids([batch for batch in batches if batch["from"][0]][:6])) == list(range(30))
    with pytest.raises(ValueError, match="all or on none"):
        rio.mix([bucketed[0], streams[0]], [1, 1])


@pytest.mark.parametrize("batch_size", [1, 5])
def test_damage_leaves_the_steps_equal(tmp_path, batch_size):
    path = write_lists(tmp_path / "a", [20] * 10)
    flip(path, path.stat().st_size - 10)
    stream = rio.IterableRecordDataset(path, FEATURES, on_error="skip")
    bucketed = rio.bucket(stream, length=np.full(10, 20), batch_size=batch_size)
    batches = list(rio.RecordLoader(bucketed))
    assert (len(batches), bucketed.skipped) == (10 // batch_size, 1)
    assert sorted(n for batch in batches for n in batch["id"][batch["valid"]].tolist()) == list(range(9))


def test_a_length_may_be_a_stored_number_or_what_a_transform_makes(tmp_path):
    path = write(tmp_path / "a", [{"id": n, "seconds": [0.5, 2.5][n % 2], "text": "ab" * (n % 2)} for n in range(8)])
    stream = rio.IterableRecordDataset(path, ID | {"text": rio.Bytes()})
    assert [ids([batch]) for batch in rio.bucket(stream, length="seconds", max_tokens=5)] == [
        [1, 3],
        [5, 7],
        [0, 2, 4, 6],
    ]
    stream.transform = lambda sample: {"id": sample["id"], "ids": torch.tensor([1, *sample["text"]])}
    assert [batch["ids"].shape for batch in rio.bucket(stream, length="ids", max_tokens=6)] == [(2, 3), (2, 3), (4, 1)]


@pytest.mark.usefixtures("both_paths")
def test_image_sizes_come_from_the_headers(tmp_path):
    sizes = [(8, 16), (30, 9), (12, 12)]
    files = [
        encode_image(np.zeros((*size, 3), np.uint8), kind)
        for size, kind in zip(sizes, ("JPEG", "PNG", "WEBP"), strict=True)
    ]
    path = write(tmp_path / "a", [{"file": data} for data in (*files, b"no image")])
    dataset = rio.RecordDataset(path, {"image": rio.Image(key="file")})
    assert dataset.select([2, 1, 0]).image_sizes("image").tolist() == [list(size) for size in sizes[::-1]]
    with pytest.raises(rio.CorruptRecordError, match="record 3"):
        dataset.image_sizes("image")
    assert rio.IterableRecordDataset(path, on_error="skip").image_sizes("file")[3].tolist() == [1, 1]


def test_mistakes_are_refused(numbered):
    stream = rio.IterableRecordDataset(numbered([4]), ID)
    bucketed = rio.bucket(stream, group="id", batch_size=2)
    for mistake, message in [
        (lambda: rio.bucket(stream, batch_size=2), "needs length= or group="),
        (lambda: rio.bucket(stream, group="id", max_tokens=9), "needs length="),
        (lambda: rio.bucket(stream, length=[1, 2], max_tokens=9), "each of 4 records"),
        (lambda: rio.bucket(stream, group=[1, 2], batch_size=9), "each of 4 records"),
        (lambda: stream.sample([1, 1, float("nan"), 1]), "record 2 has nan"),
        (lambda: stream.sample([0] * 4), "nothing to draw"),
        (lambda: stream.sample([1] * 4).select([0]), "new in each epoch"),
        (lambda: bucketed.column("id"), "new in each epoch"),
        (lambda: rio.RecordLoader(bucketed, 2), "batch_size=None"),
        (lambda: list(DataLoader(bucketed)), "batch_size=None"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            mistake()
    state = rio.RecordLoader(stream.sample([1, 2, 3, 4]), 2).state_dict()
    with pytest.raises(rio.StateError, match="other data"):
        rio.RecordLoader(stream.sample([4, 3, 2, 1]), 2).load_state_dict(state)
