"""Files written by TensorFlow, TFDS, MXNet, pyrecordio and other projects."""

import hashlib
import random
import struct

import numpy as np
import pytest
import torch
from support import SHARED, expected_facts, needs_shared, payload_digest
from torch.utils.data import DataLoader

import torchrec_io as rio

pytestmark = [needs_shared, pytest.mark.usefixtures("both_paths")]
FACTS = expected_facts()
CORPUS = SHARED / "corpus"


def cases(key):
    return pytest.mark.parametrize(
        "path", [p for p in FACTS if key in FACTS[p]], ids=lambda p: str(p.relative_to(SHARED))
    )


def source_of(path):
    return path / "*-train.*" if "splits" in FACTS[path] else path


def as_bytes(value):
    if isinstance(value, torch.Tensor):
        return value.numpy().tobytes()
    return struct.pack("<Q", len(value)) + value if isinstance(value, bytes) else b"".join(map(as_bytes, value))


def feature_digests(samples):
    digests = {}
    for sample in samples:
        for name, value in sample.items():
            digests.setdefault(name, hashlib.sha256()).update(as_bytes(value))
    return {name: digest.hexdigest()[:16] for name, digest in digests.items()}


@cases("payloads")
def test_payloads_in_order_and_at_random(path):
    dataset = rio.RecordDataset(source_of(path), bytes)
    assert len(dataset) == FACTS[path]["records"]
    assert payload_digest(rio.IterableRecordDataset(source_of(path), bytes)) == FACTS[path]["payloads"]
    shuffled = {number: dataset[number] for number in random.Random(0).sample(range(len(dataset)), len(dataset))}
    assert payload_digest(shuffled[number] for number in range(len(dataset))) == FACTS[path]["payloads"]


@cases("features")
def test_features_one_by_one_and_in_batches(path):
    dataset = rio.RecordDataset(source_of(path))
    assert feature_digests(dataset[number] for number in range(len(dataset))) == FACTS[path]["features"]
    assert feature_digests(rio.IterableRecordDataset(source_of(path))) == FACTS[path]["features"]


