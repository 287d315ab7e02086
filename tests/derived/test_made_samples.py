"""Rows of long or tokenised documents, and steps that are computed or absent."""

import random
from itertools import islice

import numpy as np
import pytest
import torch
from support import KINDS, encode_image, flip, write
from torch.utils.data import DataLoader

import torchrec_io as rio
from torchrec_io.derived import row_records

TEXT = {"text": rio.Text()}


def rows_of(stream, **options):
    return [{name: row.tolist() for name, row in batch.items()} for batch in rio.RecordLoader(stream, 3, **options)]


def tokenise(sample):
    return {
        "ids": [ord(letter) for letter in sample["text"]],
        "mask": torch.ones(len(sample["text"]), dtype=torch.bool),
    }


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("seed", range(8))
def test_rows_of_pieces_equal_rows_of_whole_documents(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    lists = [np.arange(length) * 37 % 30_000 for length in rng.sample([0, 1, 511, 512, 1024, 9000, 6144, 40], 8)]
    records = [{"ids": ids, "weight": ids.astype(np.float32), "raw": ids.astype("<i2").tobytes()} for ids in lists]
    path = write(tmp_path / "a", records, **KINDS[list(KINDS)[seed % len(KINDS)]])
    features = {"ids": rio.Int64((None,)), "weight": rio.Float((None,)), "raw": rio.Raw("int16", (None,))}
    stream = rio.IterableRecordDataset(path, features, shuffle=seed > 1)
    options = {"eos": rng.choice([None, dict.fromkeys(features, 7)]), "split": seed % 3 > 0}
    in_pieces = rio.pack(stream, list(features), 256 + seed % 2 * 444, **options)
    monkeypatch.setattr(row_records, "_LONG_ROWS", 10**9)
    whole = rio.pack(stream, list(features), 256 + seed % 2 * 444, **options)
    assert in_pieces._source.records._pieces
    assert rows_of(in_pieces) == rows_of(whole)


def test_a_row_of_a_long_document_reads_little_and_is_checked(tmp_path, bytes_read, monkeypatch):
    path = write(tmp_path / "a", [{"ids": np.arange(200_000) % 100}])
    packed = rio.pack(rio.IterableRecordDataset(path, {"ids": rio.Int64((None,))}), "ids", 1000).select([100])
    monkeypatch.setattr(rio._native, "records", None)
    bytes_read.clear()
    assert next(iter(packed))["ids"].tolist() == list(range(100)) * 10
    assert 0 < sum(bytes_read) < 2000
    flip(path, 100_500)
    with pytest.raises(rio.RecordError, match=r"checksum|changed"):
        next(iter(packed))


@pytest.mark.parametrize("kind", ["plain", "gzip"])
@pytest.mark.parametrize("split", [True, False])
def test_tokenised_rows_equal_those_of_stored_tokens(tmp_path, kind, split):
    texts = ["abcdefghijklmnopqrstuvwxyz"[: number * 7 % 23] for number in range(40)]
    records = [{"text": text, "ids": np.array([ord(letter) for letter in text], np.int64)} for text in texts]
    path = write(tmp_path / "a", records, **KINDS[kind])
    stored, made = (
        rio.pack(
            rio.IterableRecordDataset(path, features, transform=transform, shuffle=True), "ids", 16, eos=1, split=split
        )
        for features, transform in (({"ids": rio.Int64((None,))}, None), (TEXT, tokenise))
    )
    assert made.column("ids").tolist() == stored.column("ids").tolist()
    assert rows_of(made, num_workers=2) == rows_of(stored)
    before, after = rio.RecordLoader(made, 3), rio.RecordLoader(made.select(slice(None)), 3)
    list(islice(before, 2))
    after.load_state_dict(before.state_dict())
    assert [batch["ids"].tolist() for batch in after] == [batch["ids"] for batch in rows_of(stored)[2:]]


def test_another_tokeniser_gets_another_table(tmp_path):
    path = write(tmp_path / "a", [{"text": "a" * (90 if number == 77 else 3)} for number in range(400)])

    def tokens(most):
        stream = rio.IterableRecordDataset(
            path, TEXT, transform=lambda sample: tokenise({"text": sample["text"][:most]})
        )
        return sum(int(row["mask"].sum()) for row in rio.pack(stream, ["ids", "mask"], 50))

    assert [tokens(most) for most in (2, 20, 100, 20)] == [800, 1217, 1287, 1217]


def test_a_random_tokeniser_is_seeded_and_one_that_changes_is_caught(tmp_path):
    path, extra = write(tmp_path / "a", [{"text": "a"}] * 50), []
    stream = rio.IterableRecordDataset(path, TEXT, transform=lambda _: {"ids": [1] * random.randint(1, 9) + extra})
    first, second = rio.pack(stream, "ids", 8), rio.pack(stream, "ids", 8)
    assert rows_of(first) == rows_of(second)
    second._source.records._format.tokenise._recent.__init__()
    extra.append(1)
    with pytest.raises(rio.FeatureError, match="not the one that was counted"):
        rows_of(second)


def test_too_long_documents_are_cut_dropped_or_refused(tmp_path, caplog):
    path = write(tmp_path / "a", [{"ids": [1] * length} for length in (3, 4, 9, 2)])
    stream = rio.IterableRecordDataset(path, {"ids": rio.Int64((None,))})
    cut, dropped = (rio.pack(stream, "ids", 4, eos=2, split=False, too_long=way) for way in ("cut", "drop"))
    assert [int((rows.column("ids") == 1).sum()) for rows in (cut, dropped)] == [18, 5]
    assert (cut.skipped, dropped.skipped) == (0, 2)
    assert "Left out 2 documents" in caplog.text
    with pytest.raises(rio.FeatureError, match=r"record 2 .* 9 tokens"):
        rio.pack(stream, "ids", 4, split=False, too_long="raise")
    with pytest.raises(ValueError, match="split=False"):
        rio.pack(stream, "ids", 4, too_long="drop")


def write_episodes(path, kind="plain"):
    records = [{"state": np.arange(2.0 * count) ** 2, "grip": np.arange(count), "scale": count} for count in (3, 0, 5)]
    features = {"state": rio.Float((None, 2)), "grip": rio.Int64((None,)), "scale": rio.Int64()}
    return write(path, records, **KINDS[kind]), features


def move(state, grip, scale):
    return torch.cat([torch.diff(state, dim=0, append=state[-1:]) * scale, grip[:, None]], dim=1)


@pytest.mark.parametrize("kind", ["plain", "gzip"])
@pytest.mark.parametrize("compute", [move, lambda values: move(*values)])
def test_computed_steps_equal_the_function_on_each_episode(tmp_path, kind, compute):
    path, features = write_episodes(tmp_path / "a", kind)
    expected = [move(*episode.values()) for episode in rio.RecordDataset(path, features).select([0, 2])]
    wanted = {
        name: rio.Step(list(features), offsets, compute=compute) for name, offsets in (("now", 0), ("next", [1, 2]))
    }
    steps = rio.steps(rio.IterableRecordDataset(path, features), wanted, transform={"now": lambda now: -now})
    assert steps.column("now").tolist() == torch.cat(expected).tolist()
    assert steps.to_arrow().read_all()["next"].to_pylist()[3] == expected[1][1:3].tolist()
    for loader in (rio.RecordLoader(steps, 8), DataLoader(steps, 8, num_workers=1)):
        [batch] = loader
        assert batch["now"].tolist() == (-torch.cat(expected)).tolist()
        assert batch["next"][1].tolist() == expected[0][[2, 2]].tolist()
        assert batch["next_is_pad"][1].tolist() == [False, True]
    with pytest.raises(rio.FeatureError, match=r"record 0 .* each of its 3 steps"):
        rio.steps(rio.RecordDataset(path, features), {"move": rio.Step("state", compute=lambda state: state[1:])})


def test_datasets_with_and_without_a_camera_mix(tmp_path):
    frames = [encode_image(np.full((4, 4, 3), 9, np.uint8), "PNG")] * 2
    arms = [write(tmp_path / "a", [{"grip": [1, 1], "wrist": frames}]), write(tmp_path / "b", [{"grip": [0, 0]}])]
    grip, wrist = {"grip": rio.Int64((None,))}, {"wrist": rio.Image(shape=(None,))}
    wanted = {"grip": rio.Step("grip"), "wrist": rio.Step("wrist", default=torch.zeros(3, 4, 4, dtype=torch.uint8))}
    wanted["task"] = rio.Step("task", [0, 1], default="")
    streams = [
        rio.steps(rio.IterableRecordDataset(*pair), wanted) for pair in zip(arms, (grip | wrist, grip), strict=True)
    ]
    batch = rio.RecordLoader(rio.mix(streams, [1, 1]), 20).peek()
    assert batch["wrist"].shape == (20, 3, 4, 4)
    assert batch["wrist"][:, 0, 0, 0].tolist() == (9 * batch["grip"]).tolist()
    assert batch["wrist_is_pad"].tolist() == (batch["grip"] == 0).tolist()
    assert (batch["task"][0], bool(batch["task_is_pad"].all())) == (["", ""], True)
    with pytest.raises(ValueError, match="not among the dataset's features"):
        rio.steps(rio.IterableRecordDataset(arms[0], grip), wanted)


@pytest.mark.parametrize("place", [1, 30])  # the first documents are also tokenised ahead of the scan
@pytest.mark.parametrize("spec", [rio.Image(), rio.Audio(), rio.Decoded(int, errors=ValueError)], ids=repr)
def test_a_file_that_cannot_be_decoded_never_reaches_the_tokeniser(tmp_path, spec, place):
    picture, sound = encode_image(np.zeros((2, 2, 3), np.uint8)), np.zeros(9, np.float32)
    good = {rio.Image: picture, rio.Audio: sound, rio.Decoded: b"7"}[type(spec)]
    files = [b"junk" if number == place else good for number in range(40)]
    stored_as = rio.Audio(rate=8000) if isinstance(spec, rio.Audio) else rio.Bytes()
    path = write(tmp_path / "a", [{"x": file} for file in files], features={"x": stored_as})

    def packed(**options):
        stream = rio.IterableRecordDataset(path, {"x": spec}, transform=lambda _: {"ids": [1, 1]}, **options)
        return rio.pack(stream, "ids", 2, split=False)

    with pytest.raises(rio.CorruptRecordError, match=f"record {place} "):
        list(packed())
    rows = packed(on_error="skip", remainder="exact")
    assert [row["ids"].tolist() for row in rows] == [[1, 1]] * 39
    assert rows.skipped == 1
