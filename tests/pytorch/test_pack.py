import itertools
import pickle

import numpy as np
import pytest
import torch
from support import python_path, write

import torchrec_io as rio

IDS = {"ids": rio.Int64((None,))}


def documents_of(tmp_path, lengths, **options):
    """A token is a million times its document's number, plus its place from 1."""
    path = tmp_path / "documents"
    if not path.exists():
        write(path, ({"ids": number * 10**6 + np.arange(1, length + 1)} for number, length in enumerate(lengths)))
    return rio.IterableRecordDataset(path, IDS, **options)


def epoch_of(rows, epoch=0):
    loader = rio.RecordLoader(rows, len(rows))
    loader.set_epoch(epoch)
    return loader.peek()


def segments_of(batch):
    for ids, positions, segments in zip(
        *(batch[name].tolist() for name in ("ids", "position_ids", "segment_ids")), strict=True
    ):
        runs = [list(run) for segment, run in itertools.groupby(range(len(ids)), segments.__getitem__) if segment]
        assert [segments[run[0]] for run in runs] == list(range(1, len(runs) + 1))
        assert all([positions[at] for at in run] == list(range(len(run))) for run in runs)
        yield [[ids[at] for at in run] for run in runs]


@pytest.mark.parametrize("order", ["global", "block"])
@pytest.mark.parametrize(("split", "most_padding"), [(True, 0.01), (False, 0.03)])
def test_little_padding_and_new_neighbours(tmp_path, split, most_padding, order):
    lengths = np.random.default_rng(0).lognormal(4, 1, 1500).astype(int)
    rows = rio.pack(documents_of(tmp_path, lengths, shuffle=True, order=order), "ids", 256, split=split)
    neighbours = []
    for epoch in range(2):
        batch = epoch_of(rows, epoch)
        by_row = list(segments_of(batch))
        segments = [segment for row in by_row for segment in row]
        assert (batch["segment_ids"] == 0).float().mean() < most_padding
        assert all(segment == list(range(segment[0], segment[0] + len(segment))) for segment in segments)
        assert len({token for segment in segments for token in segment}) == sum(map(len, segments)) == lengths.sum()
        assert split or len(segments) == (-(-lengths // 256)).sum()
        neighbours.append(
            {frozenset((a[0] // 10**6, b[0] // 10**6)) for row in by_row for a, b in itertools.pairwise(row)}
        )
    assert len(neighbours[0] & neighbours[1]) < len(neighbours[0]) / 3


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("width", [1, 7, 64, 600])
def test_the_c_path_gives_the_plain_paths_rows(tmp_path, split, width):
    lengths = np.random.default_rng(width).integers(0, 2 * width + 2, 400)

    def rows():
        return epoch_of(rio.pack(documents_of(tmp_path, lengths, shuffle=True), "ids", width, eos=-1, split=split))

    fast = rows()
    with python_path():
        assert all(torch.equal(values, fast[name]) for name, values in rows().items())


@pytest.mark.usefixtures("both_paths")
def test_several_features_of_any_kind(tmp_path):
    features = {"ids": rio.Raw("uint16"), "weight": rio.Float((None,)), "trained": rio.Int64((None,), "bool")}
    records = [
        {"ids": np.uint16(ids), "weight": np.float32(ids) / 2, "trained": np.int64(ids) % 2}
        for ids in ([1, 2, 3], [], [4])
    ]
    stream = rio.IterableRecordDataset(write(tmp_path / "a", records, features=features), features)
    rows = rio.pack(stream, list(features), 4, eos={"ids": 9, "weight": 0.25, "trained": True})
    batch = epoch_of(pickle.loads(pickle.dumps(rows)))
    assert batch["ids"].tolist() == [[1, 2, 3, 9], [9, 4, 9, 0]]
    assert batch["ids"].dtype == torch.uint16
    assert batch["weight"][1].tolist() == [0.25, 2, 0.25, 0]
    assert batch["trained"][1].tolist() == [
        True,
        False,
        True,
        False,
    ]
    assert stream.lengths("ids").tolist() == [3, 0, 1]
    assert rows.column("segment_ids")[1].tolist() == [1, 2, 2, 0]
    with pytest.raises(ValueError, match="does not fit the bool"):
        rio.pack(stream, list(features), 4, eos=dict.fromkeys(features, 9))
    for argument in ("eos", "pad_value"):
        with pytest.raises(ValueError, match=f"{argument}=1 would go into each"):
            rio.pack(stream, list(features), 4, **{argument: 1})


def test_without_split_only_long_documents_are_cut(tmp_path):
    batch = epoch_of(rio.pack(documents_of(tmp_path, [3, 9, 2, 2]), "ids", 4, split=False, pad_value=-1))
    assert (batch["ids"] % 10**6).tolist() == [[1, 2, 3, 9], [1, 2, 3, 4], [5, 6, 7, 8], [1, 2, 1, 2]]


def test_mistakes_are_named(tmp_path):
    records = [{"a": [1, 2], "b": [1, 2], "n": 1}, {"a": [1, 2], "b": [1], "n": 1}, {"b": [1], "n": 1}]
    features = dict.fromkeys("ab", rio.Int64((None,))) | {"n": rio.Int64()}
    stream = rio.IterableRecordDataset(write(tmp_path / "a", records), features)
    with pytest.raises(rio.FeatureError, match=r"record 1.*differ in length"):
        rio.pack(stream.select([0, 1]), ["a", "b"], 4)
    with pytest.raises(rio.FeatureError, match=r"record 2.*no feature 'a'"):
        rio.pack(stream, "a", 4)
    with pytest.raises(ValueError, match="a list of numbers"):
        rio.pack(stream, "n", 4)
    for split in (True, False):
        assert list(rio.pack(stream.select([]), "a", 4, split=split)) == []
