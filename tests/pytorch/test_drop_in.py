"""A dataset in place of ImageFolder."""

import warnings

import numpy as np
import pytest
import torch
from support import ID, encode_image, ids, write
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchdata.stateful_dataloader import StatefulDataLoader
from torchvision.transforms import v2

import torchrec_io as rio

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*set_vital", "ignore:This DataLoader will")
PHOTO = {"image": rio.Image(), "label": rio.Int64(), "words": rio.Int64((None,))}


@pytest.fixture
def photos(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (8, 40, 60, 3), np.uint8)
    records = ({"image": encode_image(noise[n]), "label": n, "words": list(range(n + 1))} for n in range(8))
    return write(tmp_path / "photos", records)


def test_tuples_under_every_loader(photos):
    options = {"as_tuple": ("image", "words", "label"), "transform": v2.CenterCrop(16)}
    stream = rio.IterableRecordDataset(photos, PHOTO, batch_size=4, **options)
    dataset = rio.RecordDataset(photos, PHOTO, **options)
    assert "fused: CenterCrop" in repr(stream)
    assert isinstance(dataset[1], tuple)
    assert dataset[1][2] == 1
    for loader in (
        rio.RecordLoader(stream, 4),
        rio.RecordLoader(stream, 4, num_workers=1),
        rio.RecordLoader(stream, 4, collate_fn=lambda samples: stream.collate(list(map(tuple, samples)))),
        rio.RecordLoader(rio.mix([stream], [1], epoch_size=8), 4),
        DataLoader(stream, 4, num_workers=2),
        DataLoader(dataset, 4),
        DataLoader(ConcatDataset([dataset]), 4),
    ):
        first, _ = loader
        images, words, labels = first
        assert type(first) is tuple
        assert images.shape == (4, 3, 16, 16)
        assert labels.tolist() == [0, 1, 2, 3]
        assert words.lengths.tolist() == [1, 2, 3, 4]
    assert len(rio.RecordLoader(stream, 3).sampler) == 8


def test_tuples_decode_nothing_else_and_refuse_wrong_names(photos):
    features = {"label": rio.Int64(), "absent": rio.Int64()}
    assert rio.RecordDataset(photos, features, as_tuple=["label"])[3] == (3,)
    assert rio.RecordDataset(photos, as_tuple=["label"], transform=lambda label: label + 1)[3][0].tolist() == [4]
    with pytest.raises(ValueError, match="as_tuple names 'lable'"):
        rio.RecordDataset(photos, PHOTO, as_tuple=("image", "lable"))
    with pytest.raises(rio.FeatureError, match="as_tuple names 'lable'"):
        rio.RecordDataset(photos, as_tuple=("lable",))[0]
    with pytest.raises(TypeError, match="some feature names"):
        rio.RecordDataset(photos, PHOTO, as_tuple="image")
    with pytest.raises(ValueError, match="same as_tuple"):
        rio.mix([rio.IterableRecordDataset(photos, PHOTO, as_tuple=names) for names in (None, ["label"])], [1, 1])


def test_a_new_transform_reaches_every_reader(numbered):
    source, persistent = numbered([4]), {"num_workers": 1, "persistent_workers": True}
    stream, dataset = rio.IterableRecordDataset(source, ID, batch_size=4), rio.RecordDataset(source, ID)
    loaders = [
        rio.RecordLoader(stream, 2),
        rio.RecordLoader(stream, 4, **persistent),
        rio.RecordLoader(rio.mix([stream], [1], epoch_size=4), 4),
        DataLoader(stream, 4, **persistent),
        StatefulDataLoader(stream, 4, **persistent),
        DataLoader(Subset(dataset, range(4)), 4, **persistent),
        DataLoader(ConcatDataset([dataset]), 4, **persistent),
    ]
    for added in (0, 10, 20):
        stream.transform = dataset.transform = {"id": lambda number, added=added: number + added}
        assert [ids(loader) for loader in loaders] == [list(range(added, added + 4))] * len(loaders)


def test_a_new_transform_reaches_spawned_workers(numbered):
    dataset = rio.RecordDataset(numbered([2]), ID)
    loader = DataLoader(dataset, 2, num_workers=1, persistent_workers=True, multiprocessing_context="spawn")
    assert ids(loader) == [0, 1]
    dataset.transform = {"id": torch.neg}
    assert ids(loader) == [0, -1]


def test_views_have_their_own_transform_and_a_bad_one_changes_nothing(numbered):
    dataset = rio.RecordDataset(numbered([4]), ID)
    train, held_out = dataset.select([1]), dataset.select([2])
    train.transform = negate = {"id": torch.neg}
    with pytest.raises(ValueError, match="not among the features"):
        train.transform = {"ID": torch.neg}
    assert (train[0]["id"], held_out[0]["id"], train.transform, train.features) == (-1, 2, negate, ID)
    with pytest.raises(AttributeError, match="features"):
        train.features = {}


