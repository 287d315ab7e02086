import copy
import json
import pickle

import numpy as np
import pytest
import torch
from google.protobuf.timestamp_pb2 import Timestamp
from support import ID, encode_image, entry, example, field, int_feature, varint, write
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate

import torchrec_io as rio

pytestmark = pytest.mark.usefixtures("both_paths")


@pytest.fixture
def read(tmp_path):
    def open_dataset(records, features, **options):
        path = write(tmp_path / "shard", records, overwrite=True, features=options.pop("written_as", None))
        return rio.RecordDataset(path, features, **options)

    return open_dataset


def batch_of(dataset, **options):
    [batch] = DataLoader(dataset, batch_size=len(dataset), **options)
    return batch


def test_with_no_schema_features_come_as_stored(read):
    sample = read(
        [{"i": [1, -2], "f": 0.5, "b": b"x\0\0", "none": None, "steps": [np.array([1]), np.array([2, 3])]}], None
    )[0]
    assert isinstance(sample, dict)
    assert (sample["i"].tolist(), sample["f"].tolist(), sample["b"], sample["none"]) == ([1, -2], [0.5], [b"x\0\0"], [])
    assert [step.tolist() for step in sample["steps"]] == [[1], [2, 3]]


def test_shapes_dtypes_keys_and_defaults(read):
    features = {
        "grid": rio.Float((2, 3), torch.float16, key="x"),
        "columns": rio.Float((3, None), key="x"),
        "small": rio.Int64(dtype=torch.uint8, key="n"),
        "absent": rio.Int64((2,), default=-1),
        "absent list": rio.Int64((None,), default=[4, 5]),
        "stacked": rio.Int64(key=["n", "m", "nothing"], default=0),
        "name": rio.Text(),
        "tags": rio.Bytes((None,)),
        "group": {"n": rio.Int64(), "other": rio.Text(default=None)},
    }
    record = {
        "x": np.arange(6, dtype=np.float32),
        "n": 200,
        "m": 7,
        "name": "é\0",
        "tags": [b"a", b""],
        "group": {"n": 3},
    }
    sample = read([record], features)[0]
    assert (sample["grid"].dtype, sample["grid"].tolist()) == (torch.float16, [[0, 1, 2], [3, 4, 5]])
    assert sample["columns"].shape == (3, 2)
    assert (sample["small"].dtype, sample["small"].shape, int(sample["small"])) == (torch.uint8, (), 200)
    assert [sample[name].tolist() for name in ("absent", "absent list", "stacked")] == [[-1, -1], [4, 5], [200, 7, 0]]
    assert (sample["name"], sample["tags"], sample["group"]) == ("é\0", [b"a", b""], {"n": 3, "other": None})


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"label": rio.Int64()}, r"no feature 'label'.*'class/label' \(1 int64 value\).*key='class/label'"),
        ({"class/label": rio.Float()}, r"holds 1 int64 value, not float.*Int64\(\)"),
        ({"pixels": rio.Float((12,))}, r"Raw\(dtype, shape\).*TensorProto"),
        ({"pixels": rio.Image()}, r"not a JPEG.*Raw\(dtype, shape\)"),
        ({"pixels": rio.Raw("float32", (5,))}, "has 12 bytes.*needs 20"),
        ({"pixels": rio.Text()}, "not UTF-8"),
        ({"pixels": rio.TensorProto()}, "serialize_tensor"),
        ({"list": rio.Int64((2,))}, r"has 3 values.*shape=\(3,\)"),
        ({"list": rio.Int64((None, 2))}, "a multiple of 2"),
        ({"list": rio.Int64((3,), "int8")}, "holds 300, which overflows int8"),
        ({"big": rio.Float(dtype="float16")}, "overflows float16"),
        ({"null": rio.Int64()}, "null.*default="),
        ({"list": rio.Int64(sequence=True)}, "sequence=False"),
    ],
)
def test_a_wrong_spec_names_file_record_and_fix(read, features, message):
    record = {"class/label": 1, "pixels": bytes(range(200, 212)), "list": [1, 2, 300], "big": 1e6, "null": None}
    with pytest.raises(rio.FeatureError, match=rf"(?s)shard, record 1 \(byte \d+\): .*{message}"):
        read([record, record], features)[1]


