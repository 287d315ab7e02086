"""A mix, or a stream that grows, against a plain oracle: no record comes again until its source is used up."""

import random
from collections import Counter
from itertools import islice

import pytest
from support import ID, ID_VALID, KINDS, ids, through_json, valid_ids, write
from torch.utils.data import ChainDataset, DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import torchrec_io as rio
from torchrec_io.pipeline import source as source_module

NAMES = ["web", "books", "code"]


def add_shard(folder, name, count, kind="plain"):
    """Ids go on from the source's earlier shards, and its thousands say which source it is."""
    (folder / name).mkdir(exist_ok=True)
    shards = len(list((folder / name).glob("part-??")))
    first = 1000 * NAMES.index(name) + (len(rio.RecordDataset(folder / name / "part-??")) if shards else 0)
    write(folder / name / f"part-{shards:02}", [{"id": first + number} for number in range(count)], **KINDS[kind])
    return set(range(first, first + count))


def mixed(folder, weights, epoch_size=None, **options):
    streams = {name: rio.IterableRecordDataset(folder / name / "part-??", ID_VALID, **options) for name in weights}
    return rio.mix(streams, weights, epoch_size=epoch_size)


class Oracle:
    """Of one source. It takes the records that all ranks got at one position of their batches."""

    def __init__(self, records):
        self.all, self.left, self.is_fresh = set(records), set(records), True

    def grow(self, records):
        self.all |= records
        self.left |= records if self.is_fresh else set()

    def take(self, numbers):
        for number in numbers:
            assert number in self.left
            self.left.remove(number)
            self.is_fresh = not self.left
            self.left = self.left or set(self.all)