def test_a_subclass_that_may_apply_its_transform_itself_is_told_the_two_ways(numbered):
    class Own(rio.RecordDataset):
        def __getitem__(self, index):
            return self.mine(super().__getitem__(index))

    class Plain(rio.RecordDataset):
        def __init__(self, source):
            super().__init__(source, ID)
            self.transform = {"id": torch.neg}

    dataset = Own(numbered([4]), ID, transform={"id": torch.neg})
    with pytest.raises(AttributeError, match=r"Pass transform=.*another name"):
        dataset.transform = abs
    dataset.mine = lambda sample: sample["id"] + 10
    assert dataset[1] == 9
    assert Plain(numbered([4]))[1]["id"] == -1


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_what_is_set_on_a_loader_takes_effect_or_raises(numbered, workers):
    loader = rio.RecordLoader(rio.IterableRecordDataset(numbered([3]), ID), 2, **workers)
    assert ids(loader) == ids(loader) == [0, 1, 2]
    loader.collate_fn = len
    assert list(loader) == [2, 1]
    loader.batch_transform = str
    assert list(loader) == ["2", "1"]
    for name, value in {"collate_fn": list, "generator": torch.Generator(), "stream": None}.items():
        with pytest.raises((ValueError, AttributeError)):
            setattr(loader, name, value)
    loader.batch_transform = None
    loader.collate_fn = torch.utils.data.default_collate
    assert ids(loader) == [0, 1, 2]
    with pytest.raises(ValueError, match="seed="):
        rio.RecordLoader(loader.stream, 2, generator=torch.Generator())


@pytest.mark.parametrize("order", ["global", "block"])
@pytest.mark.parametrize("fuse", [True, False])
def test_each_time_that_a_record_is_selected_is_augmented_apart(photos, order, fuse):
    options = {"transform": {"image": v2.RandomResizedCrop(16)}, "order": order, "shuffle": True}
    stream = rio.IterableRecordDataset(photos, {"image": rio.Image(fuse=fuse)}, **options)

    def images(stream):
        return {image.numpy().tobytes() for batch in rio.RecordLoader(stream, 7) for image in batch["image"]}

    repeated = stream.select([5, 2] * 15)
    assert len(images(repeated)) == len(images(rio.mix([repeated], [1], epoch_size=30))) == 30
    assert images(stream.select([5, 2])) < images(stream.select([5, 2] * 15))


@pytest.mark.parametrize("kind", [np.array, list, lambda flags: torch.tensor(flags, dtype=torch.uint8)])
def test_select_refuses_flags_that_are_integers(numbered, kind):
    dataset, flags = rio.RecordDataset(numbered([4]), ID), kind([0, 1, 1, 0])
    with pytest.raises(ValueError, match="flags == 1"):
        dataset.select(flags)
    assert ids(dataset.select(np.asarray(flags) == 1)) == [1, 2]
    assert ids(dataset.select(slice(2)).select(flags)) == [0, 1, 1, 0]
    assert len(dataset.select([0, 1, 2, 0])) == 4
    assert len(dataset.select([0, 1])) == 2


def test_reprs(photos):
    stream = rio.IterableRecordDataset(photos, PHOTO, shuffle=True, seed=3, transform={"image": v2.CenterCrop(4)})
    text = repr(rio.RecordLoader(rio.mix([stream, stream.select([1])], [3, 1]), 4, num_threads=2))
    for part in (
        "batches of 4 on 2 threads",
        "endless",
        "75.0%",
        "8 records",
        "seed 3",
        "label: Int64()",
        "CenterCrop",
    ):
        assert part in text


def test_several_columns_in_one_pass(photos, bytes_read):
    compressed = rio.convert_records(photos, photos.with_name("gzip"), compression="gzip")  # its reads are counted
    dataset = rio.RecordDataset(compressed, PHOTO).select([3, 1])
    bytes_read.clear()
    dataset.column("label")
    for_one = sum(bytes_read)
    dataset = rio.RecordDataset(compressed, PHOTO).select([3, 1])
    bytes_read.clear()
    columns = dataset.column(["label", "words"])
    assert columns["label"].tolist() == [3, 1]
    assert [len(words) for words in columns["words"]] == [4, 2]
    assert sum(bytes_read) == for_one > 0


def ones(sample):
    return {"tokens": torch.ones(int(sample["id"]) // 3 + 1, dtype=torch.int64)}


@pytest.mark.parametrize("workers", [0, 2])
def test_lengths_that_a_transform_makes_warn_once(numbered, workers):
    stream = rio.IterableRecordDataset(numbered([200]), ID, transform=ones)
    loader = rio.RecordLoader(stream, 2, num_workers=workers)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert {type(batch["tokens"]) for _ in range(2) for batch in loader} == {list, torch.Tensor}
    assert ["torchrec_io.pad()" in str(warning.message) for warning in said] == [True]


def test_pad(numbered):
    stream = rio.IterableRecordDataset(numbered([4]), ID, transform=ones)
    first, second = rio.RecordLoader(stream, 2, batch_transform=lambda batch: rio.pad(batch["tokens"], -1))
    assert (first.values.tolist(), second.values.tolist()) == ([[1], [1]], [[1, -1], [1, 1]])
    assert second.mask.tolist() == [[True, False], [True, True]]
    assert rio.pad([[], [2**40 + 1]]).values.tolist() == [[0], [2**40 + 1]]
    with pytest.raises(ValueError, match="axis 0 alone"):
        rio.pad([torch.ones(1, 2), torch.ones(2, 3)])


@pytest.mark.parametrize(
    "transform", [lambda sample: sample if sample["id"] != 1 else None, {"id": lambda n: n or None}]
)
def test_a_transform_that_returns_none_points_to_select(numbered, transform):
    stream = rio.IterableRecordDataset(numbered([4]), ID, transform=transform)
    with pytest.raises(rio.FeatureError, match=r"None for .*record [01].*select\(\)"):
        list(rio.RecordLoader(stream, 2))
    assert len(list(rio.RecordLoader(stream, 2, collate_fn=list))) == 2