def test_an_unwanted_feature_is_not_decoded(read):
    assert read([example(id=int_feature(4), broken=b"\x1a\x7f")], ID)[0] == {"id": 4}


@pytest.mark.parametrize("workers", [0, 1])
def test_variable_lengths_collate(read, workers):
    records = [{"boxes": np.full((count, 4), count, np.float32), "ids": np.arange(count)} for count in (0, 1, 3)]
    features = {
        "boxes": rio.Float((None, 4), pad_value=-1),
        "cut": rio.Int64((None,), key="ids", max_length=2),
        "bags": rio.Int64((None,), key="ids", ragged="offsets"),
        "across": rio.Float((4, None), key="boxes"),
    }
    batch = batch_of(read(records, features), num_workers=workers)
    assert type(batch) is dict
    assert type(batch["boxes"]) is rio.Padded
    assert type(batch["bags"]) is rio.Ragged
    assert batch["boxes"].values[:, :, 0].tolist() == [[-1, -1, -1], [1, -1, -1], [3, 3, 3]]
    assert batch["boxes"].lengths.tolist() == [0, 1, 3]
    assert [part.tolist() for part in batch["cut"]] == [[[0, 0], [0, 0], [0, 1]], [0, 1, 2]]
    assert [part.tolist() for part in batch["bags"]] == [[0, 0, 1, 2], [0, 0, 1, 4]]
    assert batch["across"].values.shape == (3, 4, 3)


def test_frames_are_cut_or_padded_to_a_length(read):
    features = {"rgb": rio.Raw("uint8", (4,), sequence=True, max_length=3), "name": rio.Text(sequence=True)}
    records = [{"rgb": np.full((steps, 4), 9, np.uint8), "name": ["a"] * steps} for steps in (0, 2, 5)]
    batch = batch_of(read(records, features, written_as=features))
    assert batch["rgb"].values.sum(2).tolist() == [[0, 0, 0], [36, 36, 0], [36, 36, 36]]
    assert batch["name"] == [[], ["a"] * 2, ["a"] * 5]


def test_a_transform_that_makes_a_new_dict_still_pads(read):
    dataset = read(
        [{"v": [1]}, {"v": [1, 2]}], {"v": rio.Int64((None,))}, transform=lambda s: {"v": s["v"] * 2, "n": 1}
    )
    for batch in (batch_of(dataset), batch_of(dataset, collate_fn=dataset.collate)):
        assert (batch["v"].values.tolist(), batch["n"].tolist()) == ([[2, 0], [2, 4]], [1, 1])


def test_a_transform_may_return_anything(read):
    dataset = read([{"id": 1}, {"id": 2}], ID, transform=lambda sample: (sample["id"], "x"))
    numbers, texts = batch_of(dataset, collate_fn=dataset.collate)
    assert (numbers.tolist(), texts) == ([1, 2], ["x", "x"])


def test_tensors_are_writable_and_own_their_memory(read):
    features = {"x": rio.Float((3,)), "raw": rio.Raw("uint8", (2,)), "v": rio.Int64((None,))}
    dataset = read([{"x": [1.0, 2.0, 3.0], "raw": b"ab", "v": [1, 2]}] * 4, features)
    first, second = dataset.__getitems__([0, 0])
    for name, tensor in first.items():
        tensor.zero_()
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
        assert second[name].all()
        assert dataset[0][name].all()


def test_batched_samples_act_as_real_dicts(read):
    dataset = read([{"name": "a"}, {"name": "b"}], {"name": rio.Text()})
    uses = [dict, copy.copy, copy.deepcopy, lambda s: {**s}, lambda s: {} | s, lambda s: s | {}, lambda s: dict(**s)]
    uses += [lambda s: pickle.loads(pickle.dumps(s)), lambda s: json.loads(json.dumps(s)), lambda s: dict(s.items())]
    for use in uses:
        assert use(dataset.__getitems__([1])[0]) == {"name": "b"}
    assert dataset.__getitems__(np.array([1, -2, 1])) == [{"name": "b"}, {"name": "a"}, {"name": "b"}]


def test_collation_sees_changes_to_samples(read):
    samples = read([{"id": 1}, {"id": 2}], ID).__getitems__([0, 1])
    samples[1]["id"] += 10
    assert default_collate(samples)["id"].tolist() == [1, 12]


