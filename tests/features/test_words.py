"""Hashed and Lookup. The fixture has TensorFlow's own numbers, from tests/oracles/words.py."""

import json

import pytest
import torch
from support import FIXTURES, write

import torchrec_io as rio

pytestmark = pytest.mark.usefixtures("both_paths")
TENSORFLOWS = json.loads((FIXTURES / "words.json").read_text())
WORDS = [bytes((size * 7 + at * at * 31) % 256 for at in range(size)) for size in range(301)]


def test_numbers_are_tensorflows_for_words_of_0_to_300_bytes(tmp_path):
    path = write(tmp_path / "a", [{"word": word, "all": WORDS[number:][:3]} for number, word in enumerate(WORDS)])
    assert rio.RecordDataset(path, {"word": rio.Hashed(2**61 - 1)}).column("word").tolist() == TENSORFLOWS["hashed"]
    looked_up = rio.RecordDataset(path, {"all": rio.Lookup(WORDS[::-2], 7, shape=(None,))}).column("all")
    assert [row.tolist() for row in looked_up] == [TENSORFLOWS["looked up"][number:][:3] for number in range(301)]


def test_stacks_defaults_and_ragged_batches(tmp_path):
    records = [{"a": "x", "b": "y", "c": "z", "list": ["y", "?"]}, {"a": "y", "c": "x", "list": ["x"]}] * 20
    path, vocabulary = write(tmp_path / "a", records), ["x", "y", "z", ""]
    features = {
        "stack": rio.Lookup(vocabulary, key=["a", "b", "c"], default=""),
        "number": rio.Hashed(5, key="b", default=-1),
        "list": rio.Lookup(vocabulary, shape=(None,), ragged="offsets"),
        "texts": rio.Text(key=["c", "b"], default="none"),
    }
    batch = rio.RecordLoader(rio.IterableRecordDataset(path, features), 2).peek()
    assert batch["stack"].tolist() == [[0, 1, 2], [1, 3, 0]]
    assert batch["number"][1] == -1
    assert (batch["list"].values.tolist(), batch["list"].offsets.tolist()) == ([1, 4, 0], [0, 2, 3])
    assert batch["texts"] == [["z", "y"], ["x", "none"]]
    [alone] = rio.RecordLoader(rio.IterableRecordDataset(path, {"stack": features["stack"]}), 40)
    assert torch.equal(alone["stack"], batch["stack"].repeat(20, 1))


@pytest.mark.parametrize("content", [b"a\n\xc3\xa9\n", b"\xef\xbb\xbfa\r\n\xc3\xa9", b"a\n\xc3\xa9\n\n"])
def test_a_vocabulary_file_as_people_save_it(tmp_path, content):
    (tmp_path / "words.txt").write_bytes(content)
    spec = rio.Lookup(tmp_path / "words.txt", shape=(3,))
    path = write(tmp_path / "a", [{"x": ["é", "a", "b"]}], features={"x": spec})
    assert rio.RecordDataset(path, {"x": spec})[0]["x"].tolist() == [1, 0, 2]


def test_mistakes_are_named(tmp_path):
    (tmp_path / "wide.txt").write_text("a\nb", "utf-16")
    for problem, vocabulary in {"twice": ["a", "b", "a"], "UTF-16": tmp_path / "wide.txt"}.items():
        with pytest.raises(ValueError, match=problem):
            rio.Lookup(vocabulary)
    for vocabulary in ({"a", "b"}, {"a": 1, "b": 0}, [1]):
        with pytest.raises(TypeError):
            rio.Lookup(vocabulary)
    with pytest.raises(ValueError, match="buckets must be"):
        rio.Hashed(0)
    with pytest.raises(rio.FeatureError, match=r"record 0.*not bytes"):
        rio.RecordDataset(write(tmp_path / "a", [{"x": 1.5}]), {"x": rio.Hashed(5)})[0]


@pytest.mark.parametrize(("text", "middle"), [(b"a\nb\rc\nd\n", "b\rc"), (b"a\r\nb\r\nd", "b"), (b"a\rb\rd\r", "b")])
def test_a_carriage_return_ends_a_line_only_where_it_can_mean_nothing_else(tmp_path, text, middle):
    (tmp_path / "words").write_bytes(text)
    path = write(tmp_path / "a", [{"x": ["a", middle, "d"]}])
    assert rio.RecordDataset(path, {"x": rio.Lookup(tmp_path / "words", shape=(3,))})[0]["x"].tolist() == [0, 1, 2]


@pytest.mark.usefixtures("both_paths")
def test_integers_are_hashed_as_their_digits(tmp_path):
    numbers = [0, 7, -12, 2**63 - 1, -(2**63)]
    path = write(tmp_path / "a", [{"n": numbers, "text": list(map(str, numbers)), "one": 7}] * 2)
    features = {name: rio.Hashed(10**9, shape=(None,)) for name in ("n", "text")} | {"one": rio.Hashed(10**9)}
    sample = rio.RecordDataset(path, features)[1]
    assert sample["n"].tolist() == sample["text"].tolist()
    assert sample["one"] == sample["text"][1]


@pytest.mark.usefixtures("both_paths")
def test_several_lists_batch_key_by_key_and_are_written_back(tmp_path):
    features = {"sparse": rio.Int64((None,), key=["a", "b"], ragged="offsets", default=[])}
    dataset = rio.RecordDataset(write(tmp_path / "a", [{"a": [1, 2], "b": [7]}, {"b": [8, 9]}, {"a": [3]}]), features)
    [batch] = torch.utils.data.DataLoader(dataset, 3)
    with rio.RecordWriter(tmp_path / "b", features=features) as writer:
        writer.write_columns(batch)
    copy = rio.RecordDataset(tmp_path / "b", features)
    for values, offsets in (batch["sparse"], dataset.collate(list(copy))["sparse"]):
        assert (values.tolist(), offsets.tolist()) == ([1, 2, 3, 7, 8, 9], [0, 2, 2, 3, 4, 6, 6])
    assert copy.to_arrow().read_all()["sparse"].to_pylist() == [[[1, 2], [7]], [[], [8, 9]], [[3], []]]
