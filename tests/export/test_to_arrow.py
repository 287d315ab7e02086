import json

import numpy as np
import pyarrow as pa
import pytest
import torch
from support import ID, encode_image, flip, id_frames, write

import torchrec_io as rio
from torchrec_io.export import arrow_reader

RNG = np.random.default_rng(0)
PNGS = [encode_image(RNG.integers(0, 256, (size, 3, 3), np.uint8), "PNG") for size in (2, 4)]
MASKS = [np.array([[1, 2]]), np.array([[300], [4]])]
SPECS = {
    "int8": (rio.Int64(dtype="int8"), [1, 2]),
    "bool": (rio.Int64(dtype="bool"), [0, 1]),
    "matrix": (rio.Float((2, 2)), [np.eye(2), np.ones((2, 2))]),
    "bfloat16": (rio.Float((None,), "bfloat16"), [[1.5], [2.0, -3.0]]),
    "rows": (rio.Int64((None, 2)), [np.zeros((0, 2), int), [[1, 2]]]),
    "columns": (rio.Int64((2, None)), [[[1], [2]], [[1, 2], [3, 4]]]),
    "stacked": (rio.Int64(key=["a", "b"]), [[1, 2], [3, 4]]),
    "steps": (rio.Int64((None,), sequence=True), [[[1], [2, 3]], []]),
    "text": (rio.Text(default=None), [None, "é"]),
    "pair": (rio.Text((2,), default=None), [None, ["a", "b"]]),
    "bytes": (rio.Bytes((None,)), [[], [b"\0", b""]]),
    "lookup": (rio.Lookup(["a", "b"]), ["b", "z"]),
    "raw": (rio.Raw("float64", ("h", "w")), [np.full((1, 2), 0.1), np.ones((3, 1))]),
    "raw bfloat16": (rio.Raw("bfloat16", (None,)), [[1.5], [2.0, -3.0]]),
    "tensor": (rio.TensorProto(), [np.ones((1, 2), np.int16), np.ones((2, 0), np.int16)]),
    "image": (rio.Image(), PNGS),
    "depth": (rio.Image(None), [np.array([[700]], np.uint16), np.array([[7]], np.uint8)]),
    "frames": (rio.Image(shape=(None,)), [PNGS, []]),
    "mask": (rio.Mask(), MASKS),
    "boxes": (rio.Boxes(), [[[0, 0, 1, 2]], np.zeros((0, 4))]),
}