@cases("features")
def test_any_shard_batches_with_no_schema(path):
    batches = list(rio.RecordLoader(rio.IterableRecordDataset(source_of(path)), 4))
    assert len(batches) == -(-FACTS[path]["records"] // 4)
    assert {name for batch in batches for name in batch} == set(FACTS[path]["features"])


def test_unusual_encodings_by_spec():
    path = CORPUS / "tf/wire-variants.tfrecord"
    features = {"f": rio.Float((None,), default=[]), "i": rio.Int64((None,), default=[])}
    assert feature_digests(rio.IterableRecordDataset(path, features)) == FACTS[path]["features"]


def test_images_are_tensorflows():
    path = CORPUS / "tf/image-kinds.tfrecord"
    samples = list(rio.IterableRecordDataset(path, {"image": rio.Image(), "kind": rio.Text()}))
    found = {s["kind"]: [*s["image"].shape[1:], *s["image"].float().mean((1, 2)).tolist()] for s in samples}
    assert found.keys() == FACTS[path]["decoded"].keys()
    for kind, expected in FACTS[path]["decoded"].items():
        # TensorFlow's default inverse DCT is the fast, inexact one, which darkens by about one level.
        assert found[kind] == pytest.approx(
            expected, abs=0.1 if kind.startswith(("png", "gif", "bmp", "webp")) else 1.5
        ), kind


def test_tensor_protos():
    path = CORPUS / "tf/tensors.tfrecord"
    sample = rio.RecordDataset(path, dict.fromkeys(FACTS[path]["features"], rio.TensorProto()))[0]
    assert sample.pop("text") == [b"a", b"bc"]
    assert sample.pop("filled").tolist() == [[7.0] * 3] * 2
    for name, tensor in sample.items():
        assert tensor.dtype == getattr(torch, name)
        assert torch.equal(tensor, torch.arange(6).reshape(2, 3).to(tensor.dtype))


def test_raw_arrays_shaped_by_other_features():
    path, shape = CORPUS / "tf/raw-boxes.tfrecord", ("image/height", "image/width", "image/channels")
    features = {"image/encoded": rio.Raw("uint8", shape), "boxes/encoded": rio.Raw(torch.float32, (20, 4))}
    for sample, stored in zip(rio.IterableRecordDataset(path, features), rio.IterableRecordDataset(path), strict=True):
        assert sample["image/encoded"].shape == tuple(int(stored[name]) for name in shape)
        assert all([sample[name].numpy().tobytes()] == stored[name] for name in features)


def test_feature_lists():
    path = CORPUS / "tf/sequences.tfrecord"
    stored = list(rio.IterableRecordDataset(path))
    width = len(stored[-1]["pose"][0])
    features = {"pose": rio.Float((width,), sequence=True), "words": rio.Int64((None,), sequence=True)}
    [batch] = DataLoader(rio.RecordDataset(path, features), batch_size=8)
    assert batch["pose"].lengths.tolist() == [len(sample["pose"]) for sample in stored]
    assert torch.equal(batch["pose"].values[-1], torch.stack(stored[-1]["pose"]))
    assert as_bytes(batch["words"]) == as_bytes([sample["words"] for sample in stored])


def test_a_payload_that_is_no_example_is_an_error():
    for path in (SHARED / "public/tfx/statistics", CORPUS / "mxnet/magic-inside.rec"):
        with pytest.raises(rio.FeatureError, match=r"record \d.*features=bytes"):
            list(rio.IterableRecordDataset(path))


@cases("labels")
def test_mxnet_labels(path):
    assert [sample["label"].tolist() for sample in rio.IterableRecordDataset(path)] == FACTS[path]["labels"]
    dataset = rio.RecordDataset(path, {"label": rio.Int64((None,))})
    assert [row.tolist() for row in dataset.column("label")] == FACTS[path]["labels"]


def test_mxnet_colours_are_not_swapped():
    red, green, blue = (
        rio.RecordDataset(CORPUS / "mxnet/images.rec", {"image": rio.Image()})[0]["image"].float().mean((1, 2))
    )
    assert red > 2 * max(green, blue)


def test_a_face_set_opens_as_its_images():
    path = CORPUS / "mxnet/faces.rec"
    faces = rio.RecordDataset(path, {"image": rio.Image(), "label": rio.Int64(), "number": rio.RecordNumber()})
    assert [int(face["label"]) for face in faces] == faces.column("label").tolist() == FACTS[path]["image_labels"]
    assert faces.column("number").tolist() == list(range(9))
    assert len(rio.RecordDataset(path)) == 9


def test_sagemaker_records_whole_or_split():
    whole, split = (
        list(rio.IterableRecordDataset(SHARED / f"public/ml-io/{name}_records.pr")) for name in ("complete", "split")
    )
    assert feature_digests(whole) == feature_digests(split)
    assert (whole[0]["features"].tolist(), whole[0]["label"].tolist()) == ([1, 0, 0], [1])


def test_a_small_model_learns_the_digits():
    torch.manual_seed(0)
    digits = rio.IterableRecordDataset(
        CORPUS / "tf/digits.zlib", {"image": rio.Float((64,)), "label": rio.Int64()}, shuffle=True
    )
    held_out = np.arange(digits.num_records) % 5 == 0
    scale = float(digits.column("image").max())
    model = torch.nn.Linear(64, 10)
    optimizer, loader = torch.optim.Adam(model.parameters(), 0.02), rio.RecordLoader(digits.select(~held_out), 32)
    for _ in range(6):
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["image"] / scale), batch["label"]).backward()
            optimizer.step()
    [test] = rio.RecordLoader(digits.select(held_out), 1000)
    assert (model(test["image"] / scale).argmax(1) == test["label"]).float().mean() >= 0.9
