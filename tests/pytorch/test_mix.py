import json
from itertools import islice

import numpy as np
import pytest
from support import ID, ID_VALID, KINDS, encode_image, ids, valid_ids, write
from torch.utils.data import ChainDataset, DataLoader
from torchvision.transforms import v2

import torchrec_io as rio
from torchrec_io.lightning import RecordDataModule


@pytest.fixture(params=["plain", "gzip"])
def make_mix(request, numbered):
    sources = numbered([50, 51], request.param), numbered([7], first=1000)

    def make(epoch_size=100, weights=(0.8, 0.2), seed=0, **options):
        streams = [rio.IterableRecordDataset(source, ID_VALID, shuffle=True, **options) for source in sources]
        return rio.mix(streams, weights, epoch_size=epoch_size, seed=seed)

    return make


def test_a_mix_has_its_stated_length_and_weights(make_mix):
    mixed = make_mix()
    seen = ids(mixed)
    large, small = [number for number in seen if number < 1000], [number for number in seen if number >= 1000]
    assert len(mixed) == len(seen) == 100
    assert len(small) == 20
    assert len(set(large)) == 80
    assert sorted(small[:7]) == sorted(small[7:14]) == list(range(1000, 1007))
    assert small[:7] != small[7:14]


def test_a_mix_is_reproducible_under_any_loader(make_mix):
    loader = rio.RecordLoader(make_mix(), 8)
    reference = ids(loader)
    assert ids(DataLoader(make_mix(batch_size=8), 8, num_workers=3)) == reference
    assert ids(rio.RecordLoader(make_mix(), 3, num_workers=2)) == reference
    assert reference not in (ids(loader), ids(make_mix(seed=1)))


def test_an_endless_mix_has_no_length_and_resumes(make_mix):
    first, second = rio.RecordLoader(make_mix(None), 16), rio.RecordLoader(make_mix(None), 16)
    with pytest.raises(TypeError, match="epoch_size"):
        len(first)
    batches = iter(first)
    assert len(ids(islice(batches, 40))) == 640
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert ids(islice(second, 40)) == ids(islice(batches, 40))


def test_a_mix_resumes_on_other_ranks_without_repeats(make_mix):
    def loaders(world):
        return [rio.RecordLoader(make_mix(101, rank=rank, world_size=world), 4) for rank in range(world)]

    before, after = loaders(2), loaders(3)
    seen = [number for loader in before for number in valid_ids(islice(loader, 5))]
    assert before[0].state_dict() == before[1].state_dict()
    for loader in after:
        loader.load_state_dict(before[1].state_dict())
    rest = [list(loader) for loader in after]
    assert [len(ids(batches)) for batches in rest] == [21] * 3
    large = [number for number in seen + valid_ids(rest[0] + rest[1] + rest[2]) if number < 1000]
    assert 70 < len(large) == len(set(large))


def test_bad_mixes_and_states_are_refused(make_mix):
    for weights in ((1,), (0, 0), (1, -1), (1, float("nan"))):
        with pytest.raises(ValueError, match="weight"):
            make_mix(weights=weights)
    with pytest.raises(rio.RecordError, match="another mix"):
        rio.RecordLoader(make_mix(seed=1), 4).load_state_dict(rio.RecordLoader(make_mix(), 4).state_dict())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (rio.Int64((None,)), rio.Int64((None,), ragged="offsets")),
        (rio.Int64((None,)), rio.Int64((None,), pad_value=-1)),
        (rio.Int64((None,)), rio.Int64((None,), max_length=2)),
        (rio.Int64((None,)), rio.Int64((2,))),
        (rio.Int64((2,)), rio.Int64((2,), "int32")),
        (rio.Int64((2,)), rio.Int64((2, 1))),
        (rio.Int64((2,)), None),
    ],
)
def test_sources_that_collate_differently_are_refused(tmp_path, first, second):
    source = write(tmp_path / "a", [{"v": [1, 2]}])
    streams = [rio.IterableRecordDataset(source, spec and {"v": spec}) for spec in (first, second)]
    with pytest.raises(ValueError, match=r"'v' is .* in stream 0 .* in stream 1"):
        rio.mix(streams, [1, 1])


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("kinds", [("plain", "plain"), ("plain", "gzip")])
@pytest.mark.parametrize("names", [["id", "pair"], ["id", "list", "text", "half"]])
def test_each_row_of_a_mixed_batch_is_one_record(tmp_path, kinds, names):
    specs = {
        "id": rio.Int64(),
        "pair": rio.Int64((2,), default=-1),
        "list": rio.Int64((None,)),
        "text": rio.Text(),
        "half": rio.Float(dtype="bfloat16"),
    }

    def record(number):
        pair = {"pair": [number, number]} if number % 7 else {}
        return {"id": number, "list": [number] * (number % 4), "text": str(number), "half": float(number), **pair}

    sources = [
        write(tmp_path / str(first), map(record, range(first, first + 30)), **KINDS[kind])
        for first, kind in zip((0, 100), kinds, strict=True)
    ]
    streams = [rio.IterableRecordDataset(source, {name: specs[name] for name in names}) for source in sources]
    batches = list(rio.RecordLoader(rio.mix(streams, [3, 1], epoch_size=200), 16))
    assert sum(number >= 100 for number in ids(batches)) == 50
    for batch in batches:
        numbers = batch["id"].tolist()
        if "pair" in names:
            assert batch["pair"].tolist() == [[number if number % 7 else -1] * 2 for number in numbers]
        else:
            assert batch["text"] == list(map(str, numbers))
            assert batch["half"].tolist() == numbers
            assert batch["list"].values.sum(1).tolist() == [number * (number % 4) for number in numbers]


