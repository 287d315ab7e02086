"""The promises, for steps and packed rows, on random data and settings."""

import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from support import KINDS, flip, through_json, write
from torch.utils.data import DataLoader

import torchrec_io as rio
from torchrec_io.lightning import RecordDataModule

FEATURES = {"x": rio.Int64((None,)), "valid": rio.Valid()}
SAMPLES = ["steps", "split", "whole"]


def write_lists(folder, lengths, kind="plain", shards=3):
    """Every value is another number, from 1."""
    lists = np.split(np.arange(1, sum(lengths) + 1), np.cumsum(lengths)[:-1])
    for shard, part in enumerate(np.array_split(np.arange(len(lists)), shards)):
        write(folder / f"part-{shard}", [{"x": lists[number]} for number in part], **KINDS[kind])
    return folder


def derived(source, samples, width=16, **options):
    stream = rio.IterableRecordDataset(source, FEATURES, **options)
    if samples == "steps":
        return rio.steps(stream, {"x": rio.Step("x"), "near": rio.Step("x", [-2, 1]), "valid": rio.Valid()})
    return rio.pack(stream, "x", width, split=samples == "split")


def values(batches):
    return [value for batch in batches for value in batch["x"][batch["valid"]].ravel().tolist() if value]


@pytest.mark.parametrize("samples", SAMPLES)
@pytest.mark.parametrize("seed", range(14))
def test_every_value_comes_once_through_several_resizes(tmp_path, samples, seed):
    rng = random.Random(seed)
    lengths = [rng.choice([0, 1, 3, rng.randrange(60)]) for _ in range(rng.choice([5, 40, 150]))] + [9]
    source = write_lists(tmp_path, lengths, list(KINDS)[seed % len(KINDS)])
    options = {"shuffle": seed % 5 > 0, "seed": seed, "remainder": rng.choice(["pad", "exact"])}
    options |= {"order": rng.choice(["global", "block"]), "shuffle_window": rng.choice([None, 4000])}
    seen, state = [], None
    for stop in (rng.randrange(3), rng.randrange(4), rng.randrange(3), None):
        world, batch_size = rng.randint(1, 4), rng.randint(1, 5)
        streams = (derived(source, samples, rank=rank, world_size=world, **options) for rank in range(world))
        loaders = [rio.RecordLoader(stream, batch_size, num_threads=rng.randrange(3)) for stream in streams]
        for loader in loaders:
            loader.load_state_dict(state) if state else loader.set_epoch(3)
        by_rank = [list(islice(loader, stop)) for loader in loaders]
        assert len(set(map(len, by_rank))) == 1 or options["remainder"] == "exact"
        seen += [value for batches in by_rank for value in values(batches)]
        state = through_json(loaders[0].state_dict())
        if state["epoch"] != 3:
            break
    assert sorted(seen) == list(range(1, sum(lengths) + 1))


@pytest.mark.parametrize("samples", SAMPLES)
@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_every_loader_gives_the_same_order(tmp_path, samples, kind):
    source = write_lists(tmp_path, [random.Random(number).randrange(30) for number in range(60)], kind)
    stream = derived(source, samples, shuffle=True, batch_size=8, shuffle_window=20_000)
    loaders = [
        rio.RecordLoader(stream, num_threads=2),
        rio.RecordLoader(stream, num_workers=2),
        DataLoader(stream, 8, num_workers=2),
        RecordDataModule(stream, batch_size=8).train_dataloader(),
    ]
    passes = []
    for loader in loaders:
        stream.set_epoch(0)
        passes.append(list(loader))
    assert all(values(own) == values(passes[0]) and len(own) == len(loaders[0]) for own in passes)
    stream.set_epoch(1)
    assert values(loaders[0]) != values(passes[0])


@pytest.mark.parametrize("samples", SAMPLES)
@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_a_mix_uses_each_source_up_and_resumes(tmp_path, samples, kind):
    streams = [derived(write_lists(tmp_path / name, [7, 20, 5] * 8, kind), samples, shuffle=True) for name in "ab"]
    mixed = rio.mix(streams, [1, 1], epoch_size=20 * streams[0].num_records)
    first, second = rio.RecordLoader(mixed, 4), rio.RecordLoader(mixed, 33)
    seen = values(islice(first, 5))
    second.load_state_dict(first.state_dict())
    counts = Counter(seen + values(second))
    assert len(counts) == 256
    assert set(counts.values()) == {20}


@pytest.mark.parametrize("samples", SAMPLES)
def test_a_state_moves_to_other_files_and_not_to_other_samples(tmp_path, samples):
    source = write_lists(tmp_path, [7, 20, 5] * 30)
    first = rio.RecordLoader(derived(source, samples, shuffle=True, order="block"), 4)
    seen = values(islice(first, 3))
    second = rio.RecordLoader(derived(source, samples, shuffle=True), 4)
    second.load_state_dict(first.state_dict())
    assert sorted(seen + values(second)) == list(range(1, 961))
    with pytest.raises(rio.RecordError, match="other data"):
        rio.RecordLoader(derived(source, "split", 15, shuffle=True), 4).load_state_dict(first.state_dict())


@pytest.mark.parametrize("samples", SAMPLES)
def test_damage_raises_or_is_counted(tmp_path, samples):
    source = write_lists(tmp_path, [16] * 6, shards=1)
    flip(source / "part-0", 30)
    with pytest.raises(rio.CorruptRecordError, match="record 0"):
        derived(source, samples)
    stream = derived(source, samples, on_error="skip")
    seen = values(rio.RecordLoader(stream, 4))
    assert stream.skipped == 1
    assert len(seen) == len(set(seen)) >= 64
    assert min(seen) > 16


def test_tables_are_built_once_and_again_when_stale_or_damaged(tmp_path, bytes_read):
    source, cache = write_lists(tmp_path / "data", [3000] * 40, shards=1), tmp_path / "cache"
    steps = derived(source, "steps", index_dir=cache)
    table, part = sorted(cache.glob("*.riofeature"), key=lambda path: len(path.name))
    built = table.stat().st_ino
    assert len(derived(source, "steps", index_dir=cache)) == len(steps) == 120_000
    assert table.stat().st_ino == built
    for path in (table, part):
        flip(path, path.stat().st_size // 2)
    assert derived(source, "steps", index_dir=cache).column("x").tolist() == list(range(1, 120_001))
    write(source / "part-0", [{"x": [5, 6]}], overwrite=True)
    assert derived(source, "steps", index_dir=cache).column("x").tolist() == [5, 6]