def test_samples_of_several_batches_and_datasets_collate(read):
    dataset = read([{"id": number} for number in range(5)], ID)
    assert default_collate([*dataset.__getitems__([4, 0]), *dataset.__getitems__([2])])["id"].tolist() == [4, 0, 2]
    assert batch_of(ConcatDataset([Subset(dataset, [3]), dataset.select([1, 0])]))["id"].tolist() == [3, 1, 0]


def test_a_subclass_getitem_is_not_bypassed(tmp_path):
    class Doubled(rio.RecordDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)["id"] * 2

    assert batch_of(Doubled(write(tmp_path / "a", [{"id": 1}, {"id": 2}]), ID)).tolist() == [2, 4]


@pytest.mark.parametrize(("index", "error"), [(2, IndexError), (-3, IndexError), (2**70, IndexError), (0.0, TypeError)])
def test_bad_record_numbers(read, index, error):
    with pytest.raises(error):
        read([{"id": 1}, {"id": 2}], ID)[index]


def test_column_and_select(read):
    records = [{"id": number, "name": f"n{number}", "image": b"no image", "v": [0] * number} for number in range(1, 7)]
    dataset = read(records, {"image": rio.Image(), "name": rio.Text(), "number": rio.RecordNumber()})
    view = dataset.select(dataset.column("id") % 2 == 0).select([-1, 0])
    assert view.column("id").tolist() == [6, 2]
    assert view.column("name").tolist() == ["n6", "n2"]
    assert view.column("number").tolist() == [5, 1]
    assert list(map(len, dataset.select(slice(None, None, -2)).column("v"))) == [6, 4, 2]
    assert len(dataset.select([]).column("id")) == 0
    with pytest.raises(rio.FeatureError, match=r"(?s)'idd'.*'id'"):
        dataset.column("idd")


def test_other_payloads_by_message_class_or_function(read):
    assert read([Timestamp(seconds=5)], Timestamp)[0].seconds == 5
    assert batch_of(read([b"a", b"bcd"], len)).tolist() == [1, 3]
    with pytest.raises(rio.FeatureError, match=r"record 0.*no Timestamp"):
        read([b"\xff"], Timestamp)[0]


def test_a_tiny_tensor_proto_cannot_claim_a_huge_tensor(read):
    tensor = b"\x08\x01" + field(2, field(2, b"\x08" + varint(2**50))) + field(5, bytes(4))
    with pytest.raises(rio.LimitError, match=r"record 0.*TORCHREC_IO_MAX_INFLATED_BYTES"):
        read([{"t": tensor}], {"t": rio.TensorProto()})[0]


def test_sagemaker_sparse_and_wide_values(tmp_path):
    sparse = field(2, field(1, np.float32([5, 6]).tobytes()) + field(2, bytes([1, 3])) + field(3, bytes([4])))
    label = field(3, field(1, np.float64([0.1]).tobytes()))
    zeros = field(2, field(3, bytes([4])))
    rows = [entry("values", features) + b"\x12" + entry("values", label)[1:] for features in (sparse, zeros)]
    path = write(tmp_path / "a.pbr", rows, format="mxnet")
    batch = batch_of(rio.RecordDataset(path, {"features": rio.Float((4,)), "label": rio.Float(dtype="float64")}))
    assert (batch["features"].tolist(), batch["label"].tolist()) == ([[0, 5, 0, 6], [0] * 4], [0.1, 0.1])


def test_images_of_different_sizes_stay_a_list(read):
    records = [{"image": encode_image(np.zeros((side, side, 3), np.uint8))} for side in (8, 9)]
    assert [image.shape[1] for image in batch_of(read(records, {"image": rio.Image()}))["image"]] == [8, 9]


@pytest.mark.parametrize(
    "make",
    [
        lambda: rio.Int64((None, None)),
        lambda: rio.Float(dtype="int32"),
        lambda: rio.Image("BGR"),
        lambda: rio.Image(shape=(224, 224, 3)),
        lambda: rio.Raw("text", (1,)),
        lambda: rio.Int64((None,), key=["a", "b"]),
    ],
)
def test_impossible_specs_are_refused(make):
    with pytest.raises(ValueError):
        make()