def test_sources_with_transforms_of_their_own_mix(numbered):
    def rebuilt(sample):
        return {"id": -sample["number"]}

    streams = [
        rio.IterableRecordDataset(numbered([4], first=1), ID),
        rio.IterableRecordDataset(numbered([4], first=1), ID, transform={"id": lambda number: number * 10}),
        rio.IterableRecordDataset(numbered([4], first=1), {"number": rio.Int64(key="id")}, transform=rebuilt),
    ]
    mixed = rio.mix(streams, [1, 1, 1], epoch_size=60)
    seen = ids(rio.RecordLoader(mixed, 5))
    assert set(seen) == {scale * number for scale in (1, 10, -1) for number in (1, 2, 3, 4)}
    mixed.set_epoch(0)
    assert ids(DataLoader(mixed, 5)) == seen


@pytest.mark.parametrize("make", [rio.RecordLoader, lambda mixed, size: DataLoader(ChainDataset([mixed]), size)])
@pytest.mark.parametrize("own", [None, {"id": lambda number: number + 0}, lambda sample: {"id": sample["id"]}])
@pytest.mark.parametrize("later", [None, {"id": lambda number: number + 0}, dict])
def test_source_says_which_stream_a_sample_is_from(numbered, make, own, later):
    streams = {"b": rio.IterableRecordDataset(numbered([9]), ID)}
    streams["a"] = rio.IterableRecordDataset(numbered([9], first=100), ID, transform=own)
    mixed = rio.mix(streams, {"a": 1, "b": 3}, epoch_size=40, source="from")
    mixed.transform = later
    batches = list(make(mixed, 8))
    assert all(batch["from"].tolist() == (batch["id"] // 100).tolist() for batch in batches)
    assert sum(batch["from"].sum() for batch in batches) == 10


def test_source_comes_last_in_a_tuple_and_takes_no_stored_name(numbered):
    streams = [rio.IterableRecordDataset(numbered([4], first=first), ID, as_tuple=["id"]) for first in (0, 100)]
    numbers, places = rio.RecordLoader(rio.mix(streams, [1, 1], source="from"), 20).peek()
    assert places.tolist() == (numbers // 100).tolist()
    with pytest.raises(ValueError, match="another name"):
        rio.mix(streams, [1, 1], source="id")
    with pytest.raises(ValueError, match="Name them alike"):
        rio.mix({"a": streams[0]}, {"b": 1})


def test_a_mixs_transform_follows_its_streams_and_is_fused_where_it_can_be(tmp_path):
    path = write(tmp_path / "a", [{"id": 1, "image": encode_image(np.full((20, 30, 3), 100, np.uint8), "PNG")}])
    streams = [rio.IterableRecordDataset(path, ID | {"image": rio.Image()}) for _ in range(2)]
    mixed = rio.mix(streams, [1, 1], source="from")
    mixed.transform = {"image": v2.Resize((8, 8)), "id": lambda number: number * 2}
    streams[1].transform = {"image": v2.RandomInvert(1.0), "id": lambda number: number + 5}
    for loader in (rio.RecordLoader(mixed, 20), RecordDataModule(mixed, batch_size=20).train_dataloader()):
        batch = loader.peek()
        assert batch["id"].tolist() == (2 + 10 * batch["from"]).tolist()
        assert batch["image"].shape == (20, 3, 8, 8)
        assert batch["image"][:, 0, 0, 0].tolist() == (100 + 55 * batch["from"]).tolist()
    assert streams[0].transform is None
    assert "because it follows another transform" in repr(mixed)


@pytest.mark.parametrize(
    "rare",
    [
        {"features": ID},
        {"features": ID | {"task": rio.Bytes()}},
        {"features": ID, "transform": lambda sample: {"id": sample["id"]}},
        {"features": ID, "transform": lambda sample: {"id": sample["id"], "task": b"pick"}},
    ],
)
def test_a_rare_source_that_cannot_share_a_batch_is_refused_at_once(tmp_path, rare):
    path = write(tmp_path / "a", [{"id": 1, "task": "pick"}])
    usual = rio.IterableRecordDataset(path, ID | {"task": rio.Text()}, transform=dict if "transform" in rare else None)
    with pytest.raises((ValueError, rio.FeatureError), match="'task'"):
        next(iter(DataLoader(rio.mix([usual, rio.IterableRecordDataset(path, **rare)], [9999, 1]), 4)))


def test_a_collate_fn_may_batch_unlike_sources(tmp_path):
    path = write(tmp_path / "a", [{"id": 1, "task": "pick"}])
    streams = [rio.IterableRecordDataset(path, features) for features in (ID, ID | {"task": rio.Text()})]
    assert set(map(len, rio.RecordLoader(rio.mix(streams, [1, 1]), 20, collate_fn=list).peek())) == {1, 2}


def test_class_names_must_agree(tmp_path):
    streams = []
    for place, classes in enumerate((["cat"], ["cat", "dog"], ["cat", "fox"])):
        write(tmp_path / str(place) / "a", [{"label": 0}])
        (tmp_path / str(place) / "classes.json").write_text(json.dumps(classes))
        streams.append(rio.IterableRecordDataset(tmp_path / str(place) / "a", {"label": rio.Int64()}))
    with pytest.raises(ValueError, match=r"1 means 'dog' in stream 1 .* 'fox' in stream 2"):
        rio.mix(streams, [1, 1, 1])
    streams[2].transform = {"label": lambda label: label * 2}
    assert len(rio.mix(streams, [1, 1, 1], epoch_size=3)) == 3