def plain(value):
    if isinstance(value, dict):
        return {name: plain(part) for name, part in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else getattr(value, "tolist", lambda: value)()


def rows_of(dataset, names=None):
    table = dataset.to_arrow(names).read_all()
    table.validate(full=True)
    return table.to_pylist()


@pytest.mark.parametrize("kind", SPECS)
def test_each_spec_gives_what_samples_hold(tmp_path, kind):
    spec, values = SPECS[kind]
    features = {"x": spec, "image": rio.Image()}
    path = write(tmp_path / "a", [{"x": value, "image": PNGS[0]} for value in values], features=features)
    dataset = rio.RecordDataset(path, features | {"number": rio.RecordNumber(), "valid": rio.Valid()})
    assert rows_of(dataset) == [plain(sample) for sample in dataset]
    assert rows_of(dataset.select([1, 1]), "x") == [{"x": plain(dataset[1]["x"])}] * 2
    assert rows_of(dataset.select([])) == []


def test_it_streams_all_records_in_the_selections_order_untransformed(numbered, monkeypatch):
    monkeypatch.setattr(arrow_reader, "_MOST_ROWS", 4)
    options = {"transform": {"id": torch.neg}, "shuffle": True, "rank": 1, "world_size": 2}
    stream = rio.IterableRecordDataset(numbered([9, 14]), ID, **options).select(slice(None, None, -2))
    batches = [batch["id"].to_pylist() for batch in stream.to_arrow()]
    assert batches == [[22, 20, 18, 16], [14, 12, 10, 8], [6, 4, 2, 0]]


def test_features_with_no_spec_are_typed_from_all_records(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow_reader, "_MOST_ROWS", 2)
    last = {"n": None, "tags": [1, 2], "late": "x", "steps": [np.array([1, 2])]}
    dataset = rio.RecordDataset(write(tmp_path / "a", [{"n": 0.5, "tags": 1}] * 2 + [last]))
    assert rows_of(dataset)[1:] == [
        {"n": 0.5, "tags": [1], "late": None, "steps": []},
        {"n": None, "tags": [1, 2], "late": b"x", "steps": [[1, 2]]},
    ]
    assert dataset.to_arrow("n").read_pandas()["n"].isna().tolist() == [False, False, True]
    with pytest.raises(rio.FeatureError, match="No record has a feature 'm'"):
        dataset.to_arrow("m")


def test_lists_that_are_always_empty_and_no_records(tmp_path):
    dataset = rio.RecordDataset(write(tmp_path / "a", [{"n": np.zeros(0, int), "none": None}]))
    assert rows_of(dataset) == [{"n": None, "none": None}]
    assert rows_of(dataset.select([])) == []


def test_names_groups_tuples_and_payloads(tmp_path):
    path = write(tmp_path / "a", [{"a": {"b": 1, "c": 2}, "image": PNGS[0]}])
    features = {"a": {"b": rio.Int64(), "c": rio.Int64()}, "image": rio.Image(output="pil")}
    assert rows_of(rio.RecordDataset(path, features, as_tuple=("a",))) == [{"a/b": 1, "a/c": 2}]
    reader = rio.RecordDataset(path, features).to_arrow(["image", "a/c"])
    assert reader.read_all().schema.types == [pa.list_(pa.list_(pa.list_(pa.uint8()))), pa.int64()]
    assert rows_of(rio.RecordDataset(path, bytes)) == [{"payload": rio.RecordDataset(path, bytes)[0]}]


def test_steps_and_packed_rows(tmp_path):
    path = write(tmp_path / "a", [{"ids": [1, 2, 3]}, {"ids": [4, 5]}])
    stream = rio.IterableRecordDataset(path, {"ids": rio.Int64((None,))})
    steps = rio.steps(stream, {"now": rio.Step("ids"), "next": rio.Step("ids", [0, 1])})
    for derived in (steps, rio.pack(stream, "ids", 2)):
        assert rows_of(derived) == [plain(sample) for sample in derived]
    assert rows_of(steps, "next_is_pad")[2] == {"next_is_pad": [False, True]}


def test_episodes_give_a_list_for_each_part_of_a_step(tmp_path):
    def described(kind, **body):
        return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **body}

    def group(**features):
        return described("features_dict.FeaturesDict", featuresDict={"features": features})

    pair = described("tensor_feature.Tensor", tensor={"dtype": "int32", "shape": {"dimensions": ["2"]}})
    step = group(action=pair, say=described("text_feature.Text", text={}))
    features = group(steps=described("dataset_feature.Dataset", sequence={"feature": step, "length": "-1"}))
    (tmp_path / "features.json").write_text(json.dumps(features))
    info = {"name": "toy", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    write(tmp_path / "toy-train.tfrecord-00000-of-00001", [{"steps": {"action": [1, 2, 3, 4], "say": ["a", "b"]}}])
    assert rows_of(rio.from_tfds(tmp_path, "train")) == [{"steps/action": [[1, 2], [3, 4]], "steps/say": ["a", "b"]}]
    with pytest.raises(ValueError, match="whole episodes"):
        rio.from_tfds(tmp_path, "train", window=1).to_arrow()


def test_damage_raises_or_is_logged_and_left_out(tmp_path, caplog):
    (tmp_path / "a").write_bytes(b"".join(id_frames(5)))
    flip(tmp_path / "a", 2 * len(id_frames(1)[0]) + 14)
    with pytest.raises(rio.CorruptRecordError, match="record 2"):
        rows_of(rio.RecordDataset(tmp_path / "a", ID))
    stream = rio.IterableRecordDataset(tmp_path / "a", ID, on_error="skip")
    assert [row["id"] for row in rows_of(stream)] == [0, 1, 3, 4]
    assert "record 2" in caplog.text


def test_what_is_no_table_is_refused(tmp_path):
    tensors = {"t": rio.TensorProto()}
    path = write(tmp_path / "a", [{"t": np.ones(2)}, {"t": np.ones((2, 2))}], features=tensors)
    with pytest.raises(rio.FeatureError, match=r"'t' has values with different numbers of axes"):
        rows_of(rio.RecordDataset(path, tensors))
    with pytest.raises(rio.FeatureError, match=r"'t' is complex64.*names="):
        rio.RecordDataset(path, {"t": rio.Raw("complex64")}).to_arrow()
    with pytest.raises(TypeError, match="names="):
        rio.RecordDataset(path, len).to_arrow()
    with pytest.raises(TypeError, match="each of its streams"):
        rio.mix([rio.IterableRecordDataset(path)], [1]).to_arrow()