@pytest.mark.parametrize("seed", range(60))
def test_sources_go_on_through_resizes_new_weights_and_growth(tmp_path, seed):
    rng = random.Random(seed)
    kinds = {name: rng.choice(["plain", "plain", "gzip"]) for name in NAMES}
    oracles = {name: Oracle(add_shard(tmp_path, name, rng.choice([3, 17, 90]), kinds[name])) for name in NAMES}
    options = {"shuffle": seed % 3 > 0, "remainder": rng.choice(["pad", "drop"]), "shuffle_window": 3000}
    epoch_size, weights, state, count = rng.choice([None, 23, 50]), {"web": 2, "books": 1}, None, 0
    for _ in range(7):
        if rng.random() < 0.5:
            weights = {name: rng.randint(1, 4) for name in rng.sample(["web", *NAMES[1:][: rng.randrange(3)]], 1)}
            weights |= {"web": rng.randint(1, 4), rng.choice(NAMES): 2}
        if state and rng.random() < 0.3:
            name = rng.choice(NAMES)
            oracles[name].grow(add_shard(tmp_path, name, rng.randint(1, 9), kinds[name]))
        world, batch_size = rng.randint(1, 4), rng.randint(1, 5)
        streams = (
            mixed(tmp_path, weights, epoch_size, rank=rank, world_size=world, **options) for rank in range(world)
        )
        loaders = [rio.RecordLoader(stream, batch_size, num_threads=rng.randrange(2)) for stream in streams]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        for _ in range(rng.randint(1, 4)):
            stop = rng.choice([2, 5, 30])
            by_rank = [list(islice(loader, stop)) for loader in loaders]
            assert len(set(map(len, by_rank))) == 1
            slots = [
                [slot for batch in batches for slot in zip(batch["id"].tolist(), batch["valid"].tolist(), strict=True)]
                for batches in by_rank
            ]
            for number in (number for row in zip(*slots, strict=True) for number, is_valid in row if is_valid):
                oracles[NAMES[number // 1000]].take([number])
                count += 1
        state = through_json(loaders[0].state_dict())
        assert state == loaders[-1].state_dict()
    assert count > 20


@pytest.mark.parametrize("kind", ["plain", "gzip"])
@pytest.mark.parametrize(("world", "drop_last"), [(1, False), (3, False), (3, True)])
def test_an_epoch_that_is_chosen_is_the_one_that_would_have_come(tmp_path, kind, world, drop_last):
    for name in NAMES[:2]:
        add_shard(tmp_path, name, 70, kind)

    def loader():
        stream = mixed(tmp_path, {"web": 3, "books": 1}, 50, shuffle=True, rank=world - 1, world_size=world)
        return rio.RecordLoader(stream, 4, drop_last=drop_last)

    plain, told, restarted = loader(), loader(), loader()
    epochs = [ids(plain) for _ in range(5)]
    for epoch in (0, 1, 2, 2, 3, 4, 1):
        told.set_epoch(epoch)
        assert ids(told) == epochs[epoch]
    restarted.set_epoch(3)
    assert [ids(restarted), ids(restarted)] == epochs[3:]


@pytest.mark.parametrize(
    "make", [rio.RecordLoader, DataLoader, lambda stream, size: DataLoader(ChainDataset([stream]), size)]
)
def test_an_endless_mix_goes_on_after_breaks_with_or_without_set_epoch(tmp_path, make):
    add_shard(tmp_path, "web", 200)
    stream, seen = mixed(tmp_path, {"web": 1}, shuffle=True), []
    loader = make(stream, 5)
    for epoch in range(8):
        stream.set_epoch(epoch) if epoch % 2 else None
        seen += ids(islice(loader, 5))
    assert seen == ids(islice(mixed(tmp_path, {"web": 1}, shuffle=True), 200))


def test_workers_inside_a_wrapper_go_on_from_epoch_to_epoch(tmp_path):
    add_shard(tmp_path, "web", 60)
    for persistent in (False, True):
        stream = mixed(tmp_path, {"web": 1}, 20, shuffle=True)
        loader = DataLoader(ChainDataset([stream]), 5, num_workers=2, persistent_workers=persistent)
        assert sorted(number for _ in range(3) for number in ids(loader)) == list(range(60))


def test_the_log_says_what_changed_and_other_data_is_refused(tmp_path, caplog):
    for name in NAMES:
        add_shard(tmp_path, name, 20)
    before = rio.RecordLoader(mixed(tmp_path, {"web": 1, "books": 1}), 4)
    ids(islice(before, 2))
    rio.RecordLoader(mixed(tmp_path, {"web": 3, "code": 1}), 4).load_state_dict(before.state_dict())
    assert "'books' was taken out; 'code' was added; the weights were 'web' 50.0%" in caplog.text
    streams = [rio.IterableRecordDataset(tmp_path / name, ID_VALID) for name in NAMES]
    for other, message in [
        (rio.mix({"web": streams[2], "books": streams[1]}, [1, 1]), "Source 'web' of the mix: .* other data"),
        (rio.mix({"code": streams[2]}, [1]), "another mix"),
        (rio.mix(streams, [1, 1, 1]), "only named ones"),
        (streams[0], "for a mix"),
    ]:
        with pytest.raises(rio.StateError, match=message):
            rio.RecordLoader(other, 4).load_state_dict(before.state_dict())


def test_a_workers_state_is_refused_under_other_weights(tmp_path):
    add_shard(tmp_path, "web", 20), add_shard(tmp_path, "books", 20)
    before, after = (StatefulDataLoader(mixed(tmp_path, {"web": web, "books": 1}), 4) for web in (1, 2))
    ids(islice(before, 2))
    after.load_state_dict(before.state_dict())
    with pytest.raises(rio.StateError, match="another mix"):
        next(iter(after))


def test_many_compressed_sources_share_the_default_window(tmp_path, monkeypatch):
    monkeypatch.setattr(source_module, "DEFAULT_WINDOW_BYTES", 40_000)
    path = write(tmp_path / "a", [{"id": number, "pad": bytes(100)} for number in range(200)], compression="gzip")

    def windows(count):
        streams = [rio.IterableRecordDataset(path, ID, shuffle=True) for _ in range(count)]
        loader = rio.RecordLoader(rio.mix(streams, [1] * count, epoch_size=200 * count), 100)
        assert max(Counter(ids(loader)).values()) <= count + 1
        return loader.state_dict()["sources"][0]["window_records"]

    assert windows(16) == windows(1) > 5 * windows(40)


@pytest.mark.parametrize("samples", ["records", "selected", "steps", "rows", "whole rows", "drawn", "buckets"])
@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_a_saved_epoch_finishes_on_the_old_shards(tmp_path, samples, kind):
    def add_day(day):
        records = [{"id": n, "x": [n * 10 + at for at in range(1 + n % 5)]} for n in range(40 * day, 40 * day + 40)]
        write(tmp_path / f"day-{day}", records, **KINDS[kind])

    def loader(world):
        features = ID | {"x": rio.Int64((None,))}
        stream = rio.IterableRecordDataset(tmp_path / "day-?", features, shuffle=True, rank=0, world_size=world)
        stream = {
            "records": lambda: stream,
            "selected": lambda: stream.select(stream.column("id") % 3 > 0),
            "steps": lambda: rio.steps(stream, {"x": rio.Step("x")}),
            "rows": lambda: rio.pack(stream, "x", 7),
            "whole rows": lambda: rio.pack(stream, "x", 7, split=False),
            "drawn": lambda: stream.sample(stream.column("id") % 3),
            "buckets": lambda: rio.bucket(stream, length="x", max_tokens=8),
        }[samples]()
        return rio.RecordLoader(stream, None if samples == "buckets" else 2)

    def values(batches):
        return [n for batch in batches for n in (batch["id"] * 10 if "id" in batch else batch["x"]).ravel().tolist()]

    add_day(0)
    first, unchanged = loader(2), loader(1)
    list(islice(first, 2))
    state = first.state_dict()
    unchanged.load_state_dict(state)
    expected, seen = values(unchanged), []
    for day, stop in ((1, 2), (2, None)):
        add_day(day)
        grown = loader(1)
        grown.load_state_dict(state)
        seen += values(islice(grown, stop))
        state = through_json(grown.state_dict())
    assert seen == expected
    fresh = loader(1)
    fresh.set_epoch(1)
    assert sorted(later := values(grown)) == sorted(values(fresh))
    assert max(later) > 800


def test_a_shard_that_is_added_elsewhere_is_other_data(tmp_path):
    add_shard(tmp_path, "web", 20)
    loader = rio.RecordLoader(rio.IterableRecordDataset(tmp_path / "web", ID_VALID), 4)
    assert valid_ids(islice(loader, 2)) == list(range(8))
    write(tmp_path / "web" / "a", [{"id": 77}])
    with pytest.raises(rio.StateError, match="other data"):
        rio.RecordLoader(rio.IterableRecordDataset(tmp_path / "web", ID_VALID), 4).load_state_dict(loader.state_dict())
